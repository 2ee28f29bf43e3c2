import type { Clock } from '../../../src/upstream/clock.js';

/** A clock that stands still until a test moves it, so that a pause of the test's process changes no outcome. */
export class ManualClock implements Clock {
  #nowMs = 0;
  readonly #timers = new Set<{ dueMs: number; task: () => void }>();

  now(): number {
    return this.#nowMs;
  }

  after(ms: number, task: () => void): () => void {
    const timer = { dueMs: this.#nowMs + ms, task };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  /** Runs every timer that falls due, in order. No I/O happens meanwhile. */
  advance(ms: number): void {
    const endMs = this.#nowMs + ms;
    for (;;) {
      const [next] = [...this.#timers].sort((a, b) => a.dueMs - b.dueMs);
      if (!next || next.dueMs > endMs) break;
      this.#timers.delete(next);
      this.#nowMs = next.dueMs;
      next.task();
    }
    this.#nowMs = endMs;
  }

  /** Advances a millisecond at a time until `done`, and returns how long that took. No I/O happens meanwhile. */
  advanceUntil(done: () => boolean, limitMs = 60_000): number {
    let ms = 0;
    for (; !done(); ms++) {
      if (ms === limitMs) throw new Error(`${done} is still false after ${limitMs} ms`);
      this.advance(1);
    }
    return ms;
  }
}
