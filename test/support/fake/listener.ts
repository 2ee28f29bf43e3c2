import { once } from 'node:events';
import { type IncomingMessage, ServerResponse } from 'node:http';
import { createSecureServer, type Http2SecureServer } from 'node:http2';
import type { Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import type { TLSSocket } from 'node:tls';
import type { KeyPair } from '../pki.js';
import { reservePort } from '../ports.js';
import { ANONYMOUS, type Auth } from './auth.js';
import { type LoggedRequest, parseUrl, type User } from './request.js';

/** The real server's limit. */
const MAX_STREAMS_PER_CONNECTION = 100;
/** Of the bytes that follow an upgrade request, this many are kept for tests to look at. */
const MAX_LOGGED_UPGRADE_BYTES = 64 * 1024;

interface Connection {
  id: number;
  socket: TLSSocket;
  certificate?: LoggedRequest['certificate'];
  user?: User;
}

export interface ListenerOptions {
  clientCa: string;
  serving: KeyPair;
  http1Only?: boolean;
  maxStreams?: number;
  auth: Auth;
  handle(request: LoggedRequest, response: ServerResponse, upgradeSocket?: Socket): void;
}

/** The fake server's front: TLS, both HTTP versions, and authentication. */
export class Listener {
  port = 0;
  totalConnections = 0;
  /** By the peer's port, which is all that an HTTP/2 request shows of its socket. */
  readonly connections = new Map<number | undefined, Connection>();
  readonly #sockets = new Set<Socket>();
  readonly #server: Http2SecureServer;

  constructor(readonly options: ListenerOptions) {
    this.#server = createSecureServer({
      ...options.serving,
      ...(options.http1Only && { ALPNCallback: () => 'http/1.1' }),
      ca: options.clientCa,
      requestCert: true,
      rejectUnauthorized: false,
      allowHTTP1: true,
      noDelay: true,
      maxSessionMemory: 1024,
      settings: { maxConcurrentStreams: options.maxStreams ?? MAX_STREAMS_PER_CONNECTION },
    });
    this.#server
      .on('connection', (socket: Socket) => this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket))))
      .prependListener('secureConnection', (socket: TLSSocket) => this.#register(socket))
      .on('request', (message: unknown, response: unknown) =>
        this.#onRequest(message as IncomingMessage, response as ServerResponse),
      )
      .on('upgrade', (message: IncomingMessage, socket: Socket, head: Buffer) =>
        this.#onUpgrade(message, socket, head),
      );
  }

  async listen(): Promise<void> {
    this.port ||= await reservePort();
    await once(this.#server.listen(this.port, '127.0.0.1'), 'listening');
  }

  setCertificate(serving: KeyPair): void {
    this.#server.setSecureContext({ ...serving, ca: this.options.clientCa });
  }

  dropConnections(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  async close(): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    this.dropConnections();
    await closed;
  }

  #register(socket: TLSSocket): void {
    const { subject, serialNumber } = socket.getPeerCertificate();
    const connection: Connection = { id: ++this.totalConnections, socket };
    if (subject) connection.certificate = { commonName: `${subject.CN}`, serialNumber };
    if (subject && socket.authorized) {
      connection.user = { username: `${subject.CN}`, groups: [subject.O ?? [], 'system:authenticated'].flat() };
    }
    const { remotePort } = socket;
    this.connections.set(remotePort, connection);
    socket.on('close', () => this.connections.get(remotePort) === connection && this.connections.delete(remotePort));
  }

  #describe(message: IncomingMessage): LoggedRequest {
    const { method = 'GET', url = '/', headers, rawHeaders, httpVersion } = message;
    const { id = 0, certificate, user: certified } = this.connections.get(message.socket.remotePort) ?? {};
    const token = /^bearer (.+)$/i.exec(headers.authorization ?? '')?.[1];
    // A valid certificate wins even over a bad token, as on the real server.
    const user = certified ?? (token ? this.options.auth.review(token).user : certificate ? undefined : ANONYMOUS);
    return {
      ...parseUrl(method, url),
      ...{ method, url, headers: { ...headers }, rawHeaders, httpVersion, user, token, certificate },
      body: Buffer.alloc(0),
      connection: id,
      fromHub: /^holdfast\//.test(headers['user-agent'] ?? ''),
      at: Date.now(),
      open: true,
    };
  }

  #onRequest(message: IncomingMessage, response: ServerResponse): void {
    const request = this.#describe(message);
    response.on('error', () => {}).on('close', () => (request.open = false));
    buffer(message).then(
      (body) => this.options.handle(Object.assign(request, { body }), response),
      () => response.destroy(),
    );
  }

  #onUpgrade(message: IncomingMessage, socket: Socket, head: Buffer): void {
    const request = Object.assign(this.#describe(message), { body: head });
    socket.allowHalfOpen = true;
    socket
      .on('error', () => {})
      .on('close', () => (request.open = false))
      .on('end', () => request.status !== 101 && socket.end())
      .on('data', (chunk) => {
        if (request.body.length < MAX_LOGGED_UPGRADE_BYTES) request.body = Buffer.concat([request.body, chunk]);
      });
    // A refusal leaves the connection open, so that a test can see whether anything more is sent down it.
    const response = new ServerResponse(message);
    response.assignSocket(socket);
    this.options.handle(request, response, socket);
  }
}
