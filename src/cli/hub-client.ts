import { once } from 'node:events';
import { type IncomingMessage, type RequestOptions, request } from 'node:http';
import { json } from 'node:stream/consumers';
import { controlSocketPath } from '../admin/control-socket.js';
import { InputError } from '../base/input-error.js';

/** Nothing listens there, or this user may not connect. */
export class Unreachable extends Error {
  constructor(readonly code: string) {
    super(code);
  }
}

const NOT_LISTENING = ['ENOENT', 'ENOTDIR', 'ECONNREFUSED', 'EACCES'];

export async function askHub<T>(target: RequestOptions, patienceMs: number): Promise<T> {
  const signal = AbortSignal.timeout(patienceMs);
  try {
    const [reply] = (await once(request({ ...target, signal, agent: false }).end(), 'response')) as [IncomingMessage];
    const body = await json(reply);
    if (reply.statusCode === 200) return body as T;
    throw new InputError((body as { error?: string }).error ?? `the hub answered ${reply.statusCode}`);
  } catch (error) {
    const { code = '', message } = error as NodeJS.ErrnoException;
    if (error instanceof InputError) throw error;
    if (NOT_LISTENING.includes(code)) throw new Unreachable(code);
    throw new InputError(`the hub gave no answer ${signal.aborted ? `within ${patienceMs / 1000} s` : `(${message})`}`);
  }
}

export async function askControl<T>(rootDir: string, path: string, patienceMs: number): Promise<T> {
  const socketPath = controlSocketPath(rootDir);
  if (!socketPath) throw new Unreachable('ENAMETOOLONG');
  return askHub({ socketPath, path, method: 'POST' }, patienceMs);
}

/** For a command that only a running hub can answer. */
export function askRunningHub<T>(rootDir: string, path: string, patienceMs: number): Promise<T> {
  return askControl<T>(rootDir, path, patienceMs).catch((error: unknown) => {
    if (!(error instanceof Unreachable)) throw error;
    if (error.code === 'EACCES') throw new InputError(`this user may not read ${rootDir}; run it as root`);
    throw new InputError(`no hub answers in ${rootDir}; start it, or set --root-dir`);
  });
}
