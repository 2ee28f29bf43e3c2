import { within } from '../../base/timeout.js';
import { bypassOf } from '../../cache/admission.js';
import type { Lookup, Miss, Reader, Replayed, Source } from '../../cache/lookup/lookup.js';
import type { ReplyLookups } from '../../cache/lookup/reply-lookups.js';
import { canAnswer, type ViewLookups } from '../../cache/lookup/view-lookups.js';
import type { LateLists } from '../../cache/record/late-lists.js';
import type { BearerToken } from '../../identity/bearer-token.js';
import type { FeedAccess } from '../../identity/feed-access.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { KubeRequest, ListRequest, ObjectRequest, WatchRequest } from '../../kube/request.js';
import { notFound, notServed, Refusal } from '../../kube/status.js';
import type { Upstream } from '../../upstream/upstream.js';
import { type Answer, type Attempt, type Backend, type Declined, NOT_MINE, refusalAnswer } from '../answer.js';
import { type Exchange, isRead } from '../exchange.js';
import { HIT_HEADERS, replayHeaders } from '../headers.js';
import { listFromView, type Origin, watchFromView } from './from-view.js';
import { whenLinkReturns, whileLinkIsDown } from './link-return.js';

const LATE_LIST_MS = 30_000;

export interface CacheBackendOptions {
  readonly views: ViewLookups;
  readonly replies: ReplyLookups;
  readonly late: LateLists;
  readonly tokens: KnownTokens;
  readonly feedAccess: FeedAccess;
  readonly upstream: Upstream;
  storeProblem(): string | undefined;
  /** Lists the caller's views of this request's resource again. */
  refill(identity: string, exchange: Exchange, request: ListRequest): void;
}

export type Question = Pick<Exchange, 'request' | 'token' | 'review'> & {
  readonly caller: { readonly kind: Exchange['caller']['kind']; readonly token?: BearerToken | undefined };
  readonly filters?: Exchange['filters'];
};

const refused = (refusal: Refusal): Answer => refusalAnswer('cache', refusal, HIT_HEADERS);

/** Answers reads from what the caller was sent before. */
export class CacheBackend implements Backend {
  readonly name = 'cache';

  constructor(private readonly options: CacheBackendOptions) {}

  async answer(exchange: Exchange, { signal }: Attempt): Promise<Answer | Declined> {
    const { views, late, tokens, storeProblem } = this.options;
    const { admission, caller } = exchange;
    if (!isRead(exchange)) return NOT_MINE;
    if (admission.bypass) return { declined: admission.bypass };
    if (views.outage) return { declined: views.outage, detail: storeProblem() };
    if (caller.kind === 'token' && !tokens.honours(caller.token)) {
      return refused(new Refusal(401, 'the token has expired or its pod has gone, and the API server is out of reach'));
    }
    // The caller may have been sent a list just before the link went.
    const recording = late.settledFor(admission.identity, exchange.request);
    if (recording) await within(LATE_LIST_MS, recording);
    // It is held as it is read, and once more as it is sent.
    const makeRoom = (bytes: number): Promise<void> | undefined => exchange.quota.hold(2 * bytes);
    const result = await this.#find(exchange, { identity: admission.identity, makeRoom }, signal);
    // A disk that is failing now is the likely reason why this was never recorded.
    const unrecorded = 'declined' in result && result.declined === 'never-seen' && storeProblem();
    return unrecorded ? { declined: 'store-unavailable', detail: unrecorded } : result;
  }

  /** Without a refill, a list that always takes this long would never be brought up to date. */
  overtook(exchange: Exchange): void {
    const { request, admission } = exchange;
    if (request.verb !== 'list' || !admission.identity || !this.options.upstream.confirmed) return;
    this.options.refill(admission.identity, exchange, request);
  }

  /** For the verdict: the answer that a caller with a token would get. It changes nothing. */
  async check(identity: string, question: Question): Promise<Answer | Declined> {
    const bypass = bypassOf(question.request);
    if (bypass) return { declined: bypass };
    return this.#find(question, { identity, onlyChecking: true }, AbortSignal.abort());
  }

