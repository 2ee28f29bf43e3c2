import { viewId } from '../../cache/store/view-rows.js';
import type { Representation } from '../../kube/media.js';
import type { Scope } from '../../kube/scope.js';
import { feedIdentity } from '../../node/pod-list.js';
import { Feed, type FeedSources } from './feed.js';

// Past this, clients go to the API server themselves.
const MAX_FEEDS = 64;
// A feed that nobody has used for one to two such periods stops. Its view stays, to resume from.
const IDLE_MS = 5 * 60_000;

/** The feeds that are running: one for each collection and representation. */
export class Feeds {
  readonly #running = new Map<string, { readonly feed: Feed; used: boolean }>();
  readonly #sweeper = setInterval(() => this.#stopIdle(), IDLE_MS).unref();

  constructor(private readonly sources: FeedSources) {
    sources.upstream.on('online', () => {
      for (const feed of this.all) feed.wake();
    });
  }

  get all(): Feed[] {
    return Array.from(this.#running.values(), ({ feed }) => feed);
  }

  find(scope: Scope, representation: Representation): Feed | undefined {
    const running = this.#running.get(viewId({ identity: this.#identity, scope, representation }));
    if (running) running.used = true;
    return running?.feed;
  }

  /** Undefined while the node has no credential, and when there are too many. */
  open(scope: Scope, representation: Representation): Feed | undefined {
    const { cache } = this.sources;
    const running = this.find(scope, representation);
    if (running || !cache.node.identity || this.#running.size >= MAX_FEEDS) return running;
    const feed = new Feed(cache.views.open({ identity: this.#identity, scope, representation }), this.sources);
    this.#running.set(feed.view.id, { feed, used: true });
    return feed;
  }

  close(feed: Feed): void {
    this.#running.delete(feed.view.id);
    feed.stop();
  }

  stop(): void {
    clearInterval(this.#sweeper);
    for (const feed of this.all) this.close(feed);
  }

  get #identity(): string {
    return feedIdentity(this.sources.cache.node);
  }

  #stopIdle(): void {
    for (const running of this.#running.values()) {
      if (!running.used && running.feed.listeners.size === 0) this.close(running.feed);
      running.used = running.feed.listeners.size > 0;
    }
  }
}
