import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import type { Socket } from 'node:net';
import { type Address, addressText } from '../../base/address.js';
import { proxyRefusal, socksRefusal } from './faults.js';
import type { ProxyServer } from './proxy-choice.js';

const MAX_ANSWER_BYTES = 64 * 1024;

/** Has the proxy at the other end of `socket` join it to the target. The proxy resolves the target's name. */
export function throughProxy(socket: Socket, proxy: ProxyServer, target: Address): Promise<void> {
  return proxy.kind === 'socks5' ? askSocks(socket, proxy, target) : askHttp(socket, proxy, target);
}

async function askHttp(socket: Socket, proxy: ProxyServer, target: Address): Promise<void> {
  const authority = addressText(target);
  const basic = proxy.login && Buffer.from(`${proxy.login.user}:${proxy.login.password}`).toString('base64');
  const asking = request({
    method: 'CONNECT',
    path: authority,
    headers: { Host: authority, 'User-Agent': 'holdfast', ...(basic && { 'Proxy-Authorization': `Basic ${basic}` }) },
    maxHeaderSize: MAX_ANSWER_BYTES,
    // Go accepts lines that end in a bare LF. No second message follows, which leniency could confuse with this one.
    insecureHTTPParser: true,
    createConnection: () => socket,
  });
  // Node would ask the proxy to close the connection.
  asking.removeHeader('connection');
  const [{ statusCode = 0 }] = (await once(asking.end(), 'connect')) as [IncomingMessage];
  if (statusCode !== 200) throw proxyRefusal(proxy, target, statusCode);
}

async function askSocks(socket: Socket, proxy: ProxyServer, target: Address): Promise<void> {
  const { SocksClient } = await import('socks');
  const login = proxy.login && { userId: proxy.login.user, password: proxy.login.password };
  await SocksClient.createConnection({
    command: 'connect',
    proxy: { type: 5, ...proxy.address, ...login },
    destination: { ...target },
    existing_socket: socket,
  }).catch((error: Error) => {
    // The error itself holds the password.
    throw socksRefusal(proxy, target, error.message);
  });
}
