import { type Access, type TokenVerdict, tokenVerdictIn } from '../kube/reviews.js';
import { AS_NODE, type Principal, type Upstream } from './upstream.js';

/** With no audiences given, only a token that is meant for the API server passes. */
export async function reviewToken(upstream: Upstream, token: string): Promise<TokenVerdict> {
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec: { token } };
  const url = `/apis/${review.apiVersion}/tokenreviews`;
  const reply = await upstream.call<object>(AS_NODE, url, review).catch(() => undefined);
  if (!reply?.body) return { is: 'unanswered' };
  return tokenVerdictIn('json', Buffer.from(JSON.stringify(reply.body)), reply.date);
}

/** Asked with the caller's own credential. Undefined if the server did not say. */
export const reviewAccess = (upstream: Upstream, as: Principal, access: Access): Promise<boolean | undefined> =>
  isAllowed(upstream, as, 'SelfSubjectAccessReview', { resourceAttributes: access });

/** Asks about another node's rights. Undefined if the server did not say. */
export function reviewNodeAccess(upstream: Upstream, name: string, access: Access): Promise<boolean | undefined> {
  const node = { user: `system:node:${name}`, groups: ['system:nodes', 'system:authenticated'] };
  return isAllowed(upstream, AS_NODE, 'SubjectAccessReview', { ...node, resourceAttributes: access });
}

async function isAllowed(upstream: Upstream, as: Principal, kind: string, spec: object): Promise<boolean | undefined> {
  const review = { apiVersion: 'authorization.k8s.io/v1', kind, spec };
  const url = `/apis/${review.apiVersion}/${kind.toLowerCase()}s`;
  const reply = await upstream.call<{ status?: { allowed?: boolean } }>(as, url, review).catch(() => undefined);
  return reply?.body && reply.body.status?.allowed === true;
}
