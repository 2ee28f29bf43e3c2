import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import { TIMED_OUT, within } from '../../base/timeout.js';
import type { Availability } from '../../cache/availability.js';
import type { ListRecorder } from '../../cache/record/list-recorder.js';
import { type Change, changesIn } from '../../cache/store/history.js';
import { readObjects } from '../../cache/store/snapshot.js';
import type { View } from '../../cache/store/view.js';
import type { WatchEvent } from '../../kube/codec.js';
import { resourceName } from '../../kube/scope.js';
import { ApiError } from '../../upstream/api-error.js';
import { type ListPart, ListWatch } from '../../upstream/list-watch.js';
import { Reflector, type Sink, type Source } from '../../upstream/reflector.js';
import { AS_NODE, type Upstream } from '../../upstream/upstream.js';
import type { ClusterCheck } from '../cluster-check.js';
import { listInto } from '../own-list.js';
import { Freshness } from './freshness.js';
import { type Supplier, vouchedFor } from './supplier.js';

const WATCH_SECONDS = 1800;
const STEADY_MS = 5000;
const DISK_TIMEOUT_MS = 1000;
const DISK_RETRY_MS = 1000;
// After this many failures in a row, clients stop waiting for the feed and ask the API server themselves.
const HOPEFUL_FAILURES = 2;

export type FeedState =
  /** When it is starting, a client does better to wait for it than to list for itself. */
  | { readonly is: 'starting' | 'live' }
  /** For the link or the disk. */
  | { readonly is: 'waiting'; readonly why: string }
  /** By the API server, most often for want of RBAC. */
  | { readonly is: 'declined'; readonly why: string; readonly status: number };

export interface FeedOptions {
  readonly upstream: Upstream;
  readonly lists: ListRecorder;
  readonly availability: Availability;
  readonly clusterCheck: ClusterCheck;
  readonly log: Logger;
}

/** One list and watch of the hub's own, with the node's credential, that keeps a view current. */
export class Feed {
  state: FeedState = { is: 'starting' };
  /** Undefined while it has no link or no disk. */
  origin: 'api-server' | Supplier | undefined;
  readonly freshness: Freshness;
  readonly #listeners = new Set<() => void>();
  readonly #reflector: Reflector;
  readonly #unfollow: () => void;
  #listedAtMs = Number.NEGATIVE_INFINITY;

