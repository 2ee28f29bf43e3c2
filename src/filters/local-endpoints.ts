import { isIP } from 'node:net';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import type { PodAddress } from '../kube/pod.js';
import { type Filter, type Resource, type Rule, SUPPORTED_SERVERS } from './filter.js';
import {
  ENDPOINTS,
  type ENDPOINTS_ADDRESS,
  ENDPOINTS_OBJECT,
  type ENDPOINTS_SUBSET,
  SLICE,
  type SLICE_ENDPOINT,
  SLICES,
} from './resources.js';

type Pods = ReadonlyMap<string, PodAddress>;
type Endpoint = Document<typeof SLICE_ENDPOINT>;
type Subset = Document<typeof ENDPOINTS_SUBSET>;

/** The pod's address in the family of `old`, if it has one. */
function successor(old: string, pod: PodAddress): string | undefined {
  return pod.ips.find((ip) => isIP(ip) === isIP(old));
}

function correctEndpoint(endpoint: Endpoint, pods: Pods): Endpoint {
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
  return endpoint.with({ addresses: [ip ?? old], conditions });
}

function correctSlice(encoding: Encoding, item: Buffer, pods: Pods): Buffer {
  const slice = new Document(SLICE, encoding, item);
  return slice.update('endpoints', (endpoints) => endpoints.map((each) => correctEndpoint(each, pods))).bytes;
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
  plan({ localPods }) {
    if (localPods.size === 0) return undefined;
    return {
      settings: [...localPods].map(([uid, { ips, ready }]) => `${uid} ${ips.join()} ${ready}`).sort(),
      edit: (encoding, item) => correct(encoding, item, localPods),
    };
  },
});

/** Only the cloud writes endpoints, so after an offline reboot they hold the addresses that pods had before it. */
export const localEndpoints: Filter = {
  name: 'localendpoints',
  clients: ['*'],
  servers: SUPPORTED_SERVERS,
  needs: ['localPods'],
  rules: [rule(SLICES, correctSlice), rule(ENDPOINTS, correctEndpoints)],
};
