import { type ConnectionOptions, checkServerIdentity } from 'node:tls';
import { Backoff } from '../base/backoff.js';
import { Connection, tlsOptions } from './connection.js';
import {
  type Lane,
  LinkError,
  type TlsIdentity,
  TurnedAway,
  type UpstreamReply,
  type UpstreamRequest,
} from './exchange.js';
import { type LinkTimings, SilenceDetector, TICK_MS } from './silence.js';

// For each lane, so that pods cannot use up the node's. Only HTTP/1.1 servers come near it.
const MAX_CONNECTIONS = 1024;
// Long enough for TCP, TLS and a request over a 3 s round trip. Attempts overlap, so it delays no recovery.
const ATTEMPT_TIMEOUT_MS = 20_000;
// Headers that HTTP/2 cannot send would close a connection that others share, so large ones get their own.
const MAX_SHARED_HEADER_BYTES = 16 * 1024;
// Generous, so that the same limit keeps their number under Node's 128.
const BYTES_PER_HEADER = 160;
// API servers answer a bad token with GOAWAY, which turns away what other pods have just sent on that connection.
const MAX_SENDS = 8;
const SHORT_OUTAGE_GAP_MS = 3000;
// The gap grows to this share of the outage so far.
const GAP_SHARE = 1 / 100;
// A link that was up for less than this is flapping, and its backoff goes on growing.
const STABLE_AFTER_MS = 30_000;

export type Health =
  | { readonly state: 'unknown' | 'up'; readonly sinceMs: number }
  | { readonly state: 'down'; readonly sinceMs: number; readonly reason: string };

export interface ServerOptions {
  readonly timings: LinkTimings;
  readonly userAgent: string;
  identity(): TlsIdentity;
  onHealth(server: Server): void;
}

/** One API server: the connections to it, and whether it can be reached. */
export class Server {
  health: Health = { state: 'unknown', sinceMs: Date.now() };
  readonly silence: SilenceDetector;
  readonly #connections = new Set<Connection>();
  readonly #attempts = new Set<Connection>();
  readonly #closedTraffic = { received: 0, sent: 0 };
  readonly #backoff: Backoff;
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  #changedMs = performance.now();
  #retry: NodeJS.Timeout | undefined;
  #checking = false;
  #offersHttp2 = true;
  #stopped = false;

  constructor(
    readonly url: URL,
    private readonly options: ServerOptions,
  ) {
    this.silence = new SilenceDetector(options.timings, () => this.check());
    this.#backoff = new Backoff(250, options.timings.maxReconnectMs);
  }

