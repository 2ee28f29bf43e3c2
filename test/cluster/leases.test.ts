import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { type Client, PROTOBUF } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { type ClusterClient, uniqueName } from '../support/real/cluster-client.js';
import { type Edge, sourceOf, startEdge } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';

const ANNOTATION = 'holdfast/belongs-to-node';
const rule = (...verbs) => [{ apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs }];

let cluster: ClusterClient, edge: Edge, namespace: string, leases: string;
let first: Client, second: Client, reader: Client;
let seconds = 0;

beforeAll(async () => {
  cluster = await sharedCluster();
  [edge, namespace] = await Promise.all([
    startEdge(cluster, { args: ['--log-level=debug'] }),
    cluster.createNamespace(),
  ]);
  leases = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
  const as = async (name, rules) => edge.client({ token: await cluster.serviceAccountToken(namespace, name, rules) });
  const all = rule('get', 'create', 'update', 'patch');
  [first, second, reader] = await Promise.all([as('first', all), as('second', all), as('reader', rule('get'))]);
});
afterAll(() => edge.close());
beforeEach(() => edge.online());

const claim = (lease, holderIdentity) => {
  const renewTime = new Date(Date.UTC(2030, 0, 1, 0, 0, seconds++)).toISOString().replace('Z', '000Z');
  return { ...lease, spec: { ...lease.spec, holderIdentity, renewTime } };
};

/** A Lease that `first` holds as "a", and that `second` and `reader` have only read. */
async function held(annotations: object = { [ANNOTATION]: edge.name }) {
  const name = uniqueName('lease');
  const path = `${leases}/${name}`;
  const made = await first.post(
    leases,
    claim({ metadata: { name, annotations }, spec: { leaseDurationSeconds: 3600 } }, 'a'),
  );
  const { object: lease } = await first.put(path, claim(made.object, 'a'));
  for (const client of [second, reader]) expect((await client.get(path)).status).toBe(200);
  const key = `${namespace}/${name}`;
  if (annotations[ANNOTATION] === edge.name) await candidatesKnown(key, 3);
  return { path, lease, key };
}

const candidatesKnown = (key, count) =>
  eventually(() => {
    const checked = edge.hub.logs.filter(
      ({ lease, msg }) => lease === key && msg === 'checked a right to hold a Lease',
    );
    return new Set(checked.map(({ identity }) => identity)).size >= count;
  });
const inCloud = (path) => cluster.request('GET', path);
const handedBack = (path, client = first) =>
  eventually(async () => expect(sourceOf(await client.get(path))).toBe('server'));
const expectRefused = (reply, reason) =>
  expect([reply.status, reply.object.message]).toEqual([503, expect.stringContaining(`(${reason})`)]);

test('offline, one write wins each version, and the holder is handed back without an error', async () => {
  const { path, lease } = await held();
  await edge.offline();
  const renewed = await first.put(path, claim(lease, 'a'));
  expect([renewed.status, sourceOf(renewed)]).toEqual([200, 'lease']);
  expect((await second.put(path, claim(lease, 'b'))).status).toBe(409);
  expect((await second.get(path)).object).toEqual(renewed.object);
  expect((await second.post(leases, lease)).object.reason).toBe('AlreadyExists');
  const rivals = await Promise.all(['b', 'c', 'd'].map((name) => second.put(path, claim(renewed.object, name))));
  expect(rivals.map(({ status }) => status).sort()).toEqual([200, 409, 409]);
  const won = rivals.find(({ status }) => status === 200).object;

  await cluster.request('PATCH', path, { metadata: { labels: { added: 'meanwhile' } } });
  await edge.online();
  await handedBack(path);
  expect(await inCloud(path)).toMatchObject({ metadata: { labels: { added: 'meanwhile' } }, spec: won.spec });
  for (const old of [lease, renewed.object]) expect((await first.put(path, claim(old, 'a'))).status).toBe(409);
  // The holder's copy lacks the label, so it must read the Lease again.
  expect((await second.put(path, claim(won, won.spec.holderIdentity))).status).toBe(409);
});

