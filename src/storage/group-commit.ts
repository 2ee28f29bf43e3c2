import { setTimeout as sleep } from 'node:timers/promises';
import { Budget, type Claim, type Holder, THE_NODE } from '../base/budget.js';
import { KIB, MIB } from '../base/sizes.js';
import type { Rows } from './database.js';

// Small writes share an fsync with their neighbours, and are still durable well within a second.
const COMMIT_INTERVAL_MS = 100;
// This is also the most that a write of the node's waits behind, but for a single row that is larger.
const GROUP_BYTES = 512 * KIB;
const ROW_OVERHEAD_BYTES = 64;
// Bulk writers wait at the first limits; at the second nothing more is recorded until the disk catches up.
const CROWDED_BYTES = { node: 2 * MIB, oneCaller: MIB };
const FULL_BYTES = { node: 16 * MIB, oneCaller: 6 * MIB, allCallers: 8 * MIB };
// After a burst, callers get this part of the disk's time. LevelDB needs several times as much again to compact it.
const CALLERS_PART = 1 / 5;
const CALLERS_BURST_MS = 3000;
// A busy feed always has something to write. After this many commits of the node's, callers join the next.
const MOST_PASSED_OVER = 2;

class Group {
  readonly rows = new Map<string, Buffer | undefined>();
  bytes = 0;
  /** It is full or being written, so later rows go into the next. */
  closed = false;
  settle: (durable: boolean) => void = () => {};
  readonly done = new Promise<boolean>((resolve) => {
    this.settle = resolve;
  });

  constructor(
    readonly holder: Holder,
    readonly claim: Claim,
  ) {}
}

/**
 * Writes that are readable at once, and reach the disk as whole groups. Each holder's are in order, so one key must
 * keep to one holder. The node's go first, and callers take turns in the time that is left.
 */
export class GroupCommit {
  // Oldest first. A group stays until it is durable.
  readonly #queues = new Map<Holder, Group[]>();
  readonly #queued = new Budget(FULL_BYTES);
  #running = false;
  #nodeWaits = false;
  #draining = false;
  #passedOver = 0;
  #credit = { ms: CALLERS_BURST_MS, atMs: performance.now() };
  #wake: (() => void) | undefined;

  /** @param commit Writes some groups as one, retrying as needed. Resolves to false if it gave up. */
  constructor(private readonly commit: (rows: Rows, bytes: number) => Promise<boolean>) {}

  get queuedBytes(): number {
    return this.#queued.heldBy(THE_NODE) + this.#queued.heldByCallers;
  }

  isFull(holder: Holder): boolean {
    return !this.#queued.hasRoom(holder, 1);
  }

  isCrowded(holder: Holder): boolean {
    return this.#queued.heldBy(holder) >= (holder === THE_NODE ? CROWDED_BYTES.node : CROWDED_BYTES.oneCaller);
  }

