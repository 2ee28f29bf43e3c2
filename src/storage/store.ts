import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { type Holder, THE_NODE } from '../base/budget.js';
import { isMissing } from '../base/files.js';
import { Database, levelDirectory, type Rows } from './database.js';
import { Deflation } from './deflation.js';
import { type Contents, DiskSpace } from './disk-space.js';
import { DiskWork } from './disk-work.js';
import {
  checkFormat,
  eraseStore,
  formatFile,
  STORE_FORMAT,
  type StoreLocation,
  storeDirectory,
  writeFormat,
} from './format.js';
import { GroupCommit } from './group-commit.js';
import type { Sealer, Value } from './sealing.js';
import { StoreError } from './store-error.js';

// Deletions and small records are always queued. If a failing disk lets the queue grow past this, the store drops
// the queue and reloads from the disk.
const MAX_QUEUED_BYTES = 64 * 1024 * 1024;
const RETRY_MS = 2000;

interface Open {
  readonly database: Database;
  readonly sealer: Sealer;
  /** What format.json says. */
  format: number;
}

/** Keeps in memory an index of some of the store's rows. */
export interface StoreClient {
  load(): Promise<void>;
  /** The store has closed. `load` is called again when it opens. */
  clear(): void;
  /** The store is being erased, whether or not it was open. */
  erased?(): void;
}

/**
 * Keys and bytes on disk. A write never throws and never waits, so writers of bulk data ask `accepts` first. Each read
 * and write is some holder's, by default the node's, and the node's go first.
 */
export class Store {
  /** Set by whoever decides what is kept. */
  contents: Contents = { limitBytes: Number.POSITIVE_INFINITY, bytes: 0 };
  readonly space: DiskSpace;
  /** The latest damage found since start, and how often there was some. */
  damage: { readonly what: string; readonly atMs: number; readonly count: number } | undefined;
  #open: Open | undefined;
  #phase: 'opening' | 'ready' | 'closed' = 'opening';
  #failure: StoreError | undefined;
  readonly #clients: StoreClient[] = [];
  readonly #queue = new GroupCommit((rows, bytes) => this.#commit(rows, bytes));
  readonly #disk = new DiskWork(() => !this.canRefill());
  readonly #deflation = new Deflation();
  #lifecycle: Promise<unknown> = Promise.resolve();

  /** @param canRefill Whether what the store holds could be had from elsewhere now. */
  constructor(
    private readonly location: StoreLocation,
    private readonly log: Logger,
    private readonly canRefill: () => boolean = () => false,
  ) {
    const compact = async (): Promise<void> => this.#open?.database.compact();
    this.space = new DiskSpace(levelDirectory(storeDirectory(location)), () => this.contents, compact);
  }

  /** Clients load in the order in which they attach. */
  attach(client: StoreClient): void {
    this.#clients.push(client);
  }

