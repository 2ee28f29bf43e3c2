import { LRUCache } from 'lru-cache';
import { Budget, type Holder, type Shares, THE_NODE } from '../base/budget.js';
import { KIB, MIB } from '../base/sizes.js';
import { type GroupResource, resourceName, type Scope, selectedName } from '../kube/scope.js';
import type { StoreClient } from '../storage/store.js';
import type { Needs } from './needs.js';
import { callerOf, holderOf, type NodeIdentity } from './owner.js';
import { type Entries, type Entry, type EntryContent, entryId } from './store/entries.js';
import type { Allowance } from './store/staged-list.js';
import type { View } from './store/view.js';
import type { Views } from './store/views.js';
import { type Usage, UsageLedger, usageOf, usageOfEntry } from './usage.js';

// The part of the cache's size that one identity, other than the node, may fill.
const CALLER_PART = 1 / 4;
// Records that reach the first size go first, then those that reach the second, and then the rest.
const SIZE_CLASSES = [MIB, 64 * KIB];
const MAX_REMEMBERED_LOSSES = 4096;
// For this long, what was evicted comes back only if there is room for it. Otherwise a client that reads more than
// fits, again and again, would have all of it written again and again.
const TURNED_OUT_MS = 10 * 60_000;

/** What a view or an entry is about. An empty namespace or name stands for all. */
type Topic = GroupResource & { readonly namespace: string; readonly name: string };

const topicOf = (scope: Scope): Topic => ({ ...scope, name: selectedName(scope) });
const lossKey = (identity: string, topic: Topic): string =>
  `${identity} ${resourceName(topic)} ${topic.namespace} ${topic.name}`;

/** A view or an entry that no boot needs. */
interface Tenant extends Usage {
  readonly id: string;
  readonly identity: string;
  readonly topic: Topic;
  /** Lower goes first. */
  readonly rank: number;
  readonly used: number;
  evict(): void;
}

const usageOfView = ({ index }: View): Usage => usageOf(index.bytes, index.size, index.log.size);

const sizeClassOf = (size: number): number => SIZE_CLASSES.filter((least) => size >= least).length;

export interface EvictionOptions {
  readonly maxBytes: number;
  /** The memory that the index may take. */
  readonly index: Shares;
  readonly node: NodeIdentity;
  /** Whether a pod on this node runs as this identity, and so may need its cache in order to start. */
  isResident(identity: string): boolean;
}

