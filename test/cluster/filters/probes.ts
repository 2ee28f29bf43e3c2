import { eventually } from '../../support/eventually.js';
import { type ClusterClient, uniqueName } from '../../support/real/cluster-client.js';

export const POD_ADDRESS = '127.0.0.2';
const PROXY_CONFIG = 'clientConnection:\n  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf\n';
const TOPOLOGY = 'openyurt.io/topologyKeys';

const ENDPOINT_APIS = [
  { kind: 'Endpoints', base: '/api/v1', resource: 'endpoints' },
  { kind: 'EndpointSlice v1beta1', base: '/apis/discovery.k8s.io/v1beta1', resource: 'endpointslices' },
  { kind: 'EndpointSlice v1', base: '/apis/discovery.k8s.io/v1', resource: 'endpointslices' },
];

/** As each version's controller writes them: before v1, only a label says which node an endpoint is on. */
function endpointsObject(kind, name, backends) {
  const metadata = { name, labels: { 'kubernetes.io/service-name': name } };
  const ports = [{ name: 'https', port: 6443 }];
  if (kind === 'Endpoints') return { metadata, subsets: [{ addresses: backends, ports }] };
  const endpoints = backends.map(({ ip, nodeName, targetRef }) => ({
    ...{ addresses: [ip], conditions: { ready: true }, targetRef },
    ...(kind.endsWith('v1') ? { nodeName } : { topology: nodeName && { 'kubernetes.io/hostname': nodeName } }),
  }));
  return { metadata, addressType: 'IPv4', endpoints, ports };
}

function targets({ subsets, endpoints, ports }) {
  const all = subsets
    ? subsets.flatMap((subset) => subset.addresses.map(({ ip }) => `${ip}:${subset.ports[0].port}`))
    : endpoints.map(({ addresses }) => `${addresses[0]}:${ports[0].port}`);
  return all.sort();
}

const nodeStatus = (address) => ({ addresses: [{ type: 'InternalIP', address }] });

const unless = (statusCode) => (error) => {
  if (error.statusCode !== statusCode) throw error;
};

/**
 * Creates an object for each row of the table of versions. A probe says where the object is listed, what to `pick`
 * from it, its value when `filtered`, and the `original` one, which is undefined if the server lacks the API.
 */
