import { LRUCache } from 'lru-cache';
import { Budget, type Holder, THE_NODE } from '../base/budget.js';
import { type GroupResource, resourceName, type Scope, selectedName } from '../kube/scope.js';
import { callerOf, holderOf, type Needs, type NodeIdentity } from './owner.js';
import type { Entries } from './store/entries.js';
import type { Allowance } from './store/staged-list.js';
import type { View } from './store/view.js';
import type { Views } from './store/views.js';

interface Usage {
  bytes: number;
  /** Each costs about 200 bytes of memory for its place in an index. */
  objects: number;
  /** Views and entries. */
  records: number;
}

const TOTAL = { objects: 400_000, records: 20_000 };
// The share of each limit that one identity, other than the node, may fill.
const CALLER_SHARE = { bytes: 1 / 4, objects: 1 / 2, records: 1 / 10 };
const MEASURES = ['bytes', 'objects', 'records'] as const;
const MAX_REMEMBERED_LOSSES = 1024;

/** What a view or an entry is about. An empty namespace or name stands for all. */
type Topic = GroupResource & { readonly namespace: string; readonly name: string };

const topicOf = (scope: Scope): Topic => ({ ...scope, name: selectedName(scope) });
const lossKey = (identity: string, topic: Topic): string =>
  `${identity} ${resourceName(topic)} ${topic.namespace} ${topic.name}`;

/** A view or an entry. */
interface Tenant extends Usage {
  readonly identity: string;
  readonly topic: Topic;
  readonly needed: boolean;
  /** Lower goes first. */
  readonly rank: number;
  readonly used: number;
  evict(): void;
}

export interface EvictionOptions {
  readonly maxBytes: number;
  readonly node: NodeIdentity;
  /** Whether a pod on this node runs as this identity, and so may need its cache in order to start. */
  isResident(identity: string): boolean;
}

/** Keeps the cache within its limits by dropping what was used least recently. */
export class Eviction {
  evicted = 0;
  /** The bytes of lists that have not been committed yet, which eviction cannot reach. */
  readonly #staged: Budget;
  readonly #losses = new LRUCache<string, true>({ max: MAX_REMEMBERED_LOSSES });
  #changed = true;

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly needs: Needs,
    private readonly options: EvictionOptions,
  ) {
    const { maxBytes } = options;
    this.#staged = new Budget({ node: maxBytes, oneCaller: maxBytes * CALLER_SHARE.bytes, allCallers: maxBytes });
    const changed = (): void => {
      this.#changed = true;
    };
    entries.on('change', changed);
    views.on('change', (_, event) => (event.type !== 'advanced' || event.changes.length > 0) && changed());
  }

  /** Bytes of objects, before LevelDB compresses them. */
  get bytes(): number {
    const views = this.views.all.reduce((sum, view) => sum + view.bytes, 0);
    return this.entries.all.reduce((sum, entry) => sum + entry.size, views);
  }

  get limitBytes(): number {
    return this.options.maxBytes;
  }

  /** Whether something that may have covered this scope was lately lost for want of room. It only explains a miss. */
  wasEvicted(identity: string, scope: Scope): boolean {
    const topic = topicOf(scope);
    const wider = [topic, { ...topic, name: '' }, { ...topic, namespace: '', name: '' }];
    return wider.some((one) => this.#losses.has(lossKey(identity, one)));
  }

  allowance({ key }: View): Allowance {
    const holder = holderOf(key.identity, this.options.node);
    const unlimited = this.needs.includesView(key);
    const limit = this.#limit(holder);
    const claim = this.#staged.claim(holder);
    return {
      take: (bytes) => unlimited || claim.grow(bytes),
      fits: (bytes, objects) => unlimited || (bytes <= limit.bytes && objects <= limit.objects),
      refused: () => void this.#losses.set(lossKey(key.identity, topicOf(key.scope)), true),
      giveBack: claim.release,
    };
  }

  run(): void {
    // Until the node's identity is known, nothing can be told apart from what a boot needs.
    if (!this.#changed || !this.options.node.identity) return;
    const tenants = this.#tenants();
    const total: Usage = { bytes: 0, objects: 0, records: 0 };
    const byIdentity = new Map<string, Usage>();
    const count = (tenant: Tenant, sign: 1 | -1): void => {
      const own = byIdentity.get(callerOf(tenant.identity)) ?? { bytes: 0, objects: 0, records: 0 };
      byIdentity.set(callerOf(tenant.identity), own);
      for (const usage of [total, own]) for (const measure of MEASURES) usage[measure] += sign * tenant[measure];
    };
    const exceeds = (usage: Usage | undefined, limit: Usage): boolean =>
      MEASURES.some((measure) => (usage?.[measure] ?? 0) > limit[measure]);
    const evictWhere = (candidates: Tenant[], over: (tenant: Tenant) => boolean): Tenant[] =>
      candidates.filter((tenant) => {
        if (!over(tenant)) return true;
        tenant.evict();
        this.#losses.set(lossKey(tenant.identity, tenant.topic), true);
        count(tenant, -1);
        this.evicted++;
        return false;
      });

    for (const tenant of tenants) count(tenant, 1);
    const candidates = tenants.filter((tenant) => !tenant.needed).sort((a, b) => a.rank - b.rank || a.used - b.used);
    // A greedy identity pays for its own excess before anyone else pays for the total.
    const rest = evictWhere(candidates, ({ identity }) =>
      exceeds(byIdentity.get(callerOf(identity)), this.#limit(holderOf(identity, this.options.node))),
    );
    evictWhere(rest, () => exceeds(total, this.#limit(THE_NODE)));
    this.#changed = false;
  }

  #limit(holder: Holder): Usage {
    const whole = { ...TOTAL, bytes: this.options.maxBytes };
    if (holder === THE_NODE) return whole;
    const share = (measure: keyof Usage): number => whole[measure] * CALLER_SHARE[measure];
    return { bytes: share('bytes'), objects: share('objects'), records: share('records') };
  }

  #tenants(): Tenant[] {
    // While the pod list is lost, any of the node's objects may be one that a pod needs.
    const ranks = new Map<string, number>();
    const resident = (identity: string): number => {
      const unsure = identity === this.options.node.identity && !this.needs.known;
      const rank = ranks.get(identity) ?? (unsure ? 3 : Number(this.options.isResident(identity)));
      ranks.set(identity, rank);
      return rank;
    };
    const views = this.views.all.map((view): Tenant => {
      const { identity } = view.key;
      const evict = (): void => view.evict();
      const rank = resident(identity) + Number(view.followed);
      const usage = { bytes: view.bytes, objects: view.index.size, records: 1 };
      return {
        ...usage,
        identity,
        topic: topicOf(view.key.scope),
        needed: this.needs.includesView(view.key),
        rank,
        used: view.used,
        evict,
      };
    });
    const entries = this.entries.all.map((entry): Tenant => {
      const { identity, used } = entry;
      const usage = { bytes: entry.size, objects: 1, records: 1 };
      const evict = (): void => this.entries.delete(entry);
      return {
        ...usage,
        identity,
        topic: entry,
        needed: this.needs.includesEntry(entry),
        rank: resident(identity),
        used,
        evict,
      };
    });
    return [...views, ...entries];
  }
}
