import type { IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2';
import { pipeline } from 'node:stream/promises';
import { LRUCache } from 'lru-cache';
import { Bell } from '../../base/bell.js';
import { MIB } from '../../base/sizes.js';
import { TIMED_OUT, within } from '../../base/timeout.js';
import { localWatch } from '../../cache/lookup/local-watch.js';
import { Snapshot, WHOLE } from '../../cache/store/snapshot.js';
import type { View } from '../../cache/store/view.js';
import { parseRequest, type WatchRequest } from '../../kube/request.js';
import type { GroupResource } from '../../kube/scope.js';
import type { Feed } from '../../sync/feeds/feed.js';
import { reviewNodeAccess } from '../../upstream/reviews.js';
import type { Upstream } from '../../upstream/upstream.js';
import { MAX_NEIGHBOURS } from '../statement.js';
import { refuse } from './answer.js';
import { FEED_HEADER, URL_HEADER } from './feed-names.js';
import { Pace } from './pace.js';

const BYTES_PER_SECOND = 8 * MIB;
const MAX_LISTS = 4;
const SIGN_OF_LIFE_MS = { beforeAnswer: 500, inWatch: 5000 };
/** A neighbour that takes nothing for this long loses its stream. */
const STALLED_MS = 15_000;
const LONGEST_STREAM_MS = 60 * 60_000;
const REVIEW_LASTS_MS = 60_000;
// Neighbours share one caller's turn at the disk, which comes after the node's.
const READER = 'neighbours';

/** Serves neighbours from the views of this hub's feeds, which hold objects as the API server sent them, unfiltered. */
export class FeedServer {
  /** A neighbour has one stream for each feed. */
  readonly #open = new Map<
    string,
    { readonly stream: ServerHttp2Stream; readonly name: string; readonly feed: Feed }
  >();
  readonly #reviews = new LRUCache<string, Promise<boolean>>({ max: 2 * MAX_NEIGHBOURS, ttl: REVIEW_LASTS_MS });
  readonly #pace = new Pace(BYTES_PER_SECOND);
  #lists = 0;

  /** @param offered By shared name. */
  constructor(
    private readonly upstream: Upstream,
    private readonly offered: () => ReadonlyMap<string, Feed>,
  ) {}

  /** Closes the streams of feeds that are no longer offered. */
  review(): void {
    const offered = this.offered();
    for (const { stream, name, feed } of this.#open.values()) if (offered.get(name) !== feed) stream.destroy();
  }

  async serve(neighbour: string, stream: ServerHttp2Stream, headers: IncomingHttpHeaders): Promise<void> {
    const name = `${headers[FEED_HEADER]}`;
    const feed = this.offered().get(name);
    if (!feed) return refuse(stream, 404);
    // Only the verb and the version are taken from it. The feed alone decides what is sent.
    const request = parseRequest('GET', `${headers[URL_HEADER]}`, {});
    const watch = request.verb === 'watch' && request.start === 'version' ? request : undefined;
    if (!watch && request.verb !== 'list') return refuse(stream, 400);

    const place = `${neighbour} ${name}`;
    this.#open.get(place)?.stream.destroy();
    this.#open.set(place, { stream, name, feed });
    const bell = new Bell();
    const unfollow = feed.follow(bell.ring);
    const longest = setTimeout(() => stream.destroy(), LONGEST_STREAM_MS).unref();
    // A request has no body, and reading one only to drop it would have no limit.
    stream.once('data', () => stream.destroy());
    stream.once('close', () => {
      if (this.#open.get(place)?.stream === stream) this.#open.delete(place);
      clearTimeout(longest);
      unfollow();
    });

    const { view } = feed;
    let allowed: boolean | undefined;
    void this.#mayRead(neighbour, view.key.scope).then((verdict) => {
      allowed = verdict;
      bell.ring();
    });
    const isReady = (): boolean => feed.state.is === 'live' && view.reaches('') && (!!watch || this.#lists < MAX_LISTS);
    while (allowed === undefined || (allowed && !isReady())) {
      await within(SIGN_OF_LIFE_MS.beforeAnswer, bell.wait());
      if (stream.destroyed) return;
      stream.additionalHeaders({ ':status': 102 });
    }
    if (!allowed) return refuse(stream, 403);

    stream.respond({ ':status': 200, 'content-type': watch ? view.codec.watchContentType : view.codec.contentType });
    stream.setTimeout(STALLED_MS, () => stream.destroy());
    await pipeline(watch ? events(view, watch, stream) : this.#list(view), this.#pace.stage, stream);
  }

  /** Either verb shows every object, and the neighbour itself has its right to list checked. */
  #mayRead(neighbour: string, { group, resource }: GroupResource): Promise<boolean> {
    const key = `${neighbour} ${resource}`;
    const known = this.#reviews.get(key);
    if (known) return known;
    const access = { verb: 'watch', group, resource, namespace: '', name: '' };
    const review = reviewNodeAccess(this.upstream, neighbour, access).then((allowed) => {
      if (allowed === undefined) this.#reviews.delete(key);
      return allowed === true;
    });
    this.#reviews.set(key, review);
    return review;
  }

  async *#list(view: View): AsyncGenerator<Buffer> {
    const { codec } = view;
    const snapshot = new Snapshot(view, WHOLE, READER);
    this.#lists++;
    try {
      // The head of a whole view is always known.
      yield (await snapshot.head()) as Buffer;
      let count = 0;
      for await (const items of snapshot.batches()) {
        yield Buffer.concat(items.flatMap((item) => [codec.itemPrefix(count++, item.length), item]));
      }
      yield codec.frameList(snapshot.meta, []).tail;
    } finally {
      this.#lists--;
      snapshot.release();
    }
  }
}

/** Ends when its time is up, or when the view's history is lost to a restored etcd. */
async function* events(view: View, request: WatchRequest, stream: ServerHttp2Stream): AsyncGenerator<Buffer> {
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const unfollow = view.follow(() => view.reaches('') || end());
  const timeout = setTimeout(end, Math.min(request.timeoutMs ?? LONGEST_STREAM_MS, LONGEST_STREAM_MS)).unref();
  stream.once('close', end);
  const batches = localWatch({ view, slice: WHOLE, reader: READER }, request, ending.signal);
  let { resourceVersion } = request;
  try {
    for (let next = batches.next(); ; ) {
      const step = await within(SIGN_OF_LIFE_MS.inWatch, next);
      if (step === TIMED_OUT) {
        yield view.codec.bookmark(view.itemType, resourceVersion, false).frame;
        continue;
      }
      if (step.done) return;
      resourceVersion = step.value.resourceVersion ?? resourceVersion;
      yield Buffer.concat(step.value.events.map(({ frame }) => frame));
      next = batches.next();
    }
  } finally {
    clearTimeout(timeout);
    unfollow();
    end();
    await batches.return(undefined);
  }
}
