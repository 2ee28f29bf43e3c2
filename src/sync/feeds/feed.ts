import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import { Bell } from '../../base/bell.js';
import { TIMED_OUT, within } from '../../base/timeout.js';
import { type Change, changesIn } from '../../cache/store/history.js';
import type { View, ViewEvent } from '../../cache/store/view.js';
import { objectRow } from '../../cache/store/view-rows.js';
import type { WatchEvent } from '../../kube/codec.js';
import { readStatus } from '../../kube/codecs.js';
import { resourceName } from '../../kube/scope.js';
import { inflated } from '../../upstream/body.js';
import { AS_NODE } from '../../upstream/upstream.js';
import type { ClusterCheck } from '../cluster-check.js';
import { Declined, listInto, openCollection, type Sources } from '../own-list.js';

const WATCH_SECONDS = 1800;
const WATCH_GRACE_MS = 30_000;
// A watch that lasted this long counts as a success, whatever ended it.
const STEADY_MS = 5000;
const DISK_TIMEOUT_MS = 1000;
const DISK_RETRY_MS = 1000;

export type FeedState =
  /** It is about to be live, so a client does better to wait than to list for itself. */
  | { readonly is: 'starting' | 'live' }
  /** For the link or the disk. */
  | { readonly is: 'waiting'; readonly why: string }
  /** By the API server, most often for want of RBAC. */
  | { readonly is: 'declined'; readonly why: string; readonly status: number };

export interface FeedSources extends Sources {
  readonly clusterCheck: ClusterCheck;
  readonly log: Logger;
}

/** One list and watch of the hub's own, with the node's credential, that keeps a view current. */
export class Feed {
  state: FeedState = { is: 'starting' };
  /** Called when `state` changes. A feed that has none may be stopped. */
  readonly listeners = new Set<() => void>();
  readonly #bell = new Bell();
  readonly #retries = new Backoff(200, 30_000);
  readonly #declines = new Backoff(2000, 10 * 60_000);
  #attempt = new AbortController();
  #expired = false;
  #failures = 0;
  #stopped = false;

