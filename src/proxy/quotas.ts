import { Budget, type Claim, type Holder, THE_NODE } from '../base/budget.js';
import { Refusal } from '../kube/status.js';

const MIB = 1024 * 1024;

const SHARES = {
  // Watches, followed logs and upgrades. kubelet holds one for each Secret and ConfigMap in use.
  streams: { node: 20_000, oneCaller: 1000, allCallers: 8000 },
  requests: { node: 4000, oneCaller: 200, allCallers: 1000 },
  // Responses that their client has stopped reading.
  stalled: { node: 4000, oneCaller: 32, allCallers: 256 },
};
// Filtered protobuf lists, which wait in memory until their length is known. One pod cannot take all the pods' share.
export const SPOOL_BYTES = { node: 256 * MIB, oneCaller: 256 * MIB, allCallers: 320 * MIB };

export type Holding = keyof typeof SHARES;

/** What one caller has open. */
export interface Quota {
  /** Returns what gives it back, or undefined at the limit. */
  tryTake(what: Holding): (() => void) | undefined;
  claimSpool(): Claim;
}

/** Bounds what each caller has open at once. */
export class Quotas {
  readonly #budgets = {
    streams: new Budget(SHARES.streams),
    requests: new Budget(SHARES.requests),
    stalled: new Budget(SHARES.stalled),
  };
  readonly #spool = new Budget(SPOOL_BYTES);
  readonly node = this.of(THE_NODE);

  of(holder: Holder): Quota {
    return { tryTake: (what) => this.#budgets[what].tryTake(holder), claimSpool: () => this.#spool.claim(holder) };
  }
}

export function take(quota: Quota, what: 'streams' | 'requests'): () => void {
  const giveBack = quota.tryTake(what);
  if (giveBack) return giveBack;
  const kind = what === 'streams' ? 'watches and other streams' : 'requests';
  const limits = `${SHARES[what].oneCaller} for one identity, ${SHARES[what].allCallers} for all but the node`;
  throw new Refusal(429, `holdfast has too many ${kind} open for this caller (${limits})`);
}
