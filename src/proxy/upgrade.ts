import { type ClientRequest, type IncomingMessage, STATUS_CODES } from 'node:http';
import { Agent } from 'node:https';
import type { Duplex } from 'node:stream';
import httpProxy from 'http-proxy';
import type { Caller } from '../identity/authenticator.js';
import type { KnownTokens } from '../identity/known-tokens.js';
import { collect } from '../kube/limits.js';
import { Refusal } from '../kube/status.js';
import type { Dial } from '../upstream/dial/dial.js';
import { LinkError, MAX_REPLY_HEADER_BYTES } from '../upstream/exchange.js';
import type { Upstream } from '../upstream/upstream.js';
import { headersForUpstream } from './headers.js';

const ANSWER_TIMEOUT_MS = 60_000;
const MAX_REFUSAL_BYTES = 1024 * 1024;
const CLOSE_TIMEOUT_MS = 5000;

/** Joins the client to the API server, on a connection of its own, and only after a 101. */
export async function proxyUpgrade(
  upstream: Upstream,
  tokens: KnownTokens,
  caller: Caller,
  message: IncomingMessage,
  socket: Duplex,
  head: Buffer,
): Promise<void> {
  await upstream.credentialReady(caller.lane);
  const server = upstream.choose();
  if (!server) throw new LinkError(upstream.offlineReason, false);
  const given = headersForUpstream(message.rawHeaders, message.headers, caller);
  const { headers } = upstream.authorize({ lane: caller.lane, headers: given });
  message.headers = { ...headers, connection: 'Upgrade', upgrade: message.headers.upgrade };

  const dial = server.dial(caller.lane);
  const createConnection = (_: unknown, done: (error: Error | null, made?: Duplex) => void): void =>
    void dial.ready.then((made) => done(null, made), done);
  const agent = Object.assign(new Agent(), { createConnection });
  const proxy = httpProxy.createProxyServer({ target: server.url.href, changeOrigin: true, agent });
  // This pass lets only WebSocket through, and kubectl also speaks SPDY.
  const passes = proxy as unknown as { wsPasses: { name: string }[] };
  passes.wsPasses = passes.wsPasses.filter(({ name }) => name !== 'checkMethodAndHeader');
  let request: ClientRequest | undefined;
  proxy.on('proxyReqWs', (made) => {
    request = Object.assign(made, { maxHeaderSize: MAX_REPLY_HEADER_BYTES });
    // http-proxy tidies the path, and the server must judge what the client sent.
    made.path = server.url.pathname.replace(/\/$/, '') + message.url;
  });
  // A client that has closed its input still waits for the output.
  socket.allowHalfOpen = true;
  proxy.ws(message, socket, head);
  const refusal = await answerTo(request as ClientRequest, dial, socket, (cancel) => {
    upstream.once('offline', cancel);
    return () => upstream.off('offline', cancel);
  });
  if (!refusal) return;

  const { statusCode: status = 502 } = refusal;
  if (caller.kind === 'token' && status === 401) tokens.refused(caller.token, refusal.headers.date);
  // A success or a redirect here would invite the client to go on talking, or to go elsewhere with its credential.
  if (status < 400) throw new Refusal(502, `the API server answered the upgrade with ${status} instead of 101`);
  refuseUpgrade(
    socket,
    status,
    refusal.headers['content-type'] ?? 'text/plain',
    await collect(refusal, MAX_REFUSAL_BYTES),
  );
}

/** Undefined once the two are joined. Either one closing closes the other. */
function answerTo(
  request: ClientRequest,
  dial: Dial,
  socket: Duplex,
  whenOffline: (cancel: () => void) => () => void,
): Promise<IncomingMessage | undefined> {
  const cancel = (): void => {
    request.destroy(new Error('no answer'));
    dial.giveUp('no answer');
  };
  const timer = setTimeout(cancel, ANSWER_TIMEOUT_MS);
  const undo = whenOffline(cancel);
  socket.once('close', cancel);
  // http-proxy's own listeners pass a refusal on with its framing broken, and end the socket with no answer.
  request.removeAllListeners('response').removeAllListeners('error');
  return new Promise<IncomingMessage | undefined>((resolve, reject) => {
    request.on('error', (error) => reject(new LinkError(error.message, true))).on('response', resolve);
    request.on('upgrade', (_, joined) => {
      socket.off('close', cancel).once('close', () => closeSoon(joined));
      joined.removeAllListeners('error').on('error', () => joined.destroy());
      joined.once('close', () => closeSoon(socket));
      resolve(undefined);
    });
  }).finally(() => {
    clearTimeout(timer);
    undo();
  });
}

/** What is still buffered goes out first, unless the peer has stopped reading. */
function closeSoon(socket: Duplex, last?: Buffer): void {
  socket.end(last, () => socket.destroy());
  setTimeout(() => socket.destroy(), CLOSE_TIMEOUT_MS).unref();
}

export function refuseUpgrade(socket: Duplex, status: number, contentType: string, body: Buffer): void {
  const lines = [
    `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? 'Error'}`,
    `Content-Type: ${contentType}`,
    `Content-Length: ${body.length}`,
    'Connection: close',
  ];
  // Unread input would turn the close into a reset, which can overtake the answer.
  socket.resume();
  closeSoon(socket, Buffer.concat([Buffer.from(`${lines.join('\r\n')}\r\n\r\n`, 'latin1'), body]));
}
