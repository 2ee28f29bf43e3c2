import { type Holder, THE_NODE } from '../base/budget.js';
import { MIB } from '../base/sizes.js';
import { StoreError } from './store-error.js';

// Time is counted in ticks of the event loop's timer, which slows down with the hub. So a busy processor is not taken
// for a stalled disk.
const TICK_MS = 250;
const STALLED_AFTER_TICKS = 12;
// No working disk is slower than a mebibyte a second.
const TICKS_PER_MIB = 4;
const PATIENT_TICKS = 120;

type Kind = 'read' | 'write';

const stallOf = (kind: Kind): string => `the disk is stalled: a ${kind} has not returned`;

/** Runs one operation at a time, so that a stalled disk cannot take every thread from gzip and DNS. */
class Lane {
  /** How long the running operation has taken, beyond what its size explains. */
  ticks = 0;
  #last: Promise<unknown> = Promise.resolve();
  readonly #waiting = new Set<(error: StoreError) => void>();

  /** @param patienceTicks When `runUnlessStalled` gives up. */
  constructor(
    readonly kind: Kind,
    private readonly patienceTicks: () => number = () => STALLED_AFTER_TICKS,
  ) {}

  run<T>(operation: () => Promise<T>, bytes = 0): Promise<T> {
    const result = this.#last.then(() => this.#timed(operation, bytes));
    this.#last = result.catch(() => {});
    return result;
  }

  runUnlessStalled<T>(operation: () => Promise<T>, bytes: number): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.ticks >= this.patienceTicks()) throw new StoreError('STALLED', stallOf(this.kind));
      this.#waiting.add(reject);
      this.run(operation, bytes)
        .then(resolve, reject)
        .finally(() => this.#waiting.delete(reject));
    });
  }

  async #timed<T>(operation: () => Promise<T>, bytes: number): Promise<T> {
    this.ticks = -Math.floor((bytes / MIB) * TICKS_PER_MIB);
    const timer = setInterval(() => {
      if (++this.ticks < this.patienceTicks()) return;
      for (const reject of this.#waiting) reject(new StoreError('STALLED', stallOf(this.kind)));
      this.#waiting.clear();
    }, TICK_MS).unref();
    try {
      return await operation();
    } catch (error) {
      throw StoreError.from(error);
    } finally {
      clearInterval(timer);
      this.ticks = 0;
    }
  }
}

/** Runs the store's reads and writes, and notices one that does not return. The node's reads wait behind no caller's. */
export class DiskWork {
  readonly #writes = new Lane('write');
  readonly #callerReads = new Lane('read');
  readonly #nodeReads: Lane;

  /** @param lastResort Whether nothing but the disk could answer the node now, so that it had better wait. */
  constructor(lastResort: () => boolean) {
    this.#nodeReads = new Lane('read', () => (lastResort() ? PATIENT_TICKS : STALLED_AFTER_TICKS));
  }

  get stall(): string | undefined {
    const stalled = [this.#writes, this.#nodeReads, this.#callerReads].find(
      ({ ticks }) => ticks >= STALLED_AFTER_TICKS,
    );
    return stalled && stallOf(stalled.kind);
  }

  write<T>(operation: () => Promise<T>, bytes: number): Promise<T> {
    return this.#writes.run(operation, bytes);
  }

  read<T>(operation: () => Promise<T>): Promise<T> {
    return this.#nodeReads.run(operation);
  }

  /** Rejects as soon as the read before it is stalled, so that client requests do not pile up. */
  readUnlessStalled<T>(holder: Holder, bytes: number, operation: () => Promise<T>): Promise<T> {
    return (holder === THE_NODE ? this.#nodeReads : this.#callerReads).runUnlessStalled(operation, bytes);
  }

  /** No read runs meanwhile. */
  alone<T>(operation: () => Promise<T>): Promise<T> {
    return this.#callerReads.run(() => this.#nodeReads.run(operation));
  }
}
