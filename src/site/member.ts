import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { message, metadata, repeated, string } from '../kube/document/fields.js';
import { addressesOf, internalIps } from '../kube/document/node-addresses.js';
import { CONDITION, isNetworkAnnotation } from '../kube/document/node-schema.js';
import { MAX_ADDRESSES } from './statement.js';
import { type Readiness, TESTIMONY_ANNOTATION } from './witness/testimony.js';

/** The SHA-256 of the public key with which a node's hub meets its neighbours. */
export const KEY_ANNOTATION = 'holdfast/site-key';
/** As a patch of a Node's annotations, it takes off all that a site puts there. */
export const OUT_OF_SITE = { [KEY_ANNOTATION]: null, [TESTIMONY_ANNOTATION]: null };

// Field numbers are those of k8s.io/api/core/v1/generated.proto.
const NODE = {
  metadata,
  spec: message(2, { podCIDRs: repeated(string(7)) }),
  status: message(3, { conditions: repeated(message(4, CONDITION)) }),
};

/** What the cluster says about a node of the pool. */
export interface Member {
  readonly name: string;
  /** Undefined if its hub takes no part in the site. */
  readonly keyId: string | undefined;
  /** Its first InternalIPs. A node can give itself thousands, and each is a place to look for it. */
  readonly addresses: readonly string[];
  readonly podCidrs: readonly string[];
  /** Those by which the network plugin reaches it. */
  readonly annotations: Readonly<Record<string, string>>;
  readonly readiness?: Readiness | undefined;
  readonly testimony?: string | undefined;
}

export function readMember(encoding: Encoding, item: Buffer): Member {
  const node = new Document(NODE, encoding, item);
  const annotations = node.get('metadata').get('annotations');
  const ready = node
    .get('status')
    .get('conditions')
    .find((one) => one.get('type') === 'Ready');
  return {
    name: node.get('metadata').get('name'),
    keyId: annotations.get(KEY_ANNOTATION),
    addresses: internalIps(addressesOf(encoding, item)).slice(0, MAX_ADDRESSES),
    podCidrs: node.get('spec').get('podCIDRs'),
    annotations: Object.fromEntries([...annotations].filter(([key]) => isNetworkAnnotation(key))),
    readiness: ready && { status: ready.get('status'), since: ready.get('lastTransitionTime') },
    testimony: annotations.get(TESTIMONY_ANNOTATION),
  };
}
