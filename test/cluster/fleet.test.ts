import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { eventually } from '../support/eventually.js';
import type { Json } from '../support/fake/objects.js';
import { HOLDFAST_BIN, runHoldfast } from '../support/hub.js';
import { type Cluster, startCluster } from '../support/real/cluster.js';
import { Daemon, run } from '../support/real/processes.js';
import { program } from '../support/real/programs.js';
import { useEdge } from '../support/real/use-edge.js';

// The chart grants rights to every node, so this file has a cluster of its own. That has no kubelet: the tests write
// what one would report, and test/node/fleet.test.ts runs the pods.

const inRepository = (path: string) => join(import.meta.dirname, '../..', path);
const PODS = '/api/v1/namespaces/kube-system/pods';
const EDGE = { 'openyurt.io/is-edge-worker': 'true' };
const DAY_MS = 86_400_000;
let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster({ args: ['--allow-privileged', '--service-cluster-ip-range=172.20.0.0/16'] });
});
afterAll(() => cluster?.stop());

const helm = async (...args: string[]) =>
  run(await program('helm'), [...args, '--namespace=kube-system'], {
    env: { KUBECONFIG: cluster.adminKubeconfig, HOME: cluster.access.dir },
  });
const install = (values: string) =>
  helm('upgrade', '--install', 'holdfast', inRepository('deploy/chart'), '--take-ownership', `--set=${values}`);
const get = async (object: string): Promise<Json> =>
  JSON.parse(await cluster.kubectl(['get', object, '--namespace=kube-system', '--output=json']));
const ready = (status: string, more: object[] = []) => ({ conditions: [{ type: 'Ready', status }, ...more] });
const addNode = (name: string, status: object, metadata = {}) =>
  cluster.request('POST', '/api/v1/nodes', { metadata: { name, ...metadata }, status });

/** Runs a Deployment's command line with its service account's rights. */
async function runDeployment(name: string): Promise<Daemon> {
  const { serviceAccountName, containers } = (await get(`deployment/${name}`)).spec.template.spec;
  const token = await cluster.serviceAccountToken('kube-system', serviceAccountName);
  const command = [HOLDFAST_BIN, ...containers[0].args, `--kubeconfig=${await cluster.kubeconfig({ token })}`];
  const daemon = new Daemon([process.execPath, ...command], join(cluster.access.dir, `${name}.log`), async () => true);
  onTestFinished(() => daemon.stop());
  await daemon.start();
  return daemon;
}

test("helm installs the chart over the plain manifests, and DNS gets an address in this cluster's range", async () => {
  await cluster.kubectl(['apply', '--filename', inRepository('deploy/rbac.yaml')]);
  await expect(install('instaler.enabled=true')).rejects.toThrow(/instaler/);
  expect(await install('')).toContain('holdfast install --set HOLDFAST_CLUSTER_DNS=172.20.0.11');
  await install('installer.enabled=true,installer.atOnce=2,tunnel.enabled=true,image.pullSecrets={pull}');
  expect((await get('service/edge-dns')).spec.clusterIP).toBe('172.20.0.11');
  const daemonSets = (await get('daemonsets')).items.map(({ metadata }) => metadata.name);
  expect(daemonSets).toEqual(['edge-dns', 'holdfast-installer', 'holdfast-tunnel']);
  const alerts = parse(await readFile(inRepository('deploy/monitoring/alerts.yaml'), 'utf8'));
  expect(parse((await get('configmap/holdfast-alerts')).data['alerts.yaml'])).toEqual(alerts);

  const operator = ['--api-versions=monitoring.coreos.com/v1/PrometheusRule', '--show-only=templates/alerts.yaml'];
  const rule = parse(await helm('template', inRepository('deploy/chart'), ...operator, '--set=alerts.labels.a=b'));
  expect(rule).toMatchObject({ kind: 'PrometheusRule', metadata: { labels: { a: 'b' } }, spec: alerts });
});

test('autonomy works with its service account alone, on an API server that was not changed for it', async () => {
  await runDeployment('holdfast-autonomy');
  await addNode('kept', ready('True'), { annotations: { 'node.openyurt.io/autonomy-duration': '72h' } });
  const spec = { nodeName: 'kept', containers: [{ name: 'main', image: 'busybox' }] };
  await cluster.request('POST', PODS, { metadata: { name: 'till' }, spec });
  await eventually(async () => {
    const { spec } = await cluster.request<Json>('GET', `${PODS}/till`);
    expect(spec.tolerations.map((one: Json) => one.tolerationSeconds)).toEqual([259_200, 259_200]);
  });
});

