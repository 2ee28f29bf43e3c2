import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import type { Address } from '../base/address.js';

/** A connection that cannot be made. The message becomes the HTTP reason phrase, which is all that kubectl shows. */
export class DialError extends Error {
  constructor(
    readonly status: 400 | 409 | 502 | 503 | 504,
    message: string,
  ) {
    super(message);
  }
}

/** When every address of a name fails, Node's error has a code but no message. */
export const causeOf = (error: NodeJS.ErrnoException): string => error.message || String(error.code);

export async function dial(address: Address, timeoutMs: number): Promise<Socket> {
  const socket = connect({ ...address, allowHalfOpen: true, noDelay: true, keepAlive: true });
  const timer = setTimeout(() => socket.destroy(new Error(`no answer in ${timeoutMs / 1000} s`)), timeoutMs);
  try {
    await once(socket, 'connect');
    return socket;
  } catch (error) {
    throw new DialError(502, causeOf(error as Error));
  } finally {
    clearTimeout(timer);
  }
}
