import { type Holder, THE_NODE } from '../base/budget.js';
import { Tally } from '../base/tally.js';
import { holderOf } from './owner.js';

// What the index holds in memory for each view or entry, for each object of a view, and besides for one in its log.
// An object takes about 42 bytes and its key.
const INDEX_BYTES = { view: 2400, entry: 1300, object: 80, logged: 140 };

export interface Usage {
  /** Of objects, on disk. */
  bytes: number;
  /** Of the index, in memory. */
  memory: number;
}

export const usageOf = (bytes: number, objects: number, logged: number): Usage => ({
  bytes,
  memory: INDEX_BYTES.view + objects * INDEX_BYTES.object + logged * INDEX_BYTES.logged,
});

export const usageOfEntry = (bytes: number): Usage => ({ bytes, memory: INDEX_BYTES.entry });

const nothing = (): Usage => ({ bytes: 0, memory: 0 });

/** Running totals of what the cache holds, so that no change has to count everything again. */
export class UsageLedger {
  total = nothing();
  callers = nothing();
  identities = new Tally();
  readonly byCaller = new Map<Holder, Usage>();
  readonly #byRecord = new Map<string, Usage>();

  /** @param usage Undefined if the view or entry has gone. */
  set(id: string, identity: string, usage: Usage | undefined): void {
    const holder = holderOf(identity);
    const before = this.#byRecord.get(id);
    if (before) this.identities.remove(identity);
    if (usage) this.identities.add(identity);
    if (usage) this.#byRecord.set(id, usage);
    else this.#byRecord.delete(id);
    const own = holder === THE_NODE ? undefined : (this.byCaller.get(holder) ?? nothing());
    for (const sum of own ? [this.total, this.callers, own] : [this.total]) {
      sum.bytes += (usage?.bytes ?? 0) - (before?.bytes ?? 0);
      sum.memory += (usage?.memory ?? 0) - (before?.memory ?? 0);
    }
    if (own?.memory) this.byCaller.set(holder, own);
    else this.byCaller.delete(holder);
  }

  clear(): void {
    [this.total, this.callers] = [nothing(), nothing()];
    this.identities = new Tally();
    this.byCaller.clear();
    this.#byRecord.clear();
  }
}
