import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { reading, sourceOf } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';
import { VERSIONS } from '../support/real/versions.js';

const STREAMING = 'watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan';
const padded = (name) => ({ metadata: { name, annotations: { padding: randomBytes(100_000).toString('hex') } } });
const isClosing = ({ object }) => object.metadata.annotations?.['k8s.io/initial-events-end'] === 'true';
const summary = (events) => events.map(({ type, object }) => `${type} ${object.metadata.name ?? ''}`.trim());

async function setUp(cluster, args = []) {
  const namespace = await cluster.createNamespace();
  const token = await cluster.serviceAccountToken(namespace, 'reader', [reading('', 'configmaps', 'services')]);
  const edge = await useEdge(cluster, { args });
  return { edge, namespace, pod: edge.client({ token }), path: `/api/v1/namespaces/${namespace}/configmaps` };
}

describe.each(VERSIONS)('%s', (version) => {
  test('a link that refuses, goes silent or cuts a list gives the whole list or an error', async () => {
    const cluster = await sharedCluster(version);
    const { edge, pod, path } = await setUp(cluster, ['--min-probe-timeout=4s']);
    await cluster.createAll(path, ['a', 'b', 'c', 'd'].map(padded));
    const callers = [
      pod.with({ headers: { accept: ACCEPT.protobuf, 'accept-encoding': 'gzip' } }),
      pod.with({ headers: { accept: ACCEPT.json }, http1: true }),
    ];
    const expectAll = async (source, names) => {
      for (const reply of await Promise.all(callers.map((caller) => caller.get(path))))
        expect([sourceOf(reply), reply.names]).toEqual([source, names]);
    };
    await expectAll('server', ['a', 'b', 'c', 'd']);
    await cluster.request('DELETE', `${path}/a`);

    for (const caller of callers) {
      // A third of the way through. Hubs that start meanwhile do not use this link, and this one's feeds are quiet.
      await eventually(async () =>
        expect((await edge.hub.status()).feeds.map(({ is }) => is)).not.toContain('starting'),
      );
      const cut = edge.link.cutAfter(100_000, 'refuse');
      const outcome = await caller.get(path).then(sourceOf, () => 'aborted');
      await cut;
      expect(['aborted', 'offline']).toContain(outcome);
      await expectAll('offline', ['a', 'b', 'c', 'd']);
      await edge.online();
    }

    await expectAll('server', ['b', 'c', 'd']);
    const { resourceVersion } = (await pod.get(path)).object.metadata;
    const url = `${path}?watch=true&resourceVersion=${resourceVersion}`;
    const watch = await pod.watch(url);
    await edge.link.silent();
    await cluster.request('DELETE', `${path}/b`);
    await expectAll('offline', ['b', 'c', 'd']);
    expect(await watch.ended).toBe('clean');
    await edge.online();
    expect(summary([await (await pod.watch(url)).next()])).toEqual(['DELETED b']);
  });

  test('500 watches share a handful of connections, and each gets its own event', async () => {
    const cluster = await sharedCluster(version);
    const { edge, pod, path } = await setUp(cluster);
    const { resourceVersion } = (await pod.get(path)).object.metadata;
    const names = Array.from({ length: 500 }, (_, at) => `map-${at}`);
    const callers = Array.from({ length: 5 }, () => pod.with({}));
    const watch = (name, at) =>
      callers[at % 5].watch(
        `${path}?watch=true&resourceVersion=${resourceVersion}&fieldSelector=metadata.name=${name}`,
      );
    const watches = await Promise.all(names.map(watch));
    expect(new Set(watches.map((each) => `${each.status} ${sourceOf(each)}`))).toEqual(new Set(['200 server']));
    await cluster.createAll(
      path,
      names.map((name) => ({ metadata: { name } })),
    );
    for (const [at, each] of watches.entries()) expect((await each.next()).object.metadata.name).toBe(names[at]);
    // Six for the watches, at 100 streams each, and the node's own.
    expect(edge.link.connections.length).toBeLessThanOrEqual(9);
    await cluster.request('DELETE', path);
  });
});

