import { Refusal } from '../kube/status.js';

export type Holding = 'streams' | 'requests' | 'stalled';
type Counts = Record<Holding, number>;

// Streams are watches, followed logs and upgrades. kubelet holds one for each Secret and ConfigMap in use.
const NODE: Counts = { streams: 20_000, requests: 4000, stalled: 4000 };
const ONE_CALLER: Counts = { streams: 1000, requests: 200, stalled: 32 };
// The node is not counted in these, so no number of pods can use up its share.
const ALL_CALLERS: Counts = { streams: 8000, requests: 1000, stalled: 256 };

/** What one caller has open. */
export interface Quota {
  /** Returns what gives it back, or undefined at the limit. */
  tryTake(what: Holding): (() => void) | undefined;
}

/** Bounds what each caller has open at once. A caller is forgotten when it has nothing open. */
export class Quotas {
  readonly #open = new Map<string, number>();

  readonly node: Quota = { tryTake: (what) => this.#take([[`node ${what}`, NODE[what]]]) };

  of(identity: string): Quota {
    return {
      tryTake: (what) =>
        this.#take([
          [`${what} ${identity}`, ONE_CALLER[what]],
          [what, ALL_CALLERS[what]],
        ]),
    };
  }

  #take(limits: readonly (readonly [string, number])[]): (() => void) | undefined {
    if (limits.some(([key, limit]) => (this.#open.get(key) ?? 0) >= limit)) return undefined;
    const add = (amount: number): void => {
      for (const [key] of limits) {
        const count = (this.#open.get(key) ?? 0) + amount;
        if (count > 0) this.#open.set(key, count);
        else this.#open.delete(key);
      }
    };
    add(1);
    return () => add(-1);
  }
}

export function take(quota: Quota, what: 'streams' | 'requests'): () => void {
  const giveBack = quota.tryTake(what);
  if (giveBack) return giveBack;
  const kind = what === 'streams' ? 'watches and other streams' : 'requests';
  const limits = `${ONE_CALLER[what]} for one identity, ${ALL_CALLERS[what]} for all but the node`;
  throw new Refusal(429, `holdfast has too many ${kind} open for this caller (${limits})`);
}
