import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createSecureServer, type Http2SecureServer, type Http2ServerRequest, type Http2Session } from 'node:http2';
import {
  type AddressInfo,
  createServer,
  isIPv6,
  type ListenOptions,
  type Server,
  type Socket,
  SocketAddress,
} from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { SecureContextOptions, TLSSocket } from 'node:tls';
import type { Logger } from 'pino';
import { type Authenticator, type Peer, peerOf } from '../identity/authenticator.js';
import { Refusal } from '../kube/status.js';
import { MAX_REPLY_HEADER_BYTES } from '../upstream/exchange.js';
import type { Pipeline } from './pipeline.js';
import { Downstream } from './respond/downstream.js';
import { ConnectionPlaces, endsOf } from './shares/connection-places.js';
import type { Quotas } from './shares/quota.js';

const MAX_HEADER_BYTES = 64 * 1024;
const MAX_STREAMS_PER_CONNECTION = 1000;
const MAX_SESSION_MEGABYTES = 64;
// Past either the oldest is closed: until it ends, kubelet's handshake cannot be told from a pod's.
const MAX_WAITING_CONNECTIONS = 1024;
const MAX_HANDSHAKES = 256;
// A handshake is about as much work as this many bytes of a body.
const HANDSHAKE_WORK_BYTES = 64 * 1024;
// A socket that is closed with bytes unread is reset, and its client would lose the answer.
const LINGER_MS = 2000;
const HANDSHAKE_TIMEOUT_MS = 10_000;
const KEEPALIVE_MS = 60_000;
const RETRY_MS = 1000;
// Time enough for a client on this node to send its request after its handshake.
const FIRST_REQUEST_MS = 250;

const NO_ROOM = new Refusal(
  429,
  "this address has more connections open than its share of holdfast's --pod-memory allows",
);

/** The HTTPS listeners: one for the node, and one for pods whose address may come and go. */
export class Listener {
  /** Why pods cannot reach the hub, if they cannot. */
  problem: string | undefined;
  readonly #servers: Server[] = [];
  readonly #adopted = new Set<string>();
  readonly #https: Http2SecureServer;
  readonly #places: ConnectionPlaces;
  readonly #waiting = new Set<Socket>();
  readonly #sockets = new Set<TLSSocket>();
  readonly #sessions = new Set<Http2Session>();
  readonly #handshakes = new Map<string, Socket>();
  readonly #peers = new WeakMap<object, Peer | undefined>();
  #retry: NodeJS.Timeout | undefined;
  #stopping = false;

  constructor(
    context: SecureContextOptions,
    private readonly pipeline: Pipeline,
    private readonly quotas: Quotas,
    private readonly authenticator: Authenticator,
    private readonly log: Logger,
  ) {
    this.#places = new ConnectionPlaces(quotas.connections);
    this.#https = this.#create(context);
  }

  /** Listens on a socket that is bound already. `listen` then has nothing to do for that address. */
  async adopt(fd: number): Promise<void> {
    const { address, port } = await this.#listen({ fd });
    this.#adopted.add(`${address} ${port}`);
  }

  /** Gives the port. */
  async listen(host: string, port: number): Promise<number> {
    const { address } = new SocketAddress({ address: host, family: isIPv6(host) ? 'ipv6' : 'ipv4' });
    return this.#adopted.has(`${address} ${port}`) ? port : (await this.#listen({ host, port })).port;
  }

  async #listen(where: ListenOptions | { fd: number }): Promise<AddressInfo> {
    const tcp = { pauseOnConnect: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEPALIVE_MS };
    const server = createServer(tcp, (socket) => void this.#accept(socket));
    await once(server.listen(where), 'listening');
    this.#servers.push(server);
    // An error here, such as running out of file descriptors, passes by itself and must not end the hub.
    server.on('error', (error) => this.log.warn({ cause: error.message }, 'could not accept a connection'));
    return server.address() as AddressInfo;
  }

  /** Goes on trying: after a boot the address may not be there yet, and kubelet must be served meanwhile. */
  async keepListening(host: string, port: number): Promise<void> {
    try {
      await this.listen(host, port);
      if (this.problem) this.log.info({ address: host }, 'listening on the pod address');
      this.problem = undefined;
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException;
      const cause = code === 'EADDRNOTAVAIL' ? 'no interface has that address; add it' : message;
      const problem = `cannot listen on --pod-address ${host}, port ${port}: ${cause}`;
      if (problem !== this.problem) this.log.warn({ problem }, 'pods cannot reach the hub yet');
      this.problem = problem;
      this.#retry = setTimeout(() => this.keepListening(host, port), RETRY_MS).unref();
    }
  }

  setContext(context: SecureContextOptions): void {
    this.#https.setSecureContext(context);
  }

