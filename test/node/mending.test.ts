import { once } from 'node:events';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { pluginsPod } from './verdict/node-setup.js';

const PATIENTLY = { timeoutMs: 240_000, intervalMs: 500 };
const SHARED = '/var/lib/shared';
const SERVE = ['sleep', '1d'];

const lab = useLab({
  kubeletConfig: { volumeStatsAggPeriod: '1s', shutdownGracePeriod: '20s', nodeStatusUpdateFrequency: '2s' },
  hub: { args: ['--max-reconnect-interval=1s', '--endpoint-handover=1s'] },
});

/** The first pod of each workload. The tests are one story, and run in order. */
const first: Record<string, { name: string; uid: string }> = {};

const scratch = (emptyDir = {}) => ({
  container: { volumeMounts: [{ name: 'v', mountPath: '/v' }] },
  spec: { volumes: [{ name: 'v', emptyDir }] },
});

/** Its pods name no node, so one that `schedule` has not bound stays out of this node's sight. */
function workload(kind, name, command, { container = {}, spec = {} } = {}) {
  const pod = labPod(name, command, { container, spec: { ...spec, nodeName: undefined } });
  const template = { metadata: { labels: pod.metadata.labels }, spec: pod.spec };
  if (kind === 'Job') return { apiVersion: 'batch/v1', kind, metadata: { name }, spec: { template } };
  const own = kind === 'Deployment' ? { strategy: { type: 'Recreate' } } : {};
  const selector = { matchLabels: pod.metadata.labels };
  return { apiVersion: 'apps/v1', kind, metadata: { name }, spec: { selector, template, ...own } };
}

const podsOf = async (app) => (await lab().get('pods', `--selector=app=${app}`)).items;

async function schedule(app) {
  const { metadata } = await eventually(async () => {
    const [unbound] = (await podsOf(app)).filter(({ spec }) => !spec.nodeName);
    return unbound ?? false;
  }, PATIENTLY);
  const binding = { apiVersion: 'v1', kind: 'Binding', metadata: { name: metadata.name }, target: { name: NODE_NAME } };
  await lab().kubectl(['create', '--filename=-'], { input: JSON.stringify(binding) });
  return metadata;
}

const containerOf = (app) => lab().containers.waitUntilRunning(first[app].name, 'default', PATIENTLY.timeoutMs);
const inPod = (app, script) => lab().containers.exec(first[app].name, ['sh', '-c', script]);
const stops = (app) =>
  eventually(async () => expect(await lab().containers.running(first[app].name)).toEqual([]), PATIENTLY);
const runsOfReport = () => readFile(lab().onDisk(`${SHARED}/runs`), 'utf8');
const notRunning = (count) =>
  eventually(async () => expect((await lab().edge.hub.status()).podsNotRunning).toBe(count), PATIENTLY);
const verdictIs = (answer, reasons) =>
  eventually(async () => {
    const { verdict } = await lab().edge.hub.status();
    expect([verdict.answer, verdict.findings.map(({ reason }) => reason).sort()]).toEqual([answer, reasons]);
  }, PATIENTLY);
const endedFor = (app) =>
  lab()
    .edge.hub.log()
    .split('\n')
    .filter((line) => line.includes('started afresh') && line.includes(first[app].name))
    .map((line) => JSON.parse(line).reason);

beforeAll(async () => {
  await mkdir(lab().onDisk(SHARED));
  await lab().apply(
    await pluginsPod(),
    labPod('bystander', SERVE, scratch()),
    workload('Deployment', 'till', SERVE, scratch({ sizeLimit: '1Mi' })),
    workload('Deployment', 'shop', SERVE, scratch()),
    workload('StatefulSet', 'stock', SERVE),
    workload('Deployment', 'camera', SERVE, { container: { resources: { limits: { 'lab.invalid/camera': 1 } } } }),
    workload('Job', 'report', ['sh', '-c', 'echo ran >>/v/runs; until [ -e /v/go ]; do sleep 0.2; done'], {
      container: scratch().container,
      spec: { restartPolicy: 'OnFailure', volumes: [{ name: 'v', hostPath: { path: SHARED } }] },
    }),
  );
  for (const app of ['till', 'shop', 'stock', 'report']) first[app] = await schedule(app);
  for (const app of ['plugins', 'bystander']) first[app] = (await podsOf(app))[0].metadata;
  await eventually(
    async () => (await lab().get('node', NODE_NAME)).status.allocatable['lab.invalid/camera'] === '2',
    PATIENTLY,
  );
  first.camera = await schedule('camera');
  await lab().kubectl(['wait', '--for=condition=Ready', '--timeout=200s', 'pods', '--all']);
});

test('a clean shutdown is a warning until the node is annotated for autonomy', async () => {
  await verdictIs('yes', ['GracefulShutdown', 'NoLocalDns']);
  await lab().kubectl(['annotate', 'node', NODE_NAME, 'node.openyurt.io/autonomy-duration=72h']);
  await verdictIs('yes', ['NoLocalDns']);
  await notRunning(0);
});

