import { expect } from 'vitest';
import { ok } from '../../scenarios/world.js';
import { ACCEPT, type Client } from '../../support/client.js';
import { define, listAndWatch, PROTOBUF_FIRST, rule, type Site } from './site.js';

// The requests of Cilium's agent at its start, with identities in CRDs. It fails where the agent would exit or wait.

export const CILIUM = '/apis/cilium.io/v2';
const KINDS = `CiliumNode CiliumIdentity CiliumEndpoint* CiliumNetworkPolicy* CiliumClusterwideNetworkPolicy CiliumCIDRGroup
  CiliumNodeConfig*`;

export const ciliumRules = (custom: string[]) => [
  rule('', 'namespaces services pods endpoints nodes', 'get list watch'),
  rule('', 'configmaps', 'get list watch'),
  rule('networking.k8s.io', 'networkpolicies', 'get list watch'),
  rule('discovery.k8s.io', 'endpointslices', 'get list watch'),
  rule('apiextensions.k8s.io', 'customresourcedefinitions', 'get list watch'),
  rule('cilium.io', custom.map((path) => path.split('/').at(-1)).join(' '), 'list watch'),
  rule('cilium.io', 'ciliumidentities ciliumendpoints ciliumnodes', 'create'),
  rule('cilium.io', 'ciliumidentities', 'update'),
  rule('cilium.io', 'ciliumendpoints', 'delete get patch'),
  rule('cilium.io', 'ciliumnodes ciliumnodes/status', 'get update'),
];

export const ciliumObject = (kind: string, name: string) => ({ apiVersion: 'cilium.io/v2', kind, metadata: { name } });

/** Returns the custom collections that the agent follows. */
export async function installCilium({ cluster, namespace, nodeName }: Site): Promise<string[]> {
  const custom = await define(cluster, 'cilium.io', 'v2', KINDS);
  await Promise.all([
    cluster.request('POST', `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: 'cilium-config' } }),
    cluster.request('POST', `${CILIUM}/ciliumnodes`, ciliumObject('CiliumNode', nodeName)),
  ]);
  return custom;
}

export async function startCilium({ namespace, nodeName }: Site, agent: Client, custom: string[], bootid: string) {
  await ok(agent.get('/api/v1/namespaces/kube-system', PROTOBUF_FIRST));
  await ok(agent.get('/version'));
  // The init container that builds the configuration also tries an API version that may be gone.
  await ok(agent.get(`/api/v1/namespaces/${namespace}/configmaps/cilium-config`, PROTOBUF_FIRST));
  await ok(agent.get(`${CILIUM}/namespaces/${namespace}/ciliumnodeconfigs`));
  expect((await agent.get(`/apis/cilium.io/v2alpha1/namespaces/${namespace}/ciliumnodeconfigs`)).status).toBe(404);

  const crds = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
  const { list } = await listAndWatch(agent, crds, ACCEPT.metadataList, ACCEPT.metadata);
  expect(list.items.map(({ metadata }) => metadata.name)).toContain('ciliumnodes.cilium.io');
  const builtIn = [
    `/api/v1/nodes?fieldSelector=metadata.name%3D${nodeName}`,
    `/api/v1/pods?fieldSelector=spec.nodeName%3D${nodeName}`,
    '/api/v1/namespaces',
    '/api/v1/services?labelSelector=%21service.kubernetes.io%2Fservice-proxy-name',
    '/apis/discovery.k8s.io/v1/endpointslices',
    '/apis/networking.k8s.io/v1/networkpolicies',
  ];
  await Promise.all([
    ...builtIn.map((path) => listAndWatch(agent, path, ACCEPT.protobuf)),
    ...custom.map((path) => listAndWatch(agent, path)),
  ]);

  // The boot id is new after every reboot, and the agent exits if it cannot write it.
  const path = `${CILIUM}/ciliumnodes/${nodeName}`;
  const own = await ok(agent.get(path));
  const updated = await agent.put(path, { ...own, spec: { ...own.spec, bootid } });
  expect(updated.object.spec?.bootid, updated.text).toBe(bootid);
}