/** Keeps the cache within its limits. Large records go first, since one of them makes room for a thousand small ones. */
export class Eviction implements StoreClient {
  evicted = 0;
  readonly #ledger = new UsageLedger();
  /** Lists that have not been committed yet, which eviction cannot reach. */
  readonly #staged: Record<keyof Usage, Budget>;
  readonly #losses = new LRUCache<string, true>({ max: MAX_REMEMBERED_LOSSES });
  readonly #turnedOut = new LRUCache<string, Usage>({ max: MAX_REMEMBERED_LOSSES, ttl: TURNED_OUT_MS });
  #changed = true;
  // A store that was written under wider limits for memory stays whole until there is something new to make room for.
  #callersGrew = false;

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly needs: Needs,
    private readonly options: EvictionOptions,
  ) {
    const { maxBytes, index } = options;
    const bytes = new Budget({ node: maxBytes, oneCaller: maxBytes * CALLER_PART, allCallers: maxBytes });
    this.#staged = { bytes, memory: new Budget({ ...index, allCallers: index.oneCaller }) };
    entries.on('change', (entry) => this.#countEntry(entry));
    views.on('folded', (view) => this.#countView(view));
    views.on(
      'change',
      (view, event) => (event.type !== 'advanced' || event.changes.length > 0) && this.#countView(view),
    );
  }

  /** Bytes of objects, before LevelDB compresses them. */
  get bytes(): number {
    return this.#ledger.total.bytes;
  }

  get limitBytes(): number {
    return this.options.maxBytes;
  }

  /** Everyone for whom something is held. */
  get identities(): string[] {
    return this.#ledger.identities.keys;
  }

  async load(): Promise<void> {
    for (const view of this.views.all) this.#countView(view);
    for (const entry of this.entries.all) this.#countEntry(entry);
    this.#callersGrew = false;
  }

  clear(): void {
    this.#ledger.clear();
  }

  /** Whether something that may have covered this scope was lately lost for want of room. It only explains a miss. */
  wasEvicted(identity: string, scope: Scope): boolean {
    const topic = topicOf(scope);
    const wider = [topic, { ...topic, name: '' }, { ...topic, namespace: '', name: '' }];
    return wider.some((one) => this.#losses.has(lossKey(identity, one)));
  }

  /** Whether a reply is worth writing, or would only be evicted again. */
  admits(content: Pick<EntryContent, 'identity' | 'variant'> & Topic, bytes: number): boolean {
    const { identity } = content;
    if (holderOf(identity) === THE_NODE) return true;
    const fits = bytes <= this.#shareOf(holderOf(identity)).bytes && !this.#staysOut(entryId(content), identity);
    if (!fits) this.#losses.set(lossKey(identity, content), true);
    return fits;
  }

  allowance({ id, key, holder }: View): Allowance {
    const unlimited = this.needs.includesView(key);
    const staysOut = holder !== THE_NODE && this.#staysOut(id, key.identity);
    const share = this.#shareOf(holder);
    const [bytes, memory] = [this.#staged.bytes.claim(holder), this.#staged.memory.claim(holder)];
    let reached = usageOf(0, 0, 0);
    return {
      take: (more) => unlimited || (bytes.grow(more.bytes) && memory.grow(more.memory)),
      fits: (whole) => {
        reached = whole;
        return unlimited || (!staysOut && whole.bytes <= share.bytes && whole.memory <= share.memory);
      },
      refused: () => {
        this.#losses.set(lossKey(key.identity, topicOf(key.scope)), true);
        if (!staysOut && (reached.bytes > share.bytes || reached.memory > share.memory))
          this.#turnedOut.set(id, reached);
      },
      giveBack() {
        bytes.release();
        memory.release();
      },
    };
  }

  run(): void {
    // Until the node's identity is known, nothing can be told apart from what a boot needs.
    if (!this.#changed || !this.options.node.identity) return;
    const { maxBytes, index } = this.options;
    const { total, callers, byCaller } = this.#ledger;
    // A greedy identity pays for its own excess before anyone else pays for the total.
    for (const [holder, own] of [...byCaller]) {
      const share = this.#shareOf(holder);
      const its = (identity: string): boolean => holderOf(identity) === holder;
      this.#evictWhile('bytes', its, () => own.bytes > share.bytes);
      if (this.#callersGrew) this.#evictWhile('memory', its, () => own.memory > share.memory);
    }
    // Many small replies take as much memory as one large list, so whoever has the most pays first.
    const crowded = (): boolean => this.#callersGrew && callers.memory > index.allCallers;
    for (const [holder] of crowded() ? [...byCaller].sort(([, a], [, b]) => b.memory - a.memory) : []) {
      this.#evictWhile('memory', (identity) => holderOf(identity) === holder, crowded);
    }
    const isNode = (identity: string): boolean => holderOf(identity) === THE_NODE;
    this.#evictWhile('memory', isNode, () => total.memory - callers.memory > index.node);
    const anyone = (): boolean => true;
    this.#evictWhile('bytes', anyone, () => total.bytes > maxBytes);
    this.#changed = false;
  }

  #evictWhile(measure: keyof Usage, among: (identity: string) => boolean, over: () => boolean): void {
    if (!over()) return;
    const order = (a: Tenant, b: Tenant): number =>
      sizeClassOf(b[measure]) - sizeClassOf(a[measure]) || a.rank - b.rank || a.used - b.used;
    // While the pod list is lost, any of the node's objects may be one that a pod needs.
    const spared = ({ identity }: Tenant): number =>
      Number(identity === this.options.node.identity && !this.needs.known);
    for (const tenant of this.#tenants(among).sort((a, b) => spared(a) - spared(b) || order(a, b))) {
      if (!over()) return;
      tenant.evict();
      this.#losses.set(lossKey(tenant.identity, tenant.topic), true);
      this.#turnedOut.set(tenant.id, { bytes: tenant.bytes, memory: tenant.memory });
      this.evicted++;
    }
  }

  #staysOut(id: string, identity: string): boolean {
    const was = this.#turnedOut.get(id);
    if (!was) return false;
    const { total, callers, byCaller } = this.#ledger;
    const { maxBytes, index } = this.options;
    const [{ bytes = 0, memory = 0 } = {}, share] = [
      byCaller.get(holderOf(identity)),
      this.#shareOf(holderOf(identity)),
    ];
    const room = {
      bytes: Math.min(share.bytes - bytes, maxBytes - total.bytes),
      memory: Math.min(share.memory - memory, index.allCallers - callers.memory),
    };
    if (was.bytes > room.bytes || was.memory > room.memory) return true;
    this.#turnedOut.delete(id);
    return false;
  }

  #shareOf(holder: Holder): Usage {
    const { maxBytes, index } = this.options;
    if (holder === THE_NODE) return { bytes: maxBytes, memory: index.node };
    return { bytes: maxBytes * CALLER_PART, memory: index.oneCaller };
  }

  #countView(view: View): void {
    this.#count(`view ${view.id}`, view.key.identity, view.state && usageOfView(view));
  }

  #countEntry(entry: Entry): void {
    const held = this.entries.find(entry, entry.variant);
    this.#count(entry.id, entry.identity, held && usageOfEntry(held.size));
  }

  #count(id: string, identity: string, usage: Usage | undefined): void {
    const before = this.#ledger.callers.memory;
    this.#ledger.set(id, identity, usage);
    this.#callersGrew ||= this.#ledger.callers.memory > before;
    this.#changed = true;
  }

  #tenants(among: (identity: string) => boolean): Tenant[] {
    const ranks = new Map<string, number>();
    const rankOf = (identity: string): number => {
      const rank =
        ranks.get(identity) ??
        (holderOf(identity) === THE_NODE ? 3 : Number(this.options.isResident(callerOf(identity))));
      ranks.set(identity, rank);
      return rank;
    };
    const views = this.views.all
      .filter(({ key }) => among(key.identity) && !this.needs.includesView(key))
      .map((view): Tenant => {
        const { id, key, used } = view;
        const rank = rankOf(key.identity) + Number(view.followed);
        const about = { id, identity: key.identity, topic: topicOf(key.scope) };
        return { ...usageOfView(view), ...about, rank, used, evict: () => view.evict() };
      });
    const entries = this.entries.all
      .filter((entry) => among(entry.identity) && !this.needs.includesEntry(entry))
      .map((entry): Tenant => {
        const { id, identity, used } = entry;
        const evict = (): void => this.entries.delete(entry);
        return { ...usageOfEntry(entry.size), id, identity, topic: entry, rank: rankOf(identity), used, evict };
      });
    return [...views, ...entries];
  }
}
