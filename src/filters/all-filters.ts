import { discardCloudService } from './discard-cloud-service.js';
import type { Filter } from './filter.js';
import { forwardKubeSvcTraffic } from './forward-kube-svc-traffic.js';
import { inClusterConfig } from './in-cluster-config.js';
import { localEndpoints } from './local-endpoints.js';
import { masterService } from './master-service.js';
import { mendPods } from './mend-pods.js';
import { nodeAddress } from './node-address.js';
import { nodePortIsolation } from './node-port-isolation.js';
import { podAddress } from './pod-address.js';
import { rootCa } from './root-ca.js';
import { serviceEnvUpdater } from './service-env-updater.js';
import { serviceTopology } from './service-topology.js';

/** In the order that they run. */
export const ALL_FILTERS: readonly Filter[] = [
  masterService,
  // Before the next, which must also edit the pods that this one adds.
  mendPods,
  serviceEnvUpdater,
  inClusterConfig,
  rootCa,
  discardCloudService,
  nodePortIsolation,
  nodeAddress,
  podAddress,
  localEndpoints,
  serviceTopology,
  // After topology, which would drop the hub's endpoint for having no node.
  forwardKubeSvcTraffic,
];
