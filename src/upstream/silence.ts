import type { Connection } from './connection.js';

export interface LinkTimings {
  /** A request that has had no bytes for this long causes a probe. */
  readonly probeAfterMs: number;
  /** A server, or a connection in use, that has been silent for this long is probed even if no request is waiting. */
  readonly idleProbeMs: number;
  /** How long a probe may go unanswered: three round trips, within these bounds. */
  readonly minPatienceMs: number;
  readonly maxPatienceMs: number;
  /** The longest gap between attempts to reconnect, in a long outage. */
  readonly maxReconnectMs: number;
}

export const TICK_MS = 250;
const CONNECTION_TIMEOUT_MS = 20_000;
const CLOSE_UNUSED_AFTER_MS = 2 * 60_000;

interface Clocks {
  received: number;
  silentMs: number;
  waitedMs: number;
  unusedMs: number;
  pingedMs: number | undefined;
}

/**
 * Judges one server by whether any bytes arrive, so a slow link that is busy with a long list is alive. Time is
 * counted in ticks: neither a stalled process nor a jumping clock looks like a silent link.
 */
export class SilenceDetector {
  roundTripMs: number | undefined;
  /** How long DNS, TCP and a proxy take, in which the server itself has had no chance to answer. */
  #setupMs = 0;
  #silentMs = 0;
  #probedMs: number | undefined;
  readonly #clocks = new WeakMap<Connection, Clocks>();

  /** @param request Sends a health check, which is the probe when no connection can be pinged. */
  constructor(
    private readonly timings: LinkTimings,
    private readonly request: () => void,
  ) {}

  get patienceMs(): number {
    const { minPatienceMs, maxPatienceMs } = this.timings;
    return Math.min(Math.max(3 * (this.roundTripMs ?? maxPatienceMs), minPatienceMs), maxPatienceMs);
  }

  /** The estimate rises at once but falls gradually, because waiting too long does less harm than a false outage. */
  measured(ms: number): void {
    this.roundTripMs = Math.max(ms, ((this.roundTripMs ?? ms) + ms) / 2);
  }

  dialled(setupMs: number): void {
    this.#setupMs = Math.max(setupMs, (this.#setupMs + setupMs) / 2);
  }

  reset(): void {
    this.#silentMs = 0;
    this.#probedMs = undefined;
  }

  /** Call this every `TICK_MS`. It returns false once a probe has gone unanswered for too long. */
  tick(connections: ReadonlySet<Connection>): boolean {
    this.#silentMs += TICK_MS;
    if (this.#probedMs !== undefined) this.#probedMs += TICK_MS;
    const dialling = [...connections].some((one) => !one.established);
    // A new connection may only be waiting for a slow resolver, so one that is open is asked whether the link works.
    const witness = dialling && [...connections].find((one) => one.established && one.multiplexes && !one.retired);
    const all = [...connections].map((one) => ({ connection: one, clocks: this.#advance(one, one === witness) }));
    for (const { connection, clocks } of all) {
      const unused = clocks.unusedMs >= (connection.retired ? TICK_MS : CLOSE_UNUSED_AFTER_MS);
      if (unused) connection.close('unused');
      else if ((clocks.pingedMs ?? 0) >= CONNECTION_TIMEOUT_MS) connection.close('the connection went silent');
      else if (clocks.waitedMs >= this.timings.probeAfterMs) this.#probe(connection, clocks);
      else if (clocks.silentMs > this.timings.idleProbeMs) keepOpen(connection, clocks);
    }
    if (this.#probedMs === undefined && this.#silentMs >= this.timings.idleProbeMs) {
      const [quietest] = all
        .filter((one) => one.connection.users > 0)
        .sort((a, b) => b.clocks.silentMs - a.clocks.silentMs);
      this.#probe(quietest?.connection, quietest?.clocks);
    }
    return (this.#probedMs ?? 0) < this.patienceMs + (dialling ? this.#setupMs : 0);
  }

  #advance(connection: Connection, isWitness: boolean): Clocks {
    const clocks = this.#clocks.get(connection) ?? {
      received: 0,
      silentMs: 0,
      waitedMs: 0,
      unusedMs: 0,
      pingedMs: undefined,
    };
    this.#clocks.set(connection, clocks);
    const { received } = connection.traffic;
    if (received !== clocks.received) {
      // A Lease's request comes and goes between two ticks, so only its bytes show that the connection is in use.
      Object.assign(clocks, { received, silentMs: 0, waitedMs: 0, unusedMs: 0, pingedMs: undefined });
      this.reset();
    }
    clocks.silentMs += TICK_MS;
    clocks.waitedMs = connection.waiters > 0 || isWitness ? clocks.waitedMs + TICK_MS : 0;
    clocks.unusedMs = connection.users > 0 ? 0 : clocks.unusedMs + TICK_MS;
    if (clocks.pingedMs !== undefined) clocks.pingedMs += TICK_MS;
    return clocks;
  }

  /** Prefers a PING, which costs a third of the smallest request and so keeps an idle link under a megabyte a day. */
  #probe(connection: Connection | undefined, clocks: Clocks | undefined): void {
    if (clocks?.pingedMs === undefined) {
      if (clocks && connection?.ping()) clocks.pingedMs = 0;
      else if (this.#probedMs === undefined) {
        // The health check is answered on another connection, so this one's timers must be restarted here.
        if (clocks) Object.assign(clocks, { waitedMs: 0, silentMs: 0 });
        this.request();
      }
    }
    this.#probedMs ??= 0;
  }
}

/**
 * A load balancer or a NAT drops a quiet connection however busy the others are, so each is pinged, as in client-go. A
 * missing answer counts against that connection alone.
 */
function keepOpen(connection: Connection, clocks: Clocks): void {
  if (connection.users > 0 && clocks.pingedMs === undefined && connection.ping()) clocks.pingedMs = 0;
}