  /** Where systemd holds the sockets, new clients now wait there for the next hub. Those half way in get to ask. */
  async handOver(): Promise<void> {
    if (this.#adopted.size === 0) return;
    for (const server of this.#servers) server.close();
    while (this.#waiting.size + this.#handshakes.size > 0 && !this.#stopping) await sleep(FIRST_REQUEST_MS);
    await sleep(FIRST_REQUEST_MS);
  }

  /**
   * Refuses new connections, and new requests on open ones. client-go resumes a watch after a refused connection,
   * but lists again if the watch opens and ends at once.
   */
  stopAccepting(): void {
    this.#stopping = true;
    clearTimeout(this.#retry);
    for (const server of this.#servers) server.close();
    this.#https.close();
    for (const session of this.#sessions) session.close();
  }

  /** Resolves when every client has taken what it was sent. An HTTP/2 session ends by itself after its last stream. */
  async disconnect(): Promise<void> {
    for (const socket of this.#sockets) if (socket.alpnProtocol !== 'h2') socket.end();
    await Promise.all(Array.from(this.#sockets, (socket) => new Promise((closed) => socket.once('close', closed))));
  }

  #create(context: SecureContextOptions): Http2SecureServer {
    const server = createSecureServer({
      ...context,
      allowHTTP1: true,
      // A client certificate is optional here, because the authenticator judges it and can say why it refuses one.
      requestCert: true,
      rejectUnauthorized: false,
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      maxSessionMemory: MAX_SESSION_MEGABYTES,
      // HTTP/2 counts 32 bytes for each header, so only their size is limited, as in Go.
      maxHeaderListPairs: MAX_HEADER_BYTES / 32,
      maxSendHeaderBlockLength: MAX_REPLY_HEADER_BYTES,
      settings: { maxConcurrentStreams: MAX_STREAMS_PER_CONNECTION, maxHeaderListSize: MAX_HEADER_BYTES },
    });
    // The HTTP/1.1 side reads this from the server, and the constructor has no option for it.
    Object.assign(server, { maxHeaderSize: MAX_HEADER_BYTES });
    // It is handed its connections, and starts the timeouts of HTTP/1.1 only on this event.
    server.emit('listening');
    server.on('clientError', refuseMalformed);
    server.prependListener('secureConnection', (socket: TLSSocket) => this.#admit(socket));
    server.on('tlsClientError', (_, socket: TLSSocket) => socket.destroy());
    server.on('session', (session) => {
      this.#peers.set(session, peerOf(session.socket as TLSSocket));
      this.#sessions.add(session.once('close', () => this.#sessions.delete(session)));
    });
    server.on('request', (request: Http2ServerRequest | IncomingMessage, response: unknown) => {
      const connection = 'stream' in request ? request.stream.session : request.socket;
      // A session that has gone must not be taken for one with no certificate.
      if (!connection || !this.#peers.has(connection)) return void request.destroy();
      if (this.#stopping && !('stream' in request)) return void request.destroy();
      void this.#serve(request as IncomingMessage, response as ServerResponse, this.#peers.get(connection));
    });
    server.on('upgrade', async (request: IncomingMessage, socket: TLSSocket, head: Buffer) => {
      const peer = this.#peers.get(socket);
      const placed = !this.#places.isSpare(socket) || this.#findsPlace(request);
      if (placed) await this.pipeline.upgrade(request, socket, head, peer);
      else endWith(socket, '429 Too Many Requests');
    });
    return server;
  }

  async #serve(request: IncomingMessage, response: ServerResponse, peer: Peer | undefined): Promise<void> {
    if (!this.#places.isSpare(request.socket) || this.#findsPlace(request)) {
      return this.pipeline.handle(request, response, peer);
    }
    new Downstream(response).refuse(NO_ROOM);
  }

  /** A certificate has been judged already. */
  #findsPlace({ socket, headers }: IncomingMessage): boolean {
    return this.#places.settle(socket, this.authenticator.isNodeToken(headers.authorization));
  }

  /** Handshakes take turns by address, so that a pod which does nothing but connect cannot keep the hub busy. */
  async #accept(socket: Socket): Promise<void> {
    socket.on('error', () => socket.destroy());
    const [oldest] = this.#waiting.add(socket);
    if (oldest && this.#waiting.size > MAX_WAITING_CONNECTIONS && this.#waiting.delete(oldest)) oldest.destroy();
    await this.quotas.turns.take(socket.remoteAddress ?? '', HANDSHAKE_WORK_BYTES);
    if (!this.#waiting.delete(socket) || this.#stopping) return void socket.destroy();
    this.#awaitHandshake(socket);
    this.#https.emit('connection', socket);
  }

  #awaitHandshake(socket: Socket): void {
    const ends = endsOf(socket);
    this.#handshakes.set(ends, socket);
    socket.once('close', () => this.#handshakes.get(ends) === socket && this.#handshakes.delete(ends));
    const [oldest] = this.#handshakes;
    if (!oldest || this.#handshakes.size <= MAX_HANDSHAKES) return;
    this.#handshakes.delete(oldest[0]);
    oldest[1].destroy();
  }

  #admit(socket: TLSSocket): void {
    this.#handshakes.delete(endsOf(socket));
    const peer = peerOf(socket);
    this.#peers.set(socket, peer);
    this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    this.#places.admit(socket, peer !== undefined && this.authenticator.isNode(peer));
  }
}

/** For HTTP/1.1. Node would close the socket at once, and a client that is still sending would never see why. */
function refuseMalformed({ code }: NodeJS.ErrnoException, socket: Socket): void {
  if (socket.writableEnded) return;
  // Nothing may be written into a response that has begun.
  const answering = (socket as { _httpMessage?: ServerResponse })._httpMessage?.headersSent;
  if (answering || !socket.writable || !code?.startsWith('HPE_')) {
    socket.destroy();
    return;
  }
  endWith(socket, code === 'HPE_HEADER_OVERFLOW' ? '431 Request Header Fields Too Large' : '400 Bad Request');
}

function endWith(socket: Socket, status: string): void {
  socket.on('error', () => socket.destroy());
  socket.end(`HTTP/1.1 ${status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`);
  setTimeout(() => socket.destroy(), LINGER_MS).unref();
}
