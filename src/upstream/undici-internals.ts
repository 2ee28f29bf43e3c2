// Everything that the hub needs from undici beyond its public API. undici's version is pinned, and
// test/fast/link/undici-internals.test.ts fails if any of this changes or stops being necessary.
import type { ClientHttp2Session, ClientHttp2Stream } from 'node:http2';
import { createRequire } from 'node:module';
import type { TLSSocket } from 'node:tls';
import type * as undici from 'undici';

const require = createRequire(import.meta.url);

/**
 * The class that undici exports as `Client`. undici's index also loads fetch, WebSocket and the mocks, which would
 * cost about 8 MiB of resident memory and 80 ms of CPU at every start.
 */
export const Client: typeof undici.Client = require('undici/lib/dispatcher/client.js');
export type Client = undici.Client;

const { kHTTP2Session }: { kHTTP2Session: symbol } = require('undici/lib/core/symbols.js');

/**
 * Returns the HTTP/2 session that a connected `Client` runs on `socket`, or undefined over HTTP/1.1. The hub needs it
 * because undici sends PINGs only on a fixed interval, and to correct two things that undici has no option for.
 */
export function adoptSession(socket: TLSSocket, onGoaway: () => void): ClientHttp2Session | undefined {
  const session: ClientHttp2Session | undefined = Reflect.get(socket, kHTTP2Session);
  if (!session) return undefined;
  // undici answers GOAWAY by failing every request in flight. API servers send GOAWAY to spread their load, and still
  // answer those requests.
  session.removeAllListeners('goaway').on('goaway', onGoaway);
  const request = session.request.bind(session);
  session.request = (...given) => failIfCutShort(request(...given));
  return session;
}

/**
 * When the server resets a stream with NO_ERROR, Node ends it as if the body were whole, and undici reports success.
 * Only the order of events tells the two apart: the end of a whole body is pushed before the stream is closed.
 */
function failIfCutShort(stream: ClientHttp2Stream): ClientHttp2Stream {
  let whole = false;
  const push = stream.push.bind(stream);
  stream.push = (chunk) => {
    if (chunk === null && !stream.closed) whole = true;
    return push(chunk);
  };
  return stream.prependOnceListener('end', () => {
    if (!whole && !stream.errored) stream.emit('error', new Error(`the stream was reset with code ${stream.rstCode}`));
  });
}

/**
 * Whether a request failed because the server refused its stream (code 7), or because its HEADERS frame (type 1) was
 * never sent. undici passes on neither the stream nor the code, so only the message can tell.
 */
export const wasNeverProcessed = ({ message }: Error): boolean =>
  /NGHTTP2_REFUSED_STREAM$|reset with code 7$|"frameError" received - type 1,/.test(message);
