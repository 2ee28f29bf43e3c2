import { Budget, type Claim, type Holder, THE_NODE } from '../../base/budget.js';
import { KIB } from '../../base/sizes.js';
import { Garbage } from './garbage.js';

// About a millisecond of work. A request of kubelet's waits for no more than that at each of its steps.
const TURN_BYTES = 64 * KIB;
// Callers stand back for this long from a request of the node's. After that it is waiting for something else.
const STAND_BACK_MS = 20;

/** Shares out the hub's one thread. In each turn of the event loop, callers together get through only so many bytes. */
export class Turns {
  readonly #budget = new Budget({ node: Number.POSITIVE_INFINITY, oneCaller: TURN_BYTES, allCallers: TURN_BYTES });
  readonly #garbage = new Garbage();
  readonly #taken: Claim[] = [];
  /** The node's open requests, and when the latest of them came. */
  readonly #urgent = new Set<object>();
  #latestMs = 0;
  #standingBack: NodeJS.Timeout | undefined;

  /** Undefined if the work may go on at once. */
  take(holder: Holder, bytes: number): Promise<void> | undefined {
    if (holder === THE_NODE) return undefined;
    const claim = this.#budget.claim(holder);
    const waiting = claim.wait(Math.min(bytes, TURN_BYTES));
    return waiting ? waiting.then(() => this.#keep(claim)) : void this.#keep(claim);
  }

  /** For work that cannot wait, because more of it would pile up meanwhile. It shortens the turn for the rest. */
  debit(holder: Holder, bytes: number): void {
    if (holder === THE_NODE) return;
    const claim = this.#budget.claim(holder);
    claim.force(bytes);
    this.#keep(claim);
  }

  /** The node is waiting for an answer, until the returned function is called. */
  urgent(): () => void {
    const request = {};
    this.#latestMs = performance.now();
    this.#urgent.add(request);
    return () => {
      if (!this.#urgent.delete(request) || this.#urgent.size > 0 || !this.#standingBack) return;
      clearTimeout(this.#standingBack);
      // The answer has yet to be written to the socket, which happens at the end of this turn.
      setImmediate(this.#next);
      this.#standingBack = undefined;
    };
  }

  #keep(claim: Claim): void {
    if (this.#taken.push(claim) === 1) setImmediate(this.#end);
  }

  readonly #end = (): void => {
    this.#garbage.check();
    const leftMs = this.#urgent.size > 0 ? this.#latestMs + STAND_BACK_MS - performance.now() : 0;
    if (leftMs > 0) this.#standingBack = setTimeout(this.#next, leftMs);
    else this.#next();
  };

  readonly #next = (): void => {
    this.#standingBack = undefined;
    this.#budget.releaseAll(this.#taken.splice(0));
  };
}
