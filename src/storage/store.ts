import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { type Holder, THE_NODE } from '../base/budget.js';
import { levelDirectory, type Rows } from './database.js';
import { Deflation } from './deflation.js';
import { type Contents, DiskSpace } from './disk-space.js';
import { DiskWork } from './disk-work.js';
import { STORE_FORMAT, type StoreLocation, storeDirectory, writeFormat } from './format.js';
import { GroupCommit } from './group-commit.js';
import { Lifecycle, type Open, RETRY_MS, type StoreClient } from './lifecycle.js';
import type { Value } from './sealing.js';
import { StoreError } from './store-error.js';

export type { StoreClient };

/**
 * Keys and bytes on disk. A write never throws and never waits, so writers of bulk data ask `accepts` first. Each read
 * and write is some holder's, by default the node's, and the node's go first.
 */
export class Store {
  /** Set by whoever decides what is kept. */
  contents: Contents = { limitBytes: Number.POSITIVE_INFINITY, bytes: 0 };
  readonly space: DiskSpace;
  readonly #life: Lifecycle;
  readonly #queue = new GroupCommit((rows, bytes) => this.#commit(rows, bytes));
  readonly #disk = new DiskWork(() => !this.canRefill());
  readonly #deflation = new Deflation();
  readonly #unfinished = new Set<Promise<unknown>>();

  /** @param canRefill Whether what the store holds could be had from elsewhere now. */
  constructor(
    private readonly location: StoreLocation,
    log: Logger,
    private readonly canRefill: () => boolean = () => false,
  ) {
    const compact = async (): Promise<void> => this.#life.current?.database.compact();
    this.space = new DiskSpace(levelDirectory(storeDirectory(location)), () => this.contents, compact);
    this.#life = new Lifecycle(location, log, canRefill, this.#queue, this.space, this.#disk);
  }

  /** Clients load in the order in which they attach. */
  attach(client: StoreClient): void {
    this.#life.clients.push(client);
  }

  /** Rejects only if another process holds the store. After any other failure it keeps trying. */
  open(): Promise<void> {
    return this.#life.open();
  }

  get damage(): Lifecycle['damage'] {
    return this.#life.damage;
  }

  get loaded(): boolean {
    return this.#life.phase === 'ready';
  }

  /** The disk has refused a write, and has taken none since. */
  get failing(): boolean {
    return this.#life.failure !== undefined;
  }

