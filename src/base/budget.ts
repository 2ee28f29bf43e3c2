/** Stands for the node where a budget expects a caller's identity. */
export const THE_NODE = Symbol('the node');

/** Stands for all callers that the API server has never accepted. Any pod can be one of them, as well as itself. */
export const STRANGERS = 'unknown';

export type Holder = string | typeof THE_NODE;

export interface Shares {
  /** The node's use is counted apart, so no number of pods can take any of it. */
  readonly node: number;
  readonly oneCaller: number;
  /** If it is less than `oneCaller`. */
  readonly strangers?: number;
  readonly allCallers: number;
}

/** What one piece of work has taken from a budget so far. */
export interface Claim {
  /** Takes nothing, and returns false, if that would pass a limit. */
  grow(amount: number): boolean;
  /** For what is in use already, and so cannot be refused. */
  force(amount: number): void;
  /**
   * Takes it as soon as there is room. Returns undefined if that is now, as it always is for the node.
   * One wait at a time; `release` makes it reject.
   * @param spare How much room must be left over, for the work that has begun to grow into.
   */
  wait(amount: number, spare?: number): Promise<void> | undefined;
  /** Gives back all that was taken. It may be called more than once, and the claim may be used again. */
  release(): void;
}

interface Account {
  readonly holder: Holder;
  taken: number;
  waiting?:
    | { readonly amount: number; readonly spare: number; resolve(): void; reject(error: Error): void }
    | undefined;
}

const GIVEN_UP = new Error('the work was given up while it waited');

/**
 * Shares out something scarce between the node and all other callers: memory, room in the disk's queue, or a turn at
 * the processor. The node never waits. Callers that wait are served in turn, one identity after another.
 */
export class Budget {
  // A holder is forgotten as soon as it holds nothing, so the shares bound this map too.
  readonly #held = new Map<Holder, number>();
  #heldByCallers = 0;
  // Whoever makes a claim wait must bound the number of such claims.
  readonly #queues = new Map<Holder, Account[]>();
  // Claims that each hold a part and wait for more would wait for ever. So one at a time may go on beyond the limits,
  // and what it takes then is not counted.
  #overdrawn: Account | undefined;
  #releasingAll = false;

  constructor(readonly shares: Shares) {}

  limitOf(holder: Holder): number {
    const { node, oneCaller, strangers = oneCaller } = this.shares;
    return holder === THE_NODE ? node : holder === STRANGERS ? strangers : oneCaller;
  }

  heldBy(holder: Holder): number {
    return this.#held.get(holder) ?? 0;
  }

  get heldByCallers(): number {
    return this.#heldByCallers;
  }

  hasRoom(holder: Holder, amount: number): boolean {
    if (this.heldBy(holder) + amount > this.limitOf(holder)) return false;
    return holder === THE_NODE || this.#heldByCallers + amount <= this.shares.allCallers;
  }

  claim(holder: Holder): Claim {
    const account: Account = { holder, taken: 0 };
    return {
      grow: (amount) => this.#tryAdd(account, amount),
      force: (amount) => this.#add(account, amount),
      wait: (amount, spare = 0) => this.#wait(account, amount, spare),
      release: () => this.#release(account),
    };
  }

  /** Freed one by one, their room would go to small waiters as it came, and a large one would never fit. */
  releaseAll(claims: readonly Claim[]): void {
    this.#releasingAll = true;
    for (const claim of claims) claim.release();
    this.#releasingAll = false;
    this.#serve();
  }

  /** Takes one. Returns the function that gives it back, or undefined at a limit. */
  tryTake(holder: Holder): (() => void) | undefined {
    const claim = this.claim(holder);
    return claim.grow(1) ? claim.release : undefined;
  }

  #wait(account: Account, amount: number, spare: number): Promise<void> | undefined {
    const { holder, taken } = account;
    if (holder === THE_NODE) return void this.#add(account, amount);
    // Work that has begun goes before work that has not, because its end makes room.
    const begun = taken > 0 || account === this.#overdrawn;
    if ((begun || !this.#queues.has(holder)) && this.#grant(account, amount, spare)) return undefined;
    return new Promise((resolve, reject) => {
      account.waiting = { amount, spare, resolve, reject };
      const queue = this.#queues.get(holder) ?? [];
      this.#queues.set(holder, queue);
      if (begun) queue.unshift(account);
      else queue.push(account);
    });
  }

  #grant(account: Account, amount: number, spare: number): boolean {
    if (account === this.#overdrawn) return true;
    if (this.hasRoom(account.holder, amount + spare)) return this.#tryAdd(account, amount);
    if (this.#overdrawn || (account.taken === 0 && amount + spare <= this.limitOf(account.holder))) return false;
    this.#overdrawn = account;
    return true;
  }

  #release(account: Account): void {
    if (account.waiting) this.#leaveQueue(account)?.reject(GIVEN_UP);
    if (account === this.#overdrawn) this.#overdrawn = undefined;
    this.#add(account, -account.taken);
    if (!this.#releasingAll) this.#serve();
  }

  #serve(): void {
    // A queue that has been served goes to the end of the map, where this loop comes to it again.
    for (const [holder, queue] of this.#queues) {
      const [first] = queue;
      if (!first?.waiting || !this.#grant(first, first.waiting.amount, first.waiting.spare)) continue;
      this.#leaveQueue(first)?.resolve();
      if (this.#queues.delete(holder)) this.#queues.set(holder, queue);
    }
  }

  #leaveQueue(account: Account): Account['waiting'] {
    const { holder, waiting } = account;
    const queue = this.#queues.get(holder) ?? [];
    queue.splice(queue.indexOf(account), 1);
    if (queue.length === 0) this.#queues.delete(holder);
    account.waiting = undefined;
    return waiting;
  }

  #tryAdd(account: Account, amount: number): boolean {
    if (!this.hasRoom(account.holder, amount)) return false;
    this.#add(account, amount);
    return true;
  }

  #add(account: Account, amount: number): void {
    const { holder } = account;
    const held = this.heldBy(holder) + amount;
    if (held > 0) this.#held.set(holder, held);
    else this.#held.delete(holder);
    if (holder !== THE_NODE) this.#heldByCallers += amount;
    account.taken += amount;
  }
}
