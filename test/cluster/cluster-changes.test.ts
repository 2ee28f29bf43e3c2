import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { type Cluster, startCluster } from '../support/real/cluster.js';
import { reading, sourceOf } from '../support/real/edge.js';
import { useEdge } from '../support/real/use-edge.js';
import { MAIN_VERSION } from '../support/real/versions.js';
import { tokenSecret } from './filters/probes.js';

const DEFAULT = '/api/v1/namespaces/default';

// These two releases, because the rootca filter treats token Secrets differently on them.
test('an upgrade from 1.20 to 1.25 is noticed, changes what filters do, and is remembered offline', async () => {
  const cluster = await startCluster({ version: '1.20' });
  onTestFinished(() => cluster.stop());
  await cluster.grant('system:node:n1', [reading('', 'secrets')]);
  await cluster.request('POST', `${DEFAULT}/secrets`, tokenSecret('by-hand', cluster.ca));
  const edge = await useEdge(cluster, { name: 'n1', args: ['--pod-address', '127.0.0.2'] });
  const state = async () => {
    const { serverVersion } = await edge.hub.status();
    const { data } = (await edge.node.get(`${DEFAULT}/secrets/by-hand`)).object;
    return { serverVersion, trustsHub: atob(data['ca.crt']).includes(edge.hub.ca.trim()) };
  };
  await eventually(async () =>
    expect(await state()).toEqual({ serverVersion: expect.stringContaining('v1.20.'), trustsHub: true }),
  );

  await cluster.upgrade('1.25');
  const upgraded = { serverVersion: expect.stringContaining('v1.25.'), trustsHub: false };
  await eventually(async () => expect(await state()).toEqual(upgraded));
  await edge.offline();
  await edge.reboot();
  expect(await state()).toEqual(upgraded);
});

