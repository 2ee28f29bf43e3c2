import { THE_NODE } from '../base/budget.js';
import type { Store } from '../storage/store.js';
import { holderOf } from './owner.js';

/** Whether the cache as a whole may be read or added to. */
export class Availability {
  /** Set while the store may belong to another cluster. Nothing is then served from it or added to it. */
  withheld = false;

  constructor(private readonly store: Store) {}

  /** For the node. */
  get recording(): boolean {
    return this.store.accepts(THE_NODE) && !this.withheld;
  }

  /** A caller's recording gives way sooner than the node's. */
  records(identity: string, bytes = 0): boolean {
    return this.store.accepts(holderOf(identity), bytes) && !this.withheld;
  }

  get serving(): boolean {
    return this.store.loaded && !this.withheld;
  }

  /** Why the cache cannot be relied on, if it cannot. It may still be serving, for example on a full disk. */
  get problem(): string | undefined {
    return this.store.problem ?? (this.withheld ? "it may be another cluster's" : undefined);
  }
}
