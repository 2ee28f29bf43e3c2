import { addressOf } from '../base/address.js';
import { Backoff } from '../base/backoff.js';
import { type Clock, systemClock } from './clock.js';
import { Connection, STREAMS_PER_CONNECTION } from './connection.js';
import { BareDial, type Detour, Dial, type Route } from './dial/dial.js';
import { proxyNameFor } from './dial/proxy-choice.js';
import {
  type Lane,
  LinkError,
  type TlsIdentity,
  TurnedAway,
  type UpstreamReply,
  type UpstreamRequest,
} from './exchange.js';
import { discardProbe, downSince, type Health, type Problem } from './health.js';
import { type Placement, placementOf } from './placement.js';
import { type LinkTimings, SilenceDetector, TICK_MS } from './silence.js';

// Each lane has this limit to itself, so that pods cannot use up the node's. Only HTTP/1.1 servers come near it.
const MAX_CONNECTIONS = 1024;
// This allows for TCP, TLS and a request over a 3 s round trip. Attempts overlap, so a slow one delays no recovery.
const ATTEMPT_TIMEOUT_MS = 20_000;
// A health check fails when it stays unanswered for a whole period in which the server sends less than this. While
// more is arriving, the answer may only be queued behind a long list on a slow link.
const CHECK_PERIOD_MS = 20_000;
const BUSY_BYTES_PER_PERIOD = 16 * 1024;
// API servers answer a bad token with GOAWAY, which turns away what other pods have just sent on that connection.
const MAX_SENDS = 8;
// In a short outage, the gap between attempts to reconnect stops growing here.
const SHORT_OUTAGE_GAP_MS = 3000;
// In a long outage, the gap between attempts grows to this share of the time that the outage has lasted.
const GAP_SHARE = 1 / 100;
// A link that was up for less than this is flapping, and its backoff goes on growing.
const STABLE_AFTER_MS = 30_000;
// A server that is shutting down asks its clients to stay away for this long.
const DRAINING_MS = 5000;

export interface ServerOptions {
  readonly timings: LinkTimings;
  readonly userAgent: string;
  readonly clock?: Clock;
  identity(): TlsIdentity;
  /** Why a 401 for the node, with this Date header, is as good as an outage, if it is. */
  lockOut?(date: string | undefined): LinkError | undefined;
  /** The neighbours that may be asked for their links now. */
  detours?(): readonly Detour[];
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
  readonly #clock: Clock;
  #changedMs: number;
  #cancelTick: () => void;
  #cancelRetry: (() => void) | undefined;
  /** The health check that is under way: how long its current period has run, and the bytes received before that. */
  #check: { waitedMs: number; received: number } | undefined;
  /** What the latest connection could carry, and so what one that is still being made is expected to. */
  #lastCapacity = STREAMS_PER_CONNECTION;
  /** The way that new connections take, while this node's own link is down. */
  #detour: Detour | undefined;
  #detoursTried = 0;
  #drainingUntilMs = Number.NEGATIVE_INFINITY;
  #stopped = false;
  #heldDown = false;

  constructor(
    readonly url: URL,
    private readonly options: ServerOptions,
  ) {
    this.silence = new SilenceDetector(options.timings, () => this.check());
    this.#backoff = new Backoff(250, options.timings.maxReconnectMs);
    this.#clock = options.clock ?? systemClock;
    this.#changedMs = this.#clock.now();
    this.#cancelTick = this.#clock.after(TICK_MS, () => this.#tick());
  }

