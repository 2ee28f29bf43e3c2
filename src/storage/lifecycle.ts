import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { isMissing } from '../base/files.js';
import { Database } from './database.js';
import type { DiskSpace } from './disk-space.js';
import type { DiskWork } from './disk-work.js';
import { checkFormat, eraseStore, formatFile, type StoreLocation, storeDirectory } from './format.js';
import type { GroupCommit } from './group-commit.js';
import type { Sealer } from './sealing.js';
import { StoreError } from './store-error.js';

// Deletions and small records are always queued. If a failing disk lets the queue grow past this, the store drops
// the queue and reloads from the disk.
const MAX_QUEUED_BYTES = 64 * 1024 * 1024;
export const RETRY_MS = 2000;

export interface Open {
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

/** Opens the store, keeps trying when it cannot, and starts it again when it is damaged or deleted. */
export class Lifecycle {
  current: Open | undefined;
  phase: 'opening' | 'ready' | 'closed' = 'opening';
  failure: StoreError | undefined;
  /** The latest damage found since start, and how often there was some. */
  damage: { readonly what: string; readonly atMs: number; readonly count: number } | undefined;
  readonly clients: StoreClient[] = [];
  #turns: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly location: StoreLocation,
    private readonly log: Logger,
    private readonly canRefill: () => boolean,
    private readonly queue: GroupCommit,
    private readonly space: DiskSpace,
    private readonly disk: DiskWork,
  ) {}

  async open(): Promise<void> {
    await this.#inTurn(() => this.#tryOpen());
    if (this.failure?.code === 'LOCKED') throw this.failure;
    void this.#supervise();
  }

  reportDamage(what: string): void {
    this.damage = { what, atMs: Date.now(), count: (this.damage?.count ?? 0) + 1 };
    this.log.error({ damage: what }, 'the store is damaged; what was lost fills again while online');
  }

  reset(): Promise<void> {
    return this.#inTurn(async () => {
      await this.#erase().catch((error) => this.fail(error));
      await this.#tryOpen();
    });
  }

  async close(): Promise<void> {
    this.phase = 'closed';
    await this.#inTurn(() => this.#release());
  }

  /** The restart is not awaited, because opening the store may itself wait for the commit that found the damage. */
  async damaged(why: string): Promise<void> {
    await this.#release();
    void this.#startOver(why);
  }

  #inTurn(step: () => Promise<void>): Promise<void> {
    const result = this.#turns.then(step);
    this.#turns = result.catch(() => {});
    return result;
  }

  async #tryOpen(mayErase = true): Promise<void> {
    if (this.phase !== 'opening') return;
    try {
      const stamp = await checkFormat(this.location);
      this.current = { ...stamp, database: await Database.open(storeDirectory(this.location)) };
      const { unwritable } = this.current.database;
      if (unwritable) {
        this.fail(unwritable);
        // A commit that fails is tried until the disk takes it, and so finds out when that is.
        this.queue.poke();
      } else this.recovered();
      for (const client of this.clients) await client.load();
      if (this.phase === 'opening') this.phase = 'ready';
      void this.space.review(!this.failure);
    } catch (error) {
      await this.#release();
      const failure = this.fail(error);
      if (failure.code !== 'DAMAGED' || !mayErase) return;
      // LevelDB's own repair can bring back deleted rows, so the store is erased instead.
      this.reportDamage(failure.message);
      await this.#erase().catch((cause) => this.fail(cause));
      await this.#tryOpen(false);
    }
  }

  async #release(): Promise<void> {
    const open = this.current;
    this.current = undefined;
    if (this.phase === 'ready') this.phase = 'opening';
    this.queue.discard();
    this.space.forget();
    if (open) for (const client of this.clients) client.clear();
    await open?.database.close().catch(() => {});
  }

  async #erase(): Promise<void> {
    await this.#release();
    for (const client of this.clients) client.erased?.();
    await eraseStore(this.location);
  }

  #startOver(why: string): Promise<void> {
    this.reportDamage(why);
    return this.reset();
  }

  async #supervise(): Promise<void> {
    while (this.phase !== 'closed') {
      await sleep(RETRY_MS, undefined, { ref: false });
      if ((this.failure || this.phase !== 'ready' || this.disk.stall) && this.queue.queuedBytes > MAX_QUEUED_BYTES)
        await this.#inTurn(() => this.#release());
      await this.#inTurn(() => this.#tryOpen());
      // LevelDB would go on writing to files that someone has deleted under it.
      const open = this.current;
      const gone = (await isMissing(formatFile(this.location))) || (await open?.database.deleted());
      if (gone && open && open === this.current) await this.#startOver('its files were deleted');
      // Not awaited, because a compaction may take minutes.
      if (this.phase === 'ready') void this.space.review(!this.failure);
      if (this.failure?.diskFull && this.space.choked && this.canRefill()) {
        this.log.warn('old data has filled the disk and left no room to compact it, so the cache starts again');
        await this.reset();
      }
    }
  }

  fail(error: unknown): StoreError {
    const failure = StoreError.from(error);
    if (failure.code !== this.failure?.code && failure.code !== 'LOCKED' && failure.code !== 'DAMAGED') {
      this.log.error({ code: failure.code, cause: failure.message }, 'the cache is degraded; proxying goes on');
    }
    this.failure = failure;
    return failure;
  }

  recovered(): void {
    if (this.failure) this.log.info('the cache is recording again');
    this.failure = undefined;
  }
}
