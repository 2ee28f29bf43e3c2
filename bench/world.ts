import type { KeyPair } from '../test/support/real/authority.js';
import { type Cluster, startCluster } from '../test/support/real/cluster.js';
import { MAIN_VERSION } from '../test/support/real/versions.js';
import type { Caller } from './client.js';
import { Collection } from './data/collection.js';
import { Etcd } from './data/etcd.js';
import { ENDPOINT_SLICE, NAMESPACE, SERVICE } from './data/templates.js';
import { NODE_NAME } from './subjects/program.js';
import { createUnsharedPool } from './subjects/yurthub.js';

export const KUBERNETES = MAIN_VERSION;

const READ = [
  { apiGroups: [''], resources: ['services', 'configmaps', 'pods'], verbs: ['get', 'list', 'watch'] },
  { apiGroups: ['discovery.k8s.io'], resources: ['endpointslices'], verbs: ['get', 'list', 'watch'] },
];

/** The cluster that every subject is measured against. */
export interface World {
  cluster: Cluster;
  nodeKeys: KeyPair;
  /** `plain` is the node under a User-Agent that both hubs cache and neither filters. */
  callers: Record<'plain' | 'kubelet' | 'kubeProxy' | 'coreDns', Caller>;
  services: Collection;
  slices: Collection;
  /** Leaves just these objects, so that no row pays for another's. */
  hold(sizes: { services?: number; slices?: number }): Promise<void>;
  stop(): Promise<void>;
}

export async function createWorld(): Promise<World> {
  const cluster = await startCluster({ version: KUBERNETES });
  const etcd = new Etcd(cluster.access.etcdUrl);
  await cluster.request('POST', '/api/v1/namespaces', { metadata: { name: NAMESPACE } });
  await cluster.request('POST', '/api/v1/nodes', { metadata: { name: NODE_NAME } });
  await cluster.grant(`system:node:${NODE_NAME}`, READ);
  await createUnsharedPool(cluster);

  const keys = await cluster.issue(`system:node:${NODE_NAME}`, ['system:nodes']);
  const pod = async (name: string) => ({
    userAgent: `${name}/v1`,
    token: await cluster.serviceAccountToken('kube-system', name, READ),
  });
  const services = await Collection.create(cluster, etcd, SERVICE);
  const slices = await Collection.create(cluster, etcd, ENDPOINT_SLICE);
  return {
    cluster,
    nodeKeys: keys,
    callers: {
      plain: { userAgent: 'flanneld/v1', keys },
      kubelet: { userAgent: `kubelet/v${KUBERNETES}`, keys },
      kubeProxy: await pod('kube-proxy'),
      coreDns: await pod('coredns'),
    },
    services,
    slices,
    async hold(sizes) {
      await services.resize(sizes.services ?? 0);
      await slices.resize(sizes.slices ?? 0);
    },
    async stop() {
      etcd.close();
      await cluster.stop();
    },
  };
}
