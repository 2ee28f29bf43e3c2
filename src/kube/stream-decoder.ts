// What the list and watch decoders of both encodings are built from.
import { checkSize } from './limits.js';

const NOTHING = Buffer.alloc(0);

/** Collects a value that spans chunks. It doubles as it grows, so the work is linear however small the chunks are. */
export class BoundedBuffer {
  length = 0;
  private store = NOTHING;

  constructor(
    private readonly what: string,
    private readonly limit: number,
  ) {}

  add(bytes: Buffer): void {
    const needed = this.length + bytes.length;
    checkSize(this.what, needed, this.limit);
    if (needed > this.store.length) {
      const larger = Buffer.allocUnsafe(Math.min(this.limit, Math.max(needed, this.store.length * 2)));
      this.store.copy(larger, 0, 0, this.length);
      this.store = larger;
    }
    this.length += bytes.copy(this.store, this.length);
  }

  view(start = 0): Buffer {
    return this.store.subarray(start, this.length);
  }

  /** Everything added and then `last`, leaving this empty. With nothing added, `last` is not copied. */
  finish(last: Buffer): Buffer {
    checkSize(this.what, this.length + last.length, this.limit);
    if (this.length === 0) return last;
    const whole = Buffer.concat([this.view(), last]);
    this.store = NOTHING;
    this.length = 0;
    return whole;
  }
}

/** A decoder that has refused its input keeps refusing, so that a list with a hole in it can never end well. */
export abstract class StrictDecoder<Item, Result> {
  private failure: unknown;

  push(chunk: Buffer): Item[] {
    if (this.failure) throw this.failure;
    try {
      return this.read(chunk);
    } catch (error) {
      this.failure = error;
      throw error;
    }
  }

  end(): Result {
    if (this.failure) throw this.failure;
    return this.finish();
  }

  protected abstract read(chunk: Buffer): Item[];
  protected abstract finish(): Result;
}