test('installs go one alone and then two at a time, past an offline node, and stop at a failure', async () => {
  const { template } = (await get('daemonset/holdfast-installer')).spec;
  const report = (name: string, state: object, lastState = {}) =>
    cluster.request('PATCH', `${PODS}/${name}/status`, {
      status: { initContainerStatuses: [{ name: 'install', image: 'a', imageID: '', state, lastState }] },
    });
  const addPod = async (name: string) => {
    const [metadata, spec] = [
      { ...template.metadata, name },
      { ...template.spec, nodeName: name },
    ];
    await cluster.request('POST', PODS, { metadata, spec });
    await report(name, { running: {} });
  };
  const setReady = (name: string, status: string) =>
    cluster.request('PATCH', `/api/v1/nodes/${name}/status`, { status: ready(status) });
  for (const name of 'abcdef') {
    await addNode(name, ready(name === 'a' ? 'Unknown' : 'True'));
    await addPod(name);
  }
  const rollout = await runDeployment('holdfast-rollout');
  const logged = async (): Promise<Json[]> =>
    (await readFile(rollout.logFile, 'utf8'))
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const turnsAre = (names: string) =>
    eventually(async () => {
      const { items } = await cluster.request<Json>('GET', PODS);
      const given = items.filter(({ metadata }) => metadata.annotations?.['holdfast/turn']);
      expect(given.map(({ metadata }) => metadata.name).join('')).toBe(names);
    });
  const hasLogged = (fields: object) =>
    eventually(async () => expect(await logged()).toContainEqual(expect.objectContaining(fields)));
  const succeed = (name: string) => report(name, { terminated: { exitCode: 0 } });

  await turnsAre('b');
  await succeed('b');
  await turnsAre('bcd');
  await report('c', { waiting: { reason: 'CrashLoopBackOff' } }, { terminated: { exitCode: 1, message: 'no disk' } });
  await succeed('d');
  await hasLogged({ msg: 'the rollout has stopped', node: 'c', output: 'no disk', done: 2 });
  await turnsAre('bcd');

  const turnOf = async (name: string) => (await get(`pod/${name}`)).metadata.annotations['holdfast/turn'];
  await eventually(async () => expect([await turnOf('c'), await turnOf('d')]).toEqual(['failed', 'done']));

  // With the pod goes the failure. Its successor gets a turn of its own.
  for (const name of 'fec') await cluster.request('DELETE', `${PODS}/${name}?gracePeriodSeconds=0`);
  await addPod('c');
  await turnsAre('bcd');
  await setReady('c', 'Unknown');
  await hasLogged({ node: 'c', why: expect.stringContaining('not Ready') });
  await succeed('c');
  await setReady('a', 'True');
  await turnsAre('abcd');
});

const fleet = (args: string[], env: NodeJS.ProcessEnv = {}) =>
  runHoldfast(['fleet', ...args], {
    env: { KUBECONFIG: cluster.adminKubeconfig, KUBERNETES_SERVICE_HOST: '', ...env },
  });

test("fleet shows what a real hub has published, with its certificate's date", async () => {
  const { name, hub } = await useEdge(cluster, { args: ['--verdict-interval=200ms'] });
  await addNode(name, ready('True'), { labels: { site: 'real' } });
  const { version, certificates } = await hub.status();
  const rejoinUntil = new Date(certificates.find((one: Json) => one.name === 'node').expiresAtMs).toISOString();
  await eventually(async () => {
    const { code, stdout } = await fleet(['-o', 'json', '-l', 'site=real']);
    const nodes = [{ name, link: 'up', verdict: 'no', reason: 'KubeletNotUsingHub', version, rejoinUntil }];
    expect([code, JSON.parse(stdout)]).toMatchObject([2, { answer: 'no', nodes }]);
  });
});

