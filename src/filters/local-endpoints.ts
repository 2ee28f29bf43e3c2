import { isIP } from 'node:net';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import type { PodAddress } from '../kube/pod.js';
import { addToEndpoints, addToSlice, wantedEndpoints } from './added-endpoints.js';
import {
  type Filter,
  type FilterInputs,
  type KnownPod,
  type Resource,
  type Rule,
  SUPPORTED_SERVERS,
} from './filter.js';
import {
  ENDPOINTS,
  type ENDPOINTS_ADDRESS,
  ENDPOINTS_OBJECT,
  type ENDPOINTS_SUBSET,
  nodeOf,
  type OBJECT_REFERENCE,
  SLICE,
  SLICE_ENDPOINT,
  SLICES,
  withHints,
} from './resources.js';

/** The pod behind an endpoint, if the hub knows better than the cloud where it is. */
type Pods = (target: Document<typeof OBJECT_REFERENCE>, nodeName: string, old: string) => KnownPod | undefined;
type Endpoint = Document<typeof SLICE_ENDPOINT>;
type Subset = Document<typeof ENDPOINTS_SUBSET>;

const GONE: PodAddress = { ips: [], ready: false };

/** The endpoint says which node the cluster bound its pod to, so a neighbour can speak for no other node's. */
const podsIn =
  ({ localPods, neighbours, podEdits }: FilterInputs): Pods =>
  (target, nodeName, old) => {
    const pods = neighbours?.get(nodeName)?.pods;
    if (!pods || target.get('kind') !== 'Pod') {
      const local = localPods.get(target.get('uid'));
      return local && podEdits?.added.has(target.get('uid')) ? { ...local, revived: true } : local;
    }
    const pod = pods.get(target.get('uid'));
    // The address that the cluster itself has for a pod needs no other proof.
    return pod?.stated.includes(old) ? { ...pod, ips: [old] } : (pod ?? GONE);
  };

/** The pod's address in the family of `old`, if it has one. */
function successor(old: string, pod: PodAddress): string | undefined {
  return pod.ips.find((ip) => isIP(ip) === isIP(old));
}

function correctEndpoint(endpoint: Endpoint, pods: Pods, version: string): Endpoint {
  const [old = ''] = endpoint.get('addresses');
  const pod = pods(endpoint.get('targetRef'), nodeOf(endpoint), old);
  if (!pod || !isIP(old)) return endpoint;
  const ip = successor(old, pod);
  const serving = pod.ready && ip !== undefined;
  let conditions = endpoint.get('conditions');
  // Ready though not serving, or though terminating, is how a Service's publishNotReadyAddresses shows.
  const publishesUnready =
    conditions.get('ready') &&
    ((conditions.has('serving') && !conditions.get('serving')) || conditions.get('terminating'));
  // kube-proxy would prefer any ready endpoint, though out of reach, and DNS would give no record.
  if (pod.revived && conditions.get('terminating')) conditions = conditions.with({ terminating: false });
  // Without an address the endpoint keeps its old one, which may be another pod's by now: it must get no traffic.
  conditions = conditions.with({
    ready: publishesUnready ? ip !== undefined : serving && !conditions.get('terminating'),
  });
  if (conditions.has('serving')) conditions = conditions.with({ serving });
  const corrected = endpoint.with({ addresses: [ip ?? old], conditions });
  const madeReady = conditions.get('ready') && !endpoint.get('conditions').get('ready');
  return madeReady && version === 'v1'
    ? new Document(SLICE_ENDPOINT, corrected.encoding, withHints(corrected))
    : corrected;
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
      const pod = pods(address.get('targetRef'), address.get('nodeName'), address.get('ip'));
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

const rule = (resource: Resource, correct: typeof correctSlice, add: typeof addToSlice): Rule => ({
  ...resource,
  plan(inputs, { version }) {
    const { localPods } = inputs;
    const others = [...(inputs.neighbours ?? [])].flatMap(([name, { pods }]) =>
      pods ? JSON.stringify([name, ...pods]) : [],
    );
    if (localPods.size === 0 && others.length === 0) return undefined;
    const pods = podsIn(inputs);
    const wanted = wantedEndpoints(inputs);
    const addresses = [...localPods].map(([uid, { ips, ready }]) => `${uid} ${ips.join()} ${ready}`);
    const revived = inputs.podEdits?.added.keys() ?? [];
    const members = [...wanted.byService].map((entry) => JSON.stringify([entry, wanted.nodeName, wanted.zone]));
    return {
      settings: [...addresses, ...revived, ...members, ...others].sort(),
      edit: (encoding, item) => add(encoding, correct(encoding, item, pods, version), wanted, version),
    };
  },
});

/** Only the cloud writes endpoints, so offline they have pods' old addresses, and lack the pods that had none. */
export const localEndpoints: Filter = {
  name: 'localendpoints',
  clients: ['*'],
  servers: SUPPORTED_SERVERS,
  needs: ['localPods', 'localMembers'],
  corrects: true,
  rules: [rule(SLICES, correctSlice, addToSlice), rule(ENDPOINTS, correctEndpoints, addToEndpoints)],
};
