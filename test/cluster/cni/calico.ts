import { expect } from 'vitest';
import { codecs } from '../../../src/kube/codecs.js';
import { annotated } from '../../../src/outbox/annotations.js';
import { ok } from '../../scenarios/world.js';
import { ACCEPT, type Client, PROTOBUF } from '../../support/client.js';
import { define, listAndWatch, PROTOBUF_FIRST, rule, type Site, STRATEGIC } from './site.js';

// The requests of Calico 3.32 with host-local IPAM and no Typha. Each function fails where its program would.

export const CALICO = '/apis/crd.projectcalico.org/v1';
export const NODE_IP = 'projectcalico.org/IPv4Address';
export const POD_IP = 'cni.projectcalico.org/podIP';
const CONTAINER_ID = 'cni.projectcalico.org/containerID';
const GROUP = 'crd.projectcalico.org';
const IPAM = 'blockaffinities ipamblocks ipamhandles';
const SYNCED = `ClusterInformation FelixConfiguration GlobalNetworkPolicy StagedGlobalNetworkPolicy GlobalNetworkSet IPPool
  NetworkPolicy* StagedNetworkPolicy* StagedKubernetesNetworkPolicy* NetworkSet* Tier HostEndpoint BGPConfiguration BGPPeer`;

export const PLUGIN_RULES = [
  rule('', 'pods nodes namespaces', 'get'),
  rule('', 'pods/status', 'patch'),
  rule(GROUP, `${IPAM} clusterinformations ippools`, 'get list create update delete'),
];

export const nodeRules = (synced: string[]) => [
  { ...rule('', 'serviceaccounts/token', 'create'), resourceNames: ['calico-cni-plugin'] },
  rule('', 'pods nodes namespaces endpoints services', 'get list watch'),
  rule('', 'serviceaccounts', 'list watch'),
  rule('', 'configmaps', 'get'),
  rule('', 'nodes/status', 'patch update'),
  rule('', 'pods/status', 'patch'),
  rule('discovery.k8s.io', 'endpointslices', 'list watch'),
  rule('networking.k8s.io', 'networkpolicies', 'list watch'),
  rule('policy.networking.k8s.io', 'clusternetworkpolicies', 'list watch'),
  rule('kubevirt.io', 'virtualmachineinstancemigrations', 'get list watch'),
  rule(GROUP, synced.map((path) => path.split('/').at(-1)).join(' '), 'get list watch'),
  rule(GROUP, 'tiers', 'create'),
  rule(GROUP, 'ippools felixconfigurations bgpconfigurations clusterinformations', 'create update'),
  rule(GROUP, IPAM, 'get list create update delete'),
];

export const calicoObject = (kind: string, name: string) => ({ apiVersion: `${GROUP}/v1`, kind, metadata: { name } });

/** Returns the custom collections that Felix follows. Another node has started before, and made the defaults. */
export async function installCalico({ cluster }: Site): Promise<string[]> {
  const [synced] = await Promise.all([
    Promise.all([
      define(cluster, GROUP, 'v1', SYNCED),
      define(cluster, 'policy.networking.k8s.io', 'v1alpha2', 'ClusterNetworkPolicy'),
    ]),
    define(cluster, GROUP, 'v1', 'BlockAffinity IPAMHandle'),
  ]);
  const defaults = ['Tier', 'IPPool', 'ClusterInformation', 'FelixConfiguration', 'BGPConfiguration'];
  const create = (kind) => cluster.request('POST', `${CALICO}/${kind.toLowerCase()}s`, calicoObject(kind, 'default'));
  await Promise.all(defaults.map(create));
  return synced.flat();
}

