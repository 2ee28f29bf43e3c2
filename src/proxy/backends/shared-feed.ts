import { Bell } from '../../base/bell.js';
import { within } from '../../base/timeout.js';
import type { Source } from '../../cache/lookup/local-watch.js';
import { satisfiesVersion } from '../../cache/lookup/reply-lookups.js';
import { predatesField } from '../../kube/field-values.js';
import type { ListRequest, WatchRequest } from '../../kube/request.js';
import { resourceName, selectedName, sliceOf, wholeResource } from '../../kube/scope.js';
import { isPodView } from '../../node/pod-list.js';
import type { Feed } from '../../sync/feeds/feed.js';
import { reviewAccess } from '../../upstream/reviews.js';
import { type Exchange, hasVerb, type Parts } from '../exchange.js';
import { sharedHeaders } from '../headers.js';
import { listFromView, watchFromView } from './from-view.js';

// The API server checks a watcher's rights only when it renews its watch, every five to ten minutes.
const TOKEN_REVIEWS_PER_ACCESS_REVIEW = 5;
const DISK_POLL_MS = 250;

type Read = Exchange<ListRequest | WatchRequest>;

export interface Share extends Source {
  readonly feed: Feed;
}

/** Whether a feed might answer this: not a consistent read, a later page, or a Table. */
export function isShareable({ sharedResources, filterInputs, cache }: Parts, exchange: Exchange): exchange is Read {
  const { request, identity } = exchange;
  if ((request.verb !== 'list' && request.verb !== 'watch') || identity === undefined) return false;
  if (request.accept.prefersTable || !sharedResources.has(resourceName(request.scope))) return false;
  // kubelet's pods must be on disk before it sees them, and only a view of its own is guarded so.
  if (isPodView({ identity, scope: request.scope }, cache.node)) return false;
  const { resource, fields } = request.scope;
  if (fields.some(({ key }) => predatesField(filterInputs.current.serverVersion, resource, key))) return false;
  if (request.verb === 'list') return request.resourceVersion !== '' && !request.exact && !request.continue;
  return request.resourceVersion !== '' || request.start === 'streaming-list';
}

/** The live feed that holds what the caller asks for, if the API server says that it may have that. */
export async function findShare(parts: Parts, exchange: Read): Promise<Share | undefined> {
  const { feeds, cache, upstream } = parts;
  const { scope, accept } = exchange.request;
  const whole = wholeResource(scope);
  // A request for a small part of a resource is no reason to bring all of it over the link.
  const worthAFeed = !scope.namespace && !selectedName(scope);
  for (const representation of accept.representations) {
    const slice = sliceOf(whole, scope, representation);
    const running = feeds.find(whole, representation);
    if (!slice || !upstream.online || cache.store.problem || !(running || worthAFeed)) return undefined;
    if (running?.state.is !== 'declined' && !(await isAllowed(parts, exchange, true))) return undefined;
    const feed = running ?? feeds.open(whole, representation);
    if (feed) await whileStarting(parts, feed, exchange.out.signal);
    if (feed?.state.is === 'live' && feed.view.reaches('') && cache.serving) return { feed, view: feed.view, slice };
    // Custom resources come only as JSON, which the client may take too.
    if (feed?.state.is !== 'declined' || feed.state.status !== 406) return undefined;
  }
  return undefined;
}

/** False if the request's version is one that only the API server can answer for. */
export async function canServe({ clusterCheck }: Parts, { request }: Read, { view }: Share): Promise<boolean> {
  if (request.verb === 'list' || request.start !== 'version') {
    return satisfiesVersion(request, view.state?.resourceVersion ?? '');
  }
  const lost = await clusterCheck.isLost(request.scope.group, request.resourceVersion);
  return !lost && view.changesAfter(request.resourceVersion) !== undefined;
}

export async function serveShare(parts: Parts, exchange: Read, share: Share): Promise<void> {
  const { view, feed } = share;
  exchange.source = 'shared';
  view.touch(parts.cache.tick());
  if (hasVerb(exchange, 'list')) return listFromView(exchange, share, sharedHeaders(view.codec.contentType));
  if (!hasVerb(exchange, 'watch')) return;
  await watchFromView(parts, exchange, share, sharedHeaders(view.codec.watchContentType), (end) => {
    const feedChanged = (): unknown => feed.state.is !== 'live' && feed.state.is !== 'starting' && end();
    let reviews = 0;
    const review = async (): Promise<void> => {
      if (!(await isAllowed(parts, exchange, ++reviews % TOKEN_REVIEWS_PER_ACCESS_REVIEW === 0))) end();
      else if (!exchange.out.over) timer.refresh();
    };
    const timer = setTimeout(review, parts.reviewIntervalMs);
    feed.listeners.add(feedChanged);
    feedChanged();
    return () => {
      clearTimeout(timer);
      feed.listeners.delete(feedChanged);
    };
  });
}

/** Feeds hold what the API server gave the node, so the node needs no review. */
async function isAllowed({ tokens, rights, upstream }: Parts, exchange: Read, askAgain: boolean): Promise<boolean> {
  const { caller, request, identity = '' } = exchange;
  if (caller.kind !== 'token') return caller.kind === 'node';
  if (!(await tokens.confirm(caller.token)) || tokens.identityOf(caller.token) !== identity) return false;
  const { group, resource, namespace } = request.scope;
  const access = { verb: request.verb, group, resource, namespace, name: selectedName(request.scope) };
  if (!askAgain) return rights.remembers(identity, access);
  return rights.confirm(identity, access, () => reviewAccess(upstream, caller, access));
}

/** For as long as the link takes, since the client's own list would take as long. But not for a bad disk. */
async function whileStarting({ cache }: Parts, feed: Feed, signal: AbortSignal): Promise<void> {
  const bell = new Bell();
  feed.listeners.add(bell.ring);
  while (feed.state.is === 'starting' && !cache.store.problem && !signal.aborted)
    await within(DISK_POLL_MS, bell.wait());
  feed.listeners.delete(bell.ring);
}
