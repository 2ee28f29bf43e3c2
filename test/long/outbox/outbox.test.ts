import { expect, test } from 'vitest';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { ApiError, node } from '../../support/fake/server.js';
import { useRig } from '../../support/use-rig.js';

const NODE = '/api/v1/nodes/n1';
const CILIUM_NODE = '/apis/cilium.io/v2/ciliumnodes/n1';
const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
const annotate = (annotations) => ({ metadata: { annotations } });
const isWrite = (request) => ['patch', 'update'].includes(request.verb) && request.user?.username.includes('account');

async function rigWithNodes(args: string[] = []) {
  return useRig({
    args: ['--log-level=debug', ...args],
    prepare({ api }) {
      for (const name of ['n1', 'n2']) api.put(node(name, annotate({ ip: 'old', kept: 'yes' })));
      api.put({
        apiVersion: 'cilium.io/v2',
        kind: 'CiliumNode',
        metadata: { name: 'n1' },
        spec: { ip: 'old', pool: 1 },
      });
    },
  });
}
// The hub asks after it has answered the read, so the link must stay up until it has the answers.
const rightsKnown = (rig, count, allowed = true) =>
  rig.hub.logged({ msg: 'checked a right to write offline', allowed }, count);
const outboxIs = (rig, wanted) => eventually(async () => expect((await rig.hub.status()).outbox).toMatchObject(wanted));

test.each([ACCEPT.json, ACCEPT.protobuf])(
  "a crash loop's Node patches are answered 202, shown to their writer alone, and delivered once (%s)",
  async (accept) => {
    const rig = await rigWithNodes();
    const [flannel, other] = ['flannel', 'other'].map((name) => rig.asPod(name, { headers: { accept } }));
    const version = (await flannel.get('/api/v1/nodes')).object.metadata.resourceVersion;
    await other.get('/api/v1/nodes');
    await rightsKnown(rig, 6);
    await rig.offline();

    const watch = await flannel.watch(`/api/v1/nodes?watch=true&resourceVersion=${version}`);
    for (const ip of ['1', '2', '3']) {
      const reply = await flannel.patch(`${NODE}/status`, annotate({ ip }), STRATEGIC);
      expect([reply.status, reply.object.metadata.annotations]).toEqual([202, { ip, kept: 'yes' }]);
    }
    await watch.until((event) => event.object.metadata.annotations.ip === '3');
    const condition = { type: 'NetworkUnavailable', status: 'False', reason: 'FlannelIsUp' };
    expect((await flannel.patch(`${NODE}/status`, { status: { conditions: [condition] } }, STRATEGIC)).status).toBe(
      202,
    );

    await rig.reboot({ abrupt: true });
    await outboxIs(rig, { pending: 2 });
    const [own, neighbour] = (await flannel.get('/api/v1/nodes')).object.items;
    expect([own.metadata.annotations.ip, neighbour.metadata.annotations.ip]).toEqual(['3', 'old']);
    expect(own.status.conditions).toMatchObject([{ type: 'Ready' }, condition]);
    expect((await other.get(NODE)).object.metadata.annotations.ip).toBe('old');

    await rig.online();
    await outboxIs(rig, { pending: 0, delivered: 2 });
    expect(rig.api.get('nodes', 'n1').metadata.annotations).toEqual({ ip: '3', kept: 'yes' });
    // One request for the three annotation patches, and one for the condition.
    const writers = rig.api.requests(isWrite).map(({ user }) => user.username);
    expect(writers).toEqual(Array(2).fill('system:serviceaccount:default:flannel'));
  },
);

