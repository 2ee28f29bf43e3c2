import { mkdir } from 'node:fs/promises';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { accountWith, deployed, kubeProxy } from '../support/lab/add-ons.js';
import { EDGE_ADDRESS, HOLDFAST, HUB_ROOT_DIR, NODE_NAME } from '../support/lab/layout.js';
import { hostPrograms, labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { program } from '../support/real/programs.js';

const ACCOUNT_FILES = '/var/run/secrets/kubernetes.io/serviceaccount';
const LATE = '10.96.0.78';
const GATE = '/var/lib/gate';
const CANDIDATES = ['one', 'two'];
const LEADS = /successfully acquired lease/gi;

const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 120_000, intervalMs: 500 });

/** kube-scheduler has nothing to do here but client-go's leader election, at its usual pace. */
const electing = (lease: string) => [
  '--secure-port=0',
  '--leader-elect-resource-namespace=default',
  `--leader-elect-resource-name=${lease}`,
];

async function podRunning(name: string, path: string, args: string[], spec: object, more = []) {
  const { env, volumeMounts, volumes } = await hostPrograms({ '/programs/main': path });
  return labPod(name, ['/programs/main', ...args], {
    container: { env, volumeMounts: [...volumeMounts, ...more.map(({ name }) => ({ name, mountPath: `/${name}` }))] },
    spec: { ...spec, volumes: [...volumes, ...more] },
  });
}

const lab = useLab({
  // A busy machine must not pass for a slow link, on which the cut would be noticed after the leader's deadline.
  hub: { args: ['--max-probe-timeout=3s'] },
  // kubelet remembers a review for minutes, which would hide what the hub answers.
  kubeletArgs: ['--authentication-token-webhook-cache-ttl=1s', '--authorization-webhook-cache-authorized-ttl=1s'],
});
const fetchOnNode = (url: string) => lab().edge.run(['timeout', '10', 'busybox', 'wget', '-qO-', url]);

/** Waits until Prometheus has had kubelet's metrics in a scrape that begins two seconds from now or later. */
async function scrapesKubelet() {
  const from = Date.now() + 2000;
  await patiently(async () => {
    const [target] = JSON.parse(await fetchOnNode('http://127.0.0.1:9090/api/v1/targets')).data.activeTargets;
    expect(target).toMatchObject({ health: 'up', lastError: '' });
    expect(Date.parse(target.lastScrape)).toBeGreaterThan(from);
  });
}

const logOf = (pod: string) => lab().containers.logs(pod);
/** How often each candidate has become the leader, over all boots. */
const terms = () => Promise.all(CANDIDATES.map(async (pod) => (await logOf(pod)).match(LEADS)?.length ?? 0));
const termsInAll = async () => (await terms()).reduce((sum, each) => sum + each);
const containers = () => Promise.all(CANDIDATES.map((pod) => lab().containers.waitUntilRunning(pod)));
const leaseInCloud = async () => (await lab().get('lease', 'boss')).spec;
/** What keeps the verdict from yes, for the pods that elect a leader. */
const leaderFindings = async () => {
  const status = `${HOLDFAST.join(' ')} status --output json --root-dir ${HUB_ROOT_DIR} || true`;
  const { findings } = JSON.parse(await lab().edge.run(['sh', '-c', status])).verdict;
  return findings.filter(({ pod }) => /one|two|plain/.test(pod)).map(({ reason, pod }) => `${reason} ${pod}`);
};

let rival: { log(): string };

