import { createHash, X509Certificate } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { eventually } from '../support/eventually.js';
import { API_SERVER_URL, HOLDFAST, HUB_ROOT_DIR, NODE_NAME, NODE_PEM } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const DAY_MS = 86_400_000;
const TOKEN = 'abcdef.0123456789abcdef';
const GROUP = 'system:bootstrappers';

// As under kubeadm, kubelet's configuration has rotation on. Only the drop-in switches it off.
const kubeletArgs: string[] = [];
const lab = useLab({
  kubeletConfig: { rotateCertificates: true },
  kubeletArgs,
  apiServerArgs: ['--enable-bootstrap-token-auth'],
  hub: { args: ['--verdict-interval=2s'] },
});

const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 90_000, intervalMs: 500 });
const inDays = (days: number) => new Date(Date.now() + days * DAY_MS);
const kubeconfig = () => join(lab().dir, 'kubelet.conf');
const certificate = async () => new X509Certificate(await lab().edge.run(['cat', NODE_PEM]));
const daysLeft = async () => Math.round((Date.parse((await certificate()).validTo) - Date.now()) / DAY_MS);
const requesters = async () => (await lab().get('csr')).items.map(({ spec }) => spec.username).sort();
const reasons = async () => (await lab().edge.hub.status()).verdict.findings.map(({ reason }) => reason);
const statusText = () => lab().edge.run(['sh', '-c', '"$@" || true', 'sh', ...HOLDFAST, 'status']);
const rejoin = (token: string, ...args: string[]) =>
  lab().edge.run([...HOLDFAST, 'rejoin', '--kubeconfig', kubeconfig(), ...args], { input: `${token}\n` });

/** Waits until the API server has taken kubelet's heartbeat with the certificate that is now on disk. */
async function heartbeat() {
  const id = `X509SHA256=${(await certificate()).fingerprint256.replaceAll(':', '').toLowerCase()}`;
  await patiently(async () =>
    (await lab().cloud.auditEvents()).some(
      ({ objectRef, user }) =>
        objectRef?.resource === 'leases' && user.extra?.['authentication.kubernetes.io/credential-id']?.[0] === id,
    ),
  );
}

async function useDropIn() {
  const dropIn = await readFile(new URL('../../deploy/systemd/20-holdfast.conf', import.meta.url), 'utf8');
  const flags = /KUBELET_KUBECONFIG_ARGS=(.*)"/.exec(dropIn)[1].split(' ');
  kubeletArgs.splice(0, Infinity, ...flags.filter((flag) => !flag.startsWith('--kubeconfig')));
  await lab().edge.restartKubelet('hub');
}

