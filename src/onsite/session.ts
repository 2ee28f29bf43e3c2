import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { type IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { Refusal } from '../kube/status.js';
import { issue } from '../pki/issuer.js';
import { newKey } from '../pki/pem.js';
import { OnSiteApi, refuse } from './api.js';
import type { Site } from './site.js';

const HOST = '127.0.0.1';
// Any process on the node can connect, and must not be able to fill this one's memory.
const MAX_CONNECTIONS = 256;
const HANDSHAKE_TIMEOUT_MS = 10_000;

export interface Session {
  /** Whoever has this text can use the session. */
  readonly kubeconfig: string;
  close(): void;
}

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

/** Serves the on-site API on a loopback port, with a key and a token that are made for this once. Neither has a date. */
export async function openSession(site: Site): Promise<Session> {
  const { cert, key } = await issue({ kind: 'serving', key: newKey(), names: [HOST] });
  const token = randomBytes(32).toString('hex');
  const api = new OnSiteApi(site);
  const answer = (client: IncomingMessage, response: ServerResponse): void => {
    if (timingSafeEqual(digest(client.headers.authorization ?? ''), digest(`Bearer ${token}`)))
      void api.answer(client, response);
    else refuse(response.setHeader('connection', 'close'), new Refusal(401, 'Unauthorized'));
  };
  const server = createServer({ cert, key, handshakeTimeout: HANDSHAKE_TIMEOUT_MS }, answer);
  server.maxConnections = MAX_CONNECTIONS;
  server.on('upgrade', (client: IncomingMessage, _, head: Buffer) => {
    const { socket } = client;
    socket.on('error', () => socket.destroy()).unshift(head);
    // So that an upgrade is refused in the same way as any other request.
    const response = new ServerResponse(client).setHeader('connection', 'close');
    response.on('finish', () => socket.resume().destroySoon()).assignSocket(socket);
    answer(client, response);
  });
  await once(server.listen(0, HOST), 'listening');

  const name = 'on-site';
  const url = `https://${HOST}:${(server.address() as AddressInfo).port}`;
  const kubeconfig = {
    ...{ apiVersion: 'v1', kind: 'Config', 'current-context': name },
    clusters: [{ name, cluster: { server: url, 'certificate-authority-data': Buffer.from(cert).toString('base64') } }],
    users: [{ name, user: { token } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  };
  return { kubeconfig: JSON.stringify(kubeconfig), close: () => server.close().closeAllConnections() };
}
