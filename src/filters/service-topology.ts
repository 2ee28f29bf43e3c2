import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { type Filter, type FilterInputs, type Impairment, type Plan, POOL_LABEL, SUPPORTED_SERVERS } from './filter.js';
import { ENDPOINTS, ENDPOINTS_OBJECT, HOSTNAME_LABEL, nodeOf, SERVICE_NAME_LABEL, SLICE, SLICES } from './resources.js';

type Scope = 'node' | 'pool';

const SCOPES = new Map<string, Scope>([
  [HOSTNAME_LABEL, 'node'],
  ['openyurt.io/nodepool', 'pool'],
  ['kubernetes.io/zone', 'pool'],
]);

/** "namespace/name" of a Service to the nodes whose endpoints it keeps. */
type Limits = ReadonlyMap<string, ReadonlySet<string>>;

function trimSlice(encoding: Encoding, item: Buffer, limits: Limits): Buffer {
  const slice = new Document(SLICE, encoding, item);
  const meta = slice.get('metadata');
  const nodes = limits.get(`${meta.get('namespace')}/${meta.get('labels').get(SERVICE_NAME_LABEL) ?? ''}`);
  if (!nodes) return item;
  return slice.update('endpoints', (endpoints) => endpoints.filter((each) => nodes.has(nodeOf(each)))).bytes;
}

function trimEndpoints(encoding: Encoding, item: Buffer, limits: Limits): Buffer {
  const endpoints = new Document(ENDPOINTS_OBJECT, encoding, item);
  const meta = endpoints.get('metadata');
  const nodes = limits.get(`${meta.get('namespace')}/${meta.get('name')}`);
  if (!nodes) return item;
  const subsets = endpoints
    .get('subsets')
    .map((subset) =>
      subset.with({
        addresses: subset.get('addresses').filter((each) => nodes.has(each.get('nodeName'))),
        notReadyAddresses: subset.get('notReadyAddresses').filter((each) => nodes.has(each.get('nodeName'))),
      }),
    )
    // A subset without addresses is not valid.
    .filter((subset) => subset.has('addresses') || subset.has('notReadyAddresses'));
  return endpoints.with({ subsets }).bytes;
}

/** Considers only the Services that the request can see, so that no other change disturbs its watchers. */
function plan(inputs: FilterInputs, namespace: string, service: string, trim: typeof trimSlice): Plan | undefined {
  const { nodeName, poolMembers, topology = [] } = inputs;
  const self = nodeName ? [nodeName] : [];
  const nodesIn = {
    node: nodeName ? new Set(self) : undefined,
    // With --nodepool-name this node is in the pool even if it lacks the label.
    pool: poolMembers && new Set([...self, ...poolMembers]),
  };
  const limits = new Map<string, ReadonlySet<string>>();
  const services: Record<Scope, string[]> = { node: [], pool: [] };
  for (const [key, annotation] of topology) {
    if ((namespace && !key.startsWith(`${namespace}/`)) || (service && !key.endsWith(`/${service}`))) continue;
    const scope = SCOPES.get(annotation.trim());
    const nodes = scope && nodesIn[scope];
    if (!scope || !nodes) continue;
    limits.set(key, nodes);
    services[scope].push(key);
  }
  if (limits.size === 0) return undefined;
  return {
    settings: (['node', 'pool'] as const).map((scope) =>
      services[scope].length > 0 ? [services[scope].sort(), [...(nodesIn[scope] ?? [])].sort()] : [],
    ),
    edit: (encoding, item) => trim(encoding, item, limits),
  };
}

function impairment({ nodeName, pool, poolMembers, topology }: FilterInputs): Impairment | undefined {
  const degraded = (reason: string): Impairment => ({ state: 'degraded', reason });
  if (!topology) return degraded('Services have not been listed yet, so no endpoints are trimmed');
  if (!nodeName) return degraded("this node's name is not known: set --node-name");
  if (poolMembers) return undefined;
  if (pool) {
    return degraded(
      `the nodes of pool "${pool}" are not known, so pool topology is not applied: ` +
        'apply deploy/rbac.yaml to let this node list them',
    );
  }
  if (![...topology.values()].some((annotation) => SCOPES.get(annotation.trim()) === 'pool')) return undefined;
  return degraded(
    'a Service asks for pool topology, but this node is in no pool: ' +
      `label it ${POOL_LABEL} or set --nodepool-name, and apply deploy/rbac.yaml`,
  );
}

/** Keeps an annotated Service's traffic on this node or in its pool, which is all that is reachable offline. */
export const serviceTopology: Filter = {
  name: 'servicetopology',
  clients: ['kube-proxy', 'coredns', 'nginx-ingress-controller', 'cilium-agent'],
  // Calico's network policies need every endpoint, and its Typha passes what it reads on to other nodes.
  proxyClients: ['calico-node', 'calico'],
  servers: SUPPORTED_SERVERS,
  needs: ['topology', 'pool', 'poolMembers'],
  impairment,
  rules: [
    // A slice's name does not say which Service it belongs to.
    { ...SLICES, plan: (inputs, { namespace }) => plan(inputs, namespace, '', trimSlice) },
    { ...ENDPOINTS, plan: (inputs, { namespace, name }) => plan(inputs, namespace, name, trimEndpoints) },
  ],
};
