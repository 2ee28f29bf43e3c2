import type { IncomingHttpHeaders } from 'node:http';
import { createRequire } from 'node:module';
import type { TLSSocket } from 'node:tls';
import type { Client, Dispatcher } from 'undici';
import { MAX_REPLY_HEADER_BYTES, type UpstreamRequest } from '../exchange.js';
import type { Stream, StreamHandler, Transport } from './transport.js';

const CANCELLED = new Error('the request was cancelled');

/** Most hubs never need it. undici's index would also load fetch, WebSocket and the mocks, which take about 8 MiB. */
const loadClient = (): typeof Client => createRequire(import.meta.url)('undici/lib/dispatcher/client.js');

/** undici lists the values of a repeated header, and Node refuses to send some of those on, such as a balancer's. */
function withOneValueEach(given: IncomingHttpHeaders): IncomingHttpHeaders {
  const one = ([name, value]: [string, string | string[] | undefined]) =>
    [name, Array.isArray(value) && name !== 'set-cookie' ? [...new Set(value)].join(', ') : value] as const;
  return Object.fromEntries(Object.entries(given).map(one));
}

/** One request at a time. It never reconnects, because undici would then repeat a write that was in flight. */
export class Http1Transport implements Transport {
  readonly goingAway = false;
  readonly #client: Client;

  constructor(
    url: URL,
    private readonly socket: TLSSocket,
  ) {
    let used = false;
    this.#client = new (loadClient())(url.origin, {
      // undici's timeouts would end a quiet watch. `SilenceDetector` decides when a connection is dead.
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: 60_000,
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
      connect: (_, done) => {
        const first = !used;
        used = true;
        queueMicrotask(() => (first ? done(null, socket) : done(new Error('the connection was closed'), null)));
      },
    });
  }

  start({ method, headers, body }: UpstreamRequest, path: string, handler: StreamHandler): Stream {
    let controller: Dispatcher.DispatchController | undefined;
    let cancelled = false;
    this.#client.dispatch(
      { method, path, headers, body: body ?? null, idempotent: true, blocking: false, reset: false },
      {
        onRequestStart(started) {
          controller = started;
          if (cancelled) started.abort(CANCELLED);
          else handler.sent();
        },
        onResponseStart: (_, status, given) => void (status >= 200 && handler.head(status, withOneValueEach(given))),
        onResponseData: (started, chunk) => void (handler.data(chunk) || started.pause()),
        onResponseEnd: () => handler.end(),
        onResponseError: (_, error) => handler.fail(error.message),
      },
    );
    return {
      resume: () => controller?.resume(),
      cancel: () => {
        cancelled = true;
        // undici fails the request itself once the socket is gone, and an abort would break one of its assertions.
        if (this.socket.destroyed) return undefined;
        controller?.resume();
        return void controller?.abort(CANCELLED);
      },
    };
  }

  ping(): boolean {
    return false;
  }

  destroy(): void {
    this.#client.destroy().catch(() => {});
  }
}