describe(MAIN_VERSION, () => {
  let cluster: Cluster;
  beforeAll(async () => {
    cluster = await startCluster();
  });
  afterAll(() => cluster.stop());

  test('without deploy/rbac.yaml only sharing of slices and pool topology are lost, until it is applied', async () => {
    const slices = '/apis/discovery.k8s.io/v1/endpointslices';
    const nodes = { n1: 'here', n2: 'here', n3: 'elsewhere' };
    for (const [name, pool] of Object.entries(nodes)) {
      const labels = { 'apps.openyurt.io/nodepool': pool };
      await cluster.request('POST', '/api/v1/nodes', { metadata: { name, labels } });
    }
    for (const [name, key] of Object.entries({ node: 'kubernetes.io/hostname', pool: 'openyurt.io/nodepool' })) {
      const metadata = { name, annotations: { 'openyurt.io/topologyKeys': key } };
      await cluster.request('POST', `${DEFAULT}/services`, { metadata, spec: { clusterIP: 'None' } });
      await cluster.request('POST', '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices', {
        metadata: { name, labels: { 'kubernetes.io/service-name': name } },
        addressType: 'IPv4',
        endpoints: Object.keys(nodes).map((nodeName, at) => ({ nodeName, addresses: [`10.1.0.${at + 1}`] })),
      });
    }
    const token = await cluster.serviceAccountToken('default', 'proxy', [
      reading('discovery.k8s.io', 'endpointslices'),
    ]);
    const edge = await useEdge(cluster, { name: 'n1', args: ['--pod-address', '127.0.0.2'] });
    const proxy = edge.client({ token, headers: { 'user-agent': 'kube-proxy/v1' } });
    const nodesOf = ({ metadata, endpoints }) => `${metadata.name}: ${endpoints.map(({ nodeName }) => nodeName)}`;
    const state = async () => {
      const reply = await proxy.get(`${slices}?resourceVersion=0`);
      const impaired = (await edge.hub.status()).filters.filter((filter) => filter.state !== 'active');
      return { source: sourceOf(reply), slices: reply.object.items.map(nodesOf), impaired };
    };
    const degraded = {
      name: 'servicetopology',
      state: 'degraded',
      reason: expect.stringContaining('deploy/rbac.yaml'),
    };
    await eventually(async () =>
      expect(await state()).toMatchObject({
        source: 'server',
        slices: ['node: n1', 'pool: n1,n2,n3'],
        impaired: [degraded],
      }),
    );
    await edge.offline();
    expect(await state()).toMatchObject({ source: 'offline', slices: ['node: n1', 'pool: n1,n2,n3'] });

    await cluster.kubectl(['apply', '-f', fileURLToPath(new URL('../../deploy/rbac.yaml', import.meta.url))]);
    await edge.online();
    const mended = { source: 'shared', slices: ['node: n1', 'pool: n1,n2'], impaired: [] };
    await eventually(async () => expect(await state()).toEqual(mended), { timeoutMs: 60_000, intervalMs: 200 });

    const { resourceVersion } = (await proxy.get(`${slices}?resourceVersion=0`)).object.metadata;
    const watch = await proxy.watch(`${slices}?watch=true&resourceVersion=${resourceVersion}`);
    const labels = { 'apps.openyurt.io/nodepool': 'here' };
    await cluster.request('PATCH', '/api/v1/nodes/n3', { metadata: { labels } });
    const { type, object } = await watch.next();
    expect([type, nodesOf(object)]).toEqual(['MODIFIED', 'pool: n1,n2,n3']);
  });

  test('an etcd that is restored from a snapshot is followed, by a running hub and by one that was off', async () => {
    const namespace = await cluster.createNamespace();
    const rules = [reading('', 'configmaps', 'services')];
    const token = await cluster.serviceAccountToken(namespace, 'reader', rules);
    const paths = ['configmaps', 'services'].map((resource) => `/api/v1/namespaces/${namespace}/${resource}`);
    const createBoth = async (name) => {
      for (const path of paths)
        await cluster.request('POST', path, { metadata: { name }, spec: { clusterIP: 'None' } });
    };
    await createBoth('kept');
    const snapshot = await cluster.snapshot();
    // More than the API server writes when it starts, so that versions stay below those that the hub has seen.
    const filler = Array.from({ length: 200 }, (_, at) => ({ metadata: { name: `filler-${at}` } }));
    await cluster.createAll(`${DEFAULT}/configmaps`, filler);
    await createBoth('lost');

    const edges = await Promise.all([useEdge(cluster), useEdge(cluster)]);
    const readers = [];
    for (const edge of edges) {
      const client = edge.client({ token, headers: { accept: ACCEPT.protobuf } });
      for (const path of paths) {
        const list = await eventually(async () => {
          const reply = await client.get(`${path}?resourceVersion=0`);
          expect(reply.names).toEqual(['kept', 'lost']);
          return reply;
        });
        expect(sourceOf(list)).toBe(path.endsWith('services') ? 'shared' : 'server');
        expect((await client.get(`${path}/lost`)).status).toBe(200);
        readers.push({
          client,
          path,
          from: `${path}?watch=true&resourceVersion=${list.object.metadata.resourceVersion}`,
        });
      }
    }
    await edges[1].hub.stop();
    await cluster.restore(snapshot);
    await createBoth('new');
    await edges[1].hub.start();

    const watches = [];
    for (const { client, path, from } of readers) {
      // The API server itself would leave this watch open and silent. A client resumes until it is told to list.
      await eventually(async () => {
        const { type, object } = await (await client.watch(from)).next(10_000);
        expect([type, object.code], from).toEqual(['ERROR', 410]);
      });
      const list = await client.get(path);
      expect(list.names).toEqual(['kept', 'new']);
      watches.push(await client.watch(`${path}?watch=true&resourceVersion=${list.object.metadata.resourceVersion}`));
    }
    await createBoth('newest');
    for (const watch of watches) expect((await watch.next()).object.metadata.name).toBe('newest');

    await Promise.all(edges.map((edge) => edge.offline().then(edge.reboot)));
    for (const { client, path } of readers) {
      expect((await client.get(path)).names).toEqual(['kept', 'new', 'newest']);
      expect((await client.get(`${path}/lost`)).status).toBe(404);
    }
  });
});