  get traffic(): { received: number; sent: number } {
    const total = { ...this.#closedTraffic };
    for (const { traffic } of [...this.#connections, ...this.#attempts]) {
      total.received += traffic.received;
      total.sent += traffic.sent;
    }
    return total;
  }

  /** The proxy through which it is reached, if any. */
  get proxy(): string | undefined {
    return proxyNameFor(addressOf(this.url, 443), this.options.identity().proxyUrl);
  }

  /** Whether it has lately said that it is shutting down. It stays up meanwhile, since its open watches still work. */
  get draining(): boolean {
    return this.#clock.now() < this.#drainingUntilMs;
  }

  /** Whether it is up, and not by a neighbour's link. */
  get onOwnLink(): boolean {
    return this.health.state === 'up' && !this.#detour;
  }

  noteDraining(): void {
    this.#drainingUntilMs = this.#clock.now() + DRAINING_MS;
  }

  /** For upgraded requests such as exec, which have a connection of their own. */
  dial(lane: Lane): Dial {
    return new Dial(this.#route(lane, false, this.#detour));
  }

  dialForNeighbour(): BareDial {
    return new BareDial({ target: addressOf(this.url, 443), identity: this.options.identity() });
  }

  async send(request: UpstreamRequest): Promise<UpstreamReply> {
    for (let sends = 1; ; sends++) {
      const connection = await this.#acquire(request);
      try {
        const reply = await this.#sendOn(connection, request);
        if (this.health.state !== 'unknown' || reply.status >= 500) return reply;
        // A pod's reply may overtake the 401 for the node, and even a moment online stops the pods that were revived.
        if (request.lane === 'node' || !this.options.lockOut?.(reply.headers.date)) {
          this.#become({ state: 'up', sinceMs: Date.now() });
        }
        return reply;
      } catch (error) {
        if (!(error instanceof TurnedAway) || sends === MAX_SENDS) throw error;
      }
    }
  }

  /** Asks the server itself whether it is well: one failed request may only mean a broken aggregated API. */
  check(): void {
    if (this.#check || this.health.state === 'down') return;
    this.#check = { waitedMs: 0, received: this.traffic.received };
    this.send(this.#probe())
      .then(discardProbe)
      .then(
        (problem) => problem && this.#down(problem),
        (error: LinkError) => this.#down(error),
      )
      .finally(() => {
        this.#check = undefined;
      });
  }

  /** Counts as down and is sent nothing, not even a probe, until the function that this returns is called. */
  holdDown(reason: string): () => void {
    this.#heldDown = true;
    this.#down({ message: reason });
    this.#cancelRetry?.();
    for (const connection of [...this.#attempts]) connection.close(reason);
    return () => {
      this.#heldDown = false;
      this.#backoff.reset();
      this.#scheduleAttempt();
    };
  }

  retireConnections(): void {
    for (const connection of this.#connections) connection.retired = true;
    if (this.health.state === 'down' && this.health.cause === 'certificate') void this.#attempt();
  }

  stop(): void {
    this.#stopped = true;
    this.#cancelTick();
    this.#cancelRetry?.();
    for (const connection of [...this.#connections, ...this.#attempts]) connection.close('the hub is stopping');
  }

  async #sendOn(connection: Connection, request: UpstreamRequest): Promise<UpstreamReply> {
    const reply = await connection.send(request);
    const lockOut = request.lane === 'node' && reply.status === 401 && this.options.lockOut?.(reply.headers.date);
    if (!lockOut) return reply;
    reply.body.destroy();
    this.#down(lockOut);
    throw lockOut;
  }

  #probe(): UpstreamRequest {
    const headers = { 'user-agent': this.options.userAgent };
    return { lane: 'node', method: 'GET', url: '/livez', headers };
  }

  async #acquire(request: UpstreamRequest): Promise<Connection> {
    const placement = placementOf(request);
    for (;;) {
      if (this.#stopped) throw new LinkError('the hub is stopping', false);
      if (this.health.state === 'down') throw new LinkError(this.health.reason, false);
      const connection = this.#withRoom(placement);
      connection.users++;
      if (connection.capacity !== undefined) return connection;
      connection.waiters++;
      await connection.ready.catch((error: LinkError) => {
        // As in client-go, a resolver or a proxy that fails does not end the connections that still work.
        if ([...this.#connections].some((one) => one.established)) this.check();
        else this.#down(error);
        throw error;
      });
      // One request goes at once. The others wait for the server's SETTINGS, which say whether there is room.
      const first = !connection.claimed;
      connection.claimed = true;
      if (!first) await connection.settled;
      connection.waiters--;
      if (first || connection.closed || connection.users <= (connection.capacity ?? 0)) return connection;
      connection.users--;
    }
  }

  #withRoom(placement: Placement): Connection {
    const { lane, track, http2 } = placement;
    const pool = [...this.#connections].filter((one) => one.plan.route.lane === lane && !one.retired);
    const suits = ({ plan, users, capacity }: Connection): boolean =>
      plan.track === track &&
      plan.route.alpn.includes('h2') === http2 &&
      users < (capacity ?? (http2 ? this.#lastCapacity : 1));
    const found = pool.find(suits);
    if (!found && pool.length >= MAX_CONNECTIONS) throw new LinkError('too many open requests', false);
    return found ?? this.#connect(placement, this.#connections, this.#detour);
  }

  #route(lane: Lane, http2: boolean, detour: Detour | undefined): Route {
    const identity = this.options.identity();
    const alpn = http2 ? ['h2', 'http/1.1'] : ['http/1.1'];
    return { target: addressOf(this.url, 443), name: identity.tlsServerName, identity, lane, alpn, detour };
  }

  #connect({ lane, track, http2 }: Placement, into: Set<Connection>, detour: Detour | undefined): Connection {
    const connection = new Connection({
      url: this.url,
      route: this.#route(lane, http2, detour),
      track,
      clock: this.#clock,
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
    void connection.settled.then(() => {
      if (connection.capacity === undefined) return;
      this.silence.dialled(connection.dial.took.setupMs);
      if (http2) this.#lastCapacity = connection.capacity;
    });
    return connection;
  }

  #tick(): void {
    this.#cancelTick = this.#clock.after(TICK_MS, () => this.#tick());
    if (this.health.state === 'down') return;
    for (const connection of this.#connections) {
      // Only watches are left on it, which would stay on the neighbour's link for up to an hour.
      if (connection.plan.route.detour !== this.#detour && connection.waiters === 0) connection.close('a detour ended');
    }
    if (!this.silence.tick(this.#connections)) {
      this.#stalled(`no answer for ${(this.silence.patienceMs / 1000).toFixed(1)} s`);
    } else this.#tickCheck();
  }

  /** Time is counted in ticks, so a pause of this process does not count against the server. */
  #tickCheck(): void {
    if (!this.#check) return;
    this.#check.waitedMs += TICK_MS;
    if (this.#check.waitedMs < CHECK_PERIOD_MS) return;
    const { received } = this.traffic;
    if (received - this.#check.received >= BUSY_BYTES_PER_PERIOD) this.#check = { waitedMs: 0, received };
    else this.#stalled(`the server has not answered its health check in ${CHECK_PERIOD_MS / 1000} s`);
  }

  #stalled(message: string): void {
    this.#detour?.stalled();
    this.#down({ message });
  }

  #become(health: Health): void {
    this.health = health;
    this.#changedMs = this.#clock.now();
    this.options.onHealth(this);
  }

  #down(problem: Problem): void {
    if (this.health.state === 'down' || this.#stopped) return;
    if (this.#clock.now() - this.#changedMs > STABLE_AFTER_MS) this.#backoff.reset();
    this.#detour = undefined;
    this.#become(downSince(Date.now(), problem));
    for (const connection of [...this.#connections]) connection.close(problem.message);
    this.#scheduleAttempt();
  }

  /** Attempts go on until this node's own link works. */
  #scheduleAttempt(): void {
    this.#cancelRetry?.();
    const gapMs = Math.max(SHORT_OUTAGE_GAP_MS, (this.#clock.now() - this.#changedMs) * GAP_SHARE);
    const delayMs = this.#backoff.nextMs(Math.min(gapMs, this.options.timings.maxReconnectMs));
    this.#cancelRetry = this.#clock.after(delayMs, () => {
      this.#scheduleAttempt();
      void this.#attempt();
      const detours = this.options.detours?.() ?? [];
      // A neighbour that passes on just enough never looks silent, but fails this check.
      if (this.#detour) this.check();
      else if (detours.length > 0) void this.#attempt(detours[this.#detoursTried++ % detours.length]);
    });
  }

  /** Tries to reconnect on a new socket, because an old one may be dead in a way that takes TCP minutes to notice. */
  async #attempt(detour?: Detour): Promise<void> {
    const connection = this.#connect(placementOf(this.#probe()), this.#attempts, detour);
    const cancelTimeout = this.#clock.after(ATTEMPT_TIMEOUT_MS, () => {
      connection.dial.giveUp('no answer');
      connection.close('no answer');
    });
    connection.users++;
    const problem = await connection.ready
      .then(() => this.#sendOn(connection, this.#probe()))
      .then(discardProbe)
      .catch((error: LinkError) => error);
    cancelTimeout();
    const wanted = !this.#heldDown && (this.health.state === 'down' || (this.#detour && !detour));
    if (wanted && !problem) return this.#adopt(connection, detour);
    connection.close('not needed');
    if (wanted && problem && !detour) this.#ownLinkFailed(problem);
  }

  #ownLinkFailed(problem: Problem): void {
    const { health } = this;
    if (health.state === 'down') this.health = downSince(health.sinceMs, problem);
    else if (!this.options.detours?.().some((one) => one === this.#detour)) this.#down(problem);
    else if (health.state === 'up') this.health = { ...health, ownLink: problem.message };
  }

  #adopt(connection: Connection, detour: Detour | undefined): void {
    const { health } = this;
    if (!detour) this.#cancelRetry?.();
    this.#detour = detour;
    for (const earlier of this.#connections) earlier.retired = true;
    if (this.#attempts.delete(connection)) this.#connections.add(connection);
    this.silence.reset();
    const way = detour && health.state === 'down' && { through: detour.name, ownLink: health.reason };
    this.#become({ state: 'up', sinceMs: Date.now(), ...way });
    for (const other of [...this.#attempts]) if (!detour || other.plan.route.detour) other.close('not needed');
  }
}
