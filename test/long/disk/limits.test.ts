import { expect, test } from 'vitest';
import { parseRequest } from '../../../dist/kube/request.js';
import { byHand, byName, bytesOf, KIB, mounting, sized, tokenRequest } from '../../fast/disk/by-hand.js';
import { NODE, podsKey, viewKey } from '../../fast/disk/open-cache.js';
import { listAndWatch, PODS } from '../../fast/disk/scratch.js';
import { interceptDisk } from '../../support/broken-disk.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, secret } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

test('the least recently used goes first, and what a boot needs never does', async () => {
  const { cache, fill, upkeep } = await byHand({ maxBytes: 100 * KIB });
  const needed = [
    fill(podsKey(), [pod('a', mounting('used'))]),
    fill(byName('secrets', 'used'), [sized('used', 30)]),
    fill(viewKey('services'), [sized('s', 5)]),
  ];
  await cache.pods.settled();
  const others = ['w', 'x', 'y', 'z'].map((identity) => fill(viewKey('configmaps', { identity }), [sized('c', 20)]));
  expect(cache.viewLookups.find({ identity: 'w' }, parseRequest('GET', '/api/v1/configmaps', {})).found).toBeDefined();
  upkeep();
  expect(others.map((view) => !!view.state)).toEqual([true, false, true, true]);

  needed.push(fill(byName('configmaps', 'used'), [sized('used', 200)]));
  upkeep();
  expect(cache.views.all).toEqual(needed);
});

test('a greedy caller pays for its own excess, and a list beyond its share is not stored', async () => {
  const { cache, fill, upkeep } = await byHand({ maxBytes: 100 * KIB });
  const modest = fill(viewKey('configmaps', { identity: 'modest' }), [sized('c', 10)]);
  const greedy = [...'abcde'].map((namespace) =>
    fill(viewKey('configmaps', { identity: 'greedy', namespace }), [sized('c', 10)]),
  );
  expect(fill(viewKey('secrets', { identity: 'greedy' }), [sized('s', 26)]).state).toBeUndefined();
  upkeep();
  expect(cache.views.all).toEqual([modest, ...greedy.slice(3)]);
});

const reply = (cache, identity, path, object) =>
  cache.replies.record(
    { identity, request: parseRequest('GET', path, {}), startedMs: performance.now() },
    { status: 200, contentType: 'application/json', body: bytesOf(object) },
  );

test('large lists go before small answers, however long ago those were used', async () => {
  const { cache, fill, upkeep } = await byHand({ maxBytes: 5200 * KIB });
  fill(podsKey(), []);
  await cache.pods.settled();
  reply(cache, NODE.identity, '/version', { major: '1' });
  reply(cache, 'sixth', '/api/v1/namespaces/default/pods/sixth', pod('sixth', { metadata: { resourceVersion: '1' } }));
  const lists = [...'abcde'].map((identity) => fill(viewKey('configmaps', { identity }), [sized('c', 1200)]));
  upkeep();
  expect([cache.entries.all.length, lists.map((view) => !!view.state)]).toEqual([2, [false, true, true, true, true]]);
});

test('replies that have not changed write nothing, even if there are more of them than fit', async () => {
  const { cache, rootDir, fill, upkeep } = await byHand({ maxBytes: 160 * KIB });
  const readAll = async () => {
    for (let at = 0; at < 16; at++) {
      reply(cache, 'reader', `/api/v1/namespaces/default/configmaps/c${at}`, sized(`c${at}`, 10));
      fill(viewKey('configmaps', { identity: 'lister', namespace: `n${at}` }), [sized('c', 10)]);
      upkeep();
    }
    await cache.store.flushed();
  };
  await readAll();
  expect([cache.entries.all.length, cache.views.all.length]).toEqual([3, 3]);
  const commits = [];
  interceptDisk(rootDir, 'commit', (rows) => commits.push(rows));
  await readAll();
  expect([commits, cache.entries.all.length, cache.views.all.length]).toEqual([[], 3, 3]);
});

test("when the index is full, one caller's many small replies go before another's list", async () => {
  const index = { node: KIB * KIB, oneCaller: 200 * KIB, allCallers: 240 * KIB };
  const { cache, fill, upkeep } = await byHand({ index });
  const names = (length) => Array.from({ length }, (_, at) => `c${1000 + at}`);
  const list = fill(
    viewKey('configmaps', { identity: 'modest' }),
    names(1000).map((name) => configMap(name)),
  );
  for (const name of names(150))
    reply(cache, 'greedy', `/api/v1/namespaces/default/configmaps/${name}`, configMap(name));
  upkeep();
  expect([list.index.size, cache.entries.all.length < 150]).toEqual([1000, true]);
});

