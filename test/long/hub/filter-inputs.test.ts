import { describe, expect, test } from 'vitest';
import {
  addressesIn,
  brief,
  ENCODINGS,
  from,
  KUBE_PROXY,
  SLICES,
  STREAMING,
  services,
  sharedRig,
  slice,
  take,
  versionOf,
} from '../../fast/hub/harness.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { node, service } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const inPool = (name, pool) => node(name, { metadata: { labels: { 'apps.openyurt.io/nodepool': pool } } });
const annotated = (name, annotations, type = 'ClusterIP') =>
  service(name, { metadata: { annotations }, spec: { type } });
const withTopology = (name, key) => annotated(name, { 'openyurt.io/topologyKeys': key });
const listeningIn = (name, pools) => annotated(name, { 'nodeport.openyurt.io/listen': pools }, 'NodePort');
const [HOST, POOL] = ['kubernetes.io/hostname', 'openyurt.io/nodepool'];
const [HERE, NEAR, FAR, NOWHERE] = ['10.0.1.1', '10.0.2.1', '10.0.3.1', '10.0.9.1'];
const ENDPOINTS = [
  { addresses: [HERE], nodeName: 'n1' },
  { addresses: [NEAR], nodeName: 'n2' },
  { addresses: [FAR], nodeName: 'n3' },
  { addresses: [NOWHERE] },
];
const slicesIn = (namespace) => SLICES.replace('/endpointslices', `/namespaces/${namespace}/endpointslices`);
const putNodes = (api) => [inPool('n1', 'shop'), inPool('n2', 'shop'), inPool('n3', 'depot')].map((n) => api.put(n));
const filterState = async (rig, name) => (await rig.hub.status()).filters.find((filter) => filter.name === name);

/** Lists until the first slice has these addresses, since a filter's inputs arrive by a watch of their own. */
const listWith = (client, path, addresses) =>
  eventually(async () => {
    const list = await client.get(path);
    expect(addressesIn(list.object.items[0])).toEqual(addresses);
    return list;
  });

