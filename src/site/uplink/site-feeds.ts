import type { Log } from '../../base/log.js';
import { WireError } from '../../kube/codec.js';
import type { ClusterCheck } from '../../sync/cluster-check.js';
import type { Feed } from '../../sync/feeds/feed.js';
import type { Feeds } from '../../sync/feeds/feeds.js';
import type { Supplier } from '../../sync/feeds/supplier.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { SiteStreams } from '../lan/streams.js';
import type { Site } from '../site.js';
import { feedOf } from './feed-client.js';
import { FEED_PATH, sharedName } from './feed-names.js';
import { FeedServer } from './feed-server.js';
import { Rests } from './rests.js';

const FIRST_REST_MS = 2000;
// A neighbour may not have noticed a restored etcd yet, and would pass on the history that was lost.
const ALONE_AFTER_RESTORE_MS = 10 * 60_000;

export interface SiteFeedsOptions {
  readonly site: Site;
  readonly streams: SiteStreams;
  readonly feeds: Feeds;
  readonly upstream: Upstream;
  readonly clusterCheck: ClusterCheck;
  readonly log: Log;
}

/**
 * Decides where each shareable feed comes from. Nothing is agreed: each hub says what it fetches, and takes a feed
 * from the best hub that says so. Two that fetch at once cost a second copy until one hears the other, and no more.
 */
export class SiteFeeds {
  readonly #suppliers = new WeakMap<Feed, Supplier>();
  readonly #rests = new Rests(FIRST_REST_MS);
  #aloneUntilMs = 0;

  constructor(private readonly options: SiteFeedsOptions) {
    const { site, streams, feeds, upstream, clusterCheck } = options;
    const server = new FeedServer(upstream, () => this.#offered);
    streams.handle(FEED_PATH, ({ name }, stream, headers) => server.serve(name, stream, headers));
    feeds.supplierFor = (feed) => this.#supplierFor(feed);
    clusterCheck.on('historyLost', () => {
      this.#aloneUntilMs = performance.now() + ALONE_AFTER_RESTORE_MS;
      this.#reviewOrigins();
    });
    site.on('tick', () => {
      this.#reviewOrigins();
      server.review();
      site.say({
        feeds: Object.fromEntries([...this.#offered].map(([name, { state }]) => [name, state.is === 'live'])),
      });
    });
  }

  /** A feed that comes from a neighbour is never passed on, so there can be no loop. */
  get #offered(): Map<string, Feed> {
    const offered = new Map<string, Feed>();
    for (const feed of this.options.feeds.all) {
      const name = sharedName(feed.view.key);
      if (name && this.#offers(feed)) offered.set(name, feed);
    }
    return offered;
  }

  #offers({ origin, state }: Feed): boolean {
    return this.options.upstream.onOwnLink && origin === 'api-server' && ['live', 'starting'].includes(state.is);
  }

  #reviewOrigins(): void {
    for (const feed of this.options.feeds.all) feed.reviewOrigin();
  }

  #supplierFor(feed: Feed): Supplier | undefined {
    const name = this.#bestFetcher(feed);
    if (name === undefined || name === this.options.site.name) return undefined;
    const known = this.#suppliers.get(feed);
    if (known?.name === name) return known;
    const source = feedOf(this.options.site, this.options.streams, name, feed.view.key);
    const supplier = { name, source, failed: (why: Error) => this.#failed(name, why) };
    this.#suppliers.set(feed, supplier);
    return supplier;
  }

  /** A live feed comes before one that is still listing, and then the first node by name. */
  #bestFetcher(feed: Feed): string | undefined {
    const { site, upstream } = this.options;
    const { key, state } = feed.view;
    const name = sharedName(key);
    // With no API server to vouch for it, as in a drill, nothing is taken from a neighbour either.
    if (!name || !upstream.online || performance.now() < this.#aloneUntilMs) return undefined;
    const fetchers = [...site.neighbours.values()].flatMap(({ name: node, state, statement }) => {
      const live = statement?.feeds[name];
      return state === 'up' && live !== undefined && !this.#rests.has(node) ? { node, live } : [];
    });
    if (this.#offers(feed)) fetchers.push({ node: site.name, live: feed.state.is === 'live' });
    const [best] = fetchers.sort((a, b) => Number(b.live) - Number(a.live) || (a.node < b.node ? -1 : 1));
    // kubelet starts no pod without Services, and with none stored the cache could not answer it meanwhile.
    const keepsKubeletWaiting = !best?.live && !state && key.scope.resource === 'services';
    return keepsKubeletWaiting ? undefined : best?.node;
  }

  #failed(neighbour: string, why: Error): void {
    const { site, log } = this.options;
    const isNonsense = why instanceof WireError && why.code !== 'TRUNCATED';
    if (isNonsense) site.cutOff(neighbour, 'a feed that cannot be read');
    if (this.#rests.add(neighbour) && !isNonsense)
      log.info({ neighbour, cause: why.message }, "left a neighbour's feed");
  }
}
