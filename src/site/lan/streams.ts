import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect,
  type Http2Session,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Stream,
} from 'node:http2';
import type { TLSSocket } from 'node:tls';
import { KIB } from '../../base/sizes.js';
import type { Neighbour } from '../neighbour.js';
import type { Site } from '../site.js';
import type { SitePort } from './port.js';

// Together they limit what one neighbour can make this hub hold.
const SESSION = { settings: { maxConcurrentStreams: 128, initialWindowSize: 64 * KIB, enablePush: false } };
const CONNECTION_WINDOW_BYTES = 1024 * KIB;

/** The stream's errors are already listened for. */
export type StreamHandler = (neighbour: Neighbour, stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => unknown;

/** HTTP/2 streams between neighbours. A connection is made on first use, and ends when its neighbour is lost. */
export class SiteStreams {
  readonly #handlers = new Map<string, StreamHandler>();
  readonly #outgoing = new Map<string, Promise<{ session: ClientHttp2Session; socket: TLSSocket }>>();
  readonly #incoming = new Map<string, TLSSocket>();

  constructor(
    private readonly site: Site,
    private readonly port: SitePort,
  ) {
    site.on('lost', ({ name }) => {
      this.#incoming.get(name)?.destroy();
      this.#outgoing.get(name)?.then(
        ({ socket }) => socket.destroy(),
        () => {},
      );
      this.#outgoing.delete(name);
    });
  }

  /** For streams whose path, without its query, is this one. Any other gets 404. */
  handle(path: string, handler: StreamHandler): void {
    this.#handlers.set(path, handler);
  }

  /** A POST whose both directions are open. Rejects if the neighbour is not up. */
  async open(name: string, path: string, headers: OutgoingHttpHeaders = {}): Promise<ClientHttp2Stream> {
    const { state, address } = this.site.neighbours.get(name) ?? {};
    if (state !== 'up' || !address) throw new Error(`the neighbour ${name} is not up`);
    const { session } = await (this.#outgoing.get(name) ?? this.#connect(name, address));
    return session.request({ ':method': 'POST', ':path': path, ...headers }).on('error', () => {});
  }

  accept(neighbour: Neighbour, socket: TLSSocket): void {
    const { name } = neighbour;
    if (!this.site.charge(name, 'connections')) {
      socket.destroy();
      return;
    }
    this.#incoming.get(name)?.destroy();
    this.#incoming.set(name, socket);
    socket.once('close', () => this.#incoming.get(name) === socket && this.#incoming.delete(name));
    prepared(performServerHandshake(socket.setTimeout(0), SESSION)).on('stream', async (stream, headers) => {
      stream.on('error', () => {});
      if (!this.site.charge(name, 'streams')) return;
      const handler = this.#handlers.get(headers[':path']?.split('?')[0] ?? '');
      try {
        if (handler) await handler(neighbour, stream, headers);
        else stream.respond({ ':status': 404 }, { endStream: true });
      } catch (error) {
        stream.destroy(error as Error);
      }
    });
  }

  #connect(name: string, address: string) {
    const forget = (): unknown => this.#outgoing.get(name) === made && this.#outgoing.delete(name);
    const made = this.port.connect(name, address, 'h2').then((socket) => {
      const session = connect('https://neighbour', { ...SESSION, createConnection: () => socket.setTimeout(0) });
      return { session: prepared(session).once('close', forget), socket };
    });
    made.catch(forget);
    this.#outgoing.set(name, made);
    return made;
  }
}

function prepared<T extends Http2Session>(session: T): T {
  session.on('error', () => {});
  session.once('remoteSettings', () => session.destroyed || session.setLocalWindowSize(CONNECTION_WINDOW_BYTES));
  return session;
}
