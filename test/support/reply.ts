import type { IncomingHttpHeaders } from 'node:http';
import { pipeline, type Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { createGunzip, gunzipSync } from 'node:zlib';
import { eventually } from './eventually.js';
import type { Json, KubeObject, WatchEvent } from './fake/objects.js';
import { decodeFrame, decodeProtobuf, PROTOBUF } from './fake/protobuf.js';

/** A response whose body is still arriving. Reading `body` fails if the stream is aborted. */
export interface OpenReply {
  status: number;
  headers: IncomingHttpHeaders;
  body: AsyncIterable<Buffer>;
  close(): void;
}

export class Reply {
  /** `raw`, gunzipped if the headers say so. */
  readonly body: Buffer;

  constructor(
    readonly status: number,
    readonly headers: IncomingHttpHeaders,
    readonly raw: Buffer,
  ) {
    this.body = headers['content-encoding'] === 'gzip' && raw.length > 0 ? gunzipSync(raw) : raw;
  }

  get text(): string {
    return this.body.toString();
  }

  /** The body decoded by its Content-Type: JSON or protobuf. */
  get object(): Json {
    return this.headers['content-type']?.startsWith(PROTOBUF) ? decodeProtobuf(this.body) : JSON.parse(this.text);
  }

  /** The names of a list's items. Throws on anything but a 200, so that an error never reads as an empty list. */
  get names(): string[] {
    if (this.status !== 200) throw new Error(`Expected a list but got ${this.status}: ${this.text}`);
    return this.object.items.map((item: KubeObject) => item.metadata.name);
  }
}

export class Watch {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  /** Every event so far, whether or not `next` has returned it. */
  readonly events: WatchEvent[] = [];
  /** 'clean' only if the server ended the stream properly, between two events; 'closed' after `close()`. */
  state: 'open' | 'clean' | 'aborted' | 'closed' = 'open';
  /** Resolves with the final state. */
  readonly ended: Promise<Watch['state']>;
  /** Why the stream counts as aborted. */
  error?: unknown;
  /** The body of an answer other than 200, which is read in full before `watch()` returns. */
  refusal?: Reply;

  readonly #reply: OpenReply;
  #taken = 0;
  #paused?: { until: Promise<void>; resume: () => void };

  constructor(reply: OpenReply) {
    this.#reply = reply;
    this.status = reply.status;
    this.headers = reply.headers;
    this.ended = this.#read().then(
      () => this.#finish('clean'),
      (error) => this.#finish('aborted', error),
    );
  }

  /** The next event not yet returned. Rejects if the stream ends first. */
  async next(timeoutMs = 20_000): Promise<WatchEvent> {
    const settled = () => this.events.length > this.#taken || this.state !== 'open';
    await eventually(settled, { timeoutMs, intervalMs: 2, what: 'a watch event' });
    const event = this.events[this.#taken];
    if (!event) throw new Error(`The watch (status ${this.status}) is ${this.state}`, { cause: this.error });
    this.#taken++;
    return event;
  }

  /** Takes events up to and including the first that matches. */
  async until(matches: (event: WatchEvent) => unknown): Promise<WatchEvent[]> {
    const taken = [];
    for (;;) {
      const event = await this.next();
      taken.push(event);
      if (matches(event)) return taken;
    }
  }

  /** Stops reading, so that the server feels back-pressure. */
  pause(): void {
    let resume = () => {};
    const until = new Promise<void>((resolve) => (resume = resolve));
    this.#paused ??= { until, resume };
  }

  resume(): void {
    this.#paused?.resume();
    this.#paused = undefined;
  }

  close(): void {
    this.#finish('closed');
    this.#reply.close();
    this.resume();
  }

  #finish(state: Watch['state'], error?: unknown): Watch['state'] {
    if (this.state === 'open') Object.assign(this, { state, error });
    return this.state;
  }

  async #read(): Promise<void> {
    if (this.status !== 200) {
      this.refusal = await readReply(this.#reply);
      return;
    }
    const framed = this.headers['content-type']?.startsWith(PROTOBUF);
    const { body } = this.#reply;
    let pending = Buffer.alloc(0);
    for await (const chunk of this.headers['content-encoding'] === 'gzip' ? gunzipped(body) : body) {
      await this.#paused?.until;
      pending = Buffer.concat([pending, chunk]);
      while (pending.length >= 4) {
        const end = framed ? 4 + pending.readUInt32BE() : pending.indexOf('\n') + 1;
        if (end === 0 || end > pending.length) break;
        this.events.push(framed ? decodeFrame(pending.subarray(4, end)) : JSON.parse(pending.toString('utf8', 0, end)));
        pending = pending.subarray(end);
      }
    }
    if (pending.length > 0) throw new Error(`The watch ended ${pending.length} bytes into an event`);
  }
}

function gunzipped(body: AsyncIterable<Buffer>): Readable {
  return pipeline(body, createGunzip(), () => {});
}

export async function readReply({ status, headers, body }: OpenReply, method = 'GET'): Promise<Reply> {
  const raw = await buffer(body);
  const declared = headers['content-length'];
  if (declared !== undefined && method !== 'HEAD' && Number(declared) !== raw.length) {
    throw new Error(`Content-Length is ${declared} but the body has ${raw.length} bytes`);
  }
  return new Reply(status, headers, raw);
}
