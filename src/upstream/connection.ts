import type { ClientHttp2Session } from 'node:http2';
import { Readable } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import type { Dispatcher } from 'undici';
import type { Clock } from './clock.js';
import { Dial, type Route } from './dial/dial.js';
import {
  LinkError,
  MAX_REPLY_HEADER_BYTES,
  type Track,
  TurnedAway,
  type UpstreamReply,
  type UpstreamRequest,
} from './exchange.js';
import {
  adoptSession,
  Client,
  connectNow,
  headersAsSent,
  wasNeverProcessed,
  withSessionOptions,
} from './undici-internals.js';

// A connection takes no more streams than this, even if the server's SETTINGS allow them.
export const STREAMS_PER_CONNECTION = 96;
const SESSION_OPTIONS = {
  // HTTP/2 counts 32 bytes for each header, so only their size is limited. Node's own limit is 128 headers.
  maxHeaderListPairs: MAX_REPLY_HEADER_BYTES / 32,
  // In MB. Node refuses replies while a session holds more, and that includes the bodies that wait to be sent.
  maxSessionMemory: 64,
};
// This limits how much of a reply the hub holds for a reader that has stopped reading.
const STREAM_WINDOW_BYTES = 256 * 1024;
const CONNECTION_WINDOW_BYTES = 8 * 1024 * 1024;
const BODY_BUFFER_BYTES = 64 * 1024;
// The HTTP/2 library in Node 24 silently drops a connection that receives 1,000 frames for streams that it has reset.
// So a busy stream that is cancelled is paused for this long before its reset, until flow control stops the server.
const LINGER_MS = 3000;

export interface ConnectionPlan {
  readonly url: URL;
  readonly route: Route;
  readonly track: Track;
  readonly clock: Clock;
  onRoundTrip(ms: number): void;
  onClose(connection: Connection): void;
}

/**
 * One TLS connection to an API server. It never reconnects, because undici would then repeat the requests that were
 * in flight, writes included.
 */
export class Connection {
  /** Resolves when it can carry one request. */
  readonly ready: Promise<void>;
  /** Resolves when the server has said how many it can carry, or the connection has closed. */
  readonly settled: Promise<void>;
  /** How many requests it can carry at once. Undefined until it has settled. */
  capacity: number | undefined;
  readonly dial: Dial;
  /** Whether a request has taken the one place that there is before it has settled. */
  claimed = false;
  /** Requests that use this connection or wait for its handshake. */
  users = 0;
  /** Users that expect bytes now. A watch that has had its headers does not, since it may rightly be quiet. */
  waiters = 0;
  /** A retired connection takes no new requests, because the credential has changed or the server is going away. */
  retired = false;
  #socket: TLSSocket | undefined;
  #settle = (): void => {};
  #client: Client | undefined;
  #session: ClientHttp2Session | undefined;
  #closed: string | undefined;
  readonly #failures = new Set<(why: string) => void>();

