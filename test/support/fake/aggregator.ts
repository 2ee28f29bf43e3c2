import { get } from 'node:https';
import type { Exchange } from './exchange.js';

/** Passes a read on to the server of an APIService, which is taken to be on loopback and is not verified. */
export function aggregate(exchange: Exchange, port: number): void {
  const options = { host: '127.0.0.1', port, path: exchange.request.url, rejectUnauthorized: false, agent: false };
  get(options, (reply) => {
    exchange.begin(reply.statusCode ?? 502, { 'content-type': reply.headers['content-type'] });
    reply.pipe(exchange.response);
  }).on('error', () => exchange.fail(503));
}
