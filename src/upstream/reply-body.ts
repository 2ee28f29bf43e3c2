const BUFFER_BYTES = 64 * 1024;
const DONE = { done: true, value: undefined } as const;
const DESTROYED = new Error('the reply is no longer read');

export interface BodySource {
  resume(): void;
  cancel(): void;
}

/** A reply's body, for one reader. It does the work of a `Readable` at a small part of the cost for each request. */
export class ReplyBody implements AsyncIterableIterator<Buffer> {
  #chunks: Buffer[] = [];
  #bytes = 0;
  #outcome: 'whole' | Error | undefined;
  #wake: (() => void) | undefined;

  /** @param batches Gather all that one read of the socket brings, so that a busy watch is handled in runs of events. */
  constructor(
    private readonly source: BodySource,
    private readonly batches = false,
  ) {}

  static of(whole: Buffer): ReplyBody {
    const body = new ReplyBody({ resume() {}, cancel() {} });
    body.push(whole);
    body.end();
    return body;
  }

  get unreadBytes(): number {
    return this.#bytes;
  }

  /** Whether it is still arriving. */
  get open(): boolean {
    return this.#outcome === undefined;
  }

  /** False if the source should pause. */
  push(chunk: Buffer): boolean {
    if (this.#outcome) return true;
    this.#chunks.push(chunk);
    this.#bytes += chunk.length;
    this.#tell();
    return this.#bytes < BUFFER_BYTES;
  }

  end(): void {
    this.#outcome ??= 'whole';
    this.#tell();
  }

  /** The reader gets the error next, and nothing of what has not been read yet. It cancels the request. */
  destroy(error: Error = DESTROYED): void {
    if (this.#outcome instanceof Error) return;
    this.#outcome = error;
    this.#chunks = [];
    this.#tell();
    this.source.cancel();
  }

  async next(): Promise<IteratorResult<Buffer>> {
    while (this.#chunks.length === 0 && !this.#outcome) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    if (this.#outcome instanceof Error) throw this.#outcome;
    const [chunks, bytes] = [this.#chunks, this.#bytes];
    if (!chunks[0]) return DONE;
    [this.#chunks, this.#bytes] = [[], 0];
    if (bytes >= BUFFER_BYTES) this.source.resume();
    return { done: false, value: chunks.length === 1 ? chunks[0] : Buffer.concat(chunks, bytes) };
  }

  async return(): Promise<IteratorResult<Buffer>> {
    this.destroy();
    return DONE;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  #tell(): void {
    const wake = this.#wake;
    this.#wake = undefined;
    if (wake && this.batches && !this.#outcome) setImmediate(wake);
    else wake?.();
  }
}
