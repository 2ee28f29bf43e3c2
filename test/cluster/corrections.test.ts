import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFailed, onTestFinished, test } from 'vitest';
import { startKubelet } from '../fast/admin/operator.js';
import { PROTOBUF } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { reservePort } from '../support/ports.js';
import { reading, sourceOf } from '../support/real/edge.js';
import { kubeconfigText } from '../support/real/kubeconfig.js';
import { Daemon, logTail } from '../support/real/processes.js';
import { program } from '../support/real/programs.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';
import { brief, from, versionOf } from '../support/requests.js';

const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
const RULES = [
  reading('', 'services', 'secrets', 'nodes', 'configmaps'),
  reading('discovery.k8s.io', 'endpointslices'),
  reading('networking.k8s.io', 'ingresses', 'ingressclasses'),
];

/** Starts Traefik behind the hub. The function that it returns asks Traefik where it would send requests. */
async function useTraefik({ hub }, token: string, namespace: string) {
  const [dir, port] = [await mkdtemp(join(tmpdir(), 'holdfast-traefik-')), await reservePort()];
  await writeFile(join(dir, 'kubeconfig'), kubeconfigText(hub.url, hub.ca, { token }));
  const services = async () => (await fetch(`http://127.0.0.1:${port}/api/http/services`)).json();
  const command = [
    ...['env', `KUBECONFIG=${dir}/kubeconfig`, await program('traefik')],
    ...['--global.checkNewVersion=false', '--global.sendAnonymousUsage=false'],
    ...['--api.insecure', `--entryPoints.traefik.address=127.0.0.1:${port}`],
    `--entryPoints.web.address=127.0.0.1:${await reservePort()}`,
    ...[`--providers.kubernetesIngress.namespaces=${namespace}`, '--providers.providersThrottleDuration=10ms'],
  ];
  const traefik = new Daemon(command, join(dir, 'traefik.log'), services);
  let log = '';
  onTestFailed(() => console.error(log));
  onTestFinished(async () => {
    await traefik.stop();
    log = logTail(traefik.logFile);
    await rm(dir, { recursive: true });
  });
  await traefik.start();
  return async () =>
    (await services())
      .flatMap(({ loadBalancer }) => loadBalancer?.servers ?? [])
      .map(({ url }) => new URL(url).hostname);
}

test('Traefik follows each correction of an endpoint, and a watch resumes from one', async () => {
  const cluster = await sharedCluster();
  const namespace = await cluster.createNamespace();
  const edge = await useEdge(cluster, { args: ['--endpoint-handover=10m'] });
  const [core, discovery, networking] = ['api', 'apis/discovery.k8s.io', 'apis/networking.k8s.io'].map(
    (group) => `/${group}/v1/namespaces/${namespace}`,
  );
  const slices = `${discovery}/endpointslices`;
  const metadata = { name: 'web', labels: { 'kubernetes.io/service-name': 'web' } };
  const create = (path, fields) => cluster.request('POST', path, { metadata, ...fields });
  const pod = await create(`${core}/pods`, { spec: { nodeName: edge.name, containers: [{ name: 'a', image: 'i' }] } });
  await create(`${core}/services`, { spec: { ports: [{ name: 'http', port: 80 }] } });
  const backend = { service: { name: 'web', port: { number: 80 } } };
  await create(`${networking}/ingresses`, {
    spec: { rules: [{ http: { paths: [{ path: '/', pathType: 'Prefix', backend }] } }] },
  });
  const endpoints = (ip) => [{ addresses: [ip], conditions: { ready: true }, targetRef: { uid: pod.metadata.uid } }];
  const slice = { addressType: 'IPv4', ports: [{ name: 'http', port: 80 }], endpoints: endpoints('10.1.0.1') };
  await create(slices, slice);

  const token = await cluster.serviceAccountToken(namespace, 'traefik', RULES);
  const backends = await useTraefik(edge, token, namespace);
  const routesTo = (...ips) => eventually(async () => expect(await backends()).toEqual(ips), { timeoutMs: 60_000 });
  await routesTo('10.1.0.1');
  await edge.node.get(`/api/v1/pods?fieldSelector=spec.nodeName%3D${edge.name}`);
  const other = edge.client({ token });
  await other.get(slices);

  await edge.offline();
  async function report(ip) {
    const status = { podIP: ip, podIPs: [{ ip }], conditions: [{ type: 'Ready', status: 'True' }] };
    expect((await edge.node.patch(`${core}/pods/web/status`, { status }, STRATEGIC)).status).toBe(503);
    await routesTo(ip);
  }
  for (const ip of ['10.1.0.2', '10.1.0.3', '10.1.0.2']) await report(ip);

  const watch = await other.watch(from(slices, versionOf(await other.get(slices))));
  await report('10.1.0.4');
  const { resourceVersion } = (await watch.next()).object.metadata;
  watch.close();
  const offline = await other.watch(`${from(slices, resourceVersion)}&timeoutSeconds=1`);
  expect([sourceOf(offline), await offline.ended, offline.events]).toEqual(['offline', 'clean', []]);

  // The first change since the outage is the first event, through the hub or without it.
  const second = { ...slice, endpoints: [{ addresses: ['10.1.0.7'], conditions: { ready: true } }] };
  await create(slices, { ...second, metadata: { ...metadata, name: 'web-2' } });
  await edge.online();
  for (const client of [other, edge.direct(other)]) {
    const resumed = await client.watch(from(slices, resourceVersion));
    expect(brief(await resumed.next())).toBe('ADDED web-2');
    resumed.close();
  }
  await eventually(async () => expect((await backends()).sort()).toEqual(['10.1.0.4', '10.1.0.7']), {
    timeoutMs: 60_000,
  });
});

