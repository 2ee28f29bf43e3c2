import { type Command, Option } from 'commander';
import { InputError } from '../base/input-error.js';

const LINK = 'the hub judges the link by itself; drop it, or set --probe-after and --idle-probe-interval';
const CREDENTIAL =
  "the hub uses the node's own credential; join the node with kubeadm or `holdfast join`, and set --kubeconfig";
const ADDRESS = 'set --pod-address; holdfast.service adds that address to the node';
const POOL =
  "a pool's members are the nodes with the label apps.openyurt.io/nodepool; drop it, and apply deploy/rbac.yaml";
const LOGS = 'the hub logs JSON to standard error; drop it, or set --log-level';
const NO_LEADER = 'hubs do not serve one another; drop it';
const EDGE_ONLY = 'the hub has one mode, for edge nodes; drop it, and run no hub on cloud nodes';

/** YurtHub's flags that have no meaning here, and what to do in their place. */
export const YURTHUB_FLAGS: Readonly<Record<string, string>> = {
  'bootstrap-file': CREDENTIAL,
  'bootstrap-mode': CREDENTIAL,
  'join-token': CREDENTIAL,
  'discovery-token-ca-cert-hash': CREDENTIAL,
  'discovery-token-unsafe-skip-ca-verification': CREDENTIAL,
  'hub-cert-organizations': CREDENTIAL,
  'enable-dummy-if': ADDRESS,
  'dummy-if-name': ADDRESS,
  'dummy-if-ip': ADDRESS,
  'enable-iptables': ADDRESS,
  'heartbeat-interval-seconds': LINK,
  'heartbeat-timeout-seconds': LINK,
  'heartbeat-failed-retry': LINK,
  'heartbeat-healthy-threshold': LINK,
  'kubelet-health-grace-period': 'kubelet renews its own Lease through the hub; drop it',
  'enable-node-pool': POOL,
  'enable-pool-service-topology': POOL,
  'node-ip': NO_LEADER,
  'multiplexer-port': NO_LEADER,
  'working-mode': EDGE_ONLY,
  'host-control-plane-address': EDGE_ONLY,
  'proxy-port': 'there is no plain-HTTP port; point kubelet at the hub with the output of "holdfast kubeconfig"',
  'disk-cache-path': 'the cache is kept under --root-dir',
  'gc-frequency': 'what a pod used goes when the pod does; drop it, or set --cache-size',
  'pool-scope-resources': 'set --shared-resources, such as services,endpointslices.discovery.k8s.io',
  namespace: 'the hub reads no ConfigMap, and caches for every client; drop it, or set --filter-clients',
  'min-request-timeout': 'an offline watch lasts until its own timeout or the link returns; drop it',
  'max-requests-in-flight': 'each caller has its own fixed limits; drop it',
  profiling: 'there is no profiling endpoint; drop it',
  v: LOGS,
  vmodule: LOGS,
  logtostderr: LOGS,
  alsologtostderr: LOGS,
};

/** They are refused and not ignored, since each one was set for a reason. */
export function refuseYurtHubFlags(command: Command): void {
  for (const [name, cure] of Object.entries(YURTHUB_FLAGS)) {
    command.addOption(new Option(`${name === 'v' ? '-v, ' : ''}--${name} [value]`).hideHelp());
    command.on(`option:${name}`, () => {
      throw new InputError(`--${name} is a YurtHub flag with no meaning here: ${cure}`);
    });
  }
}
