import { once } from 'node:events';
import { lstat, rm } from 'node:fs/promises';
import { createServer, type Server } from 'node:http';
import type { Http2Stream } from 'node:http2';
import { connect, type Socket } from 'node:net';
import { type Address, addressText, parseAddress } from '../base/address.js';
import { InputError } from '../base/input-error.js';
import type { Log } from '../base/log.js';
import { reasonOf } from '../pki/files.js';
import { DialError } from './dial.js';
import { printable } from './session.js';
import { splice } from './splice.js';

const MAX_CONNECTIONS = 20_000;
// Linux silently truncates a socket's path that is longer than this.
const MAX_PATH_BYTES = 107;

export interface EgressOptions {
  readonly log: Log;
  route(target: Address): Promise<Socket | Http2Stream>;
  status(): object;
}

/** The HTTP CONNECT proxy that the API server's egress selector talks to. */
export class Egress {
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  constructor(private readonly options: EgressOptions) {
    this.#server = createServer((request, response) => {
      if (request.url !== '/v1/status') response.writeHead(404).end();
      else response.setHeader('content-type', 'application/json').end(`${JSON.stringify(options.status())}\n`);
    });
    this.#server.maxConnections = MAX_CONNECTIONS;
    this.#server.on('connect', (request, socket, head) => void this.#connect(request.url, socket as Socket, head));
    this.#server.on('connection', (socket) => {
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
    });
  }

  async listen(path: string): Promise<void> {
    const refuse = (why: string): InputError => new InputError(`--egress-socket ${path} ${why}`);
    if (Buffer.byteLength(path) > MAX_PATH_BYTES) throw refuse(`is longer than ${MAX_PATH_BYTES} bytes; shorten it`);
    const existing = await lstat(path).catch(() => undefined);
    if (existing && !existing.isSocket()) throw refuse('exists and is not a socket; name another path');
    if (existing && (await isListening(path))) throw refuse('is in use; stop the process that listens there');
    try {
      await rm(path, { force: true });
      // Whoever can open the socket can reach every kubelet, so it must not be open to all even until a chmod.
      const umask = process.umask(0o117);
      this.#server.listen({ path });
      process.umask(umask);
      await once(this.#server, 'listening');
    } catch (error) {
      throw refuse(`cannot be created (${reasonOf(error)}); its directory must exist and be writable`);
    }
    this.#server.on('error', (error) => this.options.log.warn({ reason: error.message }, 'could not accept egress'));
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  async #connect(authority: string | undefined, socket: Socket, head: Buffer): Promise<void> {
    socket.on('error', () => {});
    socket.unshift(head);
    const target = parseAddress(authority ?? '');
    try {
      if (!target) throw new DialError(400, 'the target is not HOST:PORT');
      const backend = await this.options.route(target);
      if (socket.destroyed) return void backend.destroy();
      if (backend.destroyed) throw new DialError(502, 'the connection was closed at once');
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      splice(socket, backend);
    } catch (error) {
      const reason = printable((error as Error).message);
      this.options.log.warn({ target: target && addressText(target), reason }, 'could not connect the API server');
      const status = error instanceof DialError ? error.status : 502;
      socket.end(`HTTP/1.1 ${status} ${reason}\r\nContent-Length: 0\r\n\r\n`, () => socket.destroy());
    }
  }
}

async function isListening(path: string): Promise<boolean> {
  const probe = connect({ path });
  return once(probe, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => probe.destroy());
}
