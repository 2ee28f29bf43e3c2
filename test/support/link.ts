import { createHash } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { reservePort } from './ports.js';

const HOST = '127.0.0.1';
/** What one direction of one connection may have on the wire. Beyond it the sender is held back. */
const MAX_IN_FLIGHT_BYTES = 1024 * 1024;
/** Connections take turns on a rate-limited link, each for about this long. */
const TURN_MS = 10;
/** Set this to find tests which assume that an answer has arrived as soon as the server has sent it. */
const RTT_MS = Number(process.env.HOLDFAST_TEST_RTT_MS ?? 0);
/** Set this to find tests which rely on the order in which data arrives over different connections. */
const JITTER_MS = Number(process.env.HOLDFAST_TEST_JITTER_MS ?? 0);
const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);

export type LinkMode = 'up' | 'refuse' | 'reset' | 'silent';
type Direction = 'toServer' | 'toClient';

export interface LinkConnection {
  /** `Date.now()` values. */
  openedAt: number;
  closedAt?: number;
  mode: LinkMode;
  bytes: Record<Direction, number>;
}

/**
 * The extra delay of one piece of data. It depends only on the seed and on which piece this is, so traffic on other
 * connections does not change it.
 */
function jitterMs(connection: number, direction: Direction, piece: number): number {
  if (JITTER_MS === 0) return 0;
  const hash = createHash('sha256').update(`${SEED} ${connection} ${direction} ${piece}`).digest();
  return (hash.readUInt32BE() / 2 ** 32) * JITTER_MS;
}

interface Relay {
  record: LinkConnection;
  client: Socket;
  server?: Socket;
  frozen: boolean;
  changed: EventEmitter;
}

/** A TCP relay on loopback that fails in the ways a poor uplink does. */
export class Link {
  port = 0;
  mode: LinkMode = 'up';
  /** Bytes delivered, TLS overhead included. */
  readonly bytes: Record<Direction, number> = { toServer: 0, toClient: 0 };
  /** Every connection accepted so far. Refused ones never reach the relay and are not counted. */
  readonly connections: LinkConnection[] = [];

  readonly #relays = new Set<Relay>();
  readonly #listener = createServer({ allowHalfOpen: true, noDelay: true }, (client) => this.#accept(client));
  readonly #busyUntil: Record<Direction, number> = { toServer: 0, toClient: 0 };
  #speed = { rttMs: RTT_MS, bitsPerSecond: Infinity };
  #cut?: { remaining: number; next: LinkMode; done: () => void };

  constructor(public targetPort: number) {}

  get url(): string {
    return `https://${HOST}:${this.port}`;
  }

  get openConnections(): number {
    return this.#relays.size;
  }

  /**
   * Carries new connections. Those that lived through a silence stay dead, as behind a NAT that has
   * forgotten them, unless `resume` is set.
   */
  async up({ resume = false } = {}): Promise<void> {
    this.mode = 'up';
    for (const relay of resume ? this.#relays : []) {
      relay.frozen = false;
      if (!relay.server) this.#dial(relay);
      relay.changed.emit('change');
    }
    await this.#listen();
  }

  /** Resets every connection; new ones get ECONNREFUSED. */
  async refuse(): Promise<void> {
    this.mode = 'refuse';
    this.#listener.close();
    this.dropConnections();
  }

  /** Resets every connection; new ones are accepted and then reset. */
  async reset(): Promise<void> {
    this.mode = 'reset';
    this.dropConnections();
    await this.#listen();
  }

