import type { Backoff } from '../base/backoff.js';
import { Bell } from '../base/bell.js';
import type { WatchEvent } from '../kube/codec.js';
import { ApiError } from './api-error.js';
import type { ListPart, ListWatch } from './list-watch.js';

// The API server ends a watch after the time that it was given. One that goes on much longer has been lost.
const WATCH_GRACE_MS = 30_000;

export type Source = Pick<ListWatch, 'list' | 'watch'>;

/** Where a reflector puts what it reads. */
export interface Sink {
  /** The resourceVersion to watch from. Undefined asks for a new list. */
  resumeFrom(): string | undefined;
  /** Whether a list from the server's watch cache will do, which may be a little behind. */
  takesCachedList?(): boolean;
  replace(list: AsyncIterable<ListPart>): Promise<void>;
  apply(events: readonly WatchEvent[], signal: AbortSignal): Promise<void>;
  /** Asked before each attempt. A number of milliseconds puts the attempt off for that long, or until `wake`. */
  notReadyFor?(): Promise<number | undefined>;
  watching(): void;
  /** Whether the next attempt goes to another source, so that this error is no failure and no reason to wait. */
  triesElsewhere?(error: Error): boolean;
  /** @param error Undefined if the watch ended cleanly, but too soon. */
  failed(error: Error | undefined, failuresInARow: number): void;
}

export interface Pace {
  /** Each watch asks for between this and twice this, so that many nodes do not renew in step. */
  readonly watchSeconds: number;
  /** A watch that lasted this long counts as a success, whatever ended it. */
  readonly steadyMs: number;
  readonly retries: Backoff;
  /** For a refusal that is not likely to pass soon. */
  readonly refusals: Backoff;
}

/** Keeps a sink current by list and watch, as client-go's Reflector does. */
export class Reflector {
  readonly #bell = new Bell();
  readonly #stop = new AbortController();
  #attempt = new AbortController();
  #watch: AbortController | undefined;
  #expired = false;
  #openedMs = Number.POSITIVE_INFINITY;

  constructor(
    private readonly source: Source,
    private readonly sink: Sink,
    private readonly pace: Pace,
  ) {}

  start(): void {
    void this.#run();
  }

  /** Cuts short the wait before the next attempt. */
  wake(): void {
    this.#bell.ring();
  }

  /** Ends the open watch, so that the sink is asked again where to resume. */
  restart(): void {
    this.#watch?.abort();
  }

  /** Ends the list or the watch, and begins again at once, because the source has changed. */
  moveOn(): void {
    this.#attempt.abort();
    this.restart();
  }

  stop(): void {
    this.#stop.abort();
    this.moveOn();
    this.wake();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    const { steadyMs, retries, refusals } = this.pace;
    let failures = 0;
    while (!signal.aborted) {
      this.#attempt = new AbortController();
      const waitMs = await this.sink.notReadyFor?.();
      if (waitMs !== undefined) {
        await this.#pause(waitMs);
        continue;
      }
      const error = await this.#listAndWatch().catch((cause: Error) => cause);
      if (signal.aborted) return;
      if (this.#attempt.signal.aborted || (error && this.sink.triesElsewhere?.(error))) continue;
      const steady = performance.now() - this.#openedMs > steadyMs;
      if (steady) failures = 0;
      if (steady) for (const backoff of [retries, refusals]) backoff.reset();
      if (steady && !error) continue;
      const refused = error instanceof ApiError && error.lasting;
      this.#expired ||= error instanceof ApiError && error.code === 410;
      this.sink.failed(error, refused ? failures : ++failures);
      await this.#pause((refused ? refusals : retries).nextMs());
    }
  }

  async #listAndWatch(): Promise<undefined> {
    const { source, sink } = this;
    const { signal } = this.#attempt;
    this.#openedMs = Number.POSITIVE_INFINITY;
    if (signal.aborted) return;
    if (this.#expired || sink.resumeFrom() === undefined) {
      await sink.replace(source.list(sink.takesCachedList?.() ? '0' : undefined, signal));
      this.#expired = false;
    }
    const resourceVersion = sink.resumeFrom();
    if (signal.aborted || resourceVersion === undefined) return;
    const watch = new AbortController();
    this.#watch = watch;
    const seconds = Math.round(this.pace.watchSeconds * (1 + Math.random()));
    const overdue = setTimeout(() => watch.abort(), seconds * 1000 + WATCH_GRACE_MS).unref();
    try {
      const batches = await source.watch(resourceVersion, seconds, watch.signal);
      this.#openedMs = performance.now();
      sink.watching();
      for await (const events of batches) await sink.apply(events, watch.signal);
    } finally {
      clearTimeout(overdue);
      watch.abort();
    }
  }

  async #pause(ms: number): Promise<void> {
    const timer = setTimeout(this.#bell.ring, ms).unref();
    await this.#bell.wait();
    clearTimeout(timer);
  }
}
