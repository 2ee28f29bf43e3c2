import { X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { NODE_NAME, NODE_PEM } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { days, issueCertificate, type Validity } from '../support/real/authority.js';
import { STEP_MS } from '../support/vm/guest.js';
import { nodeBehindHub } from '../support/vm/install.js';
import { kubeadm } from '../support/vm/kubeadm.js';
import { asSteps } from '../support/vm/steps.js';
import { CERTIFICATE_DAYS, slowly, startVmLab, type VmLab } from '../support/vm/vm-lab.js';

// Each test takes the node as the last one left it.

const NODE_USER = `system:node:${NODE_NAME}`;
// The cloud would otherwise evict these pods five minutes into the outage.
const tolerations = [{ operator: 'Exists' }];

/** A pod that has this folder of the node as /node. */
const podWith = (path: string, name: string, script: string) =>
  labPod(name, ['sh', '-c', script], {
    container: { volumeMounts: [{ name: 'node', mountPath: '/node' }] },
    spec: { tolerations, volumes: [{ name: 'node', hostPath: { path, type: 'DirectoryOrCreate' } }] },
  });

const web = labPod('web', ['sh', '-c', 'date +%s >/tmp/index.html; exec httpd -f -h /tmp'], { spec: { tolerations } });
const service = {
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'web' },
  spec: { selector: { app: 'web' }, ports: [{ port: 80 }] },
};
// The node's /run is in memory, so what is found there was written in this boot.
const client = podWith(
  '/run/client',
  'client',
  `until timeout 20 wget -qO /node/part http://web.default.svc.cluster.local; do sleep 2; done
    mv /node/part /node/reply; exec sleep 86400`,
);
const till = podWith('/var/lib/till', 'till', '[ -e /node/jam ] || exec sleep 86400; echo paper jam; exit 3');

let lab: VmLab;
/** By the guest's clock. */
let bootedMs: number;
let rejoinedMs: number;

const shell = async (script: string) => (await lab.guest.shell(script)).trim();
const guestNowMs = async () => Number(await shell('date +%s%3N'));
const certificate = async () => new X509Certificate(await shell(`cat ${NODE_PEM}`));
const statusSaysYes = () => slowly('a yes', () => shell('holdfast status'));
const cloudEvents = async () => (await lab.get('events', '--all-namespaces')).items;
const requesters = async () => (await lab.get('csr')).items.map(({ spec }) => spec.username);

/** When the web server started, as the client heard from it through the Service's name. */
const webStartedMs = async () =>
  1000 * Number(await slowly('the client to reach the Service', () => shell('cat /run/client/reply')));

/** The control plane's clock cannot be moved, so the node is given a certificate that is as old as it would be. */
async function ageCertificate(validity: Validity) {
  const [cert, key] = await Promise.all(['ca.crt', 'ca.key'].map((name) => readFile(join(lab.dir, name), 'utf8')));
  const subject = { commonName: NODE_USER, organizations: ['system:nodes'], ...validity };
  const pair = await issueCertificate({ cert, key }, subject);
  await shell(`aged=$(mktemp ${NODE_PEM}.XXXX); echo '${pair.cert}${pair.key}' >$aged; ln -sf $aged ${NODE_PEM}; sync`);
}

beforeAll(async () => {
  lab = await startVmLab();
  await lab.guest.powerOn();
});

afterAll(() => lab?.stop());

asSteps(() => lab);

test('a kubeadm node goes behind the hub, and runs its pods', async () => {
  await shell('echo HOLDFAST_EVENT_INTERVAL=500ms >/etc/default/holdfast');
  await nodeBehindHub(lab);
  await lab.apply(web, service, client, till);
  await webStartedMs();
  for (const pod of ['client', 'till']) await lab.waitUntilReady(`pod/${pod}`);
});

test('from inside its sandbox, the hub renews a certificate that is 60 days old', async () => {
  expect(await requesters()).not.toContain(NODE_USER);
  await ageCertificate({ notBefore: days(-60), notAfter: days(305) });
  await slowly('the renewal', async () => expect(await shell(`readlink ${NODE_PEM}`)).toContain('-holdfast-'));
  expect(await requesters()).toContain(NODE_USER);
  const until = new Date((await certificate()).validTo);
  expect(until.getTime()).toBeGreaterThan(days(CERTIFICATE_DAYS - 1).getTime());
  expect(await statusSaysYes()).toContain(`by itself until ${until.toISOString().replace('.000', '')}; the hub renews`);
});