  set(holder: Holder, key: string, value: Buffer | undefined): void {
    const group = this.#filling(holder);
    const bytes = key.length + (value?.length ?? 0) + ROW_OVERHEAD_BYTES;
    group.rows.set(key, value);
    group.claim.force(bytes);
    group.bytes += bytes;
    // Not at once, since all the writes of one synchronous change must land in the same group.
    if (group.bytes >= GROUP_BYTES && group.bytes - bytes < GROUP_BYTES) queueMicrotask(() => this.#close(group));
  }

  /** Makes sure that a commit is tried, even if nothing is set. */
  poke(): void {
    this.#filling(THE_NODE);
  }

  /** The queued rows, newest first. Where none of them has a key, the disk has its newest value. */
  pending(): Rows[] {
    const callers = [...this.#queues].flatMap(([holder, queue]) => (holder === THE_NODE ? [] : queue));
    return [...(this.#queues.get(THE_NODE) ?? []), ...callers].map(({ rows }) => rows).reverse();
  }

  /** Whether all that the node has set so far became durable. */
  nodeFlushed(): Promise<boolean> {
    const last = this.#queues.get(THE_NODE)?.at(-1);
    if (last && !last.closed) this.#nodeWaits = true;
    this.#wake?.();
    return last?.done ?? Promise.resolve(true);
  }

  /** The same for everyone but a caller with a backlog, which must not hold up the rest. */
  async modestFlushed(): Promise<boolean> {
    const modest = [...this.#queues].flatMap(([holder, queue]) => (this.isCrowded(holder) ? [] : queue));
    return (await Promise.all([this.nodeFlushed(), ...modest.map(({ done }) => done)])).every(Boolean);
  }

  /** The same for everyone. Until the queue is empty, callers are not held to their part. */
  async allFlushed(): Promise<boolean> {
    this.#draining = this.#running;
    this.#wake?.();
    const groups = [...this.#queues.values()].flat();
    return (await Promise.all(groups.map(({ done }) => done))).every(Boolean);
  }

  /** Resolves when the disk has taken this holder's oldest group. */
  progress(holder: Holder): Promise<unknown> {
    return this.#queues.get(holder)?.[0]?.done ?? sleep(0);
  }

  discard(): void {
    for (const group of [...this.#queues.values()].flat()) this.#finish(group, false);
  }

  #filling(holder: Holder): Group {
    const queue = this.#queues.get(holder) ?? [];
    const last = queue.at(-1);
    if (last && !last.closed) return last;
    const group = new Group(holder, this.#queued.claim(holder));
    queue.push(group);
    this.#queues.set(holder, queue);
    if (!this.#running) void this.#run();
    return group;
  }

  #close(group: Group): void {
    group.closed = true;
    if (group.holder === THE_NODE) this.#nodeWaits = true;
    this.#wake?.();
  }

  #finish(group: Group, durable: boolean): void {
    const rest = this.#queues.get(group.holder)?.filter((other) => other !== group) ?? [];
    // It goes to the end of the map, so that the other holders come first next time.
    this.#queues.delete(group.holder);
    if (rest.length > 0) this.#queues.set(group.holder, rest);
    group.claim.release();
    group.settle(durable);
  }

  get #creditMs(): number {
    const { ms, atMs } = this.#credit;
    return Math.min(CALLERS_BURST_MS, ms + (performance.now() - atMs) * CALLERS_PART);
  }

  #next(): Group[] {
    this.#nodeWaits = false;
    const own = this.#queues.get(THE_NODE);
    const groups = [...(own ?? [])];
    const callersWait = this.#queues.size > (own ? 1 : 0) && (this.#creditMs >= 0 || this.#draining);
    if (!callersWait || (own && ++this.#passedOver <= MOST_PASSED_OVER)) return groups;
    this.#passedOver = 0;
    let bytes = 0;
    for (const [holder, [first]] of this.#queues) {
      if (holder === THE_NODE || !first || bytes >= GROUP_BYTES) continue;
      groups.push(first);
      bytes += first.bytes;
    }
    return groups;
  }

  async #write(groups: readonly Group[]): Promise<void> {
    for (const group of groups) group.closed = true;
    const [first] = groups;
    if (!first) return;
    const rows = groups.length === 1 ? first.rows : new Map(groups.flatMap((group) => [...group.rows]));
    const bytes = groups.reduce((sum, group) => sum + group.bytes, 0);
    const [creditMs, startedMs] = [this.#creditMs, performance.now()];
    const durable = await this.commit(rows, bytes);
    if (groups.at(-1)?.holder !== THE_NODE) {
      // A disk that has failed for an hour is no debt of theirs.
      const tookMs = Math.min(performance.now() - startedMs, CALLERS_BURST_MS);
      this.#credit = { ms: creditMs - tookMs * (1 - CALLERS_PART), atMs: performance.now() };
    }
    for (const group of groups) this.#finish(group, durable);
  }

  /** Waits until `untilMs`, or until some commit is due sooner. */
  async #rest(untilMs: number): Promise<void> {
    while (!this.#nodeWaits && !this.#draining) {
      const backlog = [...this.#queues.values()].some(([first]) => first?.closed);
      const leftMs = untilMs - performance.now();
      const ms = backlog ? Math.min(leftMs, -this.#creditMs / CALLERS_PART) : leftMs;
      if (ms <= 0) return;
      // An AbortSignal would be too slow: each abort builds an exception.
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
        timer = setTimeout(resolve, Math.ceil(ms));
      });
      this.#wake = undefined;
      clearTimeout(timer);
    }
  }

  async #run(): Promise<void> {
    this.#running = true;
    // Waits a tick, so that all the writes of one synchronous change land in the same group.
    await sleep(0);
    while (this.#queues.size > 0) {
      // Also before the first, since one event is often recorded in several places, and each commit wears a page.
      await this.#rest(performance.now() + COMMIT_INTERVAL_MS);
      await this.#write(this.#next());
    }
    this.#running = this.#draining = false;
  }
}
