import { KIB } from '../base/sizes.js';
import type { Value } from './sealing.js';

const BYTES = { least: 2 * KIB, most: 32 * KIB };
const PER_SECOND = 4;

/**
 * Chooses the values to deflate. LevelDB compresses its tables but not its log, which is most of what a quiet node
 * writes: its Node, a few times over, at each heartbeat. A busy hub has better uses for its processor.
 */
export class Deflation {
  #sinceMs = Number.NEGATIVE_INFINITY;
  #count = 0;

  takes(value: Value): boolean {
    if (!Buffer.isBuffer(value) || value.length < BYTES.least || value.length > BYTES.most) return false;
    const nowMs = performance.now();
    if (nowMs - this.#sinceMs >= 1000) [this.#sinceMs, this.#count] = [nowMs, 0];
    return this.#count++ < PER_SECOND;
  }
}
