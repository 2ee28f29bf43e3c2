import { Bell } from '../../base/bell.js';
import { within } from '../../base/timeout.js';
import type { Availability } from '../../cache/availability.js';
import type { Source } from '../../cache/lookup/lookup.js';
import { canAnswer, type ViewLookups } from '../../cache/lookup/view-lookups.js';
import { holderOf } from '../../cache/owner.js';
import type { FeedAccess } from '../../identity/feed-access.js';
import { predatesField } from '../../kube/field-values.js';
import type { ListRequest, WatchRequest } from '../../kube/request.js';
import { resourceName, selectedName, sliceOf, wholeResource } from '../../kube/scope.js';
import { isBefore } from '../../kube/server-version.js';
import type { ClusterCheck } from '../../sync/cluster-check.js';
import type { Feed } from '../../sync/feeds/feed.js';
import type { Feeds } from '../../sync/feeds/feeds.js';
import { type Answer, type Attempt, type Backend, type Declined, NOT_MINE } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { currentHeaders } from '../headers.js';
import { listFromView, type Origin, watchFromView } from './from-view.js';
import { LONGEST_TIMER_MS } from './link-return.js';

// The API server checks a watcher only when it renews its watch, which client-go does within ten minutes.
const REVIEW_INTERVALS_PER_WATCH = 10;
const DISK_POLL_MS = 250;
const SHARED: Origin = { source: 'shared', headersFor: (type) => currentHeaders(type, 'shared') };
// From this version a consistent list brings the server's watch cache up to date, which `Freshness` relies on.
const CONSISTENT_CACHE = { major: 1, minor: 31 };

type Read = ListRequest | WatchRequest;

interface Share extends Source {
  readonly feed: Feed;
}

export interface SharedFeedOptions {
  /** As kubectl spells them. */
  readonly resources: ReadonlySet<string>;
  readonly feeds: Feeds;
  readonly views: ViewLookups;
  readonly availability: Availability;
  readonly feedAccess: FeedAccess;
  readonly clusterCheck: ClusterCheck;
  readonly reviewIntervalMs: number;
  online(): boolean;
}

const isConsistent = ({ resourceVersion }: Read): boolean => resourceVersion === '';

/** The check is bounded, and waits for a bookmark. That is no sign of a slow server, for the cache to overtake. */
async function isFresh(feed: Feed, attempt: Attempt): Promise<boolean> {
  attempt.quietMs = () => 0;
  const fresh = await feed.freshness.confirm();
  const checkedMs = performance.now();
  attempt.quietMs = () => performance.now() - checkedMs;
  return fresh;
}

/** Answers lists and watches from the hub's own feed of a resource, so that it crosses the link once for all clients. */
export class SharedFeedBackend implements Backend {
  readonly name = 'shared-feed';

  constructor(private readonly options: SharedFeedOptions) {}

