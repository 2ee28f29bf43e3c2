import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { connect, type Socket } from 'node:net';

// Go gives the first address the same start.
const HEAD_START_MS = 300;
// A name with more addresses than this is tried at the first ones only.
const MAX_ADDRESSES = 32;

const lookups = new Map<string, Promise<LookupAddress[]>>();

/**
 * A name's addresses, with the two families in turn. A lookup cannot be cancelled and holds one of Node's few threads,
 * so attempts share it: with a dead resolver, they come faster than lookups time out.
 */
export async function resolve(name: string): Promise<string[]> {
  const pending = lookups.get(name) ?? lookup(name, { all: true }).finally(() => lookups.delete(name));
  lookups.set(name, pending);
  const found = await pending;
  const preferred = found.filter(({ family }) => family === found[0]?.family);
  const others = found.filter((one) => !preferred.includes(one));
  const inTurn = found.flatMap((_, at) => [preferred[at]?.address ?? [], others[at]?.address ?? []].flat());
  return [...new Set(inTurn)].slice(0, MAX_ADDRESSES);
}

/**
 * Connects to whichever address answers first (RFC 8305). Node's own `autoSelectFamily` ends each attempt when it
 * starts the next, so it either never reaches a slow address or waits long for a dead one.
 */
export function connectToAny(ips: readonly string[], port: number, signal: AbortSignal): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const sockets: Socket[] = [];
    const failures: string[] = [];
    let timer: NodeJS.Timeout | undefined;
    const finish = (winner?: Socket): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', cancel);
      for (const socket of sockets) if (socket !== winner) socket.off('error', failed).destroy();
      if (winner) resolve(winner.off('error', failed));
      else reject(signal.reason ?? new Error(failures.join(', ')));
    };
    const cancel = (): void => finish();
    const failed = (error: Error): void => (failures.push(error.message) === ips.length ? finish() : tryNext());
    const tryNext = (): void => {
      clearTimeout(timer);
      const host = ips[sockets.length];
      if (host === undefined) return;
      const socket: Socket = connect({ host, port, noDelay: true }, () => finish(socket));
      sockets.push(socket.on('error', failed).on('error', () => {}));
      timer = setTimeout(tryNext, HEAD_START_MS);
    };
    signal.throwIfAborted();
    signal.addEventListener('abort', cancel);
    tryNext();
  });
}