test('a consistent streaming list is never behind the API server, and need not cross the link', async () => {
  const cluster = await sharedCluster();
  const { edge, pod, namespace } = await setUp(cluster);
  const create = (names) =>
    cluster.createAll(
      `/api/v1/namespaces/${namespace}/services`,
      names.map((name) => ({ ...padded(name), spec: { clusterIP: 'None' } })),
    );
  const path = `/api/v1/services?fieldSelector=metadata.namespace%3D${namespace}`;
  async function list() {
    const { resourceVersion } = (await cluster.request('GET', `${path}&limit=1`)).metadata;
    const watch = await pod.watch(`${path}&${STREAMING}`, { accept: ACCEPT.protobuf });
    const events = await watch.until(isClosing);
    watch.close();
    expect(BigInt(events.at(-1).object.metadata.resourceVersion)).toBeGreaterThanOrEqual(BigInt(resourceVersion));
    return { source: sourceOf(watch), count: events.length - 1 };
  }
  await create(['a', 'b']);
  expect(await list()).toMatchObject({ count: 2 });

  // The feed is still receiving these when the list is asked for.
  edge.link.slow({ bitsPerSecond: 4_000_000 });
  await create(['c', 'd', 'e', 'f']);
  expect(await list()).toMatchObject({ count: 6 });
  edge.link.slow();

  // Only another resource changes, which the feed's own watch does not hear of.
  const received = () => edge.link.bytes.toClient;
  const bytes = await eventually(async () => {
    await cluster.createNamespace();
    const before = received();
    expect(await list()).toEqual({ source: 'shared', count: 6 });
    expect(received() - before).toBeLessThan(100_000);
    return received() - before;
  });
  console.log(`A consistent streaming list of 1.2 MB took ${bytes} bytes from the link.`);
});

test('streaming lists are forwarded, shared, recorded and replayed', async () => {
  const cluster = await sharedCluster();
  const { edge, pod, namespace } = await setUp(cluster);
  const cases = [];
  for (const [resource, source] of [
    ['configmaps', 'server'],
    ['services', 'shared'],
  ]) {
    const object = (name) => ({ metadata: { name, labels: { [namespace]: '' } }, spec: { clusterIP: 'None' } });
    const create = (name) => cluster.request('POST', `/api/v1/namespaces/${namespace}/${resource}`, object(name));
    const path = `/api/v1/${resource}?labelSelector=${namespace}`;
    const { metadata } = await create('first');
    const watches = [];
    for (const accept of [ACCEPT.json, ACCEPT.protobuf]) {
      // On a busy machine the proof that the feed is fresh may come too late, and the API server then answers.
      const watch = await eventually(async () => {
        const opened = await pod.watch(`${path}&${STREAMING}`, { accept });
        if (sourceOf(opened) !== source) opened.close();
        return sourceOf(opened) === source && opened;
      });
      const opening = await watch.until(isClosing);
      expect([sourceOf(watch), ...summary(opening)]).toEqual([source, 'ADDED first', 'BOOKMARK']);
      expect(BigInt(opening[1].object.metadata.resourceVersion)).toBeGreaterThanOrEqual(
        BigInt(metadata.resourceVersion),
      );
      watches.push(watch);
      cases.push({ path, accept });
    }
    await create('second');
    for (const watch of watches) await watch.until(({ object }) => object.metadata.name === 'second');
  }

  await edge.offline();
  await edge.reboot();
  for (const { path, accept } of cases) {
    const watch = await pod.watch(`${path}&${STREAMING}`, { accept });
    expect(summary(await watch.until(isClosing))).toEqual(['ADDED first', 'ADDED second', 'BOOKMARK']);
    expect((await pod.get(path, { accept })).names).toEqual(['first', 'second']);
  }
});