  constructor(readonly plan: ConnectionPlan) {
    this.dial = new Dial(plan.route, plan.clock);
    this.settled = new Promise((resolve) => {
      this.#settle = resolve;
    });
    this.ready = this.dial.ready.then((socket) => this.#open(socket));
    this.ready.catch((error: Error) => this.close(error.message));
  }

  get established(): boolean {
    return this.#client !== undefined;
  }

  get closed(): boolean {
    return this.#closed !== undefined;
  }

  get multiplexes(): boolean {
    return this.#socket ? this.#socket.alpnProtocol === 'h2' : this.plan.route.alpn.includes('h2');
  }

  get traffic(): { received: number; sent: number } {
    return this.dial.traffic;
  }

  /** Asks the server for a sign of life. Returns false over HTTP/1.1 and after GOAWAY, where no PING can be sent. */
  ping(): boolean {
    // During the handshake the server already owes an answer, which serves as well as that to a PING.
    if (!this.established) return true;
    const session = this.#session;
    if (!session || session.closed || session.destroyed) return false;
    const { clock, onRoundTrip } = this.plan;
    const sentMs = clock.now();
    session.ping((error) => error || onRoundTrip(clock.now() - sentMs));
    return true;
  }

  /** The caller must first add 1 to `users`. It is subtracted again when the request ends. */
  send(request: UpstreamRequest): Promise<UpstreamReply> {
    return new Promise((resolve, reject) => {
      const { signal } = request;
      let controller: Dispatcher.DispatchController | undefined;
      let body: Readable | undefined;
      let heardMs = 0;
      let hadData = false;
      let waiting = true;
      this.waiters++;
      const stopWaiting = (): void => {
        if (waiting) this.waiters--;
        waiting = false;
      };
      const finish = (): boolean => {
        if (!this.#failures.delete(fail)) return false;
        signal?.removeEventListener('abort', cancel);
        stopWaiting();
        this.users--;
        return true;
      };
      const fail = (why: string | LinkError, linger = false): void => {
        if (!finish()) return;
        const error = typeof why === 'string' ? new LinkError(why, controller !== undefined) : why;
        if (controller) this.#reset(controller, error, linger);
        body?.destroy(error);
        reject(error);
      };
      const cancel = (): void =>
        fail('the request was cancelled', hadData && this.multiplexes && performance.now() - heardMs < LINGER_MS);
      this.#failures.add(fail);
      if (this.#closed || !this.#client) return fail(this.#closed ?? 'not connected');
      if (this.#session?.closed) return fail(new TurnedAway());
      if (signal?.aborted) return cancel();
      signal?.addEventListener('abort', cancel);

      this.#client.dispatch(this.#options(request), {
        onRequestStart: (started) => {
          controller = started;
          if (!this.#failures.has(fail)) started.abort(new LinkError('the request was cancelled', false));
        },
        onResponseStart: (started, status, given) => {
          if (status < 200) return;
          if (request.longRunning) stopWaiting();
          body = new Readable({ highWaterMark: BODY_BUFFER_BYTES, read: () => started.resume() });
          // A reader sees the error when it reads; one that has not started yet must not crash the process.
          body.on('error', () => {}).on('close', cancel);
          heardMs = performance.now();
          const headers = headersAsSent(given, this.multiplexes);
          resolve({ status, headers, body, quietMs: () => performance.now() - heardMs });
        },
        onResponseData: (started, chunk) => {
          heardMs = performance.now();
          hadData = true;
          if (body?.push(chunk) === false) started.pause();
        },
        onResponseEnd: () => {
          // When the socket of an HTTP/2 session dies, Node ends its streams as if their bodies were whole.
          if (this.multiplexes && this.#socket?.destroyed) fail('the connection was lost');
          else if (finish()) body?.push(null);
        },
        onResponseError: (_, error) => fail(!body && wasNeverProcessed(error) ? new TurnedAway() : error.message),
      });
    });
  }

  close(why: string): void {
    if (this.#closed) return;
    this.#closed = why;
    this.plan.onClose(this);
    for (const fail of [...this.#failures]) fail(why);
    this.#client?.destroy().catch(() => {});
    this.dial.close(new LinkError(why, false));
    this.#settle();
  }

  #reset(stream: Dispatcher.DispatchController, error: LinkError, linger: boolean): void {
    // undici will fail the request itself once the socket is gone. Over HTTP/1.1, an abort now would break one of its
    // assertions.
    if (this.#socket?.destroyed) return;
    if (linger) {
      // Until it is reset, the stream still counts against the server's limit.
      this.users++;
      stream.pause();
      setTimeout(() => {
        this.users--;
        this.#reset(stream, error, false);
      }, LINGER_MS).unref();
    } else {
      // A stream that stayed paused would hold its buffered data in memory until the connection closed.
      stream.resume();
      stream.abort(error);
    }
  }

  #options({ method, url, headers, body }: UpstreamRequest): Dispatcher.DispatchOptions {
    const path = this.plan.url.pathname.replace(/\/$/, '') + url;
    const usual = method === 'POST' || method === 'PUT' || method === 'PATCH';
    // Over HTTP/2, undici takes a Buffer as the body of only POST, PUT and PATCH. A DELETE's must be an iterable.
    const content = !usual && Buffer.isBuffer(body) ? ([body] as unknown as Readable) : body;
    // Unless a request is marked idempotent and non-blocking, undici holds it until every watch here has ended.
    return { method, path, headers, body: content ?? null, idempotent: true, blocking: false, reset: false };
  }

  #open(socket: TLSSocket): void {
    if (this.#closed) throw new LinkError(this.#closed, false);
    this.#socket = socket;
    socket.on('error', (error: NodeJS.ErrnoException) => this.close(error.message || String(error.code)));
    socket.on('close', () => this.close('the server closed the connection'));
    // The TLS handshake takes at least one round trip to the API server. TCP's may end at a nearby load balancer or
    // satellite modem, so it is not timed.
    this.plan.onRoundTrip(this.dial.took.handshakeMs);
    if (!this.multiplexes) this.#allow(1);
    let used = false;
    this.#client = new Client(this.plan.url.origin, {
      allowH2: true,
      pipelining: this.multiplexes ? 10 * STREAMS_PER_CONNECTION : 1,
      // undici's timeouts would end a quiet watch. `SilenceDetector` decides when a connection is dead.
      headersTimeout: 0,
      bodyTimeout: 0,
      pingInterval: 0,
      keepAliveTimeout: 60_000,
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
      initialWindowSize: STREAM_WINDOW_BYTES,
      connectionWindowSize: CONNECTION_WINDOW_BYTES,
      connect: (_, done) => {
        const first = !used;
        used = true;
        queueMicrotask(() => {
          if (first) withSessionOptions(SESSION_OPTIONS, () => done(null, socket));
          else done(new Error('the connection was closed'), null);
        });
      },
    }).once('connect', () => {
      this.#session = adoptSession(socket, () => {
        this.retired = true;
      });
      // A request beyond the limit would wait inside Node until a watch had ended.
      this.#session?.on('remoteSettings', ({ maxConcurrentStreams = STREAMS_PER_CONNECTION }) =>
        this.#allow(Math.min(maxConcurrentStreams, STREAMS_PER_CONNECTION)),
      );
    });
    if (this.multiplexes) connectNow(this.#client);
  }

  #allow(requests: number): void {
    this.capacity = requests;
    this.#settle();
  }
}
