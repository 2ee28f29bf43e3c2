// Everything that the hub needs from undici beyond its public API. undici's version is pinned, and
// test/fast/link/undici-internals.test.ts fails if any of this changes or stops being necessary.
import type { IncomingHttpHeaders } from 'node:http';
import http2, { type ClientHttp2Session, type ClientHttp2Stream, type ClientSessionOptions } from 'node:http2';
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

const { kConnect, kHTTP2Session }: { kConnect: symbol; kHTTP2Session: symbol } = require('undici/lib/core/symbols.js');

/** undici would wait for a request that it finds valid. The server's SETTINGS are needed whether or not one comes. */
export function connectNow(client: Client): void {
  Reflect.get(client, kConnect).call(client, () => {});
}

/**
 * Runs `open`, in which undici starts an HTTP/2 session, and adds options that undici does not pass on. Node reads them
 * only as a session starts.
 */
export function withSessionOptions(more: ClientSessionOptions, open: () => void): void {
  const { connect } = http2;
  http2.connect = (url: string | URL, options?: object) => connect(url, { ...options, ...more });
  try {
    open();
  } finally {
    http2.connect = connect;
  }
}

/**
 * A reply's headers with one character for each byte, and one value for each name but Set-Cookie. Over HTTP/2, undici
 * encodes each byte above 127 a second time. Over HTTP/1.1 it lists the values of a repeated header, and Node refuses
 * to send some of those on, such as a second X-Content-Type-Options from a load balancer.
 */
export function headersAsSent(given: IncomingHttpHeaders, overHttp2: boolean): IncomingHttpHeaders {
  const mend = (text: string): string => (overHttp2 ? Buffer.from(text, 'latin1').toString() : text);
  return Object.fromEntries(
    Object.entries(given).map(([name, value = '']) => {
      if (!Array.isArray(value)) return [name, mend(value)];
      return [name, name === 'set-cookie' ? value.map(mend) : [...new Set(value)].map(mend).join(', ')];
    }),
  );
}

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
