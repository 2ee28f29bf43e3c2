import type { IncomingHttpHeaders } from 'node:http';
import type { UpstreamRequest } from '../exchange.js';

/** Is told what becomes of one request. After `end` or `fail` it may be told more, which it must ignore. */
export interface StreamHandler {
  /** From now on the server may have the request. */
  sent(): void;
  /** Header values have one character for each byte. */
  head(status: number, headers: IncomingHttpHeaders): void;
  /** Returns false to be sent no more until `resume`. */
  data(chunk: Buffer): boolean;
  /** The body is whole. */
  end(): void;
  /** @param unprocessed The server has said that it did not take the request. */
  fail(why: string, unprocessed?: boolean): void;
}

export interface Stream {
  resume(): void;
  /** Gives a promise if the stream goes on counting against the server's limit for a while. */
  cancel(): Promise<void> | undefined;
}

/** Speaks one version of HTTP on one socket. */
export interface Transport {
  /** The server has said that it takes no new requests. */
  readonly goingAway: boolean;
  /** @param path With the server's own prefix. */
  start(request: UpstreamRequest, path: string, handler: StreamHandler): Stream;
  /** False if it has no way to. */
  ping(answered: () => void): boolean;
  destroy(): void;
}
