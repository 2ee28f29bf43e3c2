import { type IncomingMessage, type OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { type Duplex, Writable } from 'node:stream';
import { type WebSocket, WebSocketServer } from 'ws';
import type { Encoding, WatchDecoder } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';

// A browser cannot set Authorization on a WebSocket, so Kubernetes also takes a token as a subprotocol.
const BEARER_PROTOCOL = /^base64url\.bearer\.authorization\.k8s\.io\.([\w-]*)$/;
const NOT_SENT_UP = /^(?:sec-websocket-.*|accept-encoding)$/i;
// A watcher has nothing to say, and what it does say is ignored.
const MAX_CLIENT_MESSAGE_BYTES = 64 * 1024;
const LENGTH_PREFIX_BYTES = 4;
const NORMAL_CLOSURE = 1000;

type Done = (error?: Error | null) => void;

/**
 * Turns a watch over a WebSocket into an ordinary one, so that it is authorized, recorded, filtered and replayed by the
 * same code. The message is edited in place, and the response that is returned frames each event for the client.
 */
export function asPlainWatch(message: IncomingMessage, socket: Duplex, head: Buffer): ServerResponse {
  const { headers, rawHeaders } = message;
  const offered = headers['sec-websocket-protocol']?.split(',').map((one) => one.trim()) ?? [];
  const [bearer] = offered.flatMap((one) => BEARER_PROTOCOL.exec(one)?.[1] ?? []);
  const token = bearer && Buffer.from(bearer, 'base64url').toString('latin1');
  // What cannot stand in a header is no token, and the API server will say so.
  if (token) headers.authorization ??= `Bearer ${token.replace(/[^!-~]/g, '?')}`;
  message.rawHeaders = rawHeaders.filter((_, at) => !NOT_SENT_UP.test(rawHeaders[at - (at % 2)] ?? ''));
  headers['accept-encoding'] = undefined;
  const protocol = offered.find((one) => !BEARER_PROTOCOL.test(one));
  return new WebSocketResponse(message, socket, head, protocol) as unknown as ServerResponse;
}

interface Upgraded {
  readonly webSocket: WebSocket;
  readonly encoding: Encoding;
  readonly decoder: WatchDecoder;
}

/** As much of a `ServerResponse` as `Downstream` uses. A 200 becomes the upgrade, and any other status is sent as it is. */
class WebSocketResponse extends Writable {
  #upgraded: Upgraded | undefined;
  #refusal: ServerResponse | undefined;

  constructor(
    private readonly message: IncomingMessage,
    private readonly socket: Duplex,
    private readonly head: Buffer,
    private readonly protocol: string | undefined,
  ) {
    // It is open for as long as the socket is, so that what the client has not taken counts against its quota.
    super({ autoDestroy: false });
    this.on('error', () => socket.destroy());
    socket.once('close', () => this.destroy());
  }

  writeHead(status: number, headers: OutgoingHttpHeaders): this {
    const encoding = status === 200 ? encodingOf(`${headers['content-type']}`) : undefined;
    if (encoding) this.#upgrade(encoding, headers);
    else {
      this.#refusal = new ServerResponse(this.message).on('error', () => this.destroy());
      this.#refusal.assignSocket(this.socket as Socket);
      this.#refusal.writeHead(status, { ...headers, connection: 'close' });
      // Unread input would turn the close into a reset, which can overtake the answer.
      this.socket.resume();
    }
    return this;
  }

  flushHeaders(): void {
    this.#refusal?.flushHeaders();
  }

  /** As at the API server, each event is one message: text for JSON, and for protobuf binary with no length. */
  override _write(chunk: Buffer, _: unknown, done: Done): void {
    if (!this.#upgraded) {
      this.#refusal?.write(chunk, done);
      return;
    }
    const { webSocket, encoding, decoder } = this.#upgraded;
    const binary = encoding === 'protobuf';
    try {
      const messages = decoder.push(chunk).map(({ frame }) => (binary ? frame.subarray(LENGTH_PREFIX_BYTES) : frame));
      const last = messages.pop();
      for (const one of messages) webSocket.send(one, { binary });
      if (last) webSocket.send(last, { binary }, done);
      else done();
    } catch (error) {
      done(error as Error);
    }
  }

  override _final(done: Done): void {
    this.#upgraded?.webSocket.close(NORMAL_CLOSURE);
    this.#refusal?.end(() => this.socket.end(() => this.socket.destroy()));
    done();
  }

  /** With no closing handshake, the client can tell that the watch was aborted. */
  override _destroy(error: Error | null, done: Done): void {
    this.socket.destroy();
    done(error);
  }

  /** If the client's handshake is malformed, ws answers 400 and closes the socket. */
  #upgrade(encoding: Encoding, headers: OutgoingHttpHeaders): void {
    const server = new WebSocketServer({
      noServer: true,
      clientTracking: false,
      autoPong: false,
      maxPayload: MAX_CLIENT_MESSAGE_BYTES,
      handleProtocols: () => this.protocol ?? false,
    });
    server.on('headers', (lines) => {
      for (const name of ['cache-status', 'age']) if (headers[name]) lines.push(`${name}: ${headers[name]}`);
    });
    server.handleUpgrade(this.message, this.socket, this.head, (webSocket) => {
      this.#upgraded = { webSocket, encoding, decoder: codecs[encoding].watchDecoder() };
      webSocket.on('error', () => this.destroy());
      answerPings(webSocket);
    });
  }
}

/** One at a time, or a client that pings and never reads would fill the hub's memory with pongs. */
function answerPings(webSocket: WebSocket): void {
  webSocket.once('ping', (data) => webSocket.pong(data, false, () => answerPings(webSocket)));
}
