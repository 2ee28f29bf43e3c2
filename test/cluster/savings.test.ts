import { randomBytes } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import type { ClusterClient } from '../support/real/cluster-client.js';
import { type Edge, reading, sourceOf, startEdge } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';

const STREAMING = 'watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan';
const NAMES = Array.from({ length: 100 }, (_, at) => `map-${`${at}`.padStart(3, '0')}`);
// It gzips to about a tenth, as real objects do.
const padded = (name) => ({
  metadata: { name, annotations: { id: randomBytes(150).toString('hex'), text: 'text '.repeat(320) } },
  spec: { clusterIP: 'None' },
});
const isClosing = ({ object }) => object.metadata.annotations?.['k8s.io/initial-events-end'] === 'true';
const byName = (a, b) => a.object.metadata.name.localeCompare(b.object.metadata.name);
const only = (...verbs) => ({ ...reading('', 'services', 'configmaps'), verbs });

let cluster: ClusterClient;
let edge: Edge;
let namespace: string;
let path: string;
const caller = async (name, rule = only('list', 'watch')) =>
  edge.client({ token: await cluster.serviceAccountToken(namespace, name, [rule]) });

/** The opening of a streaming list, with the closing bookmark's version set apart. */
async function stream(client, url = path, accept = ACCEPT.protobuf) {
  const watch = await client.watch(`${url}?${STREAMING}`, { accept });
  const events = (await watch.until(isClosing)).map(({ type, object }) => ({ type, object }));
  const { kind, apiVersion, metadata } = events.pop().object;
  const shown = { added: events.sort(byName), closing: { kind, apiVersion } };
  return { watch, shown, version: BigInt(metadata.resourceVersion) };
}

async function fromServer(client, url = path, accept = ACCEPT.protobuf) {
  const { watch, shown } = await stream(edge.direct(client), url, accept);
  watch.close();
  return shown;
}

async function costOf(work) {
  const before = edge.link.bytes.toClient;
  const result = await work();
  return { result, bytes: edge.link.bytes.toClient - before };
}

beforeAll(async () => {
  cluster = await sharedCluster();
  namespace = await cluster.createNamespace();
  path = `/api/v1/namespaces/${namespace}/services`;
  await cluster.createAll(path, NAMES.map(padded));
  // With no feed, whose bytes would depend on what other tests do to Services.
  edge = await startEdge(cluster, { args: ['--shared-resources=', '--enable-resource-filter=false'] });
  return async () => {
    await edge.close();
    await cluster.request('DELETE', path);
  };
});

describe('a streaming list', () => {
  test.each(['protobuf', 'json'])(
    '%s: crosses the link as a gzipped list, and has the same events',
    async (encoding) => {
      const client = await caller(`informer-${encoding}`);
      const { result, bytes } = await costOf(() => stream(client, path, ACCEPT[encoding]));
      expect(result.shown).toEqual(await fromServer(client, path, ACCEPT[encoding]));
      expect(result.shown.added).toHaveLength(NAMES.length);
      // The gzipped list is 25 kB. The server's own streaming list is more than twice that.
      expect(bytes).toBeLessThan(35_000);
      const { metadata } = await cluster.request('PATCH', `${path}/map-007`, { metadata: { labels: { encoding } } });
      const next = (await result.watch.until(({ type }) => type !== 'BOOKMARK')).at(-1);
      expect([next.type, next.object.metadata.resourceVersion]).toEqual(['MODIFIED', metadata.resourceVersion]);
      result.watch.close();
    },
  );

  test('of another resource is compressed too, though its client did not ask for that', async () => {
    const configMaps = `/api/v1/namespaces/${namespace}/configmaps`;
    const annotations = { text: 'text '.repeat(40_000) };
    await cluster.request('POST', configMaps, { metadata: { name: 'large', annotations } });
    const client = await caller('plain');
    const { result, bytes } = await costOf(() => stream(client, configMaps));
    result.watch.close();
    expect(result.shown).toEqual(await fromServer(client, configMaps));
    expect(bytes).toBeLessThan(20_000);
  });

  test('needs the right to watch, and no other', async () => {
    const watcher = await caller('watcher', only('watch'));
    const { watch, shown } = await stream(watcher);
    watch.close();
    expect(shown.added).toHaveLength(NAMES.length);
    expect((await (await caller('lister', only('list'))).get(`${path}?${STREAMING}`)).status).toBe(403);
    expect((await watcher.get(`${path}?watch=true&sendInitialEvents=true&allowWatchBookmarks=true`)).status).toBe(422);
  });

  test('of metadata, or of a custom resource whose list has an odd kind, has the same events', async () => {
    const group = `${namespace}.example.com`;
    const schema = { openAPIV3Schema: { type: 'object' } };
    await cluster.request('POST', '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
      metadata: { name: `widgets.${group}` },
      spec: {
        ...{ group, scope: 'Cluster', names: { plural: 'widgets', kind: 'Widget', listKind: 'Drawer' } },
        versions: [{ name: 'v1', served: true, storage: true, schema }],
      },
    });
    const widgets = `/apis/${group}/v1/widgets`;
    const widget = { apiVersion: `${group}/v1`, kind: 'Widget', metadata: { name: 'a' } };
    await eventually(() => cluster.request('POST', widgets, widget));
    const forms = [
      [await caller('widgets', reading(group, 'widgets')), widgets, ACCEPT.protobuf],
      [await caller('metadata'), path, 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1'],
    ];
    for (const [client, url, accept] of forms) {
      const expected = await eventually(() => fromServer(client, url, accept));
      const { watch, shown } = await stream(client, url, accept);
      watch.close();
      expect(shown).toEqual(expected);
    }
  });
});

