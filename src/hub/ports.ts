import { writeFile } from 'node:fs/promises';
import { urlToHttpOptions } from 'node:url';
import { InputError } from '../base/input-error.js';
import type { ServeOptions } from './settings.js';
import { isEveryAddress } from './settings.js';

const FIRST_INHERITED_FD = 3;

/** The sockets that systemd holds for the hub, on which clients wait while it restarts. See sd_listen_fds(3). */
export function inheritedSockets(): number[] {
  const { LISTEN_PID, LISTEN_FDS } = process.env;
  const length = LISTEN_PID === String(process.pid) ? Number(LISTEN_FDS) : 0;
  return Array.from({ length }, (_, at) => FIRST_INHERITED_FD + at);
}

/** Not sd_notify: Node has no datagram socket for it, and systemd before 246 can lose what a child process sends. */
export async function announceReady(file: string): Promise<void> {
  await writeFile(file, '').catch(({ code }: NodeJS.ErrnoException) => {
    throw new InputError(`cannot make --ready-file ${file} (${code}); name one in a directory that the hub may write`);
  });
}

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