/** install-cni and the token refresher. Returns the token in the plugin's kubeconfig. */
export async function tokenForPlugin({ namespace }: Site, agent: Client): Promise<string> {
  const body = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', spec: { expirationSeconds: 86_400 } };
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/calico-cni-plugin/token`;
  return (await ok(agent.post(path, body, { ...PROTOBUF_FIRST, headers: { 'content-type': PROTOBUF } }))).status.token;
}

/** `calico-node -startup`, and the condition that it sets once Felix is ready. */
export async function startNode({ nodePath }: Site, agent: Client, address: string): Promise<void> {
  for (const path of ['/api', '/apis'])
    await ok(agent.get(`${path}?timeout=32s`, { accept: ACCEPT.aggregatedDiscovery }));
  expect((await agent.get('/api/v1/nodes/foo', PROTOBUF_FIRST)).status).toBe(404);
  await ok(agent.get(`${CALICO}/blockaffinities?labelSelector=%21affinity.projectcalico.org%2Ftype&limit=500`));
  await ok(agent.get(nodePath, PROTOBUF_FIRST));
  for (const name of ['kubeadm-config', 'full-cluster-state']) {
    const path = `/api/v1/namespaces/kube-system/configmaps/${name}?timeout=2s`;
    expect((await agent.get(path, PROTOBUF_FIRST)).status).toBe(404);
  }

  // Only when the address has changed.
  await ok(agent.get('/api/v1/nodes?limit=500', PROTOBUF_FIRST));
  const { type, item } = codecs.protobuf.unwrap((await agent.get(nodePath, PROTOBUF_FIRST)).body);
  const body = codecs.protobuf.wrap({ type, item: annotated('protobuf', item, { [NODE_IP]: address }) });
  const updated = await agent.put(`${nodePath}/status`, body, {
    ...PROTOBUF_FIRST,
    headers: { 'content-type': PROTOBUF },
  });
  expect(updated.object.metadata?.annotations?.[NODE_IP], updated.text).toBe(address);

  await ok(agent.get(`${CALICO}/ippools?limit=500`));
  await ok(agent.get(`${CALICO}/clusterinformations/default`));
  for (const name of ['default', 'kube-admin', 'kube-baseline']) {
    const { status, object } = await agent.post(`${CALICO}/tiers`, calicoObject('Tier', name));
    if (status !== 201) expect(object.reason).toBe('AlreadyExists');
  }
  for (const resource of ['felixconfigurations', 'bgpconfigurations'])
    await ok(agent.get(`${CALICO}/${resource}/default`));
  const conditions = [{ type: 'NetworkUnavailable', status: 'False', reason: 'CalicoIsUp', message: address }];
  expect((await agent.patch(`${nodePath}/status`, { status: { conditions } }, STRATEGIC)).status).toBeLessThan(300);
}

/** Felix programs nothing until each of its lists has been answered. Returns its watch of pods. */
export async function startFelix({ nodeName }: Site, agent: Client, synced: string[]) {
  expect((await agent.get(`${CALICO}/felixconfigurations/node.${nodeName}`)).status).toBe(404);
  await ok(agent.get('/version?timeout=32s'));
  const migrations = '/apis/kubevirt.io/v1/virtualmachineinstancemigrations?limit=500&resourceVersion=0';
  expect((await agent.get(migrations)).status).toBe(404);
  const builtIn = [
    ...['pods', 'nodes', 'namespaces', 'serviceaccounts', 'services'].map((resource) => `/api/v1/${resource}`),
    '/apis/networking.k8s.io/v1/networkpolicies',
    '/apis/discovery.k8s.io/v1/endpointslices',
  ];
  const [pods] = await Promise.all([
    ...builtIn.map((path) => listAndWatch(agent, path, ACCEPT.protobuf)),
    ...synced.map((path) => listAndWatch(agent, path)),
  ]);
  return pods.watch;
}

async function annotatePod(plugin: Client, path: string, metadata): Promise<void> {
  const reply = await plugin.patch(`${path}/status`, { metadata }, { ...STRATEGIC, ...PROTOBUF_FIRST });
  expect(reply.object.metadata?.annotations, reply.text).toMatchObject(metadata.annotations);
}

export async function cniAdd({ namespace, nodePath, pods }: Site, plugin: Client, name: string, ip: string) {
  await ok(plugin.get(`${CALICO}/clusterinformations/default`));
  for (const path of [`${pods}/${name}`, nodePath, `/api/v1/namespaces/${namespace}`])
    await ok(plugin.get(path, PROTOBUF_FIRST));
  const annotations = { [CONTAINER_ID]: `at-${ip}`, [POD_IP]: `${ip}/32`, [`${POD_IP}s`]: `${ip}/32` };
  await annotatePod(plugin, `${pods}/${name}`, { annotations });
}

/** The runtime takes a pod's old network down before it makes the new one. */
export async function cniDel({ pods }: Site, plugin: Client, name: string) {
  await ok(plugin.get(`${CALICO}/clusterinformations/default`));
  const { uid, resourceVersion } = (await ok(plugin.get(`${pods}/${name}`, PROTOBUF_FIRST))).metadata;
  await annotatePod(plugin, `${pods}/${name}`, {
    annotations: { [POD_IP]: '', [`${POD_IP}s`]: '' },
    resourceVersion,
    uid,
  });
}
