import { getHeapStatistics } from 'node:v8';
import { MIB } from '../../base/sizes.js';

const ALLOWED_BYTES = 12 * MIB;
// V8 begins a collection when memory outside its heap has grown by this much. It has no setting for that.
const V8_THRESHOLD_BYTES = 64 * MIB;
const CHECK_MS = 10;

/** Buffers that have passed through the hub are freed only by a collection, for which V8 by itself waits too long. */
export class Garbage {
  #leastBytes = Number.POSITIVE_INFINITY;
  #checkedMs = 0;

  /** Call it while bodies are passing. */
  check(): void {
    const nowMs = performance.now();
    if (nowMs - this.#checkedMs < CHECK_MS) return;
    this.#checkedMs = nowMs;
    const bytes = getHeapStatistics().external_memory;
    this.#leastBytes = Math.min(this.#leastBytes, bytes);
    if (bytes - this.#leastBytes < ALLOWED_BYTES) return;
    this.#leastBytes = Number.POSITIVE_INFINITY;
    // Pages that are never touched take no memory. The collection that this starts runs in small steps, where one that
    // is called for would stop the hub until it had ended.
    void new ArrayBuffer(V8_THRESHOLD_BYTES - ALLOWED_BYTES);
  }
}