  /** @param supplierFor Is asked before each attempt, and gives the same object for the same neighbour. */
  constructor(
    readonly view: View,
    private readonly options: FeedOptions,
    private readonly supplierFor: (feed: Feed) => Supplier | undefined,
  ) {
    const backoffs = { retries: new Backoff(200, 30_000), refusals: new Backoff(2000, 10 * 60_000) };
    const pace = { watchSeconds: WATCH_SECONDS, steadyMs: STEADY_MS, ...backoffs };
    this.#reflector = new Reflector(this.#source(), this.#sink(), pace);
    this.freshness = new Freshness(view, options.upstream, () => this.#leaveSupplier());
    view.keepHistory();
    this.#unfollow = view.follow(({ type }) => {
      if (type === 'advanced' || view.reaches('')) return;
      // The view was dropped, or etcd was restored, so the feed must list again.
      if (this.state.is === 'live') this.#become({ is: 'starting' });
      this.#reflector.restart();
    });
    this.#reflector.start();
  }

  get followed(): boolean {
    return this.#listeners.size > 0;
  }

  get supplier(): Supplier | undefined {
    return this.origin === 'api-server' ? undefined : this.origin;
  }

  /** How long ago a part of its list arrived. */
  readonly quietMs = (): number => performance.now() - this.#listedAtMs;

  /** Keeps the feed running, and calls `listener` when its state changes, until the returned function is called. */
  follow(listener: () => void): () => void {
    const own = (): void => listener();
    this.#listeners.add(own);
    return () => void this.#listeners.delete(own);
  }

  /** The link is back. */
  wake(): void {
    if (this.state.is === 'waiting') this.#become({ is: 'starting' });
    if (this.state.is !== 'live') this.#reflector.wake();
  }

  /** Changes over, from the version that the view has reached, if another source would be chosen now. */
  reviewOrigin(): void {
    if (this.origin && this.supplierFor(this) !== this.supplier) this.#reflector.moveOn();
  }

  stop(): void {
    this.#unfollow();
    this.origin = undefined;
    this.#become({ is: 'waiting', why: 'it has been stopped' });
    this.#reflector.stop();
  }

  #source(): Source {
    const own = new ListWatch(this.options.upstream, AS_NODE, this.view.key);
    const latest = (signal?: AbortSignal): Promise<string> => this.freshness.latestVersion(signal);
    const current = (): Source => (this.supplier ? vouchedFor(this.supplier.source, this.view.codec, latest) : own);
    return { list: (...given) => current().list(...given), watch: (...given) => current().watch(...given) };
  }

  #leaveSupplier(): void {
    this.supplier?.failed(new Error('it is behind the API server'));
    this.reviewOrigin();
  }

  #sink(): Sink {
    const { view } = this;
    const { upstream, lists, availability, clusterCheck } = this.options;
    return {
      resumeFrom: () => (view.reaches('') ? view.state?.resourceVersion : undefined),
      // A later list must not be older than what the view already holds.
      takesCachedList: () => !view.state,
      replace: (list) => listInto(lists, view, this.#timed(list)),
      apply: (events, signal) => this.#apply(events, signal),
      watching: () => this.#become({ is: 'live' }),
      triesElsewhere: (error) => {
        if (!this.supplier || (error instanceof ApiError && error.code === 410)) return false;
        this.supplier.failed(error);
        clusterCheck.scheduleCheck();
        return true;
      },
      failed: (error, failures) => this.#failed(error, failures),
      notReadyFor: async () => {
        await clusterCheck.settled();
        const ready = upstream.online && availability.recording;
        this.origin = ready ? (this.supplierFor(this) ?? 'api-server') : undefined;
        if (ready) return undefined;
        this.#become({ is: 'waiting', why: upstream.online ? 'the cache is not recording' : 'the link is down' });
        return upstream.online ? DISK_RETRY_MS : WATCH_SECONDS * 1000;
      },
    };
  }

  async *#timed(list: AsyncIterable<ListPart>): AsyncGenerator<ListPart> {
    for await (const part of list) {
      this.#listedAtMs = performance.now();
      yield part;
    }
  }

  #failed(error: Error | undefined, failures: number): void {
    const { upstream, availability, clusterCheck, log } = this.options;
    if (error instanceof ApiError && error.lasting) {
      const about = { resource: resourceName(this.view.key.scope), cause: error.message, detail: error.detail };
      if (this.state.is !== 'declined') log.info(about, 'the hub cannot follow this resource itself');
      this.#become({ is: 'declined', why: error.message, status: error.code });
      // Its API has been removed. The core group has one version, which every server has.
      if (error.code === 404 && this.view.key.scope.group) this.view.drop();
      return;
    }
    // A 410 is routine. Any other break may mean that the API server was restarted from a backup.
    if (!(error instanceof ApiError && error.code === 410)) clusterCheck.scheduleCheck();
    if (failures >= HOPEFUL_FAILURES) this.supplier?.failed(new Error('its watch keeps ending'));
    const hopeful = failures <= HOPEFUL_FAILURES && upstream.online && availability.recording;
    this.#become(hopeful ? { is: 'starting' } : { is: 'waiting', why: error?.message ?? 'its watch keeps ending' });
  }

  async #apply(events: readonly WatchEvent[], signal: AbortSignal): Promise<void> {
    const { changes, resourceVersion } = changesIn(this.view.codec, events);
    const complete = await this.#withPrevious(changes);
    signal.throwIfAborted();
    if (!this.options.availability.recording) throw new Error('the cache is not recording');
    if (resourceVersion) this.view.advance(complete, resourceVersion);
  }

  /** A watcher with a selector must learn that an object has left it, and that takes the object as it was before. */
  async #withPrevious(changes: readonly Change[]): Promise<readonly Change[]> {
    const modified = changes.filter(({ event }) => event === 'MODIFIED').map(({ key }) => key);
    if (modified.length === 0) return changes;
    const latest = await within(DISK_TIMEOUT_MS, readObjects(this.view, modified));
    if (latest === TIMED_OUT) throw new Error('the disk is too slow');
    return changes.map((change) => {
      const previous = change.event === 'MODIFIED' ? latest.get(change.key) : undefined;
      latest.set(change.key, change.item);
      return { ...change, previous };
    });
  }

  #become(state: FeedState): void {
    const changed = state.is !== this.state.is;
    this.state = state;
    if (changed) for (const listener of [...this.#listeners]) listener();
  }
}
