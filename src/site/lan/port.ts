import { EventEmitter, once } from 'node:events';
import { createServer, type Server, type Socket } from 'node:net';
import { connect, createSecureContext, createServer as createTlsServer, type TLSSocket } from 'node:tls';
import type { Address } from '../../base/address.js';
import { type KeyPair, keyIdOf } from '../../pki/pem.js';
import type { Neighbour } from '../neighbour.js';
import { isFor } from '../site-key.js';
import { peerOf } from './line.js';

/** Statements have a connection of their own, so that no stream can hold up a heartbeat. */
export type Protocol = 'holdfast-site/1' | 'h2';
const PROTOCOLS: Protocol[] = ['holdfast-site/1', 'h2'];

const HANDSHAKE_MS = 5000;
const MAX_CONNECTIONS = 512;
/** Handshakes that are begun in each window. A stranger's cost this process as much as a neighbour's. */
const WINDOW_MS = 10_000;
const MAX_HANDSHAKES = { fromOne: 40, fromAll: 500 };

/** Mutual TLS on the site's port. A peer is the neighbour whose Node has its key; no CA or date comes into it. */
export class SitePort extends EventEmitter<{ accepted: [Neighbour, Protocol, TLSSocket, serial: number] }> {
  /** Connections that were turned away. */
  refused = 0;
  readonly #server: Server;
  #secure: ReturnType<typeof secureWith> | undefined;
  readonly #handshakes = new Map<string, number>();
  #allHandshakes = 0;
  #windowEndsMs = 0;
  /** The order in which open connections began, by their far end. A handshake can end long after it began. */
  readonly #serials = new Map<string, number>();
  #admitted = 0;
  readonly #open = new Set<Socket>();
  readonly #closed = { sent: 0, received: 0 };

  constructor(
    private readonly at: Address,
    private readonly neighbours: () => Iterable<Neighbour>,
  ) {
    super();
    this.#server = createServer((socket) => this.#admit(socket)).unref();
    this.#server.maxConnections = MAX_CONNECTIONS;
    this.#server.on('error', () => {});
  }

  /** Bytes inside TLS, on all connections so far. */
  get traffic(): { sent: number; received: number } {
    const total = { ...this.#closed };
    for (const socket of this.#open) count(total, socket);
    return total;
  }

  useKey(pair: KeyPair): void {
    this.#secure = secureWith(pair);
    this.#secure.server.on('secureConnection', (socket) => {
      const neighbour = this.#identify(this.#track(socket));
      const protocol = PROTOCOLS.find((one) => one === socket.alpnProtocol);
      const serial = this.#serials.get(farEndOf(socket)) ?? 0;
      if (neighbour && protocol) this.emit('accepted', neighbour, protocol, socket, serial);
      else this.#refuse(socket);
    });
    this.#secure.server.on('tlsClientError', (_, socket) => this.#refuse(socket));
  }

  async listen(): Promise<void> {
    if (this.#server.listening) return;
    await once(this.#server.listen(this.at.port, this.at.host || undefined), 'listening');
  }

  /** Rejects unless that neighbour answers. The socket is destroyed after 5 s of silence, until its user says otherwise. */
  async connect(name: string, host: string, protocol: Protocol): Promise<TLSSocket> {
    const secureContext = this.#secure?.context;
    const place = { host, port: this.at.port, localAddress: this.at.host || undefined };
    const socket = this.#track(connect({ ...place, ...PINNED, secureContext, ALPNProtocols: [protocol] }));
    const limit = setTimeout(() => socket.destroy(new Error('no answer')), HANDSHAKE_MS).unref();
    await once(socket, 'secureConnect').finally(() => clearTimeout(limit));
    if (this.#identify(socket)?.name === name && socket.alpnProtocol === protocol) return socket;
    socket.destroy();
    throw new Error(`${host} is not ${name}`);
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#open) socket.destroy();
  }

  #admit(socket: Socket): void {
    if (performance.now() > this.#windowEndsMs) {
      this.#windowEndsMs = performance.now() + WINDOW_MS;
      this.#allHandshakes = 0;
      this.#handshakes.clear();
    }
    const from = peerOf(socket);
    const earlier = this.#handshakes.get(from) ?? 0;
    // Strangers may use up what is shared, but not keep a neighbour from the address where it was.
    const isKnown = (): boolean => [...this.neighbours()].some(({ address }) => address === from);
    const hasRoom = earlier < MAX_HANDSHAKES.fromOne && (this.#allHandshakes < MAX_HANDSHAKES.fromAll || isKnown());
    if (!this.#secure || !hasRoom) {
      this.#refuse(socket);
      return;
    }
    this.#allHandshakes++;
    this.#handshakes.set(from, earlier + 1);
    const farEnd = farEndOf(socket);
    this.#serials.set(farEnd, ++this.#admitted);
    socket.once('close', () => this.#serials.delete(farEnd));
    this.#secure.server.emit('connection', socket);
  }

  /** The name counts too, or a node could put a neighbour's key on its own Node and be taken for it. */
  #identify(socket: TLSSocket): Neighbour | undefined {
    const certificate = socket.getPeerX509Certificate();
    if (!certificate) return undefined;
    const keyId = keyIdOf(certificate);
    return [...this.neighbours()].find(({ name, member }) => member.keyId === keyId && isFor(certificate, name));
  }

  #track(socket: TLSSocket): TLSSocket {
    this.#open.add(socket);
    socket.on('error', () => {}).setTimeout(HANDSHAKE_MS, () => socket.destroy(new Error('no answer')));
    return socket.once('close', () => {
      this.#open.delete(socket);
      count(this.#closed, socket);
    });
  }

  #refuse(socket: Socket): void {
    this.refused++;
    socket.destroy();
  }
}

const farEndOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort}`;

// The handshake proves that the peer holds its certificate's key, and `#identify` then compares that key.
const PINNED = { rejectUnauthorized: false } as const;

function secureWith({ cert, key }: KeyPair) {
  // An empty `ca` keeps the system's roots from being loaded.
  const own = { cert, key, ca: [], minVersion: 'TLSv1.3' as const };
  const serving = { requestCert: true, ALPNProtocols: PROTOCOLS, handshakeTimeout: HANDSHAKE_MS };
  return { context: createSecureContext(own), server: createTlsServer({ ...own, ...PINNED, ...serving }) };
}

function count(total: { sent: number; received: number }, socket: Socket): void {
  total.sent += socket.bytesWritten;
  total.received += socket.bytesRead;
}