describe.each([
  { source: 'a feed', args: [] },
  { source: 'its own upstream watch', args: ['--shared-resources', ''] },
])('a client that is served from $source', ({ args }) => {
  const rig = sharedRig({ args, prepare: ({ api }) => putNodes(api) });

  async function setUp(namespace, key, addresses) {
    const client = rig.asPod(namespace, KUBE_PROXY);
    putNodes(rig.api);
    rig.api.put(withTopology(`${namespace}/web`, key));
    rig.api.put(slice(`${namespace}/web`, ENDPOINTS));
    // A list of all namespaces is what starts a feed.
    await client.get(`${SLICES}?resourceVersion=0`);
    const path = slicesIn(namespace);
    return { client, path, version: versionOf(await listWith(client, `${path}?resourceVersion=0`, addresses)) };
  }

  test.each(ENCODINGS)('$encoding: sees hiding as DELETED, and showing as ADDED', async ({ encoding, accept }) => {
    const client = rig.asPod(`hiding-${encoding}`, { headers: { ...KUBE_PROXY.headers, accept } });
    const put = (name, hidden) =>
      rig.api.put(annotated(`${encoding}/${name}`, { 'svc.openyurt.io/discard': `${hidden}` }, 'LoadBalancer'));
    await eventually(async () => (await filterState(rig, 'nodeportisolation')).state === 'active');
    put('shown', false);
    put('hidden', true);
    const list = await client.get(services(encoding));
    expect(list.names).toEqual(['shown']);
    expect((await client.get(`${services(encoding)}/hidden`)).status).toBe(404);
    expect((await rig.node.get(services(encoding))).names).toEqual(['hidden', 'shown']);

    const watch = await client.watch(from(services(encoding), versionOf(list)));
    put('hidden', true);
    put('hidden', false);
    const { resourceVersion } = put('shown', true).metadata;
    expect(await take(watch, 2)).toEqual(['ADDED hidden', 'DELETED shown']);
    expect(watch.events[1].object.metadata.resourceVersion).toBe(resourceVersion);
    put('never', true);
    rig.api.remove('services', `${encoding}/never`);
    put('shown', false);
    expect(await take(watch, 1)).toEqual(['ADDED shown']);
    watch.close();
  });

  test("gets new endpoints when only the Service's annotation changes, and can resume after that", async () => {
    const { client, path, version } = await setUp('annotation', HOST, [HERE]);
    const watch = await client.watch(from(path, version));
    for (const [key, addresses] of [
      [POOL, [HERE, NEAR]],
      [null, [HERE, NEAR, FAR, NOWHERE]],
      [HOST, [HERE]],
    ]) {
      rig.api.put(withTopology('annotation/web', key));
      const event = await watch.next();
      expect([brief(event), addressesIn(event.object)]).toEqual(['MODIFIED web', addresses]);
    }
    watch.close();
    const resumed = await client.watch(from(path, watch.events[2].object.metadata.resourceVersion));
    rig.api.put(slice('annotation/web', ENDPOINTS.slice(1)));
    const emptied = await resumed.next();
    expect([brief(emptied), addressesIn(emptied.object)]).toEqual(['MODIFIED web', []]);
    resumed.close();
  });

  test('can resume although it has since listed the same objects as metadata, which is not filtered', async () => {
    const { client, path, version } = await setUp('forms', HOST, [HERE]);
    await client.get(path, { accept: ACCEPT.metadataList });
    const watch = await client.watch(from(path, version));
    rig.api.put(slice('forms/web', ENDPOINTS.slice(1)));
    expect(brief(await watch.next())).toBe('MODIFIED web');
    watch.close();
  });

  test("is trimmed for Cilium and for Calico's proxy, but not for Calico's policies", async () => {
    const { path } = await setUp('agents', HOST, [HERE]);
    const asProxy = 'labelSelector=!service.kubernetes.io/headless,!service.kubernetes.io/service-proxy-name';
    const count = async (agent, query = '') => {
      const client = rig.asPod('agents', { headers: { 'user-agent': agent } });
      return addressesIn((await client.get(`${path}?resourceVersion=0&${query}`)).object.items[0]).length;
    };
    expect(await count('cilium-agent/1.18.2 5bd307a8')).toBe(1);
    for (const agent of ['calico-node/v0.0.0 (linux/amd64) kubernetes/$Format', 'calico/v0.0.0']) {
      expect([await count(agent, asProxy), await count(agent)]).toEqual([1, ENDPOINTS.length]);
    }
    expect(await count('kubectl/v1.37.3', asProxy)).toBe(ENDPOINTS.length);
  });

  test('gets new endpoints when a node joins or leaves the pool', async () => {
    const { client, path } = await setUp('members', POOL, [HERE, NEAR]);
    const watch = await client.watch(`${path}?${STREAMING}`);
    expect(await take(watch, 2)).toEqual(['ADDED web', 'BOOKMARK']);
    rig.api.put(inPool('n3', 'shop'));
    expect(addressesIn((await watch.next()).object)).toEqual([HERE, NEAR, FAR]);
    rig.api.remove('nodes', 'n2');
    expect(addressesIn((await watch.next()).object)).toEqual([HERE, FAR]);
    watch.close();
  });

  test('gets 410 when it resumes across a change, and other clients do not', async () => {
    const { client, path, version } = await setUp('across', HOST, [HERE]);
    const other = rig.asPod('unfiltered');
    await listWith(other, path, [HERE, NEAR, FAR, NOWHERE]);
    rig.api.put(withTopology('across/web', POOL));
    await listWith(rig.asPod('witness', KUBE_PROXY), path, [HERE, NEAR]);
    const stale = await client.watch(from(path, version));
    expect([await stale.ended, stale.events.map(brief)]).toEqual(['clean', ['ERROR 410']]);

    const relisted = versionOf(await listWith(client, path, [HERE, NEAR]));
    const watches = [await client.watch(from(path, relisted)), await other.watch(from(path, version))];
    rig.api.remove('endpointslices', 'across/web');
    for (const watch of watches) expect(brief(await watch.next())).toBe('DELETED web');
  });

  test('follows this node into another pool, and never sees endpoints from outside both', async () => {
    const { client, path, version } = await setUp('moving', POOL, [HERE, NEAR]);
    rig.api.put(listeningIn('moving/in-depot', 'depot'));
    rig.api.put(listeningIn('moving/in-shop', 'shop'));
    const list = await client.get(services('moving'));
    expect(list.names).toEqual(['in-shop', 'web']);
    const ofServices = await client.watch(from(services('moving'), versionOf(list)));
    const ofSlices = await client.watch(from(path, version));
    rig.api.put(inPool('n1', 'depot'));
    expect((await take(ofServices, 2)).sort()).toEqual(['ADDED in-depot', 'DELETED in-shop']);
    const events = await ofSlices.until(({ object }) => `${addressesIn(object)}` === `${[HERE, FAR]}`);
    expect(events.flatMap(({ object }) => addressesIn(object))).not.toContain(NOWHERE);
  });
});

