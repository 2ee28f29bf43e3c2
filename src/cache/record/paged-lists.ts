import { LRUCache } from 'lru-cache';
import { Budget, type Holder, THE_NODE } from '../../base/budget.js';
import { shortId } from '../../base/short-id.js';
import type { StagedList } from '../store/staged-list.js';
import type { View } from '../store/view.js';

const SLOTS = { node: 64, oneCaller: 16, allCallers: 64 };
// The API server honours a continue token for about five minutes.
const NEXT_PAGE_WITHIN_MS = 5 * 60_000;

interface Waiting {
  readonly list: StagedList;
  readonly holder: Holder;
  freeSlot(): void;
}

/** Staged lists that wait for their next page. */
export class PagedLists {
  readonly #slots = new Budget(SLOTS);
  readonly #waiting = new LRUCache<string, Waiting>({
    max: SLOTS.node + SLOTS.allCallers,
    ttl: NEXT_PAGE_WITHIN_MS,
    ttlAutopurge: true,
    dispose: ({ list, freeSlot }, _, reason) => {
      freeSlot();
      if (reason !== 'delete') list.discard();
    },
  });

  park(list: StagedList, continueToken: string, holder: Holder): void {
    let freeSlot = this.#slots.tryTake(holder);
    if (!freeSlot) {
      this.#discardOldest(holder);
      freeSlot = this.#slots.tryTake(holder);
    }
    if (freeSlot) this.#waiting.set(shortId(list.view.id, continueToken), { list, holder, freeSlot });
    else list.discard();
  }

  take(view: View, continueToken: string): StagedList | undefined {
    const key = shortId(view.id, continueToken);
    const waiting = this.#waiting.get(key);
    if (waiting) this.#waiting.delete(key);
    return waiting?.list;
  }

  /** Many clients never ask for a second page. A caller gives up its own oldest list first, and never the node's. */
  #discardOldest(holder: Holder): void {
    this.#waiting.purgeStale();
    const all = [...this.#waiting.rentries()] as [string, Waiting][];
    const oldest = all.find(([, one]) => one.holder === holder) ?? all.find(([, one]) => one.holder !== THE_NODE);
    if (!oldest) return;
    this.#waiting.delete(oldest[0]);
    oldest[1].list.discard();
  }
}
