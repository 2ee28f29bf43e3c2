import { isIP } from 'node:net';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import type { PodAddress } from '../kube/pod.js';
import { type Filter, type Resource, type Rule, SUPPORTED_SERVERS } from './filter.js';
import {
  ENDPOINT_TOPOLOGY,
  ENDPOINTS,
  type ENDPOINTS_ADDRESS,
  ENDPOINTS_OBJECT,
  type ENDPOINTS_SUBSET,
  HINT,
  SLICE,
  SLICE_ENDPOINT,
  SLICES,
} from './resources.js';

type Pods = ReadonlyMap<string, PodAddress>;
type Endpoint = Document<typeof SLICE_ENDPOINT>;
type Subset = Document<typeof ENDPOINTS_SUBSET>;

/** The pod's address in the family of `old`, if it has one. */
function successor(old: string, pod: PodAddress): string | undefined {
  return pod.ips.find((ip) => isIP(ip) === isIP(old));
}

/**
 * The control plane gives hints only to ready endpoints, and kube-proxy ignores all of a Service's hints if one ready
 * endpoint has none. For the same reason these do nothing where a Service's other endpoints have none.
 */
function withHints({ encoding, bytes }: Endpoint): Endpoint {
  const endpoint = new Document(ENDPOINT_TOPOLOGY, encoding, bytes);
  const hint = (name: string) => (name ? [new Document(HINT, encoding).with({ name })] : undefined);
  const own = { forZones: hint(endpoint.get('zone')), forNodes: hint(endpoint.get('nodeName')) };
  const hinted = endpoint.has('hints') ? endpoint : endpoint.update('hints', (hints) => hints.with(own));
  return new Document(SLICE_ENDPOINT, encoding, hinted.bytes);
}

function correctEndpoint(endpoint: Endpoint, pods: Pods, version: string): Endpoint {
  const pod = pods.get(endpoint.get('targetRef').get('uid'));
  if (!pod) return endpoint;
  const [old = ''] = endpoint.get('addresses');
  if (!isIP(old)) return endpoint;
  const ip = successor(old, pod);
  const serving = pod.ready && ip !== undefined;
  let conditions = endpoint.get('conditions');
  // Ready though not serving, or though terminating, is how a Service's publishNotReadyAddresses shows.
  const publishesUnready =
    conditions.get('ready') &&
    ((conditions.has('serving') && !conditions.get('serving')) || conditions.get('terminating'));
  // Without an address the endpoint keeps its old one, which may be another pod's by now: it must get no traffic.
  conditions = conditions.with({
    ready: publishesUnready ? ip !== undefined : serving && !conditions.get('terminating'),
  });
  if (conditions.has('serving')) conditions = conditions.with({ serving });
  const corrected = endpoint.with({ addresses: [ip ?? old], conditions });
  const madeReady = conditions.get('ready') && !endpoint.get('conditions').get('ready');
  return madeReady && version === 'v1' ? withHints(corrected) : corrected;
}

function correctSlice(encoding: Encoding, item: Buffer, pods: Pods, version: string): Buffer {
  const slice = new Document(SLICE, encoding, item);
  return slice.update('endpoints', (endpoints) => endpoints.map((each) => correctEndpoint(each, pods, version))).bytes;
}

function correctSubset(subset: Subset, pods: Pods): Subset {
  const lists: Record<'addresses' | 'notReadyAddresses', Document<typeof ENDPOINTS_ADDRESS>[]> = {
    addresses: [],
    notReadyAddresses: [],
  };
  for (const list of ['addresses', 'notReadyAddresses'] as const) {
    for (const address of subset.get(list)) {
      const pod = pods.get(address.get('targetRef').get('uid'));
      const ip = pod && successor(address.get('ip'), pod);
      if (!pod) lists[list].push(address);
      else if (!ip) lists.notReadyAddresses.push(address);
      else lists[pod.ready ? 'addresses' : 'notReadyAddresses'].push(address.with({ ip }));
    }
  }
  return subset.with(lists);
}

function correctEndpoints(encoding: Encoding, item: Buffer, pods: Pods): Buffer {
  const endpoints = new Document(ENDPOINTS_OBJECT, encoding, item);
  return endpoints.update('subsets', (subsets) => subsets.map((each) => correctSubset(each, pods))).bytes;
}

const rule = (resource: Resource, correct: typeof correctSlice): Rule => ({
  ...resource,
  plan({ localPods }, { version }) {
    if (localPods.size === 0) return undefined;
    return {
      settings: [...localPods].map(([uid, { ips, ready }]) => `${uid} ${ips.join()} ${ready}`).sort(),
      edit: (encoding, item) => correct(encoding, item, localPods, version),
    };
  },
});

/** Only the cloud writes endpoints, so after an offline reboot they hold the addresses that pods had before it. */
export const localEndpoints: Filter = {
  name: 'localendpoints',
  clients: ['*'],
  servers: SUPPORTED_SERVERS,
  needs: ['localPods'],
  corrects: true,
  rules: [rule(SLICES, correctSlice), rule(ENDPOINTS, correctEndpoints)],
};
