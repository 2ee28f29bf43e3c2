import type { Logger } from 'pino';
import type { Cache } from '../hub/wire-cache.js';
import type { Authenticator, Caller } from '../identity/authenticator.js';
import type { KnownTokens } from '../identity/known-tokens.js';
import type { Rights } from '../identity/rights.js';
import type { KubeRequest } from '../kube/request.js';
import type { TokenRequest } from '../kube/token-request.js';
import type { Outbox } from '../outbox/outbox.js';
import type { ClusterCheck } from '../sync/cluster-check.js';
import type { Feeds } from '../sync/feeds/feeds.js';
import type { FilterInputSource } from '../sync/filter-input-source.js';
import type { Refills } from '../sync/refills/view-refills.js';
import type { Upstream } from '../upstream/upstream.js';
import type { Gathered } from './gather.js';
import type { RequestHeaders } from './headers.js';
import type { Filtering, RequestFilters } from './request-filters.js';
import type { Downstream } from './respond/downstream.js';
import type { OpenWatches } from './respond/watch-writer.js';

/** What the pipeline works with. */
export interface Parts {
  readonly log: Logger;
  readonly authenticator: Authenticator;
  readonly tokens: KnownTokens;
  readonly rights: Rights;
  readonly upstream: Upstream;
  readonly cache: Cache;
  readonly clusterCheck: ClusterCheck;
  readonly feeds: Feeds;
  readonly refills: Refills;
  readonly outbox: Outbox;
  readonly filterInputs: FilterInputSource;
  readonly filtering: Filtering;
  readonly watches: OpenWatches;
  /** As kubectl spells them. */
  readonly sharedResources: ReadonlySet<string>;
  readonly reviewIntervalMs: number;
  /** How long a read waits for a server that is up but does not answer, if the cache could. */
  readonly readTimeoutMs: number;
}

/** Who made the answer. */
export type AnswerSource = 'upstream' | 'shared' | 'cache' | 'hub';

/** One request, once it has been authenticated and classified. */
export interface Exchange<Request extends KubeRequest = KubeRequest> {
  readonly request: Request;
  readonly caller: Caller;
  /** Whose part of the cache it reads and writes. Undefined if it bypasses the cache. */
  readonly identity: string | undefined;
  readonly headers: RequestHeaders;
  readonly body: Gathered | undefined;
  /** What a TokenRequest asks for. */
  readonly token: TokenRequest | undefined;
  readonly lens: RequestFilters;
  readonly out: Downstream;
  /** By `performance.now()`. */
  readonly startedMs: number;
  source: AnswerSource;
}

export function hasVerb<Verb extends KubeRequest['verb']>(
  exchange: Exchange,
  verb: Verb,
): exchange is Exchange<KubeRequest & { readonly verb: Verb }> {
  return exchange.request.verb === verb;
}
