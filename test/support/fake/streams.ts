import { createHash } from 'node:crypto';
import type { ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Exchange } from './exchange.js';

/** From RFC 6455. */
const WEBSOCKET_GUID = '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';

/** Accepts a WebSocket or SPDY upgrade and then sends back every byte, unparsed, until the caller's half closes. */
export function echoUpgrade({ request }: Exchange, socket: Duplex): void {
  const { upgrade, 'sec-websocket-key': key } = request.headers;
  const lines = ['HTTP/1.1 101 Switching Protocols', 'Connection: Upgrade', `Upgrade: ${upgrade}`];
  if (key) lines.push(`Sec-WebSocket-Accept: ${createHash('sha1').update(`${key}${WEBSOCKET_GUID}`).digest('base64')}`);
  for (const name of ['Sec-WebSocket-Protocol', 'X-Stream-Protocol-Version']) {
    const offered = request.headers[name.toLowerCase()];
    if (offered) lines.push(`${name}: ${`${offered}`.split(',')[0]}`);
  }
  request.status = 101;
  socket.write(`${lines.join('\r\n')}\r\n\r\n`);
  socket.write(request.body);
  socket.pipe(socket);
}

/** Pods' logs, by 'NAMESPACE/NAME'. */
export class PodLogs {
  readonly #logs = new Map<string, { text: string; followers: Set<ServerResponse> }>();

  append(pod: string, text: string): void {
    const log = this.#log(pod);
    log.text += text;
    for (const follower of log.followers) follower.write(text);
  }

  /** Ends the followed logs, as when the container exits. */
  end(pod: string): void {
    const { followers } = this.#log(pod);
    for (const follower of followers) follower.end();
    followers.clear();
  }

  serve(exchange: Exchange): void {
    const { request, response } = exchange;
    const { text, followers } = this.#log(`${request.namespace}/${request.name}`);
    exchange.begin(200, { 'content-type': 'text/plain' });
    if (text) response.write(text);
    if (request.query.get('follow') === 'true') followers.add(response.on('close', () => followers.delete(response)));
    else response.end();
  }

  #log(pod: string) {
    const key = pod.includes('/') ? pod : `default/${pod}`;
    const log = this.#logs.get(key) ?? { text: '', followers: new Set<ServerResponse>() };
    this.#logs.set(key, log);
    return log;
  }
}