test('400 days after the link went, the power is cut, and pods and Services return', async () => {
  await lab.site.dropLink();
  await slowly('the hub to miss the link', async () => expect(await shell('holdfast outages')).toContain('until now'));
  await shell('touch /var/lib/till/jam');
  await ageCertificate({ notBefore: days(-400), notAfter: days(-35) });
  await lab.guest.cutPower();
  const date = days(400);
  bootedMs = date.getTime() - 1000;
  await lab.guest.powerOn({ date });

  expect(await webStartedMs()).toBeGreaterThan(bootedMs);
  expect(await statusSaysYes()).toMatch(/^Rejoin: +needs "holdfast rejoin"/m);
});

test('a crashing pod is found, read and restarted', async () => {
  await slowly('the crashing pod to be listed', async () => {
    const pods = await shell('holdfast kubectl get pods');
    expect(pods).toMatch(/^till +0\/1 +(CrashLoopBackOff|Error) +[1-9].* 400d$/m);
    expect(pods).toMatch(/^web +1\/1 +Running +1 /m);
  });
  await slowly('its last words', async () =>
    expect(await shell('holdfast kubectl logs till --previous')).toBe('paper jam'),
  );
  await slowly('its Events', async () =>
    expect(await shell('holdfast kubectl describe pod till')).toMatch(/Warning +BackOff .* kubelet /),
  );
  await shell('rm /var/lib/till/jam');
  expect(await shell(`holdfast restart till --timeout=${STEP_MS}ms`)).toContain('main: restarted');
  await slowly('it to run', async () => expect(await shell('holdfast kubectl get pod till')).toMatch(/1\/1 +Running/));
});

test('the link returns, and a bootstrap token rejoins the node with nothing restarted', async () => {
  const processes = () =>
    shell(`systemctl show --value --property=MainPID holdfast kubelet | grep .
      pgrep --full "^(httpd |sleep 86400|/entrypoint -conf|/usr/local/bin/kube-proxy |/opt/bin/flanneld )"`);
  const running = await processes();
  expect(running.split('\n')).toHaveLength(8);
  await lab.site.restoreLink();
  await slowly('the cluster to refuse the node', async () =>
    expect(await shell('holdfast status || true')).toMatch(/^certificate +run "holdfast rejoin"/m),
  );
  const bootId = await shell('cat /proc/sys/kernel/random/boot_id');
  expect((await lab.get('node', NODE_NAME)).status.nodeInfo.bootID).not.toBe(bootId);

  const token = (await kubeadm(lab, 'token', 'create')).trim();
  rejoinedMs = await guestNowMs();
  expect(await shell(`echo ${token} | holdfast rejoin`)).toContain(`${NODE_NAME} has a new certificate`);
  await lab.waitUntilReported();
  await slowly("the cloud to hear of the pod's restarts", async () => {
    const [{ restartCount, ready }] = (await lab.get('pod', 'till')).status.containerStatuses;
    expect(ready && restartCount > 1).toBe(true);
  });
  expect(await statusSaysYes()).toMatch(/^Rejoin: +by itself until/m);
  expect(await processes()).toBe(running);
});

test('the cloud has the Events with their own times, and the Node and the hub have the summary', async () => {
  const summaries = async () => (await cloudEvents()).filter(({ message }) => message?.includes('400d'));
  await slowly('every Event to be delivered', async () =>
    expect((await summaries())[0].message).toContain(' 0 waiting, 0 dropped'),
  );
  expect(await summaries()).toMatchObject([{ reason: 'OutageEnded', message: expect.stringContaining('1 reboot,') }]);
  expect(await lab.kubectl(['describe', 'node', NODE_NAME])).toMatch(/OutageEnded .* out of reach for 400d/);

  const offline = (await cloudEvents())
    .filter(({ lastTimestamp, eventTime }) => {
      const atMs = Date.parse(lastTimestamp ?? eventTime);
      return bootedMs <= atMs && atMs <= rejoinedMs;
    })
    .map((one) => `${one.reportingComponent}: ${one.reason} ${one.involvedObject.name}`);
  expect(offline).toEqual(
    expect.arrayContaining([
      `kubelet: Starting ${NODE_NAME}`,
      `kube-proxy: Starting ${NODE_NAME}`,
      'kubelet: Started web',
      'kubelet: BackOff till',
    ]),
  );

  const outages = await shell('holdfast outages');
  console.log(outages);
  expect(outages).toMatch(/^Down for: +400d by the node's clock.*\nWhy: .*\nReboots: +1\n/m);
  expect(outages).toMatch(/default\/till, \d+ times/);
  expect(outages).toMatch(/^Events: +[1-9]\d* delivered, 0 waiting, 0 dropped$/m);
});
