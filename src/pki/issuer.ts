import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { InputError } from '../base/input-error.js';
import type { Order, RequestOrder } from './issuer-process.js';
import { type KeyPair, keyPairIn } from './pem.js';

// The path goes through dist/, so that it also works when tests import this module from src/.
const ISSUER = fileURLToPath(new URL('../../dist/pki/issuer-process.js', import.meta.url));

/**
 * Signs in a child process: the X.509 library takes 20 MiB, which a process that has imported it never gives back.
 * There is no time limit. The child waits for nothing but the processor, and a second try would be no faster.
 */
function sign(order: Order | RequestOrder): Promise<string> {
  return new Promise<string>((resolve, reject) => {
    const child = execFile(process.execPath, [ISSUER], (error, stdout) => {
      if (error === null) resolve(stdout);
      else reject(new InputError(`the process that signs certificates failed (${error.signal ?? error.code})`));
    });
    // A child that dies early is reported by its exit.
    child.stdin?.on('error', () => {}).end(JSON.stringify(order));
  });
}

/** A certificate request for a node, as PEM. */
export const signingRequest = (key: string, nodeName: string): Promise<string> =>
  sign({ kind: 'request', key, nodeName });

export async function issue(order: Order): Promise<KeyPair> {
  const pair = keyPairIn(await sign(order), order.key);
  if ('fault' in pair) throw new Error(`the new certificate is not usable: ${pair.fault}`);
  return pair;
}
