import { expect, test } from 'vitest';
import { ACCEPT, PROTOBUF } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { node, pod } from '../../support/fake/server.js';
import { useRig } from '../../support/use-rig.js';

// The edges of what Calico needs. test/cluster/cni.test.ts has its whole start, on a real API server.

const NODE = '/api/v1/nodes/n1';
const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
const TOKEN = '/api/v1/namespaces/default/serviceaccounts/plugin/token';
const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
const podPath = (name) => `/api/v1/namespaces/default/pods/${name}`;
const annotate = (annotations, more = {}) => ({ metadata: { annotations, ...more } });
const statuses = async (replies) => (await Promise.all(replies)).map(({ status }) => status);
const useLoggingRig = () => useRig({ args: ['--log-level=debug'] });
const rightsKnown = (rig, count, allowed = true) =>
  rig.hub.logged({ msg: 'checked a right to write offline', allowed }, count);
const outboxIs = (rig, wanted) => eventually(async () => expect((await rig.hub.status()).outbox).toMatchObject(wanted));

test("an update of the Node's status is taken if it changes only annotations, in either encoding", async () => {
  const rig = await useLoggingRig();
  const addresses = [{ type: 'InternalIP', address: '192.0.2.1' }];
  rig.api.put(node('n1', { ...annotate({ ip: 'old', stale: 'x' }), status: { addresses } }));
  const agent = rig.asPod('agent');
  await agent.get(NODE);
  await rig.node.get(NODE);
  await rightsKnown(rig, 3);
  await rig.offline();
  // The agent reads a corrected Node, and sends the correction back.
  await rig.node.post(
    '/api/v1/nodes',
    node('n1', { status: { addresses: [{ ...addresses[0], address: '192.0.2.2' }] } }),
  );
  await eventually(async () => (await agent.get(NODE)).object.status.addresses[0].address === '192.0.2.2');

  const update = async (edit, { path = `${NODE}/status`, type = 'application/json' } = {}) => {
    const { object } = await agent.get(NODE);
    edit(object);
    return agent.put(path, object, { accept: ACCEPT.protobuf, headers: { 'content-type': type } });
  };
  for (const type of ['application/json', PROTOBUF]) {
    const refused = [
      update(({ metadata }) => Object.assign(metadata, { labels: { a: 'b' } }), { type }),
      update(({ status }) => status.conditions.push({ type: 'Other', status: 'True' }), { type }),
      update(({ status }) => Object.assign(status, { addresses }), { type }),
      update(() => {}, { path: NODE, type }),
      update(({ metadata }) => Object.assign(metadata, { resourceVersion: '99999' }), { type }),
      update(({ metadata }) => Object.assign(metadata, { name: 'n2' }), { type }),
    ];
    expect(await statuses(refused)).toEqual([503, 503, 503, 503, 409, 400]);
  }
  expect((await update(({ status }) => Object.assign(status, { capacity: { gpu: '1' } }))).status).toBe(503);
  const first = await update(({ metadata }) => Object.assign(metadata, { annotations: { ip: 'new' } }));
  const second = await update(({ metadata }) => Object.assign(metadata.annotations, { key: 'k' }), { type: PROTOBUF });
  expect([first.status, second.status]).toEqual([202, 202]);

  rig.api.patch('nodes', 'n1', annotate({ cloud: 'c' }));
  await rig.online();
  await outboxIs(rig, { pending: 0, delivered: 2, refused: 0 });
  const { metadata, status } = rig.api.get('nodes', 'n1');
  expect([metadata.annotations, status.addresses]).toEqual([{ ip: 'new', key: 'k', cloud: 'c' }, addresses]);
});