  accepts(holder: Holder, bytes = 0): boolean {
    if (this.#life.phase !== 'ready' || this.#life.failure || this.#queue.isFull(holder)) return false;
    return holder === THE_NODE || this.space.headroom > this.#queue.queuedBytes + bytes;
  }

  isCrowded(holder: Holder): boolean {
    return this.#queue.isCrowded(holder);
  }

  /** Why the store is degraded, if it is. */
  get problem(): string | undefined {
    if (this.#life.failure) return this.#life.failure.message;
    if (this.#life.phase !== 'ready') return 'the store is not open yet';
    return this.#disk.stall;
  }

  /** All of one holder's writes in one synchronous run reach the disk together or not at all. */
  put(key: string, value: Value, secret = false, holder: Holder = THE_NODE): void {
    const how = secret ? 'encrypted' : this.#deflation.takes(value) ? 'deflated' : 'plain';
    if (this.#life.current) this.#queue.set(holder, key, this.#life.current.sealer.seal(key, value, how));
  }

  putJson(key: string, value: unknown, secret = false, holder: Holder = THE_NODE): void {
    this.put(key, Buffer.from(JSON.stringify(value)), secret, holder);
  }

  delete(key: string, holder: Holder = THE_NODE): void {
    if (this.#life.current) this.#queue.set(holder, key, undefined);
  }

  /** Whether all that was written so far became durable. Waits for as long as the disk does. */
  flushed(): Promise<boolean> {
    return this.#life.current ? this.#queue.allFlushed() : Promise.resolve(false);
  }

  /** The same for the node's writes alone, which wait behind no caller's. */
  async nodeFlushed(): Promise<boolean> {
    const open = this.#life.current;
    if (!open || !(await this.#queue.nodeFlushed())) return false;
    // Someone is about to count on these writes, so their loss must not go unnoticed.
    void open.database.witness();
    return true;
  }

  /** The same for all but a caller that has a backlog. */
  modestFlushed(): Promise<boolean> {
    return this.#life.current ? this.#queue.modestFlushed() : Promise.resolve(false);
  }

  /** Resolves when the disk has taken the oldest of this holder's writes. */
  progress(holder: Holder): Promise<unknown> {
    return this.#queue.progress(holder);
  }

  async room(holder: Holder): Promise<void> {
    while (this.isCrowded(holder)) await this.#queue.progress(holder);
  }

  /**
   * A value that is missing or damaged is undefined. Rejects if the disk cannot be read, or is stalled.
   * @param bytes About how large the values are, so that a long read is not taken for a stalled one.
   */
  async read(keys: readonly string[], holder: Holder = THE_NODE, bytes = 0): Promise<(Buffer | undefined)[]> {
    const { database, sealer } = this.#opened();
    const pending = this.#queue.pending();
    const queued = keys.map((key) => pending.find((rows) => rows.has(key)));
    const values = keys.map((key, at) => queued[at]?.get(key));
    const wanted = keys.filter((_, at) => !queued[at]);
    const found =
      wanted.length === 0
        ? []
        : await this.#disk.readUnlessStalled(holder, bytes, () => database.getMany(wanted)).catch(damageAsNothing);
    let next = 0;
    return keys.map((key, at) => {
      const sealed = queued[at] ? values[at] : found[next++];
      return sealed && sealer.unseal(key, sealed);
    });
  }

  /** Visits the rows on disk under `prefix`, with the prefix cut from their keys. For `load`. */
  async scan(prefix: string, visit: (key: string, value: Buffer) => void): Promise<void> {
    const { sealer } = this.#opened();
    for await (const rows of this.#pages(prefix, true)) {
      for (const [key, sealed] of rows) {
        const value = sealer.unseal(key, sealed);
        if (value) visit(key.slice(prefix.length), value);
        else {
          this.reportDamage(`a row under ${prefix} failed its checksum`);
          this.delete(key);
        }
      }
    }
  }

  scanJson<T>(prefix: string, visit: (key: string, value: T) => void): Promise<void> {
    return this.scan(prefix, (key, value) => visit(key, JSON.parse(value.toString()) as T));
  }

  /** Deletes the rows under `prefix` that nothing refers to. */
  async sweep(prefix: string, isLive: (key: string) => boolean, rowsAtOnce?: number): Promise<void> {
    for await (const rows of this.#pages(prefix, false, rowsAtOnce)) {
      for (const [key] of rows) if (this.accepts(THE_NODE) && !isLive(key.slice(prefix.length))) this.delete(key);
      await this.room(THE_NODE);
    }
  }

  reportDamage(what: string): void {
    this.#life.reportDamage(what);
  }

  /** Throws everything away and starts an empty store, whatever state this one is in. */
  reset(): Promise<void> {
    return this.#life.reset();
  }

  /** Makes `close` wait for writes that are queued a slice at a time. `work` must never reject. */
  finishBeforeClose(work: Promise<unknown>): void {
    this.#unfinished.add(work);
    void work.then(() => this.#unfinished.delete(work));
  }

  async close(): Promise<void> {
    // What is queued already does not wait for the rest, as the process may be given little time to end.
    if (!this.#life.failure) await Promise.all([this.flushed(), ...this.#unfinished]);
    if (!this.#life.failure) await this.flushed();
    await this.#life.close();
  }

  #opened(): Open {
    if (!this.#life.current) throw new StoreError('UNAVAILABLE', this.problem ?? 'the store is closed');
    return this.#life.current;
  }

  async *#pages(prefix: string, values: boolean, rowsAtOnce?: number): AsyncGenerator<[string, Buffer][]> {
    const { database } = this.#opened();
    for (let after: string | undefined = prefix; after; ) {
      const from: string = after;
      const rows = await this.#disk.read(() => database.page(prefix, from, values, rowsAtOnce));
      after = rows.at(-1)?.[0];
      // A damaged table can hand back keys out of order, and this loop would never end.
      if (after && Buffer.compare(Buffer.from(after), Buffer.from(from)) <= 0) {
        throw new StoreError('DAMAGED', 'keys are out of order');
      }
      yield rows;
    }
  }

  async #commit(rows: Rows, bytes: number): Promise<boolean> {
    const open = this.#life.current;
    for (let retrying = false; open && open === this.#life.current; retrying = true) {
      try {
        if (retrying) {
          await open.database.checkSpace(bytes);
          await this.#disk.alone(async () => open === this.#life.current && open.database.reopen());
        }
        await this.#disk.write(() => this.#write(open, rows), bytes);
        this.#life.recovered();
        this.space.wrote(bytes);
        return true;
      } catch (error) {
        if (open !== this.#life.current) break;
        const failure = this.#life.fail(error);
        if (failure.code !== 'DAMAGED') await sleep(RETRY_MS, undefined, { ref: false });
        else await this.#life.damaged(failure.message);
      }
    }
    return false;
  }

  /** A store of an older format is read as it is, and takes this format's number before anything is written to it. */
  async #write(open: Open, rows: Rows): Promise<void> {
    if (open.format < STORE_FORMAT && !open.database.unwritable) {
      await writeFormat(this.location, open.sealer);
      open.format = STORE_FORMAT;
    }
    await open.database.commit(rows);
  }
}

function damageAsNothing(error: StoreError): [] {
  if (error.code !== 'DAMAGED') throw error;
  return [];
}