  /** Rejects only if another process holds the store. After any other failure it keeps trying. */
  async open(): Promise<void> {
    await this.#inTurn(() => this.#tryOpen());
    if (this.#failure?.code === 'LOCKED') throw this.#failure;
    void this.#supervise();
  }

  get loaded(): boolean {
    return this.#phase === 'ready';
  }

  /** The disk has refused a write, and has taken none since. */
  get failing(): boolean {
    return this.#failure !== undefined;
  }

  accepts(holder: Holder, bytes = 0): boolean {
    if (this.#phase !== 'ready' || this.#failure || this.#queue.isFull(holder)) return false;
    return holder === THE_NODE || this.space.headroom > this.#queue.queuedBytes + bytes;
  }

  isCrowded(holder: Holder): boolean {
    return this.#queue.isCrowded(holder);
  }

  /** Why the store is degraded, if it is. */
  get problem(): string | undefined {
    if (this.#failure) return this.#failure.message;
    if (this.#phase !== 'ready') return 'the store is not open yet';
    return this.#disk.stall;
  }

  /** All of one holder's writes in one synchronous run reach the disk together or not at all. */
  put(key: string, value: Value, secret = false, holder: Holder = THE_NODE): void {
    const how = secret ? 'encrypted' : this.#deflation.takes(value) ? 'deflated' : 'plain';
    if (this.#open) this.#queue.set(holder, key, this.#open.sealer.seal(key, value, how));
  }

  putJson(key: string, value: unknown, secret = false, holder: Holder = THE_NODE): void {
    this.put(key, Buffer.from(JSON.stringify(value)), secret, holder);
  }

  delete(key: string, holder: Holder = THE_NODE): void {
    if (this.#open) this.#queue.set(holder, key, undefined);
  }

  /** Whether all that was written so far became durable. Waits for as long as the disk does. */
  flushed(): Promise<boolean> {
    return this.#open ? this.#queue.allFlushed() : Promise.resolve(false);
  }

  /** The same for the node's writes alone, which wait behind no caller's. */
  async nodeFlushed(): Promise<boolean> {
    const open = this.#open;
    if (!open || !(await this.#queue.nodeFlushed())) return false;
    // Someone is about to count on these writes, so their loss must not go unnoticed.
    void open.database.witness();
    return true;
  }

  /** The same for all but a caller that has a backlog. */
  modestFlushed(): Promise<boolean> {
    return this.#open ? this.#queue.modestFlushed() : Promise.resolve(false);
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
    this.damage = { what, atMs: Date.now(), count: (this.damage?.count ?? 0) + 1 };
    this.log.error({ damage: what }, 'the store is damaged; what was lost fills again while online');
  }

  /** Throws everything away and starts an empty store, whatever state this one is in. */
  reset(): Promise<void> {
    return this.#inTurn(async () => {
      await this.#erase().catch((error) => this.#fail(error));
      await this.#tryOpen();
    });
  }

  async close(): Promise<void> {
    if (!this.#failure) await this.flushed();
    this.#phase = 'closed';
    await this.#inTurn(() => this.#release());
  }

  #opened(): Open {
    if (!this.#open) throw new StoreError('UNAVAILABLE', this.problem ?? 'the store is closed');
    return this.#open;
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

  #inTurn(step: () => Promise<void>): Promise<void> {
    const result = this.#lifecycle.then(step);
    this.#lifecycle = result.catch(() => {});
    return result;
  }

  async #commit(rows: Rows, bytes: number): Promise<boolean> {
    const open = this.#open;
    for (let retrying = false; open && open === this.#open; retrying = true) {
      try {
        if (retrying) {
          await open.database.checkSpace(bytes);
          await this.#disk.alone(async () => open === this.#open && open.database.reopen());
        }
        await this.#disk.write(() => this.#write(open, rows), bytes);
        this.#recovered();
        this.space.wrote(bytes);
        return true;
      } catch (error) {
        if (open !== this.#open) break;
        const failure = this.#fail(error);
        if (failure.code !== 'DAMAGED') await sleep(RETRY_MS, undefined, { ref: false });
        // The restart is not awaited, because opening the store may itself wait for this commit to end.
        else await this.#release().then(() => void this.#startOver(failure.message));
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

  async #tryOpen(mayErase = true): Promise<void> {
    if (this.#phase !== 'opening') return;
    try {
      const stamp = await checkFormat(this.location);
      this.#open = { ...stamp, database: await Database.open(storeDirectory(this.location)) };
      const { unwritable } = this.#open.database;
      if (unwritable) {
        this.#fail(unwritable);
        // A commit that fails is tried until the disk takes it, and so finds out when that is.
        this.#queue.poke();
      } else this.#recovered();
      for (const client of this.#clients) await client.load();
      if (this.#phase === 'opening') this.#phase = 'ready';
      void this.space.review(!this.#failure);
    } catch (error) {
      await this.#release();
      const failure = this.#fail(error);
      if (failure.code !== 'DAMAGED' || !mayErase) return;
      // LevelDB's own repair can bring back deleted rows, so the store is erased instead.
      this.reportDamage(failure.message);
      await this.#erase().catch((cause) => this.#fail(cause));
      await this.#tryOpen(false);
    }
  }

  async #release(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    if (this.#phase === 'ready') this.#phase = 'opening';
    this.#queue.discard();
    this.space.forget();
    if (open) for (const client of this.#clients) client.clear();
    await open?.database.close().catch(() => {});
  }

  async #erase(): Promise<void> {
    await this.#release();
    for (const client of this.#clients) client.erased?.();
    await eraseStore(this.location);
  }

  #startOver(why: string): Promise<void> {
    this.reportDamage(why);
    return this.reset();
  }

  async #supervise(): Promise<void> {
    while (this.#phase !== 'closed') {
      await sleep(RETRY_MS, undefined, { ref: false });
      if (this.problem && this.#queue.queuedBytes > MAX_QUEUED_BYTES) await this.#inTurn(() => this.#release());
      await this.#inTurn(() => this.#tryOpen());
      // LevelDB would go on writing to files that someone has deleted under it.
      const open = this.#open;
      const gone = (await isMissing(formatFile(this.location))) || (await open?.database.deleted());
      if (gone && open && open === this.#open) await this.#startOver('its files were deleted');
      // Not awaited, because a compaction may take minutes.
      if (this.loaded) void this.space.review(!this.#failure);
      if (this.#failure?.message.includes('space left') && this.space.choked && this.canRefill()) {
        this.log.warn('old data has filled the disk and left no room to compact it, so the cache starts again');
        await this.reset();
      }
    }
  }

  #fail(error: unknown): StoreError {
    const failure = StoreError.from(error);
    if (failure.code !== this.#failure?.code && failure.code !== 'LOCKED' && failure.code !== 'DAMAGED') {
      this.log.error({ code: failure.code, cause: failure.message }, 'the cache is degraded; proxying goes on');
    }
    this.#failure = failure;
    return failure;
  }

  #recovered(): void {
    if (this.#failure) this.log.info('the cache is recording again');
    this.#failure = undefined;
  }
}

function damageAsNothing(error: StoreError): [] {
  if (error.code !== 'DAMAGED') throw error;
  return [];
}
