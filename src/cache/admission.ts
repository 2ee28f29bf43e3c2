import type { Encoding } from '../kube/codec.js';
import type { Representation } from '../kube/media.js';
import { isTokenRequest, type KubeRequest, type ListRequest, type ObjectRequest } from '../kube/request.js';
import { resourceName, scopeText } from '../kube/scope.js';
import type { Subject } from './store/entries.js';

// Written often or read once, and of no use to a node that is offline.
const NEVER_STORED = new Set([
  'events',
  'events.events.k8s.io',
  'leases.coordination.k8s.io',
  'certificatesigningrequests.certificates.k8s.io',
]);
const REVIEW_GROUPS = new Set(['authentication.k8s.io', 'authorization.k8s.io']);

/** Whether the cache has anything to do with this request. */
export function admits(request: KubeRequest): boolean {
  if (!request.cacheable || !('scope' in request)) return request.cacheable;
  if (NEVER_STORED.has(resourceName(request.scope)) || REVIEW_GROUPS.has(request.scope.group)) return false;
  if (!('subresource' in request)) return true;
  // Of the subresources, only `status` answers with the object itself.
  return request.subresource === '' || request.subresource === 'status' || isTokenRequest(request);
}

export function subjectOf(identity: string, request: KubeRequest): Subject {
  if (!('scope' in request)) return { identity, group: '', resource: '', namespace: '', name: request.path };
  const { group, resource, namespace } = request.scope;
  return { identity, group, resource, namespace, name: 'name' in request ? request.name : '' };
}

export const objectVariant = (apiVersion: string, { encoding, form }: Representation): string =>
  `${apiVersion} ${encoding} ${form}`;

/** A Table is kept as it came, so it answers only the very same question. */
export function tableVariant(request: ListRequest | ObjectRequest): string {
  const { version, labels, fields } = scopeText(request.scope);
  return JSON.stringify(['table', version, labels, fields, request.accept.header, request.includeObject]);
}

export function tokenVariant(encoding: Encoding, asked: { boundUid: string; audiences: readonly string[] }): string {
  return JSON.stringify([encoding, asked.boundUid, [...asked.audiences].sort()]);
}
