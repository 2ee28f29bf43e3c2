import type { Socket } from 'node:net';
import { type Budget, type Holder, THE_NODE } from '../../base/budget.js';
import { COSTS } from './memory-shares.js';

// A kubelet with no certificate can be told from a pod only by its first request. So a connection for which there is
// no room stays open for that long, among this many.
const MAX_SPARE = 64;
const SPARE_MS = 5000;

/** A TLS socket does not expose the TCP socket under it, nor an HTTP/2 request its TLS socket. Their addresses match. */
export const endsOf = (socket: Socket): string => `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;

/** Counts open connections against their address, or against the node. */
export class ConnectionPlaces {
  readonly #spare = new Map<string, Socket>();

  constructor(private readonly budget: Budget) {}

  admit(socket: Socket, isNode: boolean): void {
    if (this.#place(socket, isNode)) return;
    const ends = endsOf(socket);
    this.#spare.set(ends, socket);
    const timer = setTimeout(() => this.#spare.get(ends) === socket && socket.destroy(), SPARE_MS).unref();
    socket.once('close', () => {
      clearTimeout(timer);
      if (this.#spare.get(ends) === socket) this.#spare.delete(ends);
    });
    const [oldest] = this.#spare;
    if (oldest && this.#spare.size > MAX_SPARE && this.#spare.delete(oldest[0])) oldest[1].destroy();
  }

  isSpare(socket: Socket): boolean {
    return this.#spare.size > 0 && this.#spare.has(endsOf(socket));
  }

  /** Tries again for a spare connection, now that its caller is known. */
  settle(socket: Socket, isNode: boolean): boolean {
    const ends = endsOf(socket);
    const spare = this.#spare.get(ends);
    return !spare || (this.#place(spare, isNode) && this.#spare.delete(ends));
  }

  #place(socket: Socket, isNode: boolean): boolean {
    const holder: Holder = isNode ? THE_NODE : (socket.remoteAddress ?? '');
    const claim = this.budget.claim(holder);
    if (!claim.grow(COSTS.connection)) return false;
    socket.once('close', claim.release);
    return true;
  }
}
