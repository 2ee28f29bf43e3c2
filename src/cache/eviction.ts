import type { BootNeeds } from '../node/boot-needs.js';
import type { NodeIdentity } from '../node/pod-list.js';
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

interface Tenant extends Usage {
  readonly identity: string;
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
  // Bytes in open drafts, by identity.
  readonly #staged = new Map<string, number>();

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly needs: BootNeeds,
    private readonly options: EvictionOptions,
  ) {}

  allowance({ key }: View): Allowance {
    const { identity } = key;
    const unlimited = this.needs.view(key);
    const limit = this.#limit(identity);
    let taken = 0;
    const stage = (bytes: number): number => {
      const total = (this.#staged.get(identity) ?? 0) + bytes;
      taken += bytes;
      if (total > 0) this.#staged.set(identity, total);
      else this.#staged.delete(identity);
      return total;
    };
    return {
      take: (bytes) => stage(bytes) <= limit.bytes || unlimited,
      fits: (bytes, objects) => unlimited || (bytes <= limit.bytes && objects <= limit.objects),
      giveBack: () => void stage(-taken),
    };
  }

  run(): void {
    const tenants = this.#tenants();
    const total: Usage = { bytes: 0, objects: 0, records: 0 };
    const byIdentity = new Map<string, Usage>();
    const count = (tenant: Tenant, sign: 1 | -1): void => {
      const own = byIdentity.get(tenant.identity) ?? { bytes: 0, objects: 0, records: 0 };
      byIdentity.set(tenant.identity, own);
      for (const usage of [total, own]) for (const measure of MEASURES) usage[measure] += sign * tenant[measure];
    };
    const exceeds = (usage: Usage | undefined, limit: Usage): boolean =>
      MEASURES.some((measure) => (usage?.[measure] ?? 0) > limit[measure]);
    const evictWhere = (candidates: Tenant[], over: (tenant: Tenant) => boolean): Tenant[] =>
      candidates.filter((tenant) => {
        if (!over(tenant)) return true;
        tenant.evict();
        count(tenant, -1);
        this.evicted++;
        return false;
      });

    for (const tenant of tenants) count(tenant, 1);
    const candidates = tenants.filter((tenant) => !tenant.needed).sort((a, b) => a.rank - b.rank || a.used - b.used);
    // A greedy identity pays for its own excess before anyone else pays for the total.
    const rest = evictWhere(candidates, ({ identity }) => exceeds(byIdentity.get(identity), this.#limit(identity)));
    evictWhere(rest, () => exceeds(total, this.#limit(this.options.node.identity)));
  }

  #limit(identity: string | undefined): Usage {
    const whole = { ...TOTAL, bytes: this.options.maxBytes };
    if (identity === this.options.node.identity) return whole;
    const share = (measure: keyof Usage): number => whole[measure] * CALLER_SHARE[measure];
    return { bytes: share('bytes'), objects: share('objects'), records: share('records') };
  }

  #tenants(): Tenant[] {
    // While the pod list is lost, any of the node's objects may be one that a pod needs.
    const resident = (identity: string): number =>
      identity === this.options.node.identity && !this.needs.known ? 3 : Number(this.options.isResident(identity));
    const views = this.views.all.map((view): Tenant => {
      const { identity } = view.key;
      const evict = (): void => view.evict();
      const rank = resident(identity) + Number(view.listeners.size > 0);
      const usage = { bytes: view.bytes, objects: view.index.size, records: 1 };
      return { ...usage, identity, needed: this.needs.view(view.key), rank, used: view.used, evict };
    });
    const entries = this.entries.all.map((entry): Tenant => {
      const { identity, used } = entry;
      const usage = { bytes: entry.size, objects: 1, records: 1 };
      const evict = (): void => this.entries.delete(entry);
      return { ...usage, identity, needed: this.needs.entry(entry), rank: resident(identity), used, evict };
    });
    return [...views, ...entries];
  }
}
