import { readdir, stat, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { MIB } from '../base/sizes.js';

// Callers' writes stop when the files reach this multiple of what the cache may hold, and LevelDB's two logs.
const FILES_PER_BYTE = 1.5;
const LOGS_BYTES = 8 * MIB;
// A compaction writes its new tables before it deletes the old ones. LevelDB takes at most about this much at once.
const LARGEST_COMPACTION_BYTES = 64 * MIB;
// Compacting starts while callers still have this much room, so that they seldom have to stop.
const LOW_BYTES = 4 * MIB;
const MEASURE_AFTER_BYTES = MIB;
const MEASURE_AFTER_PART = 1 / 16;
// Compacting rewrites everything. It must win back a fair part of that, or it would only wear the disk.
const WORTHWHILE_PART = 1 / 8;

export interface Contents {
  /** What the cache may hold. */
  readonly limitBytes: number;
  /** What it does hold. */
  readonly bytes: number;
}

const mebibytes = (bytes: number): string => `${Math.round(bytes / MIB)} MiB`;

/** Keeps the database's files within bounds, and keeps callers out of the room that the node and a compaction need. */
export class DiskSpace {
  #measured: { files: number; free: number; total: number } | undefined;
  #writtenSince = 0;
  /** The contents and the waste, as of the last compaction. What has been written since is one or the other. */
  #accounted: number | undefined;
  #reviewing = false;

  constructor(
    private readonly directory: string,
    private readonly contents: () => Contents,
    private readonly compact: () => Promise<void>,
  ) {}

  get fileBytes(): number | undefined {
    return this.#measured?.files;
  }

  /** How much more callers may write. Each byte takes room once for itself, and once more to be compacted. */
  get headroom(): number {
    if (!this.#measured) return Number.POSITIVE_INFINITY;
    const { files, free } = this.#measured;
    const { limitBytes, bytes } = this.contents();
    const allowed = Math.max(limitBytes, bytes) * FILES_PER_BYTE + LOGS_BYTES;
    return Math.min(allowed - files, (free - this.#reserve) / 2) - this.#writtenSince;
  }

  /** Whether there is known to be room for writes that can wait. */
  get roomy(): boolean {
    return this.#measured !== undefined && this.headroom >= LOW_BYTES;
  }

  /** Why callers' replies are not being recorded, if that will not pass by itself. */
  get problem(): string | undefined {
    if (!this.#measured || this.#measured.free > this.#reserve || this.#worthCompacting) return undefined;
    const [free, reserve] = [this.#measured.free, this.#reserve].map(mebibytes);
    return `pods' replies are not being recorded: the disk has ${free} free, and the hub keeps ${reserve} for the node`;
  }

  /** Whether it is the store's own waste that has filled the disk. */
  get choked(): boolean {
    const { files = 0, total = 0 } = this.#measured ?? {};
    return files > total / 2 && files > this.contents().bytes + LOGS_BYTES;
  }

  wrote(bytes: number): void {
    this.#writtenSince += bytes;
    if (this.#accounted !== undefined) this.#accounted += bytes;
    // Measuring looks at every file, so it is done less often while there is much room.
    const part = this.#measured ? this.headroom * MEASURE_AFTER_PART : 0;
    if (this.#writtenSince >= Math.max(MEASURE_AFTER_BYTES, part)) void this.review(true);
  }

  /** The files are gone, or are not known. */
  forget(): void {
    this.#measured = this.#accounted = undefined;
  }

  /** Measures, and compacts if room is short. Never rejects. */
  async review(mayCompact: boolean): Promise<void> {
    if (this.#reviewing) return;
    this.#reviewing = true;
    try {
      await this.#measure();
      if (!mayCompact || this.headroom >= LOW_BYTES || !this.#worthCompacting) return;
      this.#accounted = this.contents().bytes;
      await this.compact();
      await this.#measure(true);
    } catch {
      // The next commit meets the same failure, and reports it.
    } finally {
      this.#reviewing = false;
    }
  }

  get #reserve(): number {
    return Math.min(this.#measured?.files ?? 0, LARGEST_COMPACTION_BYTES) + LOGS_BYTES;
  }

  get #worthCompacting(): boolean {
    const { files = 0, free = 0 } = this.#measured ?? {};
    const { bytes } = this.contents();
    // One that ran out of room would make LevelDB refuse the node's writes too.
    const fits = free >= Math.min(bytes, files, LARGEST_COMPACTION_BYTES) + LOGS_BYTES / 2;
    return fits && (this.#accounted ?? 0) - bytes >= Math.max(MEASURE_AFTER_BYTES, files * WORTHWHILE_PART);
  }

  async #measure(compacted = false): Promise<void> {
    const written = this.#writtenSince;
    const { bavail, blocks, bsize } = await statfs(this.directory);
    // A quiet hub looks only at what others have left free, since a large store has hundreds of files.
    const known = compacted || written >= MEASURE_AFTER_BYTES || this.headroom <= 0 ? undefined : this.#measured;
    const files = known?.files ?? (await this.#sizeOfFiles());
    this.#measured = { files, free: bavail * bsize, total: blocks * bsize };
    if (!known) this.#writtenSince -= written;
    this.#accounted ??= files;
  }

  async #sizeOfFiles(): Promise<number> {
    let bytes = 0;
    for (const name of await readdir(this.directory)) {
      // LevelDB may delete a file at any moment.
      bytes += (await stat(join(this.directory, name)).catch(() => undefined))?.size ?? 0;
    }
    return bytes;
  }
}