test('across a restart, filters work offline, and only a resume across a change gets 410', async () => {
  const rig = await useRig({ prepare: ({ api }) => putNodes(api) });
  const [same, changed] = ['same', 'changed'].map((name) => rig.asPod(name, KUBE_PROXY));
  rig.api.put(withTopology('web', HOST));
  rig.api.put(slice('web', ENDPOINTS));
  const path = `${SLICES}?resourceVersion=0`;
  const before = versionOf(await listWith(changed, path, [HERE]));
  rig.api.put(withTopology('web', POOL));
  const after = versionOf(await listWith(same, path, [HERE, NEAR]));
  const kubeletVersion = versionOf(await rig.node.get('/api/v1/services'));
  await rig.offline();
  await rig.reboot();

  const eventsOf = async (client, collection, version) => {
    const watch = await client.watch(`${from(collection, version)}&timeoutSeconds=1`);
    return [watch.status, await watch.ended, ...watch.events.map(brief)];
  };
  expect(await eventsOf(same, SLICES, after)).toEqual([200, 'clean']);
  expect(await eventsOf(changed, SLICES, before)).toEqual([200, 'clean', 'ERROR 410']);
  expect(addressesIn((await changed.get(path)).object.items[0])).toEqual([HERE, NEAR]);

  await rig.link.up();
  await rig.reboot({ abrupt: true, args: ['--pod-address', '127.0.0.2'] });
  expect(await eventsOf(rig.node, '/api/v1/services', kubeletVersion)).toEqual([200, 'clean', 'ERROR 410']);
});

test("--nodepool-name wins over the node's label", async () => {
  const rig = await useRig({ args: ['--nodepool-name', 'depot'], prepare: ({ api }) => putNodes(api) });
  rig.api.put(withTopology('web', POOL));
  rig.api.put(slice('web', ENDPOINTS));
  await listWith(rig.asPod('kube-proxy', KUBE_PROXY), SLICES, [HERE, FAR]);
});

test('without the right to list nodes only pool topology is degraded, and no request waits for it', async () => {
  let refuse = false;
  const stalled = [];
  const rig = await useRig({
    prepare({ api }) {
      putNodes(api);
      api.put(withTopology('by-host', HOST));
      api.put(withTopology('by-pool', POOL));
      api.put(listeningIn('in-depot', 'depot'));
      for (const name of ['by-host', 'by-pool']) api.put(slice(name, ENDPOINTS));
      const listsNodes = (request) => request.resource === 'nodes' && !request.name;
      api.intercept(listsNodes, (exchange) => (refuse ? exchange.fail(403) : stalled.push(exchange)));
    },
  });
  const client = rig.asPod('kube-proxy', KUBE_PROXY);
  const check = async () => {
    const { items } = (await listWith(client, `${SLICES}?resourceVersion=0`, [HERE])).object;
    expect(addressesIn(items[1])).toEqual([HERE, NEAR, FAR, NOWHERE]);
    expect((await client.get('/api/v1/services')).names).toEqual(['by-host', 'by-pool', 'kubernetes']);
  };
  await eventually(() => stalled.length > 0);
  await check();
  expect(stalled.map(({ request }) => request.open)).toEqual([true]);
  refuse = true;
  stalled[0].fail(403);
  await eventually(async () => (await rig.hub.status()).feeds.some((feed) => feed.is === 'declined'));
  await check();
  const degraded = (await rig.hub.status()).filters.filter(({ state }) => state === 'degraded');
  expect(degraded).toMatchObject([{ name: 'servicetopology', reason: expect.stringContaining('deploy/rbac.yaml') }]);
});
