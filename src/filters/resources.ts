import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { bool, bytesMap, int, message, metadata, repeated, string, stringMap } from '../kube/document/fields.js';
import type { Resource } from './filter.js';

// The resources that filters work on, and the fields that they use. Numbers are from generated.proto in k8s.io/api.

const core = (resource: string): Resource => ({ group: '', versions: ['v1'], resource });

export const PODS = core('pods');

export const NODES = core('nodes');

export const CONFIG_MAPS = core('configmaps');
export const CONFIG_MAP = { data: stringMap(2) };

export const SECRETS = core('secrets');
export const SECRET = { metadata, data: bytesMap(2), type: string(3) };

const PORT = { name: string(1), port: int(3) };

export const SERVICES = core('services');
export const SERVICE = {
  metadata,
  spec: message(2, {
    ports: repeated(message(1, PORT)),
    clusterIP: string(3),
    type: string(4),
    clusterIPs: repeated(string(18)),
    ipFamilies: repeated(string(19)),
  }),
};

/** The name of the API server's Service, Endpoints and EndpointSlice. */
export const API_SERVICE = { namespace: 'default', name: 'kubernetes' };

/** The ports of one of those three, with the API's own changed to `port`. */
export function withApiPort(ports: readonly Document<typeof PORT>[], port: number): Document<typeof PORT>[] {
  return ports.map((each) => (each.get('name') === 'https' ? each.with({ port }) : each));
}

export const OBJECT_REFERENCE = { kind: string(1), uid: string(4) };

export const ENDPOINTS = core('endpoints');
export const ENDPOINTS_ADDRESS = { ip: string(1), targetRef: message(2, OBJECT_REFERENCE), nodeName: string(4) };
export const ENDPOINTS_SUBSET = {
  addresses: repeated(message(1, ENDPOINTS_ADDRESS)),
  notReadyAddresses: repeated(message(2, ENDPOINTS_ADDRESS)),
  ports: repeated(message(3, { name: string(1), port: int(2) })),
};
export const ENDPOINTS_OBJECT = { metadata, subsets: repeated(message(2, ENDPOINTS_SUBSET)) };

export const HOSTNAME_LABEL = 'kubernetes.io/hostname';
export const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';

const HINT = { name: string(1) };

export const SLICES: Resource = { group: 'discovery.k8s.io', versions: ['v1beta1', 'v1'], resource: 'endpointslices' };
/** The two versions agree on these numbers. They differ from 7 on: `hints` in v1beta1, `zone` in v1. */
export const SLICE_ENDPOINT = {
  addresses: repeated(string(1)),
  conditions: message(2, { ready: bool(1), serving: bool(2), terminating: bool(3) }),
  targetRef: message(4, OBJECT_REFERENCE),
  // One field, which v1 renamed.
  topology: stringMap(5),
  deprecatedTopology: stringMap(5),
  nodeName: string(6),
};
/** Only in v1. */
const ENDPOINT_TOPOLOGY = {
  nodeName: string(6),
  zone: string(7),
  hints: message(8, {
    forZones: repeated(message(1, HINT)),
    forNodes: repeated(message(2, HINT)),
  }),
};
export const SLICE = {
  metadata,
  endpoints: repeated(message(2, SLICE_ENDPOINT)),
  ports: repeated(message(3, PORT)),
  addressType: string(4),
};

/**
 * A v1 endpoint with hints for its own node and zone, unless it has some. The control plane gives hints only to ready
 * endpoints, and kube-proxy ignores all of a Service's hints if one ready endpoint has none. For the same reason these
 * do nothing where a Service's other endpoints have none.
 */
export function withHints({ encoding, bytes }: { encoding: Encoding; bytes: Buffer }): Buffer {
  const endpoint = new Document(ENDPOINT_TOPOLOGY, encoding, bytes);
  const hint = (name: string) => (name ? [new Document(HINT, encoding).with({ name })] : undefined);
  const own = { forZones: hint(endpoint.get('zone')), forNodes: hint(endpoint.get('nodeName')) };
  return endpoint.has('hints') ? bytes : endpoint.update('hints', (hints) => hints.with(own)).bytes;
}

export function nodeOf(endpoint: Document<typeof SLICE_ENDPOINT>): string {
  // Before 1.21 the controller gives only the node's hostname label.
  return (
    endpoint.get('nodeName') ||
    (endpoint.get('topology').get(HOSTNAME_LABEL) ?? endpoint.get('deprecatedTopology').get(HOSTNAME_LABEL) ?? '')
  );
}