test('the API server itself reads and accepts the endpoints that are added offline, in protobuf', async () => {
  const cluster = await sharedCluster();
  const namespace = await cluster.createNamespace();
  const edge = await useEdge(cluster);
  const [core, discovery] = ['api', 'apis/discovery.k8s.io'].map((group) => `/${group}/v1/namespaces/${namespace}`);
  const labels = {
    'kubernetes.io/service-name': 'web',
    'endpointslice.kubernetes.io/managed-by': 'endpointslice-controller.k8s.io',
  };
  const create = (path, fields = {}) => cluster.request('POST', path, { metadata: { name: 'web', labels }, ...fields });
  await create('/api/v1/nodes', { metadata: { name: edge.name, labels: { 'topology.kubernetes.io/zone': 'north' } } });
  const containers = [{ name: 'a', image: 'i', ports: [{ name: 'http', containerPort: 8080 }] }];
  const pod = await create(`${core}/pods`, {
    spec: { nodeName: edge.name, hostname: 'zero', subdomain: 'web', containers },
  });
  const port = { name: 'web', protocol: 'TCP', appProtocol: 'http' };
  await create(`${core}/services`, { spec: { selector: labels, ports: [{ ...port, port: 80, targetPort: 'http' }] } });
  await create(`${core}/endpoints`);
  await create(`${discovery}/endpointslices`, { addressType: 'IPv4' });

  const rules = [reading('', 'endpoints'), reading('discovery.k8s.io', 'endpointslices')];
  const reader = edge.client({ token: await cluster.serviceAccountToken(namespace, 'reader', rules) });
  const paths = [`${discovery}/endpointslices/web`, `${core}/endpoints/web`];
  for (const path of paths) await reader.get(path, { accept: PROTOBUF });
  await startKubelet(edge.node, edge.name);
  await eventually(async () => {
    const services = await edge.node.get('/api/v1/services?resourceVersion=0', { accept: PROTOBUF });
    return sourceOf(services) === 'shared' && services.body.includes(namespace);
  });

  await edge.offline();
  const ip = '10.1.0.2';
  const status = { podIP: ip, podIPs: [{ ip }], conditions: [{ type: 'Ready', status: 'True' }] };
  const admin = edge.direct(edge.client(cluster.admin));
  const asServerReads = async (path) => {
    const { body } = await reader.get(path, { accept: PROTOBUF });
    return (await admin.put(`${path}?dryRun=All`, body, { headers: { 'content-type': PROTOBUF } })).object;
  };
  const targetRef = { kind: 'Pod', namespace, name: 'web', uid: pod.metadata.uid };
  const [common, ports] = [{ hostname: 'zero', nodeName: edge.name, targetRef }, [{ ...port, port: 8080 }]];
  await eventually(async () => {
    await edge.node.patch(`${core}/pods/web/status`, { status }, STRATEGIC);
    expect(await Promise.all(paths.map(asServerReads))).toMatchObject([
      { endpoints: [{ ...common, addresses: [ip], zone: 'north', conditions: { ready: true } }], ports },
      { subsets: [{ addresses: [{ ...common, ip }], ports }] },
    ]);
  });
});
