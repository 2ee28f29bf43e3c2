/** Stands for the node where a budget expects a caller's identity. */
export const THE_NODE = Symbol('the node');

export type Holder = string | typeof THE_NODE;

export interface Shares {
  /** The node's use is counted apart, so no number of pods can take any of it. */
  readonly node: number;
  readonly oneCaller: number;
  readonly allCallers: number;
}

/** What one piece of work has taken from a budget so far. */
export interface Claim {
  /** Takes nothing, and returns false, if that would pass a limit. */
  grow(amount: number): boolean;
  /** Gives back all that was taken. It may be called more than once. */
  release(): void;
}

/** Shares out something scarce, such as bytes or open requests, between the node and all other callers. */
export class Budget {
  // A holder is forgotten as soon as it holds nothing, so the shares bound this map too.
  readonly #held = new Map<Holder, number>();
  #heldByCallers = 0;

  constructor(readonly shares: Shares) {}

  limitOf(holder: Holder): number {
    return holder === THE_NODE ? this.shares.node : this.shares.oneCaller;
  }

  claim(holder: Holder): Claim {
    let taken = 0;
    return {
      grow: (amount) => {
        if (!this.#hasRoom(holder, amount)) return false;
        this.#add(holder, amount);
        taken += amount;
        return true;
      },
      release: () => {
        this.#add(holder, -taken);
        taken = 0;
      },
    };
  }

  /** Takes one. Returns the function that gives it back, or undefined at a limit. */
  tryTake(holder: Holder): (() => void) | undefined {
    const claim = this.claim(holder);
    return claim.grow(1) ? claim.release : undefined;
  }

  #hasRoom(holder: Holder, amount: number): boolean {
    if ((this.#held.get(holder) ?? 0) + amount > this.limitOf(holder)) return false;
    return holder === THE_NODE || this.#heldByCallers + amount <= this.shares.allCallers;
  }

  #add(holder: Holder, amount: number): void {
    const held = (this.#held.get(holder) ?? 0) + amount;
    if (held > 0) this.#held.set(holder, held);
    else this.#held.delete(holder);
    if (holder !== THE_NODE) this.#heldByCallers += amount;
  }
}