beforeAll(async () => {
  const scheduler = await program('kube-scheduler');
  const candidate = (name, lease) => podRunning(name, scheduler, electing(lease), { serviceAccountName: 'candidate' });
  const scrape = {
    ...{ job_name: 'kubelet', scheme: 'https', scrape_interval: '2s' },
    bearer_token_file: `${ACCOUNT_FILES}/token`,
    tls_config: { ca_file: `${ACCOUNT_FILES}/ca.crt` },
    static_configs: [{ targets: [`${EDGE_ADDRESS}:10250`] }],
  };
  const data = { 'prometheus.yml': JSON.stringify({ scrape_configs: [scrape] }) };
  await lab().apply(
    await deployed('lease-policy.yaml'),
    ...(await kubeProxy()),
    ...accountWith('candidate', [
      { apiGroups: ['*'], resources: ['*'], verbs: ['list', 'watch'] },
      { apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['get', 'create', 'update'] },
    ]),
    ...accountWith('prometheus', [{ apiGroups: [''], resources: ['nodes/metrics'], verbs: ['get'] }]),
    ...(await Promise.all([...CANDIDATES.map((name) => candidate(name, 'boss')), candidate('plain', 'plain')])),
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'prometheus' }, data },
    await podRunning(
      'prometheus',
      await program('prometheus'),
      ['--config.file=/config/prometheus.yml', '--storage.tsdb.path=/tmp/data', '--web.listen-address=127.0.0.1:9090'],
      { serviceAccountName: 'prometheus', hostNetwork: true },
      [{ name: 'config', configMap: { name: 'prometheus' } }],
    ),
    // It gets no address until its folder exists.
    labPod('late', ['sh', '-c', 'hostname -i > /tmp/index.html && exec httpd -f -p 8080 -h /tmp'], {
      container: {
        ports: [{ name: 'http', containerPort: 8080 }],
        volumeMounts: [{ name: 'gate', mountPath: '/gate' }],
      },
      spec: { volumes: [{ name: 'gate', hostPath: { path: GATE, type: 'Directory' } }] },
    }),
    {
      ...{ apiVersion: 'v1', kind: 'Service', metadata: { name: 'late' } },
      spec: { clusterIP: LATE, selector: { app: 'late' }, ports: [{ port: 80, targetPort: 'http' }] },
    },
  );
  await patiently(async () => expect(await termsInAll()).toBe(1));
  await scrapesKubelet();
});

test('the verdict names each pod that elects a leader, until its Lease belongs to this node', async () => {
  await patiently(async () =>
    expect([...new Set(await leaderFindings())].sort()).toEqual(
      ['one', 'plain', 'two'].map((pod) => `LeaderElection default/${pod}`),
    ),
  );
  await lab().kubectl(['annotate', 'lease', 'boss', `holdfast/belongs-to-node=${NODE_NAME}`]);
  await patiently(async () => expect(await leaderFindings()).toEqual(['LeaderElection default/plain']));
  // It stands for the replacement that a controller would start on another node.
  const scheduler = await program('kube-scheduler');
  rival = lab().cloud.supervise('rival', [scheduler, `--kubeconfig=${lab().dir}/admin.conf`, ...electing('boss')]);
  await patiently(() => expect(rival.log()).toMatch(/attempting to acquire/i));
});

test('through a cut, the leader stays, no rival gets its Lease, any other leader stops, and kubelet is scraped', async () => {
  const before = [await containers(), await terms()];
  const { items } = await lab().get('endpointslices', '--selector=kubernetes.io/service-name=late');
  expect(items.map(({ endpoints, ports }) => [endpoints, ports])).toEqual([[null, null]]);
  await patiently(async () =>
    expect(await lab().edge.run(['iptables-save'])).toContain('default/late has no endpoints'),
  );
  await lab().dropLink();
  await patiently(async () => expect(await logOf('plain')).toMatch(/lease-not-local.*leaderelection lost/is));
  // By now a whole term has passed, in which the cloud has heard nothing.
  await patiently(() => expect(rival.log()).toContain(`this Lease belongs to node ${NODE_NAME}`));
  await scrapesKubelet();
  expect([await containers(), await terms()]).toEqual(before);
});

test('after a reboot with no link, one candidate leads, and kubelet is scraped', async () => {
  await lab().reboot({ whileOff: () => mkdir(lab().onDisk(GATE)) });
  await scrapesKubelet();
  await patiently(async () => expect(await termsInAll()).toBe(2));
});

test('a pod that first ran offline is reached through its Service', async () => {
  await lab().containers.waitUntilRunning('late');
  const address = await lab().containers.exec('late', ['hostname', '-i']);
  await patiently(async () => expect(await fetchOnNode(`http://${LATE}`)).toBe(address));
});

test('when the link returns, the cloud learns the new leader, which goes on leading alone', async () => {
  const before = [await containers(), await terms()];
  const old = await leaseInCloud();
  await lab().restoreLink();
  const handedBack = await patiently(async () => {
    const spec = await leaseInCloud();
    expect(spec.holderIdentity).not.toBe(old.holderIdentity);
    return spec;
  });
  expect(handedBack.leaseTransitions).toBe(old.leaseTransitions + 1);
  // A leader that could not renew would have stopped within ten seconds.
  await patiently(async () => {
    const { renewTime, holderIdentity } = await leaseInCloud();
    expect(holderIdentity).toBe(handedBack.holderIdentity);
    expect(Date.parse(renewTime) - Date.parse(handedBack.renewTime)).toBeGreaterThan(11_000);
  });
  expect([await containers(), await terms(), await termsInAll()]).toEqual([...before, 2]);
  expect(rival.log()).not.toMatch(LEADS);
});
