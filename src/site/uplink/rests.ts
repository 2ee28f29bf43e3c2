import { LRUCache } from 'lru-cache';
import { Backoff } from '../../base/backoff.js';
import { MAX_NEIGHBOURS } from '../statement.js';

const LONGEST_MS = 10 * 60_000;

/** The neighbours that have let this hub down, and are not asked for a while. Each rest is twice the last. */
export class Rests {
  // One that has done well for as long again as the longest rest starts afresh.
  readonly #byName = new LRUCache<string, { backoff: Backoff; untilMs: number }>({
    max: MAX_NEIGHBOURS,
    ttl: 2 * LONGEST_MS,
  });

  constructor(private readonly firstMs: number) {}

  has(name: string): boolean {
    return performance.now() < (this.#byName.get(name)?.untilMs ?? 0);
  }

  /** False if it is resting already, as when several feeds fail together. */
  add(name: string): boolean {
    if (this.has(name)) return false;
    const backoff = this.#byName.get(name)?.backoff ?? new Backoff(this.firstMs, LONGEST_MS);
    this.#byName.set(name, { backoff, untilMs: performance.now() + backoff.nextMs() });
    return true;
  }
}
