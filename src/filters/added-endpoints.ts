import { isIP } from 'node:net';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { int, message, metadata, repeated, string } from '../kube/document/fields.js';
import type { FilterInputs } from './filter.js';
import { HOSTNAME_LABEL, SERVICE_NAME_LABEL, SLICE_ENDPOINT, withHints } from './resources.js';
import type { Member, MemberPort } from './service-members.js';

const MANAGED_BY_LABEL = 'endpointslice.kubernetes.io/managed-by';
const CONTROLLER = 'endpointslice-controller.k8s.io';

// The fields that a new endpoint has. Numbers are from generated.proto in k8s.io/api.
const POD_REFERENCE = { kind: string(1), namespace: string(2), name: string(3), uid: string(4) };
const ENDPOINT = { ...SLICE_ENDPOINT, hostname: string(3), targetRef: message(4, POD_REFERENCE), zone: string(7) };
const SLICE_PORT = { name: string(1), protocol: string(2), port: int(3), appProtocol: string(4) };
const SLICE = {
  metadata,
  endpoints: repeated(message(2, ENDPOINT)),
  ports: repeated(message(3, SLICE_PORT)),
  addressType: string(4),
};
const ADDRESS = { ip: string(1), targetRef: message(2, POD_REFERENCE), hostname: string(3), nodeName: string(4) };
const SUBSET_PORT = { name: string(1), port: int(2), protocol: string(3), appProtocol: string(4) };
const SUBSET = {
  addresses: repeated(message(1, ADDRESS)),
  notReadyAddresses: repeated(message(2, ADDRESS)),
  ports: repeated(message(3, SUBSET_PORT)),
};
const ENDPOINTS = { metadata, subsets: repeated(message(2, SUBSET)) };

interface Ready extends Member {
  readonly ips: readonly string[];
  readonly ready: boolean;
}

/** The pods on this node that should have an endpoint now, by the "namespace/name" of their Service. */
export interface Wanted {
  readonly byService: ReadonlyMap<string, readonly Ready[]>;
  readonly nodeName: string | undefined;
  readonly zone: string | undefined;
}

export function wantedEndpoints({ localPods, localMembers, nodeName }: FilterInputs): Wanted {
  const byService = new Map<string, Ready[]>();
  for (const [service, members] of localMembers?.byService ?? []) {
    const ready = members.flatMap((member) => {
      const address = localPods.get(member.uid);
      return address && (address.ready || member.publishedUnready) ? { ...member, ...address } : [];
    });
    if (ready.length > 0) byService.set(service, ready);
  }
  return { byService, nodeName, zone: localMembers?.zone };
}

const addressIn = (family: string, ips: readonly string[]): string | undefined =>
  ips.find((ip) => `IPv${isIP(ip)}` === family);

const referenceTo = (encoding: Encoding, namespace: string, { name, uid }: Member): Document<typeof POD_REFERENCE> =>
  new Document(POD_REFERENCE, encoding).with({ kind: 'Pod', namespace, name, uid });

const isSame = (stated: Document<typeof SLICE_PORT>, { name, protocol, port }: MemberPort): boolean =>
  stated.get('name') === name && stated.get('protocol') === protocol && stated.get('port') === port;

/**
 * All of a slice's endpoints have the same ports, and the hub makes no slice. So a pod joins each slice whose ports it
 * has, and the empty one that the controller keeps for a Service with no endpoints.
 */
export function addToSlice(encoding: Encoding, item: Buffer, wanted: Wanted, version: string): Buffer {
  if (wanted.byService.size === 0) return item;
  let slice = new Document(SLICE, encoding, item);
  const [namespace, labels] = [slice.get('metadata').get('namespace'), slice.get('metadata').get('labels')];
  const members = wanted.byService.get(`${namespace}/${labels.get(SERVICE_NAME_LABEL)}`);
  if (!members || labels.get(MANAGED_BY_LABEL) !== CONTROLLER) return item;
  const listed = new Set(slice.get('endpoints').map((each) => each.get('targetRef').get('uid')));
  for (const member of members) {
    const ip = addressIn(slice.get('addressType'), member.ips);
    if (!ip || listed.has(member.uid)) continue;
    if (!slice.has('endpoints'))
      slice = slice.with({ ports: member.ports.map((port) => new Document(SLICE_PORT, encoding).with(port)) });
    if (!slice.get('ports').every((stated) => member.ports.some((port) => isSame(stated, port)))) continue;
    const endpoint = new Document(ENDPOINT, encoding)
      .with({ addresses: [ip] })
      .update('conditions', (none) => none.with({ ready: true, serving: member.ready, terminating: false }))
      .with({ hostname: member.hostname, targetRef: referenceTo(encoding, namespace, member) });
    slice = slice.update('endpoints', (others) => [...others, placed(endpoint, wanted, version)]);
  }
  return slice.bytes;
}

function placed(endpoint: Document<typeof ENDPOINT>, { nodeName, zone }: Wanted, version: string): typeof endpoint {
  if (version !== 'v1')
    return endpoint.with({ topology: nodeName ? new Map([[HOSTNAME_LABEL, nodeName]]) : undefined });
  return new Document(ENDPOINT, endpoint.encoding, withHints(endpoint.with({ nodeName, zone })));
}

/** Each pod gets a subset of its own, so its ports need not be any other's. */
export function addToEndpoints(encoding: Encoding, item: Buffer, { byService, nodeName }: Wanted): Buffer {
  if (byService.size === 0) return item;
  const endpoints = new Document(ENDPOINTS, encoding, item);
  const namespace = endpoints.get('metadata').get('namespace');
  const members = byService.get(`${namespace}/${endpoints.get('metadata').get('name')}`);
  if (!members) return item;
  const subsets = endpoints.get('subsets');
  const addresses = subsets.flatMap((each) => [...each.get('addresses'), ...each.get('notReadyAddresses')]);
  const listed = new Set(addresses.map((each) => each.get('targetRef').get('uid')));
  const added = members.flatMap((member) => {
    const { ips, hostname, family } = member;
    const ip = family ? addressIn(family, ips) : ips[0];
    if (!ip || listed.has(member.uid)) return [];
    const targetRef = referenceTo(encoding, namespace, member);
    return new Document(SUBSET, encoding).with({
      addresses: [new Document(ADDRESS, encoding).with({ ip, targetRef, hostname, nodeName })],
      ports: member.ports.map((port) => new Document(SUBSET_PORT, encoding).with(port)),
    });
  });
  return endpoints.with({ subsets: [...subsets, ...added] }).bytes;
}
