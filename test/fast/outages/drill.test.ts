import { expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { node, pod } from '../../support/fake/objects.js';
import { runHoldfast } from '../../support/hub.js';
import { follow } from '../admin/operator.js';
import { PODS, QUICK, sharedRig } from '../hub/harness.js';

const READY = (status) => ({ conditions: [{ type: 'Ready', status }] });
const tolerating = (name, tolerationSeconds) => {
  const tolerations = [{ key: 'node.kubernetes.io/unreachable', operator: 'Exists', tolerationSeconds }];
  return pod(name, { spec: { tolerations }, status: READY('True') });
};
const rig = sharedRig({
  args: [...QUICK, '--min-probe-timeout=20s'],
  prepare({ api }) {
    for (const object of [node('n1'), tolerating('till', 300), tolerating('agent', undefined)]) api.put(object);
  },
});
const drill = (...args) => runHoldfast(['drill', '--root-dir', rig.hub.rootDir, ...args]);
const online = (is) => eventually(async () => expect((await rig.hub.status()).online).toBe(is));

test('a drill in which Kubernetes would evict a pod is refused', async () => {
  await follow(rig.node, PODS);
  const { code, stderr } = await drill('--for=10m');
  expect(stderr).toContain('Kubernetes would evict 1 pod for real, first default/till after 5m');
  expect(code).toBe(1);
  await online(true);
});

test('in a drill the API server is sent nothing, and the report names what failed', async () => {
  const app = rig.asPod('app');
  await app.get('/api/v1/configmaps');
  const running = drill('--for=10m', '--allow-evictions');
  await online(false);
  expect((await app.get('/api/v1/configmaps')).headers['cache-status']).toContain('offline');
  expect((await app.get('/api/v1/secrets')).text).toContain('a drill, until');
  const headers = { 'content-type': 'application/strategic-merge-patch+json' };
  const body = JSON.stringify({ status: READY('False') });
  await rig.node.request('/api/v1/namespaces/default/pods/till/status', { method: 'PATCH', headers, body });
  expect((await drill('--for=1s')).stderr).toContain('a drill is running already');
  expect(rig.api.requests(({ resource, verb }) => resource === 'secrets' || verb === 'patch')).toEqual([]);

  await drill('--end');
  const { code, stdout } = await running;
  expect(stdout).toMatch(/list secrets \(never-seen\)/);
  expect(stdout).toMatch(/What failed: +default\/till stopped being ready\n +1 request of pods not answered\n$/);
  expect(code).toBe(2);
  await online(true);
});

test('a drill ends by itself, and is not counted with the one before', async () => {
  const { code, stdout } = await drill('--for=200ms', '-o', 'json');
  const outage = { id: 2, cuts: 1, endedAtMs: expect.any(Number) };
  expect(JSON.parse(stdout)).toMatchObject({ running: false, failures: [], outage });
  expect(code).toBe(0);
});

test('a restart of the hub ends a drill', async () => {
  const running = drill('--for=10m', '--allow-evictions');
  await online(false);
  await rig.hub.restart();
  await online(true);
  expect((await running).code).toBe(1);
});
