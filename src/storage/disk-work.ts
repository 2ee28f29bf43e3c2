import { StoreError } from './store-error.js';

const STALLED_AFTER_MS = 3000;

type Kind = 'read' | 'write';

const stallOf = (kind: Kind): string => `the disk is stalled: a ${kind} has not returned`;

/** Runs the store's reads and writes, and notices one that does not return. */
export class DiskWork {
  readonly #overdue = new Set<{ readonly kind: Kind }>();
  readonly #rejectOnStall = new Set<(error: StoreError) => void>();
  // One read at a time, so that a stalled disk cannot take every thread from gzip and DNS.
  #reads: Promise<unknown> = Promise.resolve();

  get stall(): string | undefined {
    const [first] = this.#overdue;
    return first && stallOf(first.kind);
  }

  write<T>(operation: () => Promise<T>): Promise<T> {
    return this.#timed('write', operation);
  }

  read<T>(operation: () => Promise<T>): Promise<T> {
    const result = this.#reads.then(() => this.#timed('read', operation));
    this.#reads = result.catch(() => {});
    return result;
  }

  /** Like `read`, but rejects as soon as any read is stalled, so that client requests do not pile up behind it. */
  readUnlessStalled<T>(operation: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if ([...this.#overdue].some(({ kind }) => kind === 'read')) throw new StoreError('UNAVAILABLE', stallOf('read'));
      this.#rejectOnStall.add(reject);
      this.read(operation)
        .then(resolve, reject)
        .finally(() => this.#rejectOnStall.delete(reject));
    });
  }

  async #timed<T>(kind: Kind, operation: () => Promise<T>): Promise<T> {
    const work = { kind };
    const timer = setTimeout(() => {
      this.#overdue.add(work);
      if (kind === 'read')
        for (const reject of this.#rejectOnStall) reject(new StoreError('UNAVAILABLE', stallOf(kind)));
    }, STALLED_AFTER_MS).unref();
    try {
      return await operation();
    } catch (error) {
      throw StoreError.from(error);
    } finally {
      clearTimeout(timer);
      this.#overdue.delete(work);
    }
  }
}
