import type { Encoding } from './codec.js';
import { Document } from './document/document.js';
import { bool, message, opaqueMap, repeated, string } from './document/fields.js';
import type { KubeRequest } from './request.js';
import { sameResource } from './scope.js';

/** The `status` of an answered review, as it came. */
export interface ReviewStatus {
  readonly encoding: Encoding;
  readonly base64: string;
}

interface User {
  readonly name: string;
  readonly uid: string;
  readonly groups: readonly string[];
}

/** What a TokenReview said. `date` is the API server's clock. */
export type TokenVerdict =
  | ({ readonly is: 'user'; readonly status: ReviewStatus } & User)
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

export const TOKEN_REVIEWS = { group: 'authentication.k8s.io', resource: 'tokenreviews' };
export const ACCESS_REVIEWS = { group: 'authorization.k8s.io', resource: 'subjectaccessreviews' };

const CREDENTIAL_ID = 'authentication.kubernetes.io/credential-id';
const ANY_REVIEW = { status: message(3, {}) };
const SUBJECT_ACCESS_REVIEW = { spec: message(2, { extra: opaqueMap(5) }) };
const TOKEN_REVIEW = {
  spec: message(2, { token: string(1), audiences: repeated(string(2)) }),
  status: message(3, {
    authenticated: bool(1),
    user: message(2, { username: string(1), uid: string(2), groups: repeated(string(3)) }),
  }),
};

/** Undefined if the review names audiences, since it then says nothing of the token's use at the API server. */
export function tokenUnderReview(encoding: Encoding, item: Buffer): string | undefined {
  const spec = new Document(TOKEN_REVIEW, encoding, item).get('spec');
  return spec.has('audiences') ? undefined : spec.get('token');
}

export function tokenVerdictIn(encoding: Encoding, item: Buffer, date: string | undefined): TokenVerdict {
  const status = new Document(TOKEN_REVIEW, encoding, item).get('status');
  const user = status.get('user');
  const [name, uid, groups] = [user.get('username'), user.get('uid'), user.get('groups')];
  if (!status.get('authenticated') || !name) return { is: 'invalid', date };
  return { is: 'user', name, uid, groups, status: reviewStatusIn(encoding, item) };
}

/** All that a SubjectAccessReview asks, but for the serial number of its user's token, which each renewal changes. */
export function accessQuestionIn(encoding: Encoding, item: Buffer): Buffer {
  const spec = new Document(SUBJECT_ACCESS_REVIEW, encoding, item).get('spec');
  return spec.update('extra', (extra) => new Map([...extra].filter(([key]) => key !== CREDENTIAL_ID))).bytes;
}

/** The rest of an answer only repeats the question, which may hold a token. */
export function reviewStatusIn(encoding: Encoding, item: Buffer): ReviewStatus {
  return { encoding, base64: new Document(ANY_REVIEW, encoding, item).get('status').bytes.toString('base64') };
}

export function reviewWith({ encoding, base64 }: ReviewStatus): Buffer {
  const status = new Document({}, encoding, Buffer.from(base64, 'base64'));
  return new Document(ANY_REVIEW, encoding).with({ status }).bytes;
}