export async function createProbes(cluster: ClusterClient, nodeName: string) {
  const namespace = await cluster.createNamespace();
  const probes = [];
  // Across all namespaces, as kube-proxy asks, since only that starts a shared feed.
  const listOf = (resource, where = namespace, base = '/api/v1') =>
    `${base}/${resource}?fieldSelector=metadata.namespace%3D${where}`;
  // The objects with fixed names may be there from another test.
  const create = (resource, object, where = namespace, base = '/api/v1') =>
    cluster.request('POST', `${base}/namespaces/${where}/${resource}`, object).catch(unless(409));
  const probe = (row, client, path, object, pick, filtered) =>
    probes.push({ row, client, path, object, pick, filtered });

  const [pool, neighbour, stranger] = [uniqueName('pool'), uniqueName('node'), uniqueName('node')];
  for (const name of [nodeName, neighbour, stranger]) {
    const labels = { 'apps.openyurt.io/nodepool': name === stranger ? 'elsewhere' : pool };
    await cluster.request('POST', '/api/v1/nodes', { metadata: { name, labels }, status: nodeStatus('203.0.113.5') });
  }
  const registration = { metadata: { name: nodeName }, status: nodeStatus('203.0.113.9') };
  probe(
    'nodeaddress: Node',
    ...['kubelet', `/api/v1/nodes?fieldSelector=metadata.name%3D${nodeName}`, nodeName],
    ({ status }) => status.addresses[0].address,
    () => '203.0.113.9',
  );

  const address = ({ spec }) => `${spec.clusterIP}:${spec.ports[0].port}`;
  const theHub = (hub) => `${POD_ADDRESS}:${hub.port}`;
  probe('masterservice: Service', 'kubelet', listOf('services', 'default'), 'kubernetes', address, theHub);

  const env = ['HOST', 'PORT'].map((name) => ({ name: `KUBERNETES_SERVICE_${name}`, value: 'cloud' }));
  const [containers, initContainers] = ['main', 'init'].map((name) => [{ name, image: 'i', env }]);
  const pod = await create('pods', { metadata: { name: 'web' }, spec: { nodeName, containers, initContainers } });
  probe(
    'serviceenvupdater: Pod',
    ...['kubelet', `/api/v1/pods?fieldSelector=spec.nodeName%3D${nodeName}`, 'web'],
    ({ spec }) =>
      [...spec.initContainers, ...spec.containers].map((each) => each.env.map(({ value }) => value).join(':')),
    (hub) => [theHub(hub), theHub(hub)],
  );

  probe(
    'podaddress: Pod',
    ...['calico-node', listOf('pods'), 'web'],
    ({ status }) => [status?.podIP || '', ...(status?.podIPs ?? []).map(({ ip }) => ip)],
    () => ['10.1.0.9', '10.1.0.9'],
  );

  await create('pods', { metadata: { name: 'once' }, spec: { nodeName, containers, restartPolicy: 'Never' } });
  probe(
    'mendpods: Pod',
    ...['kubelet', `/api/v1/pods?fieldSelector=spec.nodeName%3D${nodeName}`, 'once'],
    ({ status }) => status.phase,
    () => 'Succeeded',
  );

  /** kubelet asks for each by name. */
  const mounted = async (row, resource, object, where, pick, filtered) => {
    await create(resource, object, where);
    const { name } = object.metadata;
    const path = `/api/v1/namespaces/${where}/${resource}?fieldSelector=metadata.name%3D${name}`;
    probe(row, 'kubelet', path, name, pick, filtered);
  };
  await mounted(
    ...['inclusterconfig: ConfigMap', 'configmaps'],
    { metadata: { name: 'kube-proxy' }, data: { 'config.conf': PROXY_CONFIG } },
    'kube-system',
    ({ data }) => data['config.conf'],
    () => PROXY_CONFIG.replace('kubeconfig:', '#kubeconfig:'),
  );
  const bothCas = (hub) => `${hub.ca.trim()}\n${cluster.ca}`;
  const rootCa = { metadata: { name: 'kube-root-ca.crt' }, data: { 'ca.crt': cluster.ca } };
  await mounted('rootca: ConfigMap', 'configmaps', rootCa, namespace, ({ data }) => data['ca.crt'], bothCas);
  for (const [row, name] of [
    ['rootca: token Secret, generated name', 'default-token-x7k2p'],
    ['rootca: token Secret, any other name', 'by-hand'],
  ])
    await mounted(
      row,
      'secrets',
      tokenSecret(name, cluster.ca),
      namespace,
      ({ data }) => atob(data['ca.crt']),
      bothCas,
    );

  const service = (name, annotations, type = 'ClusterIP') =>
    create('services', { metadata: { name, annotations }, spec: { type, ports: [{ name: 'https', port: 443 }] } });
  await service('cloud', { 'svc.openyurt.io/discard': 'true' }, 'LoadBalancer');
  await service('isolated', { 'nodeport.openyurt.io/listen': `-${pool},*` }, 'NodePort');
  await service('by-node', { [TOPOLOGY]: 'kubernetes.io/hostname' });
  await service('by-pool', { [TOPOLOGY]: 'openyurt.io/nodepool' });
  probe('discardcloudservice: Service', 'kube-proxy', listOf('services'), 'cloud', address, () => 'hidden');
  probe('nodeportisolation: Service', 'kube-proxy', listOf('services'), 'isolated', address, () => 'hidden');

  const spread = [nodeName, neighbour, stranger].map((node, at) => ({ ip: `10.1.0.${at + 1}`, nodeName: node }));
  const targetRef = { kind: 'Pod', namespace, name: 'web', uid: pod.metadata.uid };
  for (const { kind, base, resource } of ENDPOINT_APIS) {
    for (const [row, name, where, backends, filtered] of [
      [`localendpoints: ${kind}`, 'local', namespace, [{ ...spread[0], targetRef }], () => ['10.1.0.9:6443']],
      [`servicetopology: ${kind}, by node`, 'by-node', namespace, spread, () => ['10.1.0.1:6443']],
      [`servicetopology: ${kind}, by pool`, 'by-pool', namespace, spread, () => ['10.1.0.1:6443', '10.1.0.2:6443']],
      [`forwardkubesvctraffic: ${kind}`, 'kubernetes', 'default', [{ ip: '192.0.2.1' }], (hub) => [theHub(hub)]],
    ]) {
      await create(resource, endpointsObject(kind, name, backends), where, base).catch(unless(404));
      probe(row, 'kube-proxy', listOf(resource, where, base), name, targets, filtered);
    }
  }

  for (const each of probes) {
    // From the server's watch cache, so that every later read has the object.
    each.original = await eventually(async () => {
      const list = await cluster.request('GET', `${each.path}&resourceVersion=0`).catch(unless(404));
      return list && each.pick(list.items.find(({ metadata }) => metadata.name === each.object));
    });
  }
  const status = { podIP: '10.1.0.9', podIPs: [{ ip: '10.1.0.9' }], conditions: [{ type: 'Ready', status: 'True' }] };
  const podStatuses = Object.entries({ web: status, once: { phase: 'Succeeded' } }).map(([name, status]) => ({
    path: `/api/v1/namespaces/${namespace}/pods/${name}/status`,
    patch: { status },
  }));
  return { namespace, probes, podStatuses, registration };
}

export const tokenSecret = (name: string, ca: string) => ({
  metadata: { name, annotations: { 'kubernetes.io/service-account.name': 'default' } },
  type: 'kubernetes.io/service-account-token',
  stringData: { 'ca.crt': ca },
});