  get traffic(): { received: number; sent: number } {
    const total = { ...this.#closedTraffic };
    for (const { traffic } of [...this.#connections, ...this.#attempts]) {
      total.received += traffic.received;
      total.sent += traffic.sent;
    }
    return total;
  }

  /** For a connection that is made elsewhere. */
  tlsOptions(lane: Lane): ConnectionOptions {
    const { host: name = '', ...options } = tlsOptions(this.url, this.options.identity(), lane);
    return { ...options, checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate) };
  }

  async send(request: UpstreamRequest): Promise<UpstreamReply> {
    for (let sends = 1; ; sends++) {
      const connection = await this.#acquire(request);
      try {
        const reply = await connection.send(request);
        if (this.health.state === 'unknown' && reply.status < 500) this.#become({ state: 'up', sinceMs: Date.now() });
        return reply;
      } catch (error) {
        if (!(error instanceof TurnedAway) || sends === MAX_SENDS) throw error;
      }
    }
  }

  /** Asks the server itself whether it is well: one failed request may only mean a broken aggregated API. */
  check(): void {
    if (this.#checking || this.health.state === 'down') return;
    this.#checking = true;
    this.send(this.#probe())
      .then(discardProbe)
      .then(
        (problem) => problem && this.#down(problem),
        (error: Error) => this.#down(error.message),
      )
      .finally(() => {
        this.#checking = false;
      });
  }

  retireConnections(): void {
    for (const connection of this.#connections) connection.retired = true;
  }

  stop(): void {
    this.#stopped = true;
    clearInterval(this.#ticker);
    clearTimeout(this.#retry);
    for (const connection of [...this.#connections, ...this.#attempts]) connection.close('the hub is stopping');
  }

  #probe(): UpstreamRequest {
    const headers = { 'user-agent': this.options.userAgent };
    return { lane: 'node', method: 'GET', url: '/livez', headers, signal: AbortSignal.timeout(ATTEMPT_TIMEOUT_MS) };
  }

  async #acquire(request: UpstreamRequest): Promise<Connection> {
    const { lane } = request;
    const http2 = suitsHttp2(request);
    for (;;) {
      if (this.#stopped) throw new LinkError('the hub is stopping', false);
      if (this.health.state === 'down') throw new LinkError(this.health.reason, false);
      const pool = [...this.#connections].filter((one) => one.plan.lane === lane && !one.retired);
      const hasRoom = (one: Connection): boolean =>
        one.users < (this.#offersHttp2 ? one.capacity : 1) && (http2 || !one.plan.http2);
      let connection = pool.find((one) => hasRoom(one) && (one.plan.http2 || !http2));
      if (!connection && pool.length >= MAX_CONNECTIONS) throw new LinkError('too many open requests', false);
      connection ??= this.#connect(lane, http2, this.#connections);
      connection.users++;
      if (connection.established) return connection;
      connection.waiters++;
      try {
        await connection.ready;
      } catch (error) {
        this.#down((error as Error).message);
        throw error;
      }
      connection.waiters--;
      if (http2) this.#offersHttp2 = connection.multiplexes;
      if (connection.users <= connection.capacity) return connection;
      connection.users--;
    }
  }

  #connect(lane: Lane, http2: boolean, into: Set<Connection>): Connection {
    const connection = new Connection({
      url: this.url,
      identity: this.options.identity(),
      lane,
      http2,
      onRoundTrip: (ms) => this.silence.measured(ms),
      onClose: (closed) => {
        this.#closedTraffic.received += closed.traffic.received;
        this.#closedTraffic.sent += closed.traffic.sent;
        this.#attempts.delete(closed);
        if (this.#connections.delete(closed) && closed.established && closed.users > 0)
          setImmediate(() => this.check());
      },
    });
    into.add(connection);
    return connection;
  }

  #tick(): void {
    if (this.health.state === 'down' || this.silence.tick(this.#connections)) return;
    this.#down(`no answer for ${(this.silence.patienceMs / 1000).toFixed(1)} s`);
  }

  #become(health: Health): void {
    this.health = health;
    this.#changedMs = performance.now();
    this.options.onHealth(this);
  }

  #down(reason: string): void {
    if (this.health.state === 'down' || this.#stopped) return;
    if (performance.now() - this.#changedMs > STABLE_AFTER_MS) this.#backoff.reset();
    this.#become({ state: 'down', sinceMs: Date.now(), reason });
    for (const connection of [...this.#connections]) connection.close(reason);
    this.#scheduleAttempt();
  }

  #scheduleAttempt(): void {
    const gapMs = Math.max(SHORT_OUTAGE_GAP_MS, (performance.now() - this.#changedMs) * GAP_SHARE);
    this.#retry = setTimeout(
      () => {
        this.#scheduleAttempt();
        void this.#attempt();
      },
      this.#backoff.nextMs(Math.min(gapMs, this.options.timings.maxReconnectMs)),
    ).unref();
  }

  /** Always on a new socket: an old one may be dead in a way that takes TCP minutes to notice. */
  async #attempt(): Promise<void> {
    const connection = this.#connect('node', true, this.#attempts);
    const timeout = setTimeout(() => connection.close('no answer'), ATTEMPT_TIMEOUT_MS).unref();
    connection.users++;
    const problem = await connection.ready
      .then(() => connection.send(this.#probe()))
      .then(discardProbe)
      .catch((error: Error) => error.message);
    clearTimeout(timeout);
    if (this.health.state !== 'down' || problem) {
      if (this.health.state === 'down' && problem) this.health = { ...this.health, reason: problem };
      return connection.close('not needed');
    }
    clearTimeout(this.#retry);
    if (this.#attempts.delete(connection)) this.#connections.add(connection);
    this.silence.reset();
    this.#become({ state: 'up', sinceMs: Date.now() });
    for (const other of [...this.#attempts]) other.close('not needed');
  }
}

/** Over HTTP/2, undici joins repeated headers (such as Impersonate-Group) and queues streamed bodies. */
function suitsHttp2({ url, headers, body }: UpstreamRequest): boolean {
  let bytes = url.length;
  for (const [name, value = ''] of Object.entries(headers)) {
    if (Array.isArray(value)) return false;
    bytes += name.length + value.length + BYTES_PER_HEADER;
  }
  return bytes <= MAX_SHARED_HEADER_BYTES && (body === undefined || Buffer.isBuffer(body));
}

/** A 401 or 403 is the server's own word, and so a sign of life. */
async function discardProbe({ status, body }: UpstreamReply): Promise<string | undefined> {
  for await (const _ of body);
  return status >= 500 ? `the server answers its health check with ${status}` : undefined;
}