test('offline, an evicted pod starts afresh, cut rollouts get their old pods back, and no other is disturbed', async () => {
  const [bystander, till] = [await containerOf('bystander'), await containerOf('till')];
  await inPod('bystander', 'echo kept >/v/note');
  // The new pod of stock is on the node, and lacks its image. That of shop has not been scheduled.
  await lab().kubectl(['set', 'image', 'statefulset/stock', 'main=lab.invalid/absent:2']);
  await schedule('stock');
  await eventually(async () => {
    expect((await podsOf('stock'))[0].status.containerStatuses[0].state.waiting.reason).toBe('ErrImageNeverPull');
  }, PATIENTLY);
  // This comes last, because the hub lets the old pod go after a minute online.
  await lab().kubectl(['set', 'env', 'deployment/shop', 'VERSION=2']);
  await eventually(async () => (await podsOf('shop')).every(({ spec }) => !spec.nodeName), PATIENTLY);
  await verdictIs('yes', ['NoLocalDns']);
  await lab().dropLink();

  await inPod('till', 'head -c 2000000 /dev/zero >/v/full');
  await writeFile(lab().onDisk(`${SHARED}/go`), '');
  await eventually(async () => (await containerOf('till')) !== till, PATIENTLY);
  expect(endedFor('till')[0]).toBe('Evicted');
  expect(await inPod('till', 'ls /v')).toBe('');

  for (const app of ['shop', 'stock']) await containerOf(app);
  expect(await inPod('shop', 'echo kept >/v/note; echo version $VERSION')).toBe('version\n');
  await notRunning(0);
  expect(await containerOf('bystander')).toBe(bystander);
  expect(await inPod('bystander', 'cat /v/note')).toBe('kept\n');
});

test('after a reboot, a pod waits for its device plugin, and a Job that succeeded does not run again', async () => {
  const ctr = (...args) => lab().edge.run(['ctr', '--namespace=k8s.io', ...args]);
  await eventually(() => lab().edge.hub.log().includes('will not run again'), PATIENTLY);
  const dead = await ctr('containers', 'list', '--quiet', `labels."io.kubernetes.pod.name"=="${first.report.name}"`);
  await ctr('containers', 'remove', ...dead.trim().split('\n'));
  await lab().reboot();

  for (const app of ['camera', 'till', 'shop', 'stock', 'bystander']) await containerOf(app);
  expect(endedFor('camera')[0]).toBe('UnexpectedAdmissionError');
  for (const app of ['shop', 'bystander']) expect(await inPod(app, 'cat /v/note')).toBe('kept\n');
  await notRunning(0);
  expect(await runsOfReport()).toBe('ran\n');
});

test('when the link returns, the cloud has its way, and hears that the Job is complete', async () => {
  const before = [await containerOf('till'), await containerOf('camera')];
  await lab().restoreLink();
  await lab().kubectl(['wait', '--for=condition=Complete', '--timeout=200s', 'job/report']);
  for (const app of ['shop', 'stock']) await stops(app);
  for (const app of ['till', 'camera']) await lab().waitUntilReported(first[app].name);
  expect([await containerOf('till'), await containerOf('camera')]).toEqual(before);
  expect(await runsOfReport()).toBe('ran\n');
  // The new pod of stock.
  await notRunning(1);
});

test('a node that was shut down cleanly while online runs the same pods after a boot with no link', async () => {
  const logind = lab().edge.spawn(['node', join(import.meta.dirname, 'mending/logind.mjs')]);
  await once(logind.stdout, 'data');
  await Promise.all([once(logind.stdout, 'data'), lab().edge.kubelet.restart()]);
  first.shop = await schedule('shop');
  await lab().waitUntilReady(`pod/${first.shop.name}`);
  const apps = ['shop', 'till', 'bystander'];
  const phases = async () => {
    const { items } = await lab().get('pods');
    return apps.map((app) => items.find(({ metadata }) => metadata.uid === first[app].uid)?.status.phase ?? 'deleted');
  };

  logind.stdin.write('\n');
  await eventually(async () => expect(await phases()).toEqual(['Failed', 'Failed', 'Failed']), PATIENTLY);
  // As a DaemonSet's or a StatefulSet's controller does with a pod that has failed.
  await lab().kubectl(['delete', 'pod', first.shop.name]);
  await eventually(async () => {
    const cached = await lab().edge.hub.cli(['cache', 'ls', 'pods']);
    expect([cached.includes(first.till.name), cached.includes(first.shop.name)]).toEqual([true, false]);
  }, PATIENTLY);
  await verdictIs('yes', ['NoLocalDns']);
  await lab().dropLink();
  await lab().reboot();

  for (const app of apps) await containerOf(app);
  expect(await inPod('shop', 'echo version $VERSION')).toBe('version 2\n');
  await lab().restoreLink();
  for (const app of apps) await stops(app);
  expect(await phases()).toEqual(['deleted', 'Failed', 'Failed']);
});