test('a holder renews through a flapping link, whichever replies are lost', async () => {
  let { path, lease } = await held();
  const renew = async () => {
    const reply = await first.put(path, claim(lease, 'a'));
    expect(reply.status).toBe(200);
    lease = reply.object;
    return sourceOf(reply);
  };
  for (let round = 0; round < 3; round++) {
    await Promise.all([renew(), edge.offline()]);
    expect(await renew()).toBe('lease');
    await edge.online();
    if (round > 0) await handedBack(path);
  }
  expect(await renew()).toBe('server');
  expect(await inCloud(path)).toEqual(lease);
});

test('only a Lease of this node is held offline, only by its writers, and only its spec changes', async () => {
  const [plain, far, taken, disowned, own] = await Promise.all([
    ...[held({}), held({ [ANNOTATION]: 'another' })],
    ...[held(), held(), held()],
  ]);
  await cluster.request('PUT', taken.path, claim(taken.lease, 'far'));
  await cluster.request('PATCH', disowned.path, { metadata: { annotations: null } });
  await first.get(disowned.path);
  // To edit a Lease through the hub is not to hold it.
  const { object: seen } = await first.get(taken.path);
  expect((await first.put(taken.path, { ...seen, metadata: { ...seen.metadata, labels: { a: 'b' } } })).status).toBe(
    200,
  );
  expect((await first.put(`${own.path}?dryRun=All`, claim(own.lease, 'dry'))).status).toBe(200);

  await edge.offline();
  for (const { path, lease } of [plain, far, disowned]) {
    expectRefused(await first.get(path), 'lease-not-local');
    expectRefused(await first.put(path, claim(lease, 'a')), 'lease-not-local');
  }
  expectRefused(await second.get(taken.path), 'lease-held-elsewhere');
  const { path, lease } = own;
  expectRefused(await reader.put(path, claim(lease, 'r')), 'no-right');
  expectRefused(await edge.client({ token: 'made-up' }).get(path), 'no-right');
  expectRefused(await first.patch(path, { spec: { holderIdentity: 'p' } }), 'needs-server');
  expectRefused(await first.put(`${path}?dryRun=All`, claim(lease, 'dry')), 'needs-server');
  expectRefused(await first.put(path, { ...lease, metadata: { ...lease.metadata, annotations: {} } }), 'needs-server');
  expectRefused(await first.get(path, { accept: PROTOBUF }), 'other-encoding');
  expect((await first.put(path, '{"spec":')).status).toBe(400);
  expect((await first.put(path, { ...lease, spec: { leaseDurationSeconds: 0 } })).status).toBe(400);
  expect((await first.get(path)).object).toEqual(lease);
});

test('a new holder outlives a power cut, and the cloud wins if the Lease was taken or deleted there', async () => {
  const [kept, taken, deleted] = await Promise.all([held(), held(), held()]);
  await edge.offline();
  for (const { path, lease } of [kept, taken, deleted])
    expect((await second.put(path, claim(lease, 'b'))).status).toBe(200);
  await edge.hub.kill();
  edge.anonymous.close();
  await edge.hub.start();

  const { object: found } = await first.get(kept.path);
  expect(found.spec.holderIdentity).toBe('b');
  // The disk does not have every renewal, so the holder is given a whole term to show that it still runs.
  expect((await first.put(kept.path, claim(found, 'a'))).status).toBe(409);
  expect((await second.put(kept.path, claim(found, 'b'))).status).toBe(200);
  const { object: lost } = await second.get(taken.path);
  await cluster.request('PUT', taken.path, claim(taken.lease, 'far'));
  await cluster.request('DELETE', deleted.path);

  await edge.online();
  await eventually(async () => expect((await inCloud(kept.path)).spec.holderIdentity).toBe('b'));
  for (const { path } of [taken, deleted]) await handedBack(path);
  expect((await second.put(taken.path, claim(lost, 'b'))).status).toBe(409);
  expect((await second.get(taken.path)).object.spec.holderIdentity).toBe('far');
  expect((await second.get(deleted.path)).status).toBe(404);
});
