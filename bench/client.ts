import { pipeline, type Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { type Dispatcher, Pool } from 'undici';
import { ACCEPT, PROTOBUF, Reply } from '../test/support/client.js';
import type { KeyPair } from '../test/support/real/authority.js';

export type Encoding = 'json' | 'protobuf';
export const ENCODINGS = { json: 'JSON', protobuf: 'protobuf' } as const;

export interface Caller {
  userAgent: string;
  keys?: KeyPair;
  token?: string;
}

type Options = Partial<Pick<Dispatcher.RequestOptions, 'method' | 'body' | 'signal'>> & {
  contentType?: string;
  raw?: boolean;
};

export const describeReply = (reply: Reply) =>
  `${reply.status}: ${reply.headers['content-type']?.startsWith(PROTOBUF) ? JSON.stringify(reply.object) : reply.text}`;

/** Asks as client-go does: HTTP/2 where offered, with Go's flow-control windows, accepting gzip. */
export class Client {
  readonly #pool: Pool;

  constructor(
    url: string,
    ca: string,
    private readonly caller: Caller,
  ) {
    this.#pool = new Pool(url, {
      allowH2: true,
      initialWindowSize: 4 << 20,
      connectionWindowSize: 1 << 30,
      connect: { ca, ...caller.keys },
    });
  }

  /** The body is already inflated, unless `raw` is set. */
  async open(path: string, encoding: Encoding, { contentType, raw, ...options }: Options = {}) {
    const { userAgent, token } = this.caller;
    const reply = await this.#pool.request({
      method: 'GET',
      path,
      headers: {
        accept: ACCEPT[encoding],
        'accept-encoding': 'gzip',
        'user-agent': userAgent,
        ...(token && { authorization: `Bearer ${token}` }),
        ...(contentType && { 'content-type': contentType }),
      },
      ...options,
    });
    const { 'content-encoding': compression, ...headers } = reply.headers;
    const inflate = () => pipeline(reply.body, createGunzip({ chunkSize: 256 * 1024 }), () => {});
    const body: Readable = compression === 'gzip' && !raw ? inflate() : reply.body;
    return { status: reply.statusCode, headers, body };
  }

  /** `ms` runs from the request to the last inflated byte, and leaves decoding out. */
  async request(path: string, encoding: Encoding, options?: Options): Promise<{ reply: Reply; ms: number }> {
    const start = performance.now();
    const { status, headers, body } = await this.open(path, encoding, options);
    const chunks = await body.toArray();
    const ms = performance.now() - start;
    return { reply: new Reply(status, headers, Buffer.concat(chunks)), ms };
  }

  /** Anything but a 2xx throws. */
  async expectOk(path: string, encoding: Encoding, options?: Options): Promise<Reply> {
    const { reply } = await this.request(path, encoding, options);
    if (reply.status < 300) return reply;
    throw new Error(`${options?.method ?? 'GET'} ${path} got ${describeReply(reply)}`);
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }
}
