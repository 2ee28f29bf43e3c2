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
export async function reviewAccess(upstream: Upstream, as: Principal, access: Access): Promise<boolean | undefined> {
  const spec = { resourceAttributes: access };
  const review = { apiVersion: 'authorization.k8s.io/v1', kind: 'SelfSubjectAccessReview', spec };
  const url = `/apis/${review.apiVersion}/selfsubjectaccessreviews`;
  const reply = await upstream.call<{ status?: { allowed?: boolean } }>(as, url, review).catch(() => undefined);
  return reply?.body && reply.body.status?.allowed === true;
}