  constructor(
    readonly view: View,
    private readonly sources: FeedSources,
  ) {
    view.keepHistory();
    view.listeners.add(this.#viewChanged);
    void this.#run();
  }

  /** The link is back. */
  wake(): void {
    if (this.state.is === 'waiting') this.#become({ is: 'starting' });
    if (this.state.is !== 'live') this.#bell.ring();
  }

  stop(): void {
    this.#stopped = true;
    this.view.listeners.delete(this.#viewChanged);
    this.#become({ is: 'waiting', why: 'it has been stopped' });
    this.#attempt.abort();
    this.#bell.ring();
  }

  readonly #viewChanged = ({ type }: ViewEvent): void => {
    if (type === 'advanced' || this.view.reaches('')) return;
    if (this.state.is === 'live') this.#become({ is: 'starting' });
    this.#attempt.abort();
  };

  async #run(): Promise<void> {
    const { cache, upstream, clusterCheck } = this.sources;
    while (!this.#stopped) {
      await clusterCheck.settled();
      if (!upstream.online || !cache.recording) {
        this.#become({ is: 'waiting', why: upstream.online ? 'the cache is not recording' : 'the link is down' });
        await this.#pause(upstream.online ? DISK_RETRY_MS : WATCH_SECONDS * 1000);
        continue;
      }
      const startedMs = performance.now();
      const error = await this.#follow().catch((cause: Error) => cause);
      const steady = performance.now() - startedMs > STEADY_MS && this.state.is === 'live';
      if (steady) this.#failures = 0;
      if (steady) for (const backoff of [this.#retries, this.#declines]) backoff.reset();
      if (error || !steady) await this.#pause(this.#failed(error));
    }
  }

  /** How long to wait before the next attempt. */
  #failed(error: Error | undefined): number {
    if (error instanceof Declined && error.status !== 410) {
      if (this.state.is !== 'declined') {
        const resource = resourceName(this.view.key.scope);
        this.sources.log.info({ resource, cause: error.message }, 'the hub cannot follow this resource itself');
      }
      this.#become({ is: 'declined', why: error.message, status: error.status });
      return this.#declines.nextMs();
    }
    if (error instanceof Declined) this.#expired = true;
    else this.sources.clusterCheck.scheduleCheck();
    const hopeful = ++this.#failures <= 2 && this.sources.upstream.online && this.sources.cache.recording;
    this.#become(hopeful ? { is: 'starting' } : { is: 'waiting', why: error?.message ?? 'its watch keeps ending' });
    return this.#retries.nextMs();
  }

  async #pause(ms: number): Promise<void> {
    const timer = setTimeout(this.#bell.ring, ms).unref();
    await this.#bell.wait();
    clearTimeout(timer);
  }

  async #follow(): Promise<undefined> {
    const { view, sources } = this;
    if (this.#expired || !view.reaches('')) {
      // The first list may come from the server's watch cache. A later one must not be older than what is held.
      await listInto(sources, AS_NODE, view, view.state ? {} : { resourceVersion: '0' });
      this.#expired = false;
    }
    if (this.#stopped || !view.state) return;
    const attempt = new AbortController();
    this.#attempt = attempt;
    const seconds = Math.round(WATCH_SECONDS * (1 + Math.random()));
    const overdue = setTimeout(() => attempt.abort(), seconds * 1000 + WATCH_GRACE_MS).unref();
    const { resourceVersion } = view.state;
    const parameters = { watch: 'true', resourceVersion, allowWatchBookmarks: 'true', timeoutSeconds: `${seconds}` };
    try {
      const reply = await openCollection(sources.upstream, AS_NODE, view, parameters, attempt.signal);
      this.#become({ is: 'live' });
      const decoder = view.codec.watchDecoder();
      for await (const chunk of inflated(reply)) await this.#take(decoder.push(chunk), attempt.signal);
    } finally {
      clearTimeout(overdue);
      attempt.abort();
    }
  }

  async #take(events: readonly WatchEvent[], signal: AbortSignal): Promise<void> {
    const { view } = this;
    const { changes, version } = changesIn(view.codec, events);
    const complete = await this.#withPrevious(changes);
    signal.throwIfAborted();
    if (!this.sources.cache.recording) throw new Error('the cache is not recording');
    if (version) view.advance(complete, version);
    const failure = events.find(({ event }) => event === 'ERROR');
    if (!failure) return;
    const { code } = readStatus(view.codec.encoding, failure.item);
    throw code === 410 ? new Declined(code) : new Error(`the watch failed with ${code}`);
  }

  /** A watcher with a selector must learn that an object has left it, which takes the object as it was. */
  async #withPrevious(changes: readonly Change[]): Promise<Change[]> {
    const { view } = this;
    const rows = new Map<string, string>();
    for (const { event, key } of changes) {
      const stored = event === 'MODIFIED' && view.index.get(key);
      if (stored) rows.set(key, objectRow(view.id, key, stored));
    }
    const items = rows.size === 0 ? [] : await within(DISK_TIMEOUT_MS, view.store.read([...rows.values()]));
    if (items === TIMED_OUT) throw new Error('the disk is too slow');
    if (items.includes(undefined) && view.state) {
      view.store.reportDamage(`an object of a view of ${resourceName(view.key.scope)} is missing or damaged`);
      view.drop();
    }
    const latest = new Map(Array.from(rows.keys(), (key, at) => [key, items[at]]));
    return changes.map((change) => {
      const previous = change.event === 'MODIFIED' ? latest.get(change.key) : undefined;
      latest.set(change.key, change.item);
      return { ...change, previous };
    });
  }

  #become(state: FeedState): void {
    const changed = state.is !== this.state.is;
    this.state = state;
    if (changed) for (const listener of [...this.listeners]) listener();
  }
}