  /** Sockets stay open and carry nothing, not even a close; new ones are accepted and hang. */
  async silent(): Promise<void> {
    this.mode = 'silent';
    for (const relay of this.#relays) relay.frozen = true;
    await this.#listen();
  }

  set(mode: LinkMode): Promise<void> {
    return this[mode]();
  }

  /** Resets the open connections and leaves the mode as it is. */
  dropConnections(): void {
    for (const relay of this.#relays) this.#drop(relay);
  }

  /**
   * Lets `bytes` more reach clients, over all connections. Then the one that is receiving is closed (or, if `next`
   * is 'silent', just stops) and the link goes to mode `next`. Resolves when that has happened.
   */
  cutAfter(bytes: number, next: LinkMode = 'up'): Promise<void> {
    return new Promise((done) => {
      this.#cut = { remaining: bytes, next, done };
    });
  }

  /** Each direction's rate is shared by all connections. With no argument, the link is fast again. */
  slow({ rttMs = RTT_MS, bitsPerSecond = Infinity } = {}): void {
    this.#speed = { rttMs, bitsPerSecond };
    this.#busyUntil.toClient = this.#busyUntil.toServer = 0;
  }

  close(): Promise<void> {
    return this.refuse();
  }

  async #listen(): Promise<void> {
    this.port ||= await reservePort();
    if (!this.#listener.listening) await once(this.#listener.listen(this.port, HOST), 'listening');
  }

  #accept(client: Socket): void {
    const record: LinkConnection = { openedAt: Date.now(), mode: this.mode, bytes: { toServer: 0, toClient: 0 } };
    const relay: Relay = { record, client, frozen: this.mode === 'silent', changed: new EventEmitter() };
    this.connections.push(record);
    this.#relays.add(relay);
    client.on('error', () => {});
    for (const event of ['end', 'close']) client.on(event, () => (record.closedAt ??= Date.now()));
    if (this.mode === 'reset') this.#drop(relay);
    else if (this.mode === 'up') this.#dial(relay);
  }

  #dial(relay: Relay): void {
    const server = connect({ host: HOST, port: this.targetPort, allowHalfOpen: true, noDelay: true });
    relay.server = server.on('error', () => {});
    Promise.all([
      this.#pump(relay, relay.client, server, 'toServer'),
      this.#pump(relay, server, relay.client, 'toClient'),
    ])
      .then(() => this.#relays.delete(relay))
      .catch(async () => {
        await this.#until(relay, () => !relay.frozen);
        this.#drop(relay);
      });
  }

  #drop(relay: Relay, { flush = false } = {}): void {
    if (!this.#relays.delete(relay)) return;
    relay.record.closedAt ??= Date.now();
    // A reset would discard what the client has not yet read, and a socket that is closing cannot be reset.
    if (flush) relay.client.end(() => relay.client.destroy());
    else if (relay.client.writable) relay.client.resetAndDestroy();
    else relay.client.destroy();
    relay.server?.destroy();
    relay.changed.emit('change');
  }

  /** Returns early if the connection is dropped. */
  async #until(relay: Relay, condition: () => boolean): Promise<void> {
    while (this.#relays.has(relay) && !condition()) await once(relay.changed, 'change');
  }

  async #pump(relay: Relay, from: Socket, to: Socket, direction: Direction): Promise<void> {
    const connection = this.connections.indexOf(relay.record);
    let pieces = 0;
    let inFlight = 0;
    let delivered = Promise.resolve();
    const send = (piece: Buffer | 'end') => {
      const arrivesAt = performance.now() + this.#speed.rttMs / 2 + jitterMs(connection, direction, pieces++);
      const size = piece === 'end' ? 0 : piece.length;
      inFlight += size;
      delivered = delivered.then(async () => {
        if (arrivesAt > performance.now()) await sleep(arrivesAt - performance.now(), null, { ref: false });
        await this.#until(relay, () => !relay.frozen);
        if (piece === 'end') to.end();
        else await this.#deliver(relay, to, direction, piece);
        inFlight -= size;
        relay.changed.emit('change');
      });
    };
    for await (const chunk of from.iterator({ destroyOnReturn: false })) {
      for (let offset = 0; offset < chunk.length && this.#relays.has(relay); ) {
        const bytesPerMs = this.#speed.bitsPerSecond / 8000;
        const piece: Buffer = chunk.subarray(offset, offset + Math.ceil(bytesPerMs * TURN_MS));
        offset += piece.length;
        if (bytesPerMs < Infinity) await this.#takeTurn(direction, piece.length / bytesPerMs);
        send(piece);
        await this.#until(relay, () => inFlight < MAX_IN_FLIGHT_BYTES);
      }
    }
    send('end');
    await delivered;
  }

  async #takeTurn(direction: Direction, durationMs: number): Promise<void> {
    const now = performance.now();
    // Starting a little in the past makes up for timers that fire late.
    this.#busyUntil[direction] = Math.max(now - TURN_MS, this.#busyUntil[direction]) + durationMs;
    await sleep(Math.max(0, this.#busyUntil[direction] - now), null, { ref: false });
  }

  async #deliver(relay: Relay, to: Socket, direction: Direction, piece: Buffer): Promise<void> {
    if (!this.#relays.has(relay)) return;
    const cut = direction === 'toClient' ? this.#cut : undefined;
    const allowed = piece.subarray(0, cut?.remaining);
    this.bytes[direction] += allowed.length;
    relay.record.bytes[direction] += allowed.length;
    const written = new Promise((resolve) => to.write(allowed, resolve));
    if (cut) cut.remaining -= allowed.length;
    if (cut && allowed.length < piece.length) {
      this.#cut = undefined;
      if (cut.next !== 'silent') this.#drop(relay, { flush: true });
      await this.set(cut.next);
      cut.done();
      // Bytes are now missing from this connection, so it can never be resumed.
      await this.#until(relay, () => !relay.frozen);
      this.#drop(relay);
    }
    await written;
  }
}

/** Starts a working link in front of a port on 127.0.0.1. */
export async function startLink(targetPort: number): Promise<Link> {
  const link = new Link(targetPort);
  await link.up();
  return link;
}
