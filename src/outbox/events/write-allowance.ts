import { LRUCache } from 'lru-cache';

// Each write that is synced wears a page of flash. An identity may have this many, and then one in each period.
const BURST = 1000;
const PERIOD_MS = 10_000;
const MAX_IDENTITIES = 256;

/** How often each identity may have an Event synced to the disk. */
export class WriteAllowance {
  /** When each will have its whole burst again. */
  #restoredMs: LRUCache<string, number> | undefined;

  /** Takes one write. A repeat gets none of the last half, which is kept for new Events. */
  take(identity: string, write: 'new' | 'repeat'): boolean {
    this.#restoredMs ??= new LRUCache({ max: MAX_IDENTITIES });
    const nowMs = performance.now();
    const restoredMs = Math.max(nowMs, this.#restoredMs.get(identity) ?? 0) + PERIOD_MS;
    if (restoredMs - nowMs > PERIOD_MS * (write === 'new' ? BURST : BURST / 2)) return false;
    this.#restoredMs.set(identity, restoredMs);
    return true;
  }
}
