import { randomBytes } from 'node:crypto';
import { constants } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Level } from 'level';
import { isMissing, readIfPresent } from '../base/files.js';
import { makeStandIn, removeStandIns } from './stand-in.js';
import { StoreError } from './store-error.js';

const COMMIT = 'commit/';
const COUNT_DIGITS = 15;
// The witness costs a page, as a small commit does. So commits that nobody waits for are witnessed only this often.
const WITNESS_EVERY_MS = 10 * 60_000;
const SCAN_ROWS = 1000;
const SCAN_BYTES = 512 * 1024;
// When it opens, LevelDB copies its log, which grows to about 4 MiB, into a table file.
const SPACE_TO_REOPEN_BYTES = 5 * 1024 * 1024;

/** In Node, `level` is classic-level, which has these methods although the shared type does not declare them. */
interface Classic extends Level<string, Buffer> {
  approximateSize(start: string, end: string): Promise<number>;
  compactRange(start: string, end: string): Promise<void>;
  /** What every abstract-level store implements for `batch`. It takes keys and values as they are. */
  _batch(operations: object[], options: { sync: boolean }): Promise<void>;
}

// Values are read in key order, so the block cache need only keep a block until its last value has been read. LevelDB
// maps each open table into memory, and keeps no fewer open than this.
const TUNING = { cacheSize: 512 * 1024, blockSize: 16 * 1024, maxOpenFiles: 74 };

export const levelDirectory = (directory: string): string => join(directory, 'db');

const witnessFile = (directory: string): string => join(directory, 'commits');

/** Sealed values by key; `undefined` deletes. */
export type Rows = ReadonlyMap<string, Buffer | undefined>;

/**
 * LevelDB, made to notice lost commits. It skips a damaged part of its log in silence, which would leave an older
 * or a mixed state. So each commit replaces the previous commit's numbered row, and the number is also written to a
 * witness file outside the database. A commit lost in the middle leaves two numbered rows. Commits lost at the end
 * leave a number below the one in the witness file.
 */
export class Database {
  /** Why it could be opened only to be read, if so. `reopen` tries again. */
  unwritable: StoreError | undefined;
  // Set by `#open`, before anything else can run.
  #level!: Classic;
  #commits = 0;
  #witnessed = 0;
  #witnessedAtMs = Number.NEGATIVE_INFINITY;
  #witnessing = Promise.resolve();

  private constructor(private readonly directory: string) {}

  static async open(directory: string): Promise<Database> {
    const witnessed = Number((await readIfPresent(witnessFile(directory)))?.toString()) || 0;
    const database = new Database(directory);
    try {
      // Without CURRENT, LevelDB would make a new database of its log alone, and delete the tables.
      await database.#open(witnessed === 0);
      await database.#checkCommits(witnessed);
      return database;
    } catch (error) {
      await database.close();
      throw StoreError.from(error);
    }
  }

  async #open(createIfMissing: boolean): Promise<void> {
    const real = levelDirectory(this.directory);
    try {
      await this.#openAt(real, createIfMissing);
      this.unwritable = undefined;
    } catch (error) {
      const failure = StoreError.from(error);
      if (failure.code !== 'UNAVAILABLE') throw failure;
      this.unwritable = failure;
      await makeStandIn(real)
        .then((standIn) => this.#openAt(standIn, false))
        .catch(() => Promise.reject(failure));
    }
  }