test("annotations of this node's pods are taken, for more pods than the Node's writes have room", async () => {
  const rig = await useLoggingRig();
  const names = Array.from({ length: 70 }, (_, at) => `p${at}`);
  for (const name of names) rig.api.put(pod(name));
  rig.api.put(pod('far', { spec: { nodeName: 'n2' } }));
  rig.api.put(node('n1'));
  const [plugin, narrow, reader] = ['plugin', 'narrow', 'reader'].map((name) => rig.asPod(name));
  const { authorize } = rig.api.auth;
  rig.api.auth.authorize = (user, asked) =>
    authorize(user, asked) && !(user.username.endsWith(':narrow') && asked.verb === 'patch' && asked.name !== 'p0');
  await rig.node.get(PODS);
  const note = (client, name, patch = annotate({ ip: 'new' })) =>
    client.patch(`${podPath(name)}/status`, patch, STRATEGIC);
  for (const client of [plugin, narrow, reader]) await client.get('/api/v1/pods');
  await plugin.get(NODE);
  for (const client of [plugin, narrow]) await note(client, 'p0', annotate({ ip: 'old' }));
  await rightsKnown(rig, 4);
  await rightsKnown(rig, 2, false);
  await rig.offline();

  const refused = [
    note(reader, 'p1'),
    note(narrow, 'p1'),
    note(plugin, 'far'),
    plugin.patch(podPath('p1'), annotate({ ip: 'new' }), STRATEGIC),
    note(plugin, 'p1', { metadata: { labels: { a: 'b' } } }),
    note(plugin, 'p1', { status: { phase: 'Failed' } }),
    note(plugin, 'p1', annotate({ large: 'x'.repeat(5000) })),
  ];
  expect(await statuses(refused)).toEqual(refused.map(() => 503));
  const outdated = [{ uid: 'another' }, { resourceVersion: '99999' }].map((is) => note(plugin, 'p1', annotate({}, is)));
  expect(await statuses(outdated)).toEqual([409, 409]);

  const { uid, resourceVersion } = (await plugin.get(podPath('p1'))).object.metadata;
  const taken = [
    await note(narrow, 'p0'),
    await note(plugin, 'p1', annotate({ ip: '' }, { uid, resourceVersion })),
    ...names.map((name) => note(plugin, name)),
  ];
  expect(await statuses(taken)).toEqual(taken.map(() => 202));
  expect((await plugin.patch(NODE, annotate({ ip: 'new' }))).status).toBe(202);

  rig.api.patch('pods', 'p1', annotate({ cloud: 'c' }));
  await rig.online();
  await outboxIs(rig, { pending: 0, refused: 0 });
  expect(names.map((name) => rig.api.get('pods', name).metadata.annotations.ip)).toEqual(names.map(() => 'new'));
});

test('the last two tokens that a pod had made outlast their expiry offline, until that pod has gone', async () => {
  const rig = await useLoggingRig();
  const agent = rig.asPod('agent');
  for (const name of ['web', 'job']) rig.api.put(pod(name));
  await rig.node.get(PODS);
  // The server's clock is two hours behind, so by the hub's every token is past its expiry.
  rig.api.auth.now = () => Date.now() - 2 * 3_600_000;
  const mint = async (client) => (await client.post(TOKEN, { spec: { expirationSeconds: 3600 } })).object.status.token;
  const tokens = [];
  for (const client of [rig.client({ token: rig.api.auth.addToken('person') }), agent, agent, agent]) {
    tokens.push(await mint(client));
    const plugin = rig.client({ token: tokens.at(-1) });
    // The newest has not been used when the link goes.
    if (tokens.length < 4) for (const name of ['web', 'job']) await plugin.get(podPath(name));
    await rig.hub.reviewed(tokens.at(-1));
  }
  const reading = (name) => statuses(tokens.map((token) => rig.client({ token }).get(podPath(name))));
  rig.api.remove('pods', 'job');
  await rig.node.get(PODS);

  // A token whose review fails would find no cache, so it must not take the place of the last.
  rig.api.intercept(
    ({ resource }) => resource === 'tokenreviews',
    (exchange) => exchange.fail(500),
    { times: 1 },
  );
  expect(tokens).not.toContain(await mint(agent));
  await rig.offline();
  await rig.reboot();
  expect(await mint(agent)).toBe(tokens.at(-1));
  expect([await reading('web'), await reading('job')]).toEqual([
    [401, 401, 200, 200],
    [401, 401, 503, 503],
  ]);

  await rig.online();
  rig.api.auth.now = () => Date.now();
  expect((await rig.client({ token: tokens.at(-1) }).get(podPath('web'))).status).toBe(401);
  await rig.offline();
  expect(await reading('web')).toEqual([401, 401, 200, 200]);

  await rig.online();
  rig.api.remove('pods', 'agent');
  await rig.node.get(PODS);
  await rig.offline();
  expect(await reading('web')).toEqual([401, 401, 401, 401]);
});