test('takes no other write, and counts one that the API server then refuses', async () => {
  const rig = await rigWithNodes();
  const { authorize } = rig.api.auth;
  rig.api.auth.authorize = (user, asked) =>
    authorize(user, asked) && !(user.username.endsWith(':reader') && asked.verb === 'patch');
  const [agent, reader, stranger] = ['agent', 'reader', 'stranger'].map((name) => rig.asPod(name));
  for (const client of [agent, reader, rig.node]) await client.get('/api/v1/nodes');
  await rightsKnown(rig, 4);
  await rightsKnown(rig, 2, false);
  await rig.offline();

  const change = annotate({ ip: 'new' });
  const refused = [
    rig.node.patch(NODE, change),
    reader.patch(NODE, change),
    stranger.patch(NODE, change),
    agent.patch('/api/v1/nodes/n2', change),
    agent.patch(`${NODE}?dryRun=All`, change),
    agent.patch(NODE, { metadata: { labels: { a: 'b' } } }),
    agent.patch(NODE, { spec: { unschedulable: true } }),
    agent.patch(NODE, annotate({ large: 'x'.repeat(300_000) })),
    agent.delete(NODE),
  ];
  expect((await Promise.all(refused)).map(({ status }) => status)).toEqual(refused.map(() => 503));
  expect((await agent.patch(NODE, '{"metadata":')).status).toBe(400);
  await outboxIs(rig, { pending: 0 });

  expect((await agent.patch(NODE, change)).status).toBe(202);
  rig.api.intercept(isWrite, (exchange) => exchange.fail(new ApiError(403)));
  await rig.online();
  await outboxIs(rig, { pending: 0, delivered: 0, refused: 1 });
  await rig.hub.logged({ msg: 'a write that was accepted offline cannot be delivered, and is dropped' });
  expect((await agent.get(NODE)).object.metadata.annotations.ip).toBe('old');
});

test('holds writes for 64 targets, and then takes only writes to those', async () => {
  const rig = await rigWithNodes(['--outbox-resources', 'nodes']);
  const agents = Array.from({ length: 65 }, (_, at) => rig.asPod(`agent-${at}`));
  for (const agent of agents) await agent.get(NODE);
  await rightsKnown(rig, 3 * agents.length);
  await rig.offline();
  const statuses = [];
  for (const agent of [...agents, agents[0]]) statuses.push((await agent.patch(NODE, annotate({ ip: 'new' }))).status);
  expect(statuses).toEqual([...Array(64).fill(202), 503, 202]);
});

test('--outbox-resources chooses the resources', async () => {
  const rig = await rigWithNodes(['--outbox-resources', 'ciliumnodes.cilium.io']);
  const agent = rig.asPod('agent');
  for (const path of [NODE, CILIUM_NODE]) await agent.get(path);
  await rightsKnown(rig, 4);
  await rig.offline();
  expect((await agent.patch(NODE, annotate({ ip: 'new' }))).status).toBe(503);
  expect((await agent.patch(CILIUM_NODE, { spec: { ip: 'new' } })).status).toBe(202);
});

test("a CiliumNode update waits for a fresh token, keeps the cloud's changes, and precedes a later write", async () => {
  const rig = await rigWithNodes();
  const cilium = rig.asPod('cilium');
  const { object } = await cilium.get(CILIUM_NODE);
  await rightsKnown(rig, 4);
  await rig.offline();

  const stale = { ...object, metadata: { ...object.metadata, resourceVersion: '1' } };
  expect((await cilium.put(CILIUM_NODE, stale)).status).toBe(409);
  const reply = await cilium.put(CILIUM_NODE, { ...object, spec: { ip: 'new', pool: 1, order: 'first' } });
  expect([reply.status, (await cilium.get(CILIUM_NODE)).object.spec.ip]).toEqual([202, 'new']);

  rig.api.patch('ciliumnodes', 'n1', { spec: { pool: 2 } });
  const hasOldToken = (request) => request.headers.authorization === `Bearer ${cilium.options.token}`;
  rig.api.intercept(hasOldToken, (exchange) => exchange.fail(new ApiError(401)));
  await rig.online();
  await outboxIs(rig, { pending: 1, problem: expect.stringContaining('expired') });

  const renewed = rig.asPod('cilium', { expirationSeconds: 7200 });
  expect((await renewed.patch(CILIUM_NODE, { spec: { order: 'second' } })).status).toBe(200);
  expect(rig.api.get('ciliumnodes', 'n1').spec).toEqual({ ip: 'new', pool: 2, order: 'second' });
  await outboxIs(rig, { pending: 0, delivered: 1 });
});
