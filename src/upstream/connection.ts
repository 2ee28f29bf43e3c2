import type { TLSSocket } from 'node:tls';
import type { Clock } from './clock.js';
import { Dial, type Route } from './dial/dial.js';
import { LinkError, type Track, TurnedAway, type UpstreamReply, type UpstreamRequest } from './exchange.js';
import { ReplyBody } from './reply-body.js';
import { Http1Transport } from './transport/http1.js';
import { Http2Transport } from './transport/http2.js';
import type { Stream, Transport } from './transport/transport.js';

// A connection takes no more streams than this, even if the server's SETTINGS allow them.
export const STREAMS_PER_CONNECTION = 96;

export interface ConnectionPlan {
  readonly url: URL;
  readonly route: Route;
  readonly track: Track;
  readonly clock: Clock;
  onRoundTrip(ms: number): void;
  onClose(connection: Connection): void;
}

/** One TLS connection to an API server, and the requests on it. */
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
  #transport: Transport | undefined;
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
    return this.#transport !== undefined;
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
    if (!this.#transport) return true;
    const { clock, onRoundTrip } = this.plan;
    const sentMs = clock.now();
    return this.#transport.ping(() => onRoundTrip(clock.now() - sentMs));
  }

  /** The caller must first add 1 to `users`. It is subtracted again when the request ends. */
  send(request: UpstreamRequest): Promise<UpstreamReply> {
    return new Promise((resolve, reject) => {
      const { signal, longRunning } = request;
      let stream: Stream | undefined;
      let body: ReplyBody | undefined;
      let heardMs = 0;
      let [sent, waiting] = [false, true];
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
      const fail = (why: string, unprocessed = false): void => {
        if (!finish()) return;
        const error = unprocessed ? new TurnedAway() : new LinkError(why, sent);
        const lingering = this.#closed ? undefined : stream?.cancel();
        if (lingering) this.users++;
        void lingering?.then(() => this.users--);
        body?.destroy(error);
        reject(error);
      };
      const cancel = (): void => fail('the request was cancelled');
      this.#failures.add(fail);
      if (this.#closed || !this.#transport) return fail(this.#closed ?? 'not connected');
      if (this.#transport.goingAway) return fail('', true);
      if (signal?.aborted) return cancel();
      signal?.addEventListener('abort', cancel);

      stream = this.#transport.start(request, this.plan.url.pathname.replace(/\/$/, '') + request.url, {
        sent() {
          sent = true;
        },
        head(status, headers) {
          if (longRunning) stopWaiting();
          body = new ReplyBody({ resume: () => stream?.resume(), cancel }, longRunning);
          heardMs = performance.now();
          resolve({ status, headers, body, quietMs: () => performance.now() - heardMs });
        },
        data(chunk) {
          heardMs = performance.now();
          return body?.push(chunk) ?? true;
        },
        end: () => finish() && body?.end(),
        fail,
      });
    });
  }

  close(why: string): void {
    if (this.#closed) return;
    this.#closed = why;
    this.plan.onClose(this);
    for (const fail of [...this.#failures]) fail(why);
    this.#transport?.destroy();
    this.dial.close(new LinkError(why, false));
    this.#settle();
  }

  #open(socket: TLSSocket): void {
    if (this.#closed) throw new LinkError(this.#closed, false);
    this.#socket = socket;
    socket.on('error', (error: NodeJS.ErrnoException) => this.close(error.message || String(error.code)));
    socket.on('close', () => this.close('the server closed the connection'));
    // The TLS handshake takes at least one round trip to the API server. TCP's may end at a nearby load balancer or
    // satellite modem, so it is not timed.
    this.plan.onRoundTrip(this.dial.took.handshakeMs);
    if (!this.multiplexes) {
      this.#transport = new Http1Transport(this.plan.url, socket);
      this.#allow(1);
      return;
    }
    this.#transport = new Http2Transport(this.plan.url, socket, {
      // A request beyond the limit would wait inside Node until a watch had ended.
      settings: (streams = STREAMS_PER_CONNECTION) => this.#allow(Math.min(streams, STREAMS_PER_CONNECTION)),
      goaway: () => {
        this.retired = true;
      },
      failed: (why) => this.close(why),
    });
  }

  #allow(requests: number): void {
    this.capacity = requests;
    this.#settle();
  }
}
