import { setTimeout as sleep } from 'node:timers/promises';
import type { Rows } from './database.js';

// Small writes share an fsync with their neighbours, and are still durable well within a second.
const COMMIT_INTERVAL_MS = 100;
const COMMIT_AT_BYTES = 1024 * 1024;
const ROW_OVERHEAD_BYTES = 64;

class Group {
  readonly rows = new Map<string, Buffer | undefined>();
  bytes = 0;
  settle: (durable: boolean) => void = () => {};
  readonly done = new Promise<boolean>((resolve) => {
    this.settle = resolve;
  });
}

/** Writes that are readable at once and reach the disk in order, as whole groups. */
export class GroupCommit {
  #filling = new Group();
  #writing: Group | undefined;
  #running = false;
  #hurried = false;
  #wake: (() => void) | undefined;

  /** @param commit Writes one group, retrying as needed. Resolves to false if it gave up. */
  constructor(private readonly commit: (rows: Rows, bytes: number) => Promise<boolean>) {}

  get queuedBytes(): number {
    return this.#filling.bytes;
  }

  set(key: string, value: Buffer | undefined): void {
    this.#filling.rows.set(key, value);
    this.#filling.bytes += key.length + (value?.length ?? 0) + ROW_OVERHEAD_BYTES;
    if (this.#filling.bytes >= COMMIT_AT_BYTES) this.#hurry();
    if (!this.#running) void this.#run();
  }

  /** The queued group that has the newest value of `key`. Undefined if the disk has the newest. */
  holding(key: string): Rows | undefined {
    if (this.#filling.rows.has(key)) return this.#filling.rows;
    return this.#writing?.rows.has(key) ? this.#writing.rows : undefined;
  }

  /** Whether all that was set so far became durable. */
  flushed(): Promise<boolean> {
    if (this.#filling.rows.size === 0) return this.#writing?.done ?? Promise.resolve(true);
    this.#hurry();
    return this.#filling.done;
  }

  /** Resolves when the disk has taken the group that it is busy with. */
  progress(): Promise<unknown> {
    return this.#writing?.done ?? sleep(0);
  }

  discard(): void {
    this.#filling.settle(false);
    this.#filling = new Group();
    this.#writing = undefined;
  }

  // An AbortSignal would be too slow: each abort builds an exception, and this runs for every row of a long list.
  #hurry(): void {
    this.#hurried = true;
    this.#wake?.();
  }

  async #rest(): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      timer = setTimeout(resolve, COMMIT_INTERVAL_MS);
    });
    this.#wake = undefined;
    clearTimeout(timer);
  }

  async #run(): Promise<void> {
    this.#running = true;
    // Waits a tick, so that all the writes of one synchronous change land in the same group.
    await sleep(0);
    while (this.#filling.rows.size > 0) {
      const group = this.#filling;
      this.#writing = group;
      this.#filling = new Group();
      this.#hurried = false;
      const durable = await this.commit(group.rows, group.bytes);
      this.#writing = undefined;
      group.settle(durable);
      if (!this.#hurried) await this.#rest();
    }
    this.#running = false;
  }
}
