import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { MAX_REPLY_HEADER_BYTES, type UpstreamRequest } from '../exchange.js';
import type { Stream, StreamHandler, Transport } from './transport.js';

// This limits how much of a reply the hub holds for a reader that has stopped reading.
const STREAM_WINDOW_BYTES = 256 * 1024;
const CONNECTION_WINDOW_BYTES = 8 * 1024 * 1024;
// The HTTP/2 library in Node 24 silently drops a connection that receives 1,000 frames for streams that it has reset.
// So a busy stream that is cancelled is left unread for this long before its reset, until flow control stops the server.
const LINGER_MS = 3000;
const HEADERS_FRAME = 1;
const NOT_STARTED: Stream = { resume() {}, cancel: () => undefined };

export interface Http2Events {
  /** How many streams the server allows, each time that it says so. */
  settings(streams: number | undefined): void;
  /** API servers send GOAWAY to spread their load, and still answer the requests that are in flight. */
  goaway(): void;
  failed(why: string): void;
}

export class Http2Transport implements Transport {
  readonly #session: ClientHttp2Session;

  constructor(
    private readonly url: URL,
    private readonly socket: TLSSocket,
    events: Http2Events,
  ) {
    this.#session = connect(url.origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES },
      // HTTP/2 counts 32 bytes for each header, so only their size is limited. Node's own limit is 128 headers.
      maxHeaderListPairs: MAX_REPLY_HEADER_BYTES / 32,
      // In MB. Node refuses replies while a session holds more, and that includes the bodies that wait to be sent.
      maxSessionMemory: 64,
    })
      .on('remoteSettings', ({ maxConcurrentStreams }) => events.settings(maxConcurrentStreams))
      .on('goaway', events.goaway)
      .on('error', (error: Error) => events.failed(error.message));
    this.#session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
  }

  get goingAway(): boolean {
    return this.#session.closed;
  }

  /** A body is always a Buffer here, since one that is streamed is placed on HTTP/1.1. */
  start({ method, headers, body }: UpstreamRequest, path: string, handler: StreamHandler): Stream {
    const content = Buffer.isBuffer(body) && body.length > 0 ? body : undefined;
    const own = { ':method': method, ':path': path, ':authority': this.url.host, 'content-length': content?.length };
    try {
      const stream = this.#session.request({ ...own, ...headers }, { endStream: !content });
      handler.sent();
      if (content) stream.end(content);
      return this.#follow(stream, handler);
    } catch (error) {
      handler.fail((error as Error).message);
      return NOT_STARTED;
    }
  }

  ping(answered: () => void): boolean {
    if (this.#session.closed || this.#session.destroyed) return false;
    this.#session.ping((error) => error || answered());
    return true;
  }

  destroy(): void {
    this.#session.destroy();
  }

  #follow(stream: ClientHttp2Stream, handler: StreamHandler): Stream {
    let [answered, whole, cancelled] = [false, false, false];
    let dataMs = Number.NEGATIVE_INFINITY;
    // When the server resets a stream with NO_ERROR, or the socket dies, Node ends the body as if it were whole. Only
    // the order of events tells the two apart: the end of a whole body is pushed before the stream is closed.
    const push = stream.push;
    stream.push = (chunk: Buffer | null): boolean => {
      if (chunk === null) whole ||= !stream.closed && !this.socket.destroyed;
      else dataMs = performance.now();
      return cancelled && chunk !== null ? false : push.call(stream, chunk);
    };
    const cutShort = (): void => {
      const why = this.socket.destroyed
        ? 'the connection was lost'
        : `the stream was reset with code ${stream.rstCode}`;
      handler.fail(why, !answered && stream.rstCode === constants.NGHTTP2_REFUSED_STREAM);
    };
    stream
      .on('response', (headers) => {
        answered = true;
        handler.head(Number(headers[':status']), headers);
        // Node puts this event off to the next tick, but not data. A listener added earlier could hear data first.
        if (!cancelled) stream.on('data', (chunk: Buffer) => handler.data(chunk) || stream.pause());
      })
      .on('end', () => (whole && answered ? handler.end() : cutShort()))
      .on('frameError', (type) => handler.fail('a frame could not be sent', type === HEADERS_FRAME))
      .on('error', (error: Error) => (stream.rstCode ? cutShort() : handler.fail(error.message)))
      .on('close', () => (whole && stream.readableEnded) || cutShort());
    const reset = (): void => {
      // A stream that stayed paused would hold its buffered data in memory until the connection closed.
      stream.removeAllListeners('data').resume();
      if (!stream.closed) stream.close(constants.NGHTTP2_CANCEL);
    };
    return {
      resume: () => void stream.resume(),
      cancel() {
        cancelled = true;
        if (stream.closed || performance.now() - dataMs >= LINGER_MS) return void reset();
        // What has come is thrown away at once, and no more is asked for.
        stream._read = () => {};
        stream.removeAllListeners('data').resume();
        return sleep(LINGER_MS, undefined, { ref: false }).then(reset);
      },
    };
  }
}
