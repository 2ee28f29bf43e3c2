import { expect, onTestFinished, test } from 'vitest';
import { ORIGINALS_ANNOTATION, OUTAGE_TAINTS, type Toleration } from '../../../src/autonomy/tolerations.js';
import { startCloud } from '../../../src/cli/cloud-side.js';
import { eventually } from '../../support/eventually.js';
import { ApiError, type FakeApiServer, node, pod } from '../../support/fake/server.js';
import { silent, startRig } from '../tunnel/harness.js';

const tolerations = OUTAGE_TAINTS.map((key) => ({
  key,
  operator: 'Exists',
  effect: 'NoExecute',
  tolerationSeconds: 300,
}));
const duration = (value: string | null) => ({
  metadata: { annotations: { 'node.openyurt.io/autonomy-duration': value } },
});
const secondsOf = (api: FakeApiServer, name: string) =>
  api.get('pods', name)?.spec.tolerations.map((one: Toleration) => one.tolerationSeconds);
const reaches = (api: FakeApiServer, name: string, seconds: number | undefined) =>
  eventually(() => expect(secondsOf(api, name)).toEqual([seconds, seconds]));
const patches = (api: FakeApiServer) => api.requests((request) => request.verb === 'patch');
const watches = (api: FakeApiServer) => api.watches(() => true);

/** Pod `web` on the annotated node n1, and `other` on the plain n2. */
const start = (prepare?: (api: FakeApiServer) => void, enableAutonomy = true) =>
  startRig({ enableAutonomy }, (api) => {
    api.put(node('n1', duration('1h')));
    api.put(node('n2'));
    api.put(pod('web', { spec: { tolerations } }));
    api.put(pod('other', { spec: { tolerations, nodeName: 'n2' } }));
    prepare?.(api);
  });

test("pods follow their node's annotation, in two writes each, and get their own values back after a restart", async () => {
  const { api, restart, status } = await start();
  api.put(pod('late', { spec: { tolerations } }));
  await reaches(api, 'web', 3600);
  await reaches(api, 'late', 3600);
  await restart();
  await eventually(async () => expect((await status()).autonomy).toEqual({ pending: 0 }));
  expect(patches(api)).toHaveLength(4);

  api.patch('nodes', 'n1', duration(null));
  await reaches(api, 'web', 300);
  expect(api.get('pods', 'web')?.metadata.annotations?.[ORIGINALS_ANNOTATION]).toBeUndefined();
  expect(patches(api).filter(({ name }) => name === 'other')).toEqual([]);
});

test('on a tainted node the limit stays lifted for longer', async () => {
  const { api } = await start((api) => {
    api.patch('nodes', 'n1', { spec: { taints: [{ key: OUTAGE_TAINTS[1], effect: 'NoExecute' }] } });
  });
  await reaches(api, 'web', undefined);
  api.patch('nodes', 'n2', duration('2h'));
  await reaches(api, 'other', 7200);
  // Its limit is still lifted, unless this machine is so slow that the ten seconds have passed.
  const [lifted, limited] = patches(api).filter(({ name }) => name === 'web');
  expect((limited?.at ?? Infinity) - lifted.at).toBeGreaterThan(9000);
});

test('what changed during a gap that ends in 410 is caught up, over several pages', async () => {
  const { api } = await start((api) => {
    api.patch('nodes', 'n1', duration(null));
    for (let i = 0; i < 600; i++) api.put(pod(`filler-${i}`, { spec: { nodeName: 'n2' } }));
  });
  await eventually(() => watches(api).length === 2);
  for (const watch of watches(api)) watch.end();
  api.patch('nodes', 'n1', duration('0'));
  api.put(pod('zz', { spec: { tolerations } }));
  api.patch('nodes', 'n2', {});
  api.compact();
  await reaches(api, 'zz', undefined);
  await reaches(api, 'web', undefined);
});

test('two replicas agree, and neither takes the lengthened value for the original', async () => {
  const { api, flags } = await start((api) => {
    for (let i = 0; i < 30; i++) api.put(pod(`web-${i}`, { spec: { tolerations } }));
  });
  onTestFinished((await startCloud({ ...flags, egressSocket: `${flags.egressSocket}2` }, silent)).stop);
  for (let i = 0; i < 30; i++) await reaches(api, `web-${i}`, 3600);
  api.patch('nodes', 'n1', duration(null));
  for (let i = 0; i < 30; i++) await reaches(api, `web-${i}`, 300);
});

test("a refused write is tried again, and a user's edit in between is kept", async () => {
  const mine = { key: 'mine', operator: 'Exists' };
  const { api } = await start((api) => {
    const isPatch = (request: { verb: string }) => request.verb === 'patch';
    const edit = () => api.patch('pods', 'web', { spec: { tolerations: [...tolerations, mine] } });
    api.intercept(isPatch, (_, proceed) => edit() && proceed(), { times: 1 });
    api.intercept(isPatch, (exchange) => exchange.fail(new ApiError(500)), { times: 1 });
  });
  await eventually(() => expect(secondsOf(api, 'web')).toEqual([3600, 3600, undefined]));
});

test('nothing is written while Nodes cannot be watched', async () => {
  const { api, status } = await start();
  await reaches(api, 'web', 3600);
  // Until the controller has seen its own write, `web` counts as pending too.
  await eventually(async () => expect((await status()).autonomy).toEqual({ pending: 0 }));
  const allow = api.intercept(
    (request) => request.resource === 'nodes',
    (exchange) => exchange.fail(new ApiError(429)),
  );
  for (const watch of api.watches((request) => request.resource === 'nodes')) watch.fail();
  await eventually(async () => expect((await status()).autonomy.problem).toMatch(/^429/));
  api.put(pod('late', { spec: { tolerations } }));
  await eventually(async () => expect((await status()).autonomy.pending).toBe(1));
  expect(secondsOf(api, 'late')).toEqual([300, 300]);
  allow();
  await reaches(api, 'late', 3600);
});

test('switched off, it does not even read pods', async () => {
  const { api, status } = await start(undefined, false);
  await eventually(async () => expect(await status()).toMatchObject({ nodes: { count: 2 }, autonomy: 'off' }));
  expect(api.requests((request) => request.resource === 'pods')).toEqual([]);
});
