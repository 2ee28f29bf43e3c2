import { setTimeout as sleep } from 'node:timers/promises';
import { decodeFrame } from '../test/support/client.js';
import { eventually } from '../test/support/eventually.js';
import type { Client } from './client.js';
import type { Change, Collection } from './data/collection.js';

const RETRY_MS = 100;
const PATIENCE_MS = 90_000;

const STREAMING = 'watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan';

interface Frame {
  bytes: Buffer;
  arrivedAt: number;
}

/** The protobuf events that each chunk of a watch completes. */
async function* framesOf(body: AsyncIterable<Buffer>): AsyncGenerator<Frame[]> {
  let pending: Buffer = Buffer.alloc(0);
  for await (const chunk of body) {
    const arrivedAt = performance.now();
    const frames = [];
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 4 && pending.length >= 4 + pending.readUInt32BE()) {
      const end = 4 + pending.readUInt32BE();
      frames.push({ bytes: pending.subarray(4, end), arrivedAt });
      pending = pending.subarray(end);
    }
    yield frames;
  }
}

/** Starts as client-go's informers do from 1.35, and returns the time to the closing bookmark. */
export async function streamingList(client: Client, collection: Collection): Promise<number> {
  const startedMs = performance.now();
  const { status, body } = await client.open(`${collection.path}?${STREAMING}&timeoutSeconds=60`, 'protobuf');
  if (status !== 200) throw new Error(`A streaming list got ${status}`);
  const opening: Frame[] = [];
  for await (const frames of framesOf(body.on('error', () => {}))) {
    for (const frame of frames) {
      if (!frame.bytes.includes('k8s.io/initial-events-end')) opening.push(frame);
      else {
        collection.checkItems(opening.map(({ bytes }) => decodeFrame(bytes).object));
        return frame.arrivedAt - startedMs;
      }
    }
  }
  throw new Error('A streaming list ended with no closing bookmark');
}

/** Lists and watches in protobuf, and resumes a watch that ends. Events are timed on arrival and decoded later. */
export class Informer {
  readonly #frames: Frame[] = [];
  readonly #stop = new AbortController();
  #listVersion = '';

  constructor(
    private readonly client: Client,
    private readonly collection: Collection,
  ) {}

  /** A hub may answer 429 while its shared watch warms up. */
  async list(): Promise<void> {
    const list = () => this.client.expectOk(this.collection.listPath, 'protobuf');
    const reply = await eventually(list, { timeoutMs: PATIENCE_MS, intervalMs: RETRY_MS, what: 'a list' });
    this.#listVersion = this.collection.checkList(reply).metadata.resourceVersion;
  }

  /** Resolves once the watch is open. */
  async watch(): Promise<void> {
    void this.#follow(await this.#open());
  }

  /** Waits for the changes, checks that just these came, once each and in order, and returns when each arrived. */
  async arrivals(changes: Change[]): Promise<number[]> {
    const expected = changes.toSorted((a, b) => Number(a.resourceVersion) - Number(b.resourceVersion));
    const last = Number(expected.at(-1)?.resourceVersion);
    const settled = () => this.#latest()?.type === 'ERROR' || Number(this.#version()) >= last;
    await eventually(settled, { timeoutMs: PATIENCE_MS, what: `a watch to deliver ${changes.length} events` });

    const events = this.#frames
      .map(({ bytes, arrivedAt }) => ({ ...decodeFrame(bytes), arrivedAt }))
      .filter(({ type }) => type !== 'BOOKMARK');
    for (const [index, { type, object }] of events.entries()) {
      const { name, resourceVersion } = expected[index] ?? {};
      if (type !== 'MODIFIED' || object.metadata.name !== name || object.metadata.resourceVersion !== resourceVersion)
        throw new Error(`Expected ${name} at ${resourceVersion}, but a watch sent ${type} ${JSON.stringify(object)}`);
    }
    if (events.length < expected.length) throw new Error(`A watch sent ${events.length} of ${expected.length} events`);
    return events.map(({ arrivedAt }) => arrivedAt);
  }

  stop(): void {
    this.#stop.abort();
  }

  #latest() {
    const frame = this.#frames.at(-1);
    return frame && decodeFrame(frame.bytes);
  }

  #version(): string {
    return this.#latest()?.object.metadata.resourceVersion ?? this.#listVersion;
  }

  async #open(): Promise<AsyncIterable<Buffer>> {
    const query = `watch=true&allowWatchBookmarks=true&timeoutSeconds=300&resourceVersion=${this.#version()}`;
    const { signal } = this.#stop;
    const { status, body } = await this.client.open(`${this.collection.path}?${query}`, 'protobuf', { signal });
    if (status !== 200) throw new Error(`A watch got ${status}: ${Buffer.concat(await body.toArray())}`);
    return body;
  }

  async #follow(first: AsyncIterable<Buffer>): Promise<void> {
    let body: AsyncIterable<Buffer> | undefined = first;
    while (!this.#stop.signal.aborted && this.#latest()?.type !== 'ERROR') {
      try {
        await this.#read(body ?? (await this.#open()));
      } catch {
        // The link is down. If it stays so, `arrivals` reports what is missing.
        await sleep(RETRY_MS);
      }
      body = undefined;
    }
  }

  async #read(body: AsyncIterable<Buffer>): Promise<void> {
    for await (const frames of framesOf(body)) for (const frame of frames) this.#frames.push(frame);
  }
}
