import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Encoding } from '../../kube/codec.js';
import { Document } from '../../kube/document/document.js';
import { int, message, repeated, string, stringMap, time } from '../../kube/document/fields.js';

export const LEASES = { group: 'coordination.k8s.io', version: 'v1', resource: 'leases' };
export const LEASE_TYPE = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease' };
/** By it a Lease's owner promises that every candidate runs on the node that it names. */
export const NODE_ANNOTATION = 'holdfast/belongs-to-node';

const OWN_VERSION = '-offline-';

// Field numbers are those of k8s.io/api/coordination/v1/generated.proto.
const LEASE = {
  metadata: message(1, {
    name: string(1),
    uid: string(5),
    resourceVersion: string(6),
    labels: stringMap(11),
    annotations: stringMap(12),
    ownerReferences: repeated(message(13, { uid: string(4) })),
    finalizers: repeated(string(14)),
  }),
  spec: message(2, {
    holderIdentity: string(1),
    leaseDurationSeconds: int(2),
    renewTime: time(4),
    strategy: string(6),
  }),
};

export type Lease = Document<typeof LEASE>;

/** Throws if it is malformed, so that no later read of it does. */
export function readLease(encoding: Encoding, item: Buffer): Lease {
  const lease = new Document(LEASE, encoding, item);
  lease.plain();
  return lease;
}

export const holderOf = (lease: Lease): string => lease.get('spec').get('holderIdentity');
export const versionOf = (lease: Lease): string => lease.get('metadata').get('resourceVersion');
export const uidOf = (lease: Lease): string => lease.get('metadata').get('uid');

export const withVersion = (lease: Lease, resourceVersion: string): Lease =>
  lease.update('metadata', (meta) => meta.with({ resourceVersion }));

/** With a `strategy`, it is the API server that picks the holder. */
export function belongsTo(lease: Lease, node: string | undefined): boolean {
  const named = lease.get('metadata').get('annotations').get(NODE_ANNOTATION);
  return named !== undefined && named === node && !lease.get('spec').get('strategy');
}

/** Whether a write takes or renews the Lease, as opposed to editing one that someone else holds. */
export function claims(written: Lease, held: Lease): boolean {
  // Protobuf's times are read in whole seconds.
  const renewed = (lease: Lease): number => Math.floor(Date.parse(lease.get('spec').get('renewTime')) / 1000) || 0;
  return holderOf(written) !== holderOf(held) || renewed(written) > renewed(held);
}

export function changesMetadata(written: Lease, held: Lease): boolean {
  const rest = (lease: Lease): object => ({ ...lease.get('metadata').plain(), uid: '', resourceVersion: '' });
  return !isDeepStrictEqual(rest(written), rest(held));
}

/**
 * The resourceVersion of a write that the hub takes. It is no number, because the API server may later give any number
 * to this Lease, and a candidate's outdated write would then pass. It is random, so that none recurs after a restart.
 */
export function versionAfter(lease: Lease): string {
  return `${versionOf(lease).split(OWN_VERSION, 1)[0]}${OWN_VERSION}${randomBytes(8).toString('hex')}`;
}

export const hasOwnVersion = (lease: Lease): boolean => versionOf(lease).includes(OWN_VERSION);
