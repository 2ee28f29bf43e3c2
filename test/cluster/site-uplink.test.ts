import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { type Cluster, startCluster } from '../support/real/cluster.js';
import { type Edge, sourceOf } from '../support/real/edge.js';
import { startSiteEdges } from '../support/real/site-edges.js';
import { SERVICES, soleFetcher, wayIs } from '../support/site-uplink.js';

const WAIT = { timeoutMs: 60_000 };
const [, PROTOBUF] = SERVICES;
const STREAMING = 'watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan';

let cluster: Cluster;
let edges: Edge[];
beforeAll(async () => {
  cluster = await startCluster();
  edges = await startSiteEdges(cluster, 3, ['--site-relay', '--site-feeds']);
  return async () => {
    for (const edge of edges) await edge.close();
    await cluster.stop();
  };
});

const createService = (name) =>
  cluster.request('POST', '/api/v1/namespaces/default/services', { metadata: { name }, spec: { clusterIP: 'None' } });

const allShow = (some: Edge[], names: string[]) =>
  eventually(async () => {
    for (const { node } of some) {
      const reply = await node.get(...SERVICES);
      expect([sourceOf(reply), reply.names]).toEqual(['shared', names]);
    }
  }, WAIT);

test('a node with no link writes through a neighbour, with its own rights and no others', async () => {
  const [first, second, { name, node, hub, link }] = edges;
  await link.refuse();
  await wayIs(hub, /^shop/);
  const annotate = (whose) =>
    node.request(`/api/v1/nodes/${whose}`, {
      method: 'PATCH',
      headers: { 'content-type': 'application/merge-patch+json' },
      body: JSON.stringify({ metadata: { annotations: { by: 'relay' } } }),
    });
  expect((await annotate(name)).status).toBe(200);
  expect((await cluster.request('GET', `/api/v1/nodes/${name}`)).metadata).toMatchObject({
    annotations: { by: 'relay' },
  });
  for (const neighbour of [first, second]) expect((await annotate(neighbour.name)).status).toBe(403);
  await link.up();
  await wayIs(hub, 'own');
});

test("a neighbour's list is the API server's, and a streaming list from its feed has the latest write", async () => {
  const fetcher = await soleFetcher(edges);
  const { node } = edges.find((edge) => edge !== fetcher) as Edge;
  await createService('kept');
  const watch = await node.watch(`/api/v1/services?${STREAMING}`, PROTOBUF);
  expect([sourceOf(watch), (await watch.next()).object.metadata.name]).toEqual(['shared', 'kept']);

  const slices = '/apis/discovery.k8s.io/v1/endpointslices?resourceVersion=0';
  const json = { headers: { accept: ACCEPT.json } };
  const slice = { metadata: { name: 'till' }, addressType: 'IPv4', endpoints: [{ addresses: ['10.244.1.2'] }] };
  await cluster.request('POST', '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices', slice);
  await eventually(async () => (await fetcher.node.get(slices, json)).names.includes('till'));
  // Time for the fetcher to say so. If that is too short the other lists for itself, which does no harm.
  await sleep(1000);
  const { items } = await cluster.request('GET', slices);
  await eventually(async () => expect((await node.get(slices, json)).object.items).toEqual(items));
  await soleFetcher([fetcher, edges.find((edge) => edge.node === node) as Edge], 'endpointslices');
});

test('when the node that fetches dies, another resumes, and the API server is asked for no list', async () => {
  const lists = async () => {
    const { body } = await cluster.pool.request({ method: 'GET', path: '/metrics' });
    // The hubs' checks are lists too, but of nothing, and so are smaller than 1000 bytes.
    const sizes = /^apiserver_response_sizes_(?:bucket|count){.*resource="services",scope="cluster".*verb="LIST".*/gm;
    const lines = (await body.text()).match(sizes) ?? [];
    const countOf = (part) =>
      Number(
        lines
          .find((line) => line.includes(part))
          ?.split(' ')
          .at(-1),
      );
    return countOf('_count') - countOf('le="1000"');
  };
  const fetcher = await soleFetcher(edges);
  const others = edges.filter((edge) => edge !== fetcher);
  const before = await lists();
  expect(before).not.toBeNaN();
  await fetcher.hub.kill();
  await createService('later');
  await allShow(others, ['kept', 'kubernetes', 'later']);
  await soleFetcher(others);
  await fetcher.hub.start();
  await soleFetcher(edges);
  await allShow(edges, ['kept', 'kubernetes', 'later']);
  // This one list is the test's own, and shows that the count can move.
  await cluster.request('GET', '/api/v1/services');
  await eventually(async () => expect(await lists()).toBe(before + 1));
});

test('after etcd is restored, no hub keeps what a neighbour had from the history that was lost', async () => {
  const snapshot = await cluster.snapshot();
  // More than the API server writes when it starts, so that versions stay below those that the hubs have seen.
  const filler = Array.from({ length: 200 }, (_, at) => ({ metadata: { name: `filler-${at}` } }));
  await cluster.createAll('/api/v1/namespaces/default/configmaps', filler);
  await createService('lost');
  await allShow(edges, ['kept', 'kubernetes', 'later', 'lost']);
  await cluster.restore(snapshot);
  await createService('new');
  await allShow(edges, ['kept', 'kubernetes', 'later', 'new']);
});
