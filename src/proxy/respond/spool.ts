import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { KIB, MIB } from '../../base/sizes.js';
import { Refusal } from '../../kube/status.js';
import type { Quota } from '../shares/quota.js';

const BLOCK_BYTES = 128 * KIB;
// Most lists end before this. The rest of a longer one is deflated, which leaves a tenth or so of Kubernetes objects.
const PLAIN_BYTES = 6 * MIB;

/** A body that must be whole before it is sent. It is kept in memory, so that it needs no writable disk. */
export class Spool {
  readonly #blocks: { readonly bytes: Buffer; readonly deflated: boolean }[] = [];
  #parts: Buffer[] = [];
  #partBytes = 0;
  #heldBytes = 0;

  constructor(private readonly quota: Quota) {}

  async add(parts: readonly Buffer[]): Promise<void> {
    for (const part of parts) {
      this.#parts.push(part);
      this.#partBytes += part.length;
    }
    if (this.#partBytes < BLOCK_BYTES) return;
    const plain = Buffer.concat(this.#parts.splice(0));
    const deflated = this.#heldBytes >= PLAIN_BYTES;
    // Copied, because zlib returns a part of a larger buffer.
    const bytes = deflated ? Buffer.from(deflateRawSync(plain, { level: 1 })) : plain;
    this.#blocks.push({ bytes, deflated });
    this.#partBytes = 0;
    this.#heldBytes += bytes.length;
    if (this.#heldBytes > this.quota.spoolBytes) {
      const cure = 'ask for JSON, use "limit", or raise --pod-memory';
      throw new Refusal(503, `this list is too large for holdfast to filter as protobuf; ${cure}`);
    }
    await this.quota.hold(bytes.length);
  }

  /** Gives up each block as it is read. */
  *take(): Generator<readonly Buffer[]> {
    for (let block = this.#blocks.shift(); block; block = this.#blocks.shift()) {
      yield [block.deflated ? inflateRawSync(block.bytes) : block.bytes];
    }
    yield this.#parts.splice(0);
  }
}