test("a caller's index is held to its share of the memory, whoever it acts as", async () => {
  const index = { node: KIB * KIB, oneCaller: 16 * KIB, allCallers: 32 * KIB };
  const { cache, fill, upkeep } = await byHand({ index });
  const modest = fill(viewKey('configmaps', { identity: 'modest' }), [configMap('c')]);
  for (let at = 0; at < 100; at++) {
    fill(viewKey('configmaps', { identity: `greedy/as:${`${at}`.padStart(16, '0')}` }), [configMap('c')]);
  }
  upkeep();
  expect([cache.views.all.length, !!modest.state]).toEqual([7, true]);
});

test("while the pod list is lost, the node's objects go last", async () => {
  const { cache, fill, upkeep } = await byHand({ maxBytes: 100 * KIB });
  const maybeNeeded = fill(byName('secrets', 'used'), [sized('used', 90)]);
  fill(viewKey('configmaps', { identity: 'other' }), [sized('c', 20)]);
  upkeep();
  expect(cache.views.all).toEqual([maybeNeeded]);
});

test("a hub forgets a departed pod's cache, token and Secret, and keeps no events or reviews", async () => {
  const rig = await useRig({ args: ['--cache-size', '1Mi'] });
  const { api, hub, node } = rig;
  const AT = '/api/v1/namespaces/default';
  const held = async () => (({ views, entries }) => ({ views, entries }))((await hub.status()).cache);
  const watch = await listAndWatch(node, PODS);
  const run = async (name) => {
    api.put(secret(name, { data: { key: 'dmFsdWU=' } }));
    const { uid } = api.put(pod(name, mounting(name, { serviceAccountName: name }))).metadata;
    await watch.until(({ object }) => object.metadata.name === name);
    await node.get(`${AT}/secrets?fieldSelector=metadata.name%3D${name}`);
    const rotate = () => node.post(`${AT}/serviceaccounts/${name}/token`, tokenRequest(name, uid));
    const client = rig.client({ token: (await rotate()).object.status.token });
    expect((await client.get(`${AT}/configmaps`)).status).toBe(200);
    return { client, rotate };
  };
  const stays = await run('stays');
  await eventually(async () => (await hub.status()).feeds.every((feed) => feed.is === 'live'));
  const before = await held();

  await run('leaves');
  const refused = await run('refused');
  expect(await held()).toEqual({ views: before.views + 4, entries: before.entries + 2 });
  api.auth.revoke(refused.client.options.token);
  expect((await refused.client.get(`${AT}/configmaps`)).status).toBe(401);
  for (const name of ['leaves', 'refused']) api.remove('pods', name);
  api.put({ apiVersion: 'v1', kind: 'Event', metadata: { name: 'first', namespace: 'default' } });
  for (let at = 0; at < 5; at++) {
    const event = await node.post(`${AT}/events`, { apiVersion: 'v1', kind: 'Event', metadata: { name: `e${at}` } });
    const review = await node.post('/apis/authentication.k8s.io/v1/tokenreviews', { spec: { token: `t${at}` } });
    expect([event.status, review.status, (await stays.rotate()).status]).toEqual([201, 201, 201]);
  }
  await eventually(async () => expect(await held()).toEqual(before));

  for (let at = 0; at < 8; at++) await node.get(`${AT}/configmaps/${api.put(sized(`big${at}`, 300)).metadata.name}`);
  await eventually(async () => (await hub.status()).cache.bytes <= KIB * KIB);
  await rig.offline();
  await rig.reboot();
  expect((await node.get(PODS)).names).toEqual(['stays']);
  const statuses = ['secrets/stays', 'secrets/leaves', 'configmaps/big0', 'configmaps/big7'].map(
    async (path) => (await node.get(`${AT}/${path}`)).status,
  );
  expect(await Promise.all(statuses)).toEqual([200, 503, 503, 200]);
  expect((await stays.rotate()).status).toBe(201);
  expect((await stays.client.get(`${AT}/configmaps`)).status).toBe(200);
});

test('what was deleted during an outage is gone after the next list, down to no pods', async () => {
  const rig = await useRig({ prepare: ({ api }) => [pod('a'), pod('b'), configMap('c')].map((one) => api.put(one)) });
  const { api, node } = rig;
  const [B, C] = ['/api/v1/namespaces/default/pods/b', '/api/v1/namespaces/default/configmaps/c'];
  for (const path of [PODS, B, C]) expect((await node.get(path)).status).toBe(200);
  for (const [gone, left] of [
    ['b', ['a']],
    ['a', []],
  ]) {
    await rig.offline();
    api.remove('pods', gone);
    if (api.get('configmaps', 'c')) api.remove('configmaps', 'c');
    await rig.online();
    expect([(await node.get(PODS)).names, (await node.get(C)).status]).toEqual([left, 404]);
    await rig.offline();
    await rig.reboot();
    expect((await node.get(PODS)).names).toEqual(left);
    expect([(await node.get(B)).status, (await node.get(C)).status]).toEqual([503, 404]);
  }
});
