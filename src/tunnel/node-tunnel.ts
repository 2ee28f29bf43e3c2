import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from 'node:http2';
import type { TLSSocket } from 'node:tls';
import { causeOf, DialError } from './dial.js';
import { hangUp, MAX_STREAMS, maintain, ping, REASON_HEADER, SESSION_OPTIONS } from './session.js';

// How long a node may send nothing at all after being asked for a stream. It allows for a 3 s round trip.
const SILENCE_MS = 5000;
const FAREWELL_MS = 1000;

/** The cloud's end of one hub's connection. */
export class NodeTunnel {
  readonly sinceMs = Date.now();
  streams = 0;
  /** Resolves with the reason when the tunnel has closed. */
  readonly closed: Promise<string>;
  readonly #session: ClientHttp2Session;

  constructor(private readonly socket: TLSSocket) {
    this.#session = connect('https://node', { ...SESSION_OPTIONS, createConnection: () => socket });
    this.closed = new Promise((resolve) => {
      this.#session.on('error', (error) => resolve(causeOf(error)));
      this.#session.on('goaway', () => resolve('the hub closed the connection'));
      socket.on('close', () => resolve('the connection was closed'));
    });
    void this.closed.then(() => hangUp(this.#session, socket));
  }

  accept(heartbeatMs: number): void {
    maintain(this.#session, this.socket, heartbeatMs);
    ping(this.#session);
  }

  /** Closes the tunnel, and first sends the reason to the hub in a GOAWAY frame. */
  dismiss(reason: string): void {
    if (this.#session.destroyed) return;
    this.#session.goaway(constants.NGHTTP2_NO_ERROR, 0, Buffer.from(reason));
    setTimeout(() => hangUp(this.#session, this.socket), FAREWELL_MS).unref();
  }

  /** A connection to the node's kubelet. Fails with `DialError`. */
  async open(node: string): Promise<ClientHttp2Stream> {
    const lost = new DialError(503, `the tunnel to node ${node} has just closed; try again`);
    if (this.#session.closed || this.#session.destroyed) throw lost;
    if (this.streams >= MAX_STREAMS) {
      throw new DialError(503, `node ${node} already has ${MAX_STREAMS} open connections; end some sessions`);
    }
    const stream = this.#session.request({ ':method': 'CONNECT', ':authority': 'kubelet' });
    this.streams++;
    stream.on('error', () => {}).once('close', () => this.streams--);
    let timer: NodeJS.Timeout | undefined;
    try {
      return await new Promise((resolve, reject) => {
        let heard = this.socket.bytesRead;
        timer = setInterval(() => {
          if (this.socket.bytesRead === heard) {
            reject(new DialError(504, `node ${node} does not answer through its tunnel; its link may be down`));
          }
          heard = this.socket.bytesRead;
        }, SILENCE_MS);
        stream.once('close', () => reject(lost));
        stream.once('response', (headers) => {
          if (headers[':status'] === 200) return resolve(stream);
          const cure = "check kubelet, and the hub's --kubelet-address";
          reject(
            new DialError(502, `the hub on node ${node} cannot reach kubelet (${headers[REASON_HEADER]}); ${cure}`),
          );
        });
      });
    } catch (error) {
      stream.destroy();
      throw error;
    } finally {
      clearInterval(timer);
    }
  }
}
