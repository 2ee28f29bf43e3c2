import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { type ClusterClient, uniqueName } from '../support/real/cluster-client.js';
import { type Edge, reading, sourceOf, startEdge } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { VERSIONS } from '../support/real/versions.js';

// Longer than the Service's own address, so that kubelet's lists grow. kube-proxy's lose a Service, and shrink.
const POD_ADDRESS = '127.100.100.100';
const ENCODINGS = [ACCEPT.json, ACCEPT.protobuf];
const SIZES = [
  { size: '1 KB', services: 0, bytesEach: 0 },
  { size: '33 KB', services: 3, bytesEach: 11_000 },
  { size: '5 MB', services: 50, bytesEach: 100_000 },
];
const noise = (length) => randomBytes(length / 2).toString('hex');
const byName = (a, b) => a.metadata.name.localeCompare(b.metadata.name);

describe.each(VERSIONS)('%s', (version) => {
  const lists = SIZES.map((size) => ({ ...size, label: uniqueName('size') }));
  let cluster: ClusterClient;
  const created: string[] = [];

  beforeAll(async () => {
    cluster = await sharedCluster(version);
    const namespace = await cluster.createNamespace();
    const path = `/api/v1/namespaces/${namespace}/services`;
    const labels = Object.fromEntries(lists.map(({ label }) => [label, '']));
    await cluster.request('PATCH', '/api/v1/namespaces/default/services/kubernetes', { metadata: { labels } });
    const cloud = {
      metadata: { name: 'cloud', labels, annotations: { 'svc.openyurt.io/discard': 'true' } },
      spec: { type: 'LoadBalancer', ports: [{ port: 80 }] },
    };
    const padded = lists.flatMap(({ label, services, bytesEach }) =>
      Array.from({ length: services }, (_, at) => ({
        metadata: { name: `${label}-${at}`, labels: { [label]: '' }, annotations: { padding: noise(bytesEach) } },
        spec: { clusterIP: 'None' },
      })),
    );
    await cluster.createAll(path, [cloud, ...padded]);
    created.push(...[cloud, ...padded].map(({ metadata }) => `${path}/${metadata.name}`));
  });

  // Every hub of this cluster lists all its Services.
  afterAll(async () => {
    await Promise.all(created.map((path) => cluster.request('DELETE', path)));
    const labels = Object.fromEntries(lists.map(({ label }) => [label, null]));
    await cluster.request('PATCH', '/api/v1/namespaces/default/services/kubernetes', { metadata: { labels } });
  });

  describe.each([
    { source: 'shared', shared: 'services,configmaps' },
    { source: 'server', shared: '' },
  ])('from the $source', ({ source, shared }) => {
    let edge: Edge;
    beforeAll(async () => {
      const name = uniqueName('node');
      await cluster.grant(`system:node:${name}`, [reading('', 'configmaps')]);
      edge = await startEdge(cluster, { name, args: ['--pod-address', POD_ADDRESS, '--shared-resources', shared] });
    });
    afterAll(() => edge.close());

    test('a filtered event of 1 MB arrives whole, and is replayed', async () => {
      const own = await cluster.createNamespace();
      const path = `/api/v1/namespaces/${own}/configmaps`;
      const watches = [];
      for (const accept of ENCODINGS) {
        // Only a request for all namespaces starts a feed.
        const all = `/api/v1/configmaps?labelSelector=${own}`;
        const { metadata } = (await edge.node.get(`${all}&resourceVersion=0`, { accept })).object;
        const url = `${all}&watch=true&resourceVersion=${metadata.resourceVersion}`;
        watches.push({ all, accept, watch: await edge.node.watch(url, { accept, gzip: true }) });
      }
      const data = { 'ca.crt': cluster.ca, padding: noise(1_000_000) };
      const filtered = { ...data, 'ca.crt': `${edge.hub.ca.trim()}\n${cluster.ca}` };
      await cluster.request('POST', path, { metadata: { name: 'kube-root-ca.crt', labels: { [own]: '' } }, data });
      await cluster.request('POST', path, { metadata: { name: 'small', labels: { [own]: '' } } });
      for (const { watch } of watches) {
        expect(sourceOf(watch)).toBe(source);
        expect((await watch.next()).object.data).toEqual(filtered);
        expect((await watch.next()).object.metadata.name).toBe('small');
      }

      await edge.offline();
      for (const { all, accept } of watches) {
        const replayed = await edge.node.watch(`${all}&watch=true`, { accept });
        expect((await replayed.next()).object.data).toEqual(filtered);
        replayed.close();
      }
      await cluster.request('DELETE', `${path}/kube-root-ca.crt`);
    });

    test('filtered lists of 1 KB, 33 KB and 5 MB grow and shrink whole, online and offline', async () => {
      const cases = [];
      for (const { size, label, services, bytesEach } of lists) {
        for (const accept of ENCODINGS) {
          const path = `/api/v1/services?labelSelector=${label}`;
          const original = await edge.direct(edge.node).get(path, { accept });
          expect(original.body.length).toBeGreaterThan(services * bytesEach);
          const items = original.object.items.sort(byName);
          const pointed = ({ spec, ...service }) => ({
            ...service,
            spec: {
              ...spec,
              ...{ clusterIP: POD_ADDRESS, ports: [{ ...spec.ports[0], port: edge.hub.port }] },
              ...(spec.clusterIPs && { clusterIPs: [POD_ADDRESS] }),
            },
          });
          const expected = {
            kubelet: items.map((item) => (item.metadata.name === 'kubernetes' ? pointed(item) : item)),
            'kube-proxy': items.filter((item) => item.metadata.name !== 'cloud'),
          };
          for (const client of Object.keys(expected))
            for (const gzip of [true, false])
              cases.push({ size, path, accept, client, gzip, original, expected: expected[client] });
        }
      }
      const http1 = edge.node.with({ http1: true });
      const check = async (expectedSource, query = '') => {
        for (const { size, path, accept, client, gzip, original, expected } of cases) {
          const what = `${size} for ${client} as ${accept}, gzip ${gzip}, ${expectedSource}`;
          const headers = { 'user-agent': `${client}/v${version}.0` };
          const reply = await (gzip ? edge.node : http1).get(path + query, { accept, gzip, headers });
          expect([sourceOf(reply), reply.headers['content-type']], what).toEqual([
            expectedSource,
            accept.split(',')[0],
          ]);
          expect(reply.object.items.sort(byName), what).toEqual(expected);
          expect(Math.sign(reply.body.length - original.body.length), what).toBe(client === 'kubelet' ? 1 : -1);
        }
      };

      await edge.online();
      // A consistent read is never shared.
      await check(source, source === 'shared' ? '&resourceVersion=0' : '');
      await edge.offline();
      await edge.reboot();
      await check('offline');
    });
  });
});
