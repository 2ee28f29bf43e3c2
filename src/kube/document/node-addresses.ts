import { isIP } from 'node:net';
import type { Encoding } from '../codec.js';
import { Document } from './document.js';
import { NODE } from './node-schema.js';

const EXTERNAL_PROVIDER_TAINT = 'node.cloudprovider.kubernetes.io/uninitialized';

export interface NodeAddress {
  readonly type: string;
  readonly address: string;
}

export const internalIps = (addresses: readonly NodeAddress[]): string[] =>
  addresses.filter(({ type, address }) => type === 'InternalIP' && isIP(address)).map(({ address }) => address);

export function addressesOf(encoding: Encoding, node: Buffer): NodeAddress[] {
  const addresses = new Document(NODE, encoding, node).get('status').get('addresses');
  return addresses.map((each) => ({ type: each.get('type'), address: each.get('address') }));
}

/** Those of the Node that kubelet registers. None if an external cloud provider sets them, and kubelet does not. */
export function addressesInRegistration(encoding: Encoding, node: Buffer): NodeAddress[] {
  const taints = new Document(NODE, encoding, node).get('spec').get('taints');
  return taints.some((taint) => taint.get('key') === EXTERNAL_PROVIDER_TAINT) ? [] : addressesOf(encoding, node);
}

/** kubelet's patch of its status has the whole list, followed by a directive, or else none of it. */
export function addressesInPatch(patch: Buffer): NodeAddress[] {
  return addressesOf('json', patch).filter(({ type }) => type !== '');
}

/** The patch as kubelet writes it when its addresses are not the Node's. One that names any is left as it is. */
export function patchWithAddresses(patch: Buffer, addresses: readonly NodeAddress[]): Buffer {
  if (new Document(NODE, 'json', patch).get('status').has('addresses')) return patch;
  const given = JSON.parse(patch.toString());
  const status = { ...given.status, addresses: [...addresses, { $patch: 'replace' }] };
  return Buffer.from(JSON.stringify({ ...given, status }));
}
