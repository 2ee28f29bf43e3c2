import { urlToHttpOptions } from 'node:url';
import { InputError } from '../base/input-error.js';
import type { ServeOptions } from './settings.js';
import { isEveryAddress } from './settings.js';

/** Gives the port that `listen` got, or an error that names the flag to change. */
export async function bind(
  flagName: string,
  host: string,
  port: number,
  listen: (host: string, port: number) => Promise<number>,
): Promise<number> {
  try {
    return await listen(host, port);
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (code === 'EADDRINUSE') {
      throw new InputError(
        `port ${port} on ${host} is in use; stop what holds it (YurtHub uses it too), or set ${flagName}`,
      );
    }
    if (code === 'EADDRNOTAVAIL') throw new InputError(`no interface has the address ${host}; add it, or bind another`);
    throw new InputError(`cannot listen on ${host}, port ${port} (${message}); set another ${flagName}`);
  }
}

/** Catches the usual mistake at start. A longer way round is caught by the Via header. */
export function refuseSelfAsUpstream(servers: readonly URL[], options: ServeOptions): void {
  const { bindProxyAddress: bound, podAddress, proxySecurePort } = options;
  const loopback = isEveryAddress(bound) ? ['127.0.0.1', '::1'] : [bound];
  const own = [
    bound,
    podAddress,
    ...loopback,
    ...(loopback.some((ip) => ip === '127.0.0.1' || ip === '::1') ? ['localhost'] : []),
  ];
  const self = servers.find(
    (url) => Number(url.port || 443) === proxySecurePort && own.includes(urlToHttpOptions(url).hostname ?? ''),
  );
  if (!self) return;
  throw new InputError(
    `the API server address ${self.origin} is this hub itself; give --kubeconfig the file that names the real API server, or set --server-addr`,
  );
}
