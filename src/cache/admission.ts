import { shortId } from '../base/short-id.js';
import type { Encoding } from '../kube/codec.js';
import type { Representation } from '../kube/media.js';
import { isTokenRequest, type KubeRequest, type ResourceRequest } from '../kube/request.js';
import { isSelfReview, type SelfReview, WHO_AM_I } from '../kube/reviews.js';
import { resourceName, sameResource, scopeText } from '../kube/scope.js';
import type { Subject } from './store/entries.js';

// Written often or read once, and of no use to a node that is offline.
const NEVER_STORED = new Set([
  'events',
  'events.events.k8s.io',
  'leases.coordination.k8s.io',
  'certificatesigningrequests.certificates.k8s.io',
]);
const REVIEW_GROUPS = new Set(['authentication.k8s.io', 'authorization.k8s.io']);

/** Why the cache has nothing to do with a request. proxy/reasons.ts puts each one in words. */
export type Bypass = 'impersonated' | 'not-understood' | 'never-stored' | 'unknown-caller';

/** Whose part of the cache a request reads and writes, or why it bypasses the cache. */
export type Admission =
  | { readonly identity: string; readonly bypass?: undefined }
  | { readonly identity?: undefined; readonly bypass: Bypass };

/** Why this request bypasses the cache, whoever makes it. */
export function bypassOf(request: KubeRequest): Bypass | undefined {
  // A token that is kept is taken to be for this node's pods, or for the pod that asked.
  if (request.impersonated && isTokenRequest(request)) return 'impersonated';
  if (request.verb === 'other') return 'never-stored';
  if (!request.cacheable) return 'not-understood';
  if (!('scope' in request) || isSelfReview(request)) return undefined;
  if (NEVER_STORED.has(resourceName(request.scope)) || REVIEW_GROUPS.has(request.scope.group)) return 'never-stored';
  // Of the subresources, only `status` answers with the object itself.
  const subresource = 'subresource' in request ? request.subresource : '';
  return subresource === '' || subresource === 'status' || isTokenRequest(request) ? undefined : 'never-stored';
}

export function subjectOf(identity: string, request: KubeRequest): Subject {
  if (!('scope' in request)) return { identity, group: '', resource: '', namespace: '', name: request.path };
  const { group, resource, namespace } = request.scope;
  return { identity, group, resource, namespace, name: 'name' in request ? request.name : '' };
}

export const objectVariant = (apiVersion: string, { encoding, form, trimmed }: Representation): string =>
  `${apiVersion} ${encoding} ${trimmed ? 'trimmed ' : ''}${form}`;

/** A Table is kept as it came, so it answers only the very same question. */
export function tableVariant(request: ResourceRequest): string {
  const { version, labels, fields } = scopeText(request.scope);
  return JSON.stringify(['table', version, labels, fields, request.accept.header, request.includeObject]);
}

export function tokenVariant(encoding: Encoding, asked: { boundUid: string; audiences: readonly string[] }): string {
  return JSON.stringify([encoding, asked.boundUid, [...asked.audiences].sort()]);
}

/** @param tokenHash The answer to "who am I" names the very token that asked, so no other token is given it. */
export function reviewVariant(request: ResourceRequest, { about, question }: SelfReview, tokenHash = ''): string {
  const { scope, accept } = request;
  return `${about} ${shortId(scope.version, question, accept.header, sameResource(scope, WHO_AM_I) && tokenHash)}`;
}

export const EXISTS_VARIANT = 'exists';
