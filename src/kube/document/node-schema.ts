import { message, metadata, repeated, string, time } from './fields.js';

// Field numbers are those of k8s.io/api/core/v1/generated.proto.

export const CONDITION = {
  type: string(1),
  status: string(2),
  lastHeartbeatTime: time(3),
  lastTransitionTime: time(4),
  reason: string(5),
  message: string(6),
};

export const NODE_ADDRESS = { type: string(1), address: string(2) };

export const NODE = {
  metadata,
  spec: message(2, { taints: repeated(message(5, { key: string(1) })) }),
  status: message(3, { conditions: repeated(message(4, CONDITION)), addresses: repeated(message(5, NODE_ADDRESS)) }),
};

export const DURATION_ANNOTATION = 'node.openyurt.io/autonomy-duration';
const FOREVER_ANNOTATIONS = ['node.beta.openyurt.io/autonomy', 'apps.openyurt.io/binding'];

/** How long a Node's annotations ask for its pods to outlast an outage, as written. "0" is for ever. */
export function autonomyDuration(annotations: ReadonlyMap<string, string>): string | undefined {
  return FOREVER_ANNOTATIONS.some((key) => annotations.get(key) === 'true')
    ? '0'
    : annotations.get(DURATION_ANNOTATION);
}

/** flannel reads where another node is from these annotations of its Node, and not from the Node's addresses. */
export const ADDRESS_ANNOTATIONS = ['flannel.alpha.coreos.com/public-ip', 'flannel.alpha.coreos.com/public-ipv6'];
const BACKEND_ANNOTATIONS = ['flannel.alpha.coreos.com/backend-data', 'flannel.alpha.coreos.com/backend-v6-data'];

export const isNetworkAnnotation = (key: string): boolean =>
  ADDRESS_ANNOTATIONS.includes(key) || BACKEND_ANNOTATIONS.includes(key);