  async #find(exchange: Question, who: Omit<Reader, 'mayReadFeeds'>, signal: AbortSignal): Promise<Answer | Declined> {
    const { replies, feedAccess } = this.options;
    const { request, caller, token, review } = exchange;
    const own = { ...who, mayReadFeeds: false };
    if (!('scope' in request)) return whole(await replies.discovery(own, request), request);
    if (token && request.verb === 'create') return whole(await replies.token(own, request, token), request);
    if (review && request.verb === 'create')
      return whole(await replies.review(own, request, review, caller.token?.hash), request);
    const reader = { ...who, mayReadFeeds: feedAccess.remembers(caller, who.identity, request) };
    if (request.verb === 'watch') {
      const fromView = this.#watch(reader, request, signal);
      const served = !('declined' in fromView) && !request.accept.prefersTable;
      return served ? fromView : ((await this.#watchAfterTable(reader, request, signal)) ?? fromView);
    }
    if (request.verb === 'list' && request.continue) {
      return refused(new Refusal(410, 'the list cannot be continued from the cache; start it again'));
    }
    const lookup = request.accept.prefersTable ? await replies.table(reader, request) : undefined;
    const table = lookup && 'found' in lookup ? whole(lookup, request) : undefined;
    // A filter cannot edit a Table, and kubectl takes plain objects in its place.
    if (table && exchange.filters?.chain().idle) return table;
    const plain = request.verb === 'list' ? this.#list(reader, request) : await this.#get(reader, request);
    return 'declined' in plain ? (table ?? plain) : plain;
  }

  async #get(reader: Reader, request: ObjectRequest): Promise<Answer | Declined> {
    const lookup = await this.options.replies.get(reader, request);
    return 'absent' in lookup ? refused(notFound(request.scope, request.name)) : whole(lookup, request);
  }

  #list(reader: Reader, request: ListRequest): Answer | Declined {
    const lookup = this.options.views.find(reader, request);
    return 'miss' in lookup
      ? this.#noView(reader, request, lookup.miss)
      : listFromView(lookup.found, originOf(lookup.found, request));
  }

  /** Calico waits for ever for a list that fails, but goes on without an optional API that is not installed. */
  #noView(reader: Reader, request: ListRequest | WatchRequest, miss: Miss): Answer | Declined {
    return miss === 'never-seen' && this.options.replies.notServed(reader, request)
      ? refused(notServed())
      : { declined: miss };
  }

  #watch(reader: Reader, request: WatchRequest, signal: AbortSignal): Answer | Declined {
    const { views, upstream } = this.options;
    const lookup = views.find(reader, request);
    if ('miss' in lookup) return this.#noView(reader, request, lookup.miss);
    const { found } = lookup;
    const until = (end: () => void): (() => void) => whenLinkReturns(upstream, end);
    // A Table's rows cannot be made here, and a watch that cannot resume would only be told to list again.
    const lastResort = request.accept.prefersTable || !canAnswer(found.view, request);
    return { ...watchFromView(found, originOf(found, request), request, signal, until), lastResort };
  }

  /** `kubectl get --watch` goes on from the Table that it has just been given, and nothing has changed since. */
  async #watchAfterTable(reader: Reader, request: WatchRequest, signal: AbortSignal): Promise<Answer | undefined> {
    const { replies, upstream } = this.options;
    const lookup = request.accept.prefersTable && request.start === 'version' && (await replies.table(reader, request));
    if (!lookup || 'miss' in lookup) return undefined;
    async function* bytes(): AsyncGenerator<Buffer> {
      await whileLinkIsDown(upstream, { request, startedMs: performance.now() }, signal);
      yield* [];
    }
    const headers = replayHeaders(lookup.found.contentType, lookup.found.confirmedAtMs, request);
    return { kind: 'opaque', source: 'cache', status: 200, headers, bytes: bytes(), lastResort: true };
  }
}

function originOf({ view }: Source, request: KubeRequest): Origin {
  const headersFor: Origin['headersFor'] = (type) => replayHeaders(type, view.state?.confirmedAtMs ?? 0, request);
  return { source: 'cache', headersFor };
}

function whole(lookup: Lookup<Replayed>, request: KubeRequest): Answer | Declined {
  if ('miss' in lookup) return { declined: lookup.miss };
  const { status, contentType, body, confirmedAtMs } = lookup.found;
  return { kind: 'object', source: 'cache', status, headers: replayHeaders(contentType, confirmedAtMs, request), body };
}