  async answer(exchange: Exchange, attempt: Attempt): Promise<Answer | Declined> {
    const { resources, feedAccess, clusterCheck } = this.options;
    const { request, caller, admission } = exchange;
    if ((request.verb !== 'list' && request.verb !== 'watch') || !resources.has(resourceName(request.scope))) {
      return NOT_MINE;
    }
    // kubelet's pods must be on disk before it sees them, and only a view of its own is guarded so.
    if (exchange.podList) return NOT_MINE;
    if (admission.bypass) return { declined: admission.bypass };
    if (this.#needsServer(request)) return { declined: 'needs-server' };
    const { identity } = admission;
    const mayRead = (): Promise<boolean> => feedAccess.confirm(caller, identity, request);
    const share = await this.#find(identity, request, mayRead, attempt);
    if ('declined' in share) return share;
    if (isConsistent(request) && !(await isFresh(share.feed, attempt))) return { declined: 'too-old' };

    const resumes = request.verb === 'watch' && request.start === 'version';
    const lost = resumes && (await clusterCheck.isLost(request.scope.group, request.resourceVersion));
    if (lost || !canAnswer(share.view, request)) {
      exchange.feed = share.feed;
      return { declined: lost ? 'before-restore' : 'too-old' };
    }
    share.view.touch();
    if (request.verb === 'list') return listFromView(share, SHARED);
    return watchFromView(share, SHARED, request, attempt.signal, (end) => this.#whileAllowed(share.feed, mayRead, end));
  }

  /** True of most consistent reads, a later page, a Table, impersonation, and a field that this server would refuse. */
  #needsServer(request: Read): boolean {
    const { resource, fields } = request.scope;
    const server = this.options.clusterCheck.serverVersion;
    if (request.impersonated) return true;
    if (request.accept.prefersTable || fields.some(({ key }) => predatesField(server, resource, key))) return true;
    if (request.verb === 'list') return isConsistent(request) || request.exact || request.continue !== '';
    if (!isConsistent(request)) return false;
    return request.start !== 'streaming-list' || (server !== undefined && isBefore(server, CONSISTENT_CACHE));
  }

  /** The live feed that holds what the caller asks for, if the API server says that it may have that. */
  async #find(
    identity: string,
    request: Read,
    mayRead: () => Promise<boolean>,
    attempt: Attempt,
  ): Promise<Share | Declined> {
    const { scope, accept } = request;
    const { feeds, views, availability, online } = this.options;
    const whole = wholeResource(scope);
    // A request for a small part of a resource is no reason to bring all of it over the link.
    const worthAFeed = !scope.namespace && !selectedName(scope);
    for (const representation of accept.representations) {
      const slice = sliceOf(whole, scope, representation);
      const running = feeds.find(whole, representation);
      if (!slice) return { declined: 'needs-server' };
      if (!online()) return { declined: 'link-down' };
      if (availability.problem) return { declined: views.outage ?? 'store-unavailable' };
      if (!running && !worthAFeed) break;
      if (running?.state.is !== 'declined' && !(await mayRead())) return { declined: 'no-right' };
      const feed = running ?? feeds.open(whole, representation);
      // The cache must not overtake a consistent read while the feed's list is arriving, as it would not the client's.
      if (feed && isConsistent(request)) attempt.quietMs = feed.quietMs;
      if (feed) await this.#whileStarting(feed, attempt.signal);
      if (feed?.state.is === 'live' && feed.view.reaches('')) {
        const objection = views.objection(feed.view, { identity, mayReadFeeds: true }, scope);
        return objection ? { declined: objection } : { feed, view: feed.view, slice, reader: holderOf(identity) };
      }
      // Custom resources come only as JSON, which the client may take too.
      if (feed?.state.is !== 'declined' || feed.state.status !== 406) break;
    }
    return { declined: 'feed-not-live' };
  }

  /** Waits for as long as the link takes, since the client's own list would take as long. It does not wait for a bad disk. */
  async #whileStarting(feed: Feed, signal: AbortSignal): Promise<void> {
    const bell = new Bell();
    const unfollow = feed.follow(bell.ring);
    while (feed.state.is === 'starting' && !this.options.availability.problem && !signal.aborted) {
      await within(DISK_POLL_MS, bell.wait());
    }
    unfollow();
  }

  /** Ends a watch when its feed stops, or its caller loses its token or its right. Returns what undoes that. */
  #whileAllowed(feed: Feed, mayRead: () => Promise<boolean>, end: () => void): () => void {
    const feedChanged = (): unknown => feed.state.is !== 'live' && feed.state.is !== 'starting' && end();
    let over = false;
    const review = async (): Promise<void> => {
      if (!(await mayRead())) end();
      else if (!over) timer.refresh();
    };
    const timer = setTimeout(
      review,
      Math.min(REVIEW_INTERVALS_PER_WATCH * this.options.reviewIntervalMs, LONGEST_TIMER_MS),
    );
    const unfollow = feed.follow(feedChanged);
    feedChanged();
    return () => {
      over = true;
      clearTimeout(timer);
      unfollow();
    };
  }
}