test('after a reboot, only the changes cross the link, for those who still have the right', async () => {
  const [lister, informer, demoted] = await Promise.all(['poller', 'streamer', 'demoted'].map((name) => caller(name)));
  const any = `${path}?resourceVersion=0`;
  const plain = { accept: ACCEPT.protobuf };
  const pods = `/api/v1/pods?fieldSelector=spec.nodeName%3D${edge.name}&resourceVersion=0`;
  await cluster.request('POST', `/api/v1/namespaces/${namespace}/pods`, {
    metadata: { name: 'large', annotations: { padding: 'x'.repeat(50_000) } },
    spec: { nodeName: edge.name, containers: [{ name: 'a', image: 'a' }] },
  });
  await eventually(async () => expect((await edge.node.get(pods)).names).toEqual(['large']));
  for (const client of [lister, informer, demoted]) await client.get(any, plain);
  const bindings = '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings';
  const isDemoted = ({ subjects = [] }) => subjects.some(({ name }) => name.endsWith(`${namespace}:demoted`));
  const binding = (await cluster.request('GET', bindings)).items.find(isDemoted);
  await cluster.request('DELETE', `${bindings}/${binding.metadata.name}`);
  await eventually(async () => expect((await edge.direct(demoted).get(any)).status).toBe(403));

  // On a busy machine the bookmark may come too late. The API server then answers, and another reboot is needed.
  let caughtUp = false;
  for (let round = 1; round <= 5 && !caughtUp; round++) {
    await edge.reboot();
    await cluster.request('DELETE', `${path}/map-01${round}`);
    await cluster.request('POST', path, padded(`map-new-${round}`));
    const { metadata } = await cluster.request('PATCH', `${path}/map-002`, {
      metadata: { labels: { round: `${round}` } },
    });
    const current = await edge.direct(lister).get(`${path}?resourceVersion=${metadata.resourceVersion}`, plain);
    expect((await demoted.get(any, plain)).status).toBe(403);
    expect(sourceOf(await edge.node.get(pods))).toBe('server');

    const { result, bytes } = await costOf(() => Promise.all([lister.get(any, plain), stream(informer)]));
    const [list, streamed] = result;
    streamed.watch.close();
    expect(list.object.items).toEqual(current.object.items);
    expect(streamed.shown).toEqual(await fromServer(informer));
    expect(streamed.version).toBeGreaterThanOrEqual(BigInt(metadata.resourceVersion));
    // Three changes of 2 kB for each of the two, and so less than one gzipped list.
    caughtUp = `${list.headers['cache-status']}`.includes('detail=caught-up') && bytes < 22_000;
  }
  expect(caughtUp).toBe(true);
  expect(sourceOf(await lister.get(any, plain))).toBe('server');
});