  #openAt(path: string, createIfMissing: boolean): Promise<void> {
    this.#level = new Level<string, Buffer>(path, { valueEncoding: 'buffer', createIfMissing, ...TUNING }) as Classic;
    return this.#level.open();
  }

  async #checkCommits(witnessed: number): Promise<void> {
    const rows = await this.#level.keys({ gt: COMMIT, lt: `${COMMIT}\uffff` }).all();
    const commits = Number(rows[0]?.slice(COMMIT.length) ?? 0);
    if (rows.length > 1 || !Number.isInteger(commits) || commits < witnessed) {
      throw new StoreError('DAMAGED', 'the database has lost commits that it had confirmed');
    }
    this.#commits = this.#witnessed = commits;
  }

  deleted(): Promise<boolean> {
    return isMissing(join(levelDirectory(this.directory), 'CURRENT'));
  }

  /** Atomic and fsynced. After a failure, `reopen` and pass the same rows again. */
  async commit(rows: Rows): Promise<void> {
    if (this.unwritable) throw this.unwritable;
    // Not a chained batch, whose copy of the rows would stay in memory until the garbage collector came by.
    const write = ([key, value]: [string, Buffer | undefined]) =>
      value ? ({ type: 'put', key, value } as const) : ({ type: 'del', key } as const);
    const number: Rows = new Map([
      [`${COMMIT}${this.#commits}`, undefined],
      [`${COMMIT}${this.#commits + 1}`, Buffer.alloc(1)],
    ]);
    if (this.#level.status !== 'open') throw new StoreError('UNAVAILABLE', 'the database is not open');
    // `batch` would copy each row's description twice more, which takes longer than LevelDB takes to write it.
    await this.#level._batch([...rows, ...number].map(write), { sync: true });
    this.#commits++;
    if (performance.now() - this.#witnessedAtMs >= WITNESS_EVERY_MS) await this.witness();
  }

  /** Never rejects. The file is not synced. If it lags, it can miss a loss but never reports a false one. */
  witness(): Promise<void> {
    if (this.#witnessed === this.#commits) return this.#witnessing;
    [this.#witnessed, this.#witnessedAtMs] = [this.#commits, performance.now()];
    const count = String(this.#commits).padStart(COUNT_DIGITS, '0');
    const write = () => writeFile(witnessFile(this.directory), count, { flag: constants.O_WRONLY | constants.O_CREAT });
    this.#witnessing = this.#witnessing.then(write).catch(() => {});
    return this.#witnessing;
  }

  /** Merges the tables, which drops what was overwritten or deleted. */
  compact(): Promise<void> {
    return this.#level.compactRange('\0', '\uffff');
  }

  /** Rejects if the disk has too little room for `reopen` and a commit of this size. */
  async checkSpace(bytes: number): Promise<void> {
    const probe = join(this.directory, 'probe');
    await writeFile(probe, randomBytes(bytes + SPACE_TO_REOPEN_BYTES)).finally(() => rm(probe, { force: true }));
  }

  /** LevelDB refuses every write after a failed one, until it is opened again. */
  async reopen(): Promise<void> {
    await this.close();
    await this.#open(false);
  }

  async getMany(keys: string[]): Promise<(Buffer | undefined)[]> {
    await this.#unlocked();
    return this.#level.getMany(keys);
  }

  /** The next rows under `prefix` that follow the key `after`; none at the end. */
  async page(prefix: string, after: string, values: boolean, rows = SCAN_ROWS): Promise<[string, Buffer][]> {
    await this.#unlocked();
    const range = { gt: after, lt: `${prefix}\uffff`, values, highWaterMarkBytes: SCAN_BYTES };
    const iterator = this.#level.iterator(range);
    return iterator.nextv(rows).finally(() => iterator.close());
  }

  async close(): Promise<void> {
    // While the lock is still held. Afterwards the folder may be another store's.
    await this.witness();
    await this.#level.close();
    await this.#witnessing;
    this.#witnessed = this.#commits;
    if (this.unwritable) await removeStandIns(levelDirectory(this.directory)).catch(() => {});
  }

  /**
   * A read starts by taking LevelDB's lock on the main thread, and LevelDB holds that lock while it creates a file.
   * On a stalled disk that would stop the whole hub. This call waits for the same lock in the thread pool.
   */
  #unlocked(): Promise<unknown> {
    return this.#level.approximateSize('\0', '\0');
  }
}