test('fleet lists edge nodes only, and its exit code follows the worst of those selected', async () => {
  const yes = (days: number) => {
    const message = `all is well (holdfast 0.2.0, can rejoin until ${new Date(Date.now() + days * DAY_MS).toISOString()})`;
    return [{ type: 'OfflineBootReady', status: 'True', reason: 'CacheComplete', message }];
  };
  const at = (name: string, labels = {}, annotations = {}) => ({
    labels: { site: 'shop', name, ...labels },
    annotations,
  });
  await addNode('well', ready('True', yes(340.5)), at('well', {}, { 'node.openyurt.io/autonomy-duration': '72h' }));
  await addNode('away', ready('Unknown', yes(300.5)), at('away', {}, { 'node.beta.openyurt.io/autonomy': 'true' }));
  await addNode('lost', ready('Unknown', yes(-0.5)), at('lost'));
  await addNode('bare', ready('False'), at('bare', EDGE));
  await addNode('old', ready('True', [{ ...yes(0)[0], message: 'from the first release' }]), at('old'));
  await addNode('cloud', ready('True'), at('cloud'));
  const renewTime = new Date(Date.now() - 3.5 * DAY_MS).toISOString().replace('Z', '000Z');
  const leases = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
  await cluster.request('POST', leases, { metadata: { name: 'away' }, spec: { renewTime } });

  expect(await fleet(['--selector=site=shop'])).toEqual({
    code: 2,
    stderr: '',
    stdout: `NAME  LINK  VERDICT  REASON         HUB    AUTONOMY  PODS-KEPT  LAST-HEARD
away  down  YES      CacheComplete  0.2.0  300d      forever    3d ago
bare  up    UNKNOWN  NoHub          -      -         -          never
lost  down  YES      CacheComplete  0.2.0  expired   -          never
old   up    YES      CacheComplete  -      -         -          never
well  up    YES      CacheComplete  0.2.0  340d      3d         never

5 edge nodes: 4 yes, 0 no, 1 unknown; 2 down
`,
  });
  const codes = { 'name in (well, old)': 0, 'name=away': 3, 'name=bare': 3, 'name=cloud': 3, 'name in (': 1 };
  for (const [selector, code] of Object.entries(codes))
    expect((await fleet(['-l', selector])).code, selector).toBe(code);
});

test('as a kubectl plugin it merges KUBECONFIG as kubectl does, and says which right is missing', async () => {
  const dir = join(cluster.access.dir, 'plugin');
  await mkdir(join(dir, 'users'), { recursive: true });
  const token = await cluster.serviceAccountToken('default', 'reader', [
    { apiGroups: [''], resources: ['nodes'], verbs: ['list'] },
  ]);
  const { clusters } = parse(await readFile(cluster.adminKubeconfig, 'utf8'));
  const context = (name: string) => ({ name, context: { cluster: 'test', user: name } });
  const args = ['-c', 'echo log in again >&2; exit 1'];
  const exec = { apiVersion: 'client.authentication.k8s.io/v1', interactiveMode: 'Never', command: '/bin/sh', args };
  const users = [
    { name: 'reader', user: { tokenFile: 'token' } },
    { name: 'expired', user: { exec } },
    { name: 'nobody', user: { token: await cluster.serviceAccountToken('default', 'nobody') } },
  ];
  const files = {
    current: { 'current-context': 'reader' },
    clusters: {
      clusters,
      contexts: [context('nobody'), context('reader'), context('expired')],
      'current-context': 'nobody',
    },
    'users/config': { users },
  };
  for (const [name, file] of Object.entries(files)) await writeFile(join(dir, name), stringify(file));
  await writeFile(join(dir, 'users/token'), token);
  const { bin } = JSON.parse(await readFile(inRepository('package.json'), 'utf8'));
  const launcher = `#!/bin/sh\nexec '${process.execPath}' '${inRepository(bin['kubectl-holdfast'])}' "$@"\n`;
  await writeFile(join(dir, 'kubectl-holdfast'), launcher, { mode: 0o755 });

  const KUBECONFIG = ['missing', ...Object.keys(files)].map((name) => join(dir, name)).join(':');
  const kubectl = (...args: string[]) => cluster.kubectl(args, { env: { KUBECONFIG, PATH: dir } });
  expect(await kubectl('get', 'nodes', '-l', 'name=well', '-o', 'name')).toBe('node/well\n');
  expect(await kubectl('holdfast', '-l', 'name=well')).toMatch(/^well +up +YES/m);
  expect((await fleet(['-l', 'name=well'], { KUBECONFIG })).stderr).toMatch(/may not list the Leases/);
  await expect(kubectl('holdfast', 'fleet', '--context=nobody')).rejects.toThrow(/403: nodes is forbidden/);
  expect((await fleet(['--context=expired'], { KUBECONFIG })).stderr).toMatch(/said: log in again\n.*with code 1\n$/);
  const none = await fleet([], { KUBECONFIG: join(dir, 'missing') });
  expect([none.code, none.stderr]).toEqual([1, expect.stringContaining('give --kubeconfig')]);
});

test('helm uninstall leaves none of its objects', async () => {
  await helm('uninstall', 'holdfast');
  const kinds = 'clusterroles,clusterrolebindings,roles,rolebindings,daemonsets,deployments,services,configmaps';
  expect(await cluster.kubectl(['get', kinds, '--all-namespaces', '-o', 'name'])).not.toMatch(/holdfast|edge-dns/);
});
