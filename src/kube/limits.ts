import { WireError } from './codec.js';

/** One list item or watch event. etcd stores 1.5 MiB by default, and JSON with its escapes is several times that. */
export const MAX_ITEM_BYTES = 16 * 1024 * 1024;

/** Everything in a list but its items. */
export const MAX_ENVELOPE_BYTES = 1024 * 1024;

/** The depth at which Go's JSON decoder gives up, so no API server holds anything deeper. */
export const MAX_JSON_DEPTH = 10_000;

/** A protobuf list states its length first, and protobuf allows no message above 2 GiB. Lists are never buffered. */
export const MAX_PROTOBUF_LIST_BYTES = 2 ** 31 - 1;

export function checkSize(what: string, bytes: number, limit: number): void {
  if (bytes > limit) throw new WireError('TOO_LARGE', `${what} of ${bytes} bytes is above the limit of ${limit}`);
}

export function checkDepth(depth: number): void {
  if (depth > MAX_JSON_DEPTH) throw new WireError('TOO_LARGE', `JSON is nested deeper than ${MAX_JSON_DEPTH} levels`);
}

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
