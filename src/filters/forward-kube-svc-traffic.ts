import { isIP } from 'node:net';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { type Filter, type Resource, type Rule, SUPPORTED_SERVERS, withoutPodAddress } from './filter.js';
import {
  API_SERVICE,
  ENDPOINTS,
  ENDPOINTS_ADDRESS,
  ENDPOINTS_OBJECT,
  SLICE,
  SLICE_ENDPOINT,
  SLICES,
  withApiPort,
} from './resources.js';

function forwardSlice(encoding: Encoding, item: Buffer, ip: string, port: number): Buffer {
  const slice = new Document(SLICE, encoding, item);
  // kube-proxy cannot forward from one address family to the other.
  if (slice.get('addressType') !== `IPv${isIP(ip)}`) return item;
  const hub = new Document(SLICE_ENDPOINT, encoding)
    .with({ addresses: [ip] })
    .update('conditions', (conditions) => conditions.with({ ready: true }));
  return slice.with({
    endpoints: [hub],
    ports: withApiPort(slice.get('ports'), port),
  }).bytes;
}

function forwardEndpoints(encoding: Encoding, item: Buffer, ip: string, port: number): Buffer {
  const endpoints = new Document(ENDPOINTS_OBJECT, encoding, item);
  const subset = endpoints
    .get('subsets')
    .find((each) =>
      [...each.get('addresses'), ...each.get('notReadyAddresses')].some((old) => isIP(old.get('ip')) === isIP(ip)),
    );
  if (!subset) return item;
  const hub = subset.with({
    addresses: [new Document(ENDPOINTS_ADDRESS, encoding).with({ ip })],
    notReadyAddresses: undefined,
    ports: withApiPort(subset.get('ports'), port),
  });
  return endpoints.with({ subsets: [hub] }).bytes;
}

const rule = (resource: Resource, forward: typeof forwardSlice): Rule => ({
  ...resource,
  ...API_SERVICE,
  plan: ({ podAddress: hub }) =>
    hub && { settings: [hub.ip, hub.port], edit: (encoding, item) => forward(encoding, item, hub.ip, hub.port) },
});

/** Sends connections to the API server's ClusterIP, and so to kubernetes.default.svc, to the hub. */
export const forwardKubeSvcTraffic: Filter = {
  name: 'forwardkubesvctraffic',
  clients: ['kube-proxy'],
  servers: SUPPORTED_SERVERS,
  impairment: withoutPodAddress,
  // kube-proxy reads Endpoints until 1.18.
  rules: [rule(SLICES, forwardSlice), rule(ENDPOINTS, forwardEndpoints)],
};