test("the hub renews the certificate early, under a kubelet that has the first release's kubeconfig", async () => {
  const { edge, containers, dir } = lab();
  const path = join(dir, 'kubelet-hub.conf');
  const config = parse(await readFile(path, 'utf8'));
  delete config.users[0].user.tokenFile;
  await writeFile(path, stringify(config));
  await edge.restartKubelet();
  await lab().apply(labPod('till', ['sleep', '86400']));
  const till = await containers.waitUntilRunning('till');

  await edge.replaceNodeCertificate({ notBefore: inDays(-60), notAfter: inDays(305) });
  await patiently(async () => expect(await daysLeft()).toBe(365));
  await heartbeat();
  expect(await requesters()).toEqual([`system:node:${NODE_NAME}`]);
  expect(await containers.running('till')).toEqual([till]);
  const until = new Date((await certificate()).validTo).toISOString().replace('.000', '');
  expect(await statusText()).toMatch(/^kubelet: +does not show the hub's token/m);
  expect(await statusText()).toMatch(new RegExp(`Rejoin: +by itself until ${until}; the hub renews`));
});

test('the node boots with no link after its certificate has expired', async () => {
  const { edge, containers } = lab();
  await useDropIn();
  await lab().waitUntilReady('pod/till');
  await patiently(async () => expect((await edge.hub.status()).verdict.answer).toBe('yes'));
  await lab().dropLink();
  await lab().reboot({
    whileOff: () => edge.replaceNodeCertificate({ notBefore: inDays(-400), notAfter: inDays(-35) }),
  });
  await containers.waitUntilRunning('till');
  await patiently(async () => expect((await edge.hub.status()).verdict.answer).toBe('yes'));
  expect(await reasons()).toContain('RejoinNeeded');
  expect((await edge.hub.status()).kubeletNeedsCertificate).toBe(false);
});

test('with the link back it boots from its cache, until a bootstrap token rejoins it with no pod restarted', async () => {
  const { edge, containers } = lab();
  await lab().restoreLink();
  await lab().reboot();
  const before = [[await containers.waitUntilRunning('till')], edge.kubelet.starts, edge.hub.starts];
  await patiently(async () => expect(await statusText()).toMatch(/^certificate +run "holdfast rejoin"/m));
  await expect(rejoin(TOKEN)).rejects.toThrow(/does not know this token/);

  const [id, secret] = TOKEN.split('.');
  await lab().apply({
    ...{ apiVersion: 'v1', kind: 'Secret', type: 'bootstrap.kubernetes.io/token' },
    metadata: { name: `bootstrap-token-${id}`, namespace: 'kube-system' },
    stringData: { 'token-id': id, 'token-secret': secret, 'usage-bootstrap-authentication': 'true' },
  });
  const bind = (name, role) =>
    lab().kubectl(['create', 'clusterrolebinding', name, '--clusterrole', role, '--group', GROUP]);
  await bind('bootstrap', 'system:node-bootstrapper');
  await patiently(() =>
    expect(rejoin(TOKEN, '--approval-timeout=1ms')).rejects.toThrow(/kubectl certificate approve node-csr-/),
  );
  const waiting = (await lab().get('csr')).items.find(({ spec }) => spec.groups.includes(GROUP));
  await lab().kubectl(['certificate', 'approve', waiting.metadata.name]);
  expect(await rejoin(TOKEN)).toContain(`${NODE_NAME} has a new certificate`);
  await bind('approve', 'system:certificates.k8s.io:certificatesigningrequests:nodeclient');

  await heartbeat();
  await lab().waitUntilReported('till');
  expect([await containers.running('till'), edge.kubelet.starts, edge.hub.starts]).toEqual(before);
  expect(await requesters()).toEqual([`system:bootstrap:${id}`, `system:node:${NODE_NAME}`]);
  await patiently(async () => expect(await reasons()).not.toContain('RejoinNeeded'));
});

test("kubelet's token is worth nothing in the cluster", async () => {
  const token = (await readFile(lab().onDisk(`${HUB_ROOT_DIR}/pki/kubelet.token`), 'utf8')).trim();
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec: { token } };
  const answer = await lab().kubectl(['create', '--filename=-', '--output=json'], { input: JSON.stringify(review) });
  expect(JSON.parse(answer).status).toMatchObject({ error: 'invalid bearer token' });
});

test('a node with no certificate joins with a token, and kubelet registers through the hub', async () => {
  const { edge } = lab();
  await Promise.all([edge.kubelet.stop(), edge.hub.stop()]);
  await lab().kubectl(['delete', 'node', NODE_NAME]);
  await edge.run(['rm', '-r', '/var/lib/kubelet/pki', HUB_ROOT_DIR, kubeconfig()]);
  const info = stringify({ clusters: [{ cluster: { 'certificate-authority-data': btoa(lab().authority.cert) } }] });
  const inPublic = (...args) => lab().kubectl(['create', '--namespace=kube-public', ...args]);
  await inPublic('configmap', 'cluster-info', `--from-literal=kubeconfig=${info}`);
  await inPublic('role', 'info', '--verb=get', '--resource=configmaps');
  await inPublic('rolebinding', 'info', '--role=info', '--user=system:anonymous');
  const spki = new X509Certificate(lab().authority.cert).publicKey.export({ type: 'spki', format: 'der' });
  const flags = ['--kubeconfig', kubeconfig(), '--server-addr', API_SERVER_URL, '--discovery-token-ca-cert-hash'];
  const joinWith = (hash) => edge.run([...HOLDFAST, 'join', ...flags, `sha256:${hash}`], { input: TOKEN });
  await patiently(() => expect(joinWith('0'.repeat(64))).rejects.toThrow(/no CA of \S+ has that hash/));
  await joinWith(createHash('sha256').update(spki).digest('hex'));
  edge.hub.start();
  await useDropIn();
  await heartbeat();
  await lab().waitUntilReady(`node/${NODE_NAME}`);
});

test('taken out from behind the hub, kubelet carries on from the certificate that Holdfast stored', async () => {
  const { edge, cloud } = lab();
  await Promise.all([edge.kubelet.stop(), edge.hub.stop()]);
  const [asked, seen] = [await requesters(), (await cloud.auditEvents()).length];
  kubeletArgs.length = 0;
  await edge.restartKubelet('direct');
  await patiently(async () =>
    (await cloud.auditEvents())
      .slice(seen)
      .some(({ verb, userAgent }) => verb === 'get' && userAgent.startsWith('kubelet/')),
  );
  expect(await requesters()).toEqual(asked);
});
