import type { Admission } from '../cache/admission.js';
import type { Caller } from '../identity/authenticator.js';
import type { KubeRequest } from '../kube/request.js';
import type { SelfReview } from '../kube/reviews.js';
import type { TokenRequest } from '../kube/token-request.js';
import type { Feed } from '../sync/feeds/feed.js';
import type { Principal } from '../upstream/upstream.js';
import type { Gathered } from './gather.js';
import type { RequestHeaders } from './headers.js';
import type { Reason } from './reasons.js';
import type { RequestFilters } from './request-filters.js';
import type { Quota } from './shares/quota.js';

/** Who made the answer. */
export type AnswerSource = 'upstream' | 'shared' | 'cache' | 'hub';

export interface Decline {
  readonly backend: string;
  readonly reason: Reason;
  readonly detail?: string | undefined;
}

/** One request, once it has been authenticated and classified. */
export interface Exchange<Request extends KubeRequest = KubeRequest> {
  readonly request: Request;
  /** As the hub's own requests for this caller are made: for an impersonator, as its target. */
  readonly caller: Caller & Principal;
  /** A hash of whom the caller impersonates, if anyone. */
  readonly target: string | undefined;
  readonly admission: Admission;
  /** Whether the node is reading the list from which kubelet learns which pods to run. */
  readonly podList: boolean;
  readonly headers: RequestHeaders;
  readonly body: Gathered | undefined;
  /** What a TokenRequest asks for. */
  readonly token: TokenRequest | undefined;
  /** What a caller's review of itself asks. */
  readonly review: SelfReview | undefined;
  /** The name of the object that a create asks for. */
  readonly creates: string | undefined;
  readonly filters: RequestFilters;
  readonly quota: Quota;
  /** When its turn came, by `performance.now()`. */
  readonly startedMs: number;
  /** The backends that have declined it so far, in order. */
  readonly declines: Decline[];
  /** A feed that holds the objects of this watch, though it could not serve the watch itself. */
  feed?: Feed;
  source: AnswerSource;
}

export function hasVerb<Verb extends KubeRequest['verb']>(
  exchange: Exchange,
  verb: Verb,
): exchange is Exchange<KubeRequest & { readonly verb: Verb }> {
  return exchange.request.verb === verb;
}

/** Whether this is a request that changes nothing, or one for a token, which the cache can also answer. */
export const isRead = ({ request, token, review }: Exchange): boolean =>
  request.method === 'GET' || token !== undefined || review !== undefined;

/** A write that the API server may have received must not be sent to it again, or be said to have failed. */
export const mayHaveBeenSent = ({ declines }: Exchange): boolean =>
  declines.some(({ reason }) => reason === 'link-lost' || reason === 'gateway-error');
