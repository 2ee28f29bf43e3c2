import { feedIdentity, type NodeIdentity } from '../../cache/owner.js';
import { viewId } from '../../cache/store/view-rows.js';
import type { Views } from '../../cache/store/views.js';
import type { Representation } from '../../kube/media.js';
import type { Scope } from '../../kube/scope.js';
import { Feed, type FeedOptions } from './feed.js';
import type { Supplier } from './supplier.js';

// Past this, clients go to the API server themselves.
const MAX_FEEDS = 64;
// A feed that nobody has used for one to two such periods stops. Its view stays, to resume from.
const IDLE_MS = 5 * 60_000;

/** The feeds that are running: one for each collection and representation. */
export class Feeds {
  /** The neighbour that a feed should be taken from, if any. */
  supplierFor = (_feed: Feed): Supplier | undefined => undefined;
  readonly #running = new Map<string, { readonly feed: Feed; used: boolean }>();
  readonly #sweeper = setInterval(() => this.#stopIdle(), IDLE_MS).unref();

  constructor(
    private readonly views: Views,
    private readonly node: NodeIdentity,
    private readonly options: FeedOptions,
  ) {
    options.upstream.on('online', () => {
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
    const running = this.find(scope, representation);
    if (running || !this.node.identity || this.#running.size >= MAX_FEEDS) return running;
    const view = this.views.open({ identity: this.#identity, scope, representation });
    const feed = new Feed(view, this.options, (asking) => this.supplierFor(asking));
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
    return feedIdentity(this.node);
  }

  #stopIdle(): void {
    for (const running of this.#running.values()) {
      if (!running.used && !running.feed.followed) this.close(running.feed);
      running.used = running.feed.followed;
    }
  }
}
