import { setTimeout as sleep } from 'node:timers/promises';

const BURST_MS = 100;

/** Holds all that is done for neighbours to one rate, so that the hub has time left for its own node. */
export class Pace {
  #paidUntilMs = 0;

  constructor(private readonly bytesPerSecond: number) {}

  /** A stage for `pipeline`. */
  readonly stage = (chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> => this.#paced(chunks);

  async *#paced(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      const nowMs = performance.now();
      const waitMs = this.#paidUntilMs - nowMs;
      this.#paidUntilMs = Math.max(nowMs, this.#paidUntilMs) + (1000 * chunk.length) / this.bytesPerSecond;
      if (waitMs > BURST_MS) await sleep(waitMs, undefined, { ref: false });
      yield chunk;
    }
  }
}
