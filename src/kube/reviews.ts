import type { Encoding } from './codec.js';
import { Document } from './document/document.js';
import { message, string } from './document/fields.js';
import type { KubeRequest } from './request.js';
import { sameResource } from './scope.js';

/** What a TokenReview said. `date` is the API server's clock. */
export type TokenVerdict =
  | { readonly is: 'user'; readonly name: string; readonly uid: string; readonly groups: readonly string[] }
  | { readonly is: 'invalid'; readonly date: string | undefined }
  | { readonly is: 'unanswered' };

/** What an access review asks about. An empty namespace or name means all. */
export interface Access {
  readonly verb: string;
  readonly group: string;
  readonly resource: string;
  readonly subresource?: string | undefined;
  readonly namespace: string;
  readonly name: string;
}

/** What a caller asks the API server about itself, as `kubectl auth can-i` and `whoami` do. */
export interface SelfReview {
  /** The resource whose rights it asks about, if it names one. */
  readonly about: string;
  /** A hash of the request's body. */
  readonly question: string;
}

export const WHO_AM_I = { group: 'authentication.k8s.io', resource: 'selfsubjectreviews' };
export const CAN_I = { group: 'authorization.k8s.io', resource: 'selfsubjectaccessreviews' };
export const WHAT_CAN_I = { group: 'authorization.k8s.io', resource: 'selfsubjectrulesreviews' };

const ACCESS_REVIEW = { spec: message(2, { resourceAttributes: message(1, { resource: string(5) }) }) };

/** Such a request is a POST, but it changes nothing and tells of nobody but its caller. */
export function isSelfReview(request: KubeRequest): boolean {
  if (request.verb !== 'create' || request.name) return false;
  return [WHO_AM_I, CAN_I, WHAT_CAN_I].some((one) => sameResource(one, request.scope));
}

export function resourceUnderReview(encoding: Encoding, item: Buffer): string {
  return new Document(ACCESS_REVIEW, encoding, item).get('spec').get('resourceAttributes').get('resource');
}
