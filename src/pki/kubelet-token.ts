import { randomBytes } from 'node:crypto';
import { createFile, replaceFile } from '../base/files.js';
import { codeOf, readSmallFile, reasonOf } from './files.js';
import type { Kubeconfig } from './kubeconfig.js';

const TOKEN = /^holdfast-[0-9a-f]{64}$/;
export const CANNOT_STORE_TOKEN = "cannot store kubelet's token";

/**
 * Whether kubelet shows the hub a token of the hub's own, which never leaves the node and never expires. With a
 * certificate that has expired, or an exec plugin that fails, kubelet would start no pod at a boot.
 */
export function needsKubeletToken({ client, token, tokenFile }: Kubeconfig): boolean {
  return client !== undefined || (token === undefined && tokenFile === undefined);
}

/** Makes the token unless the file holds a whole one. Returns the problem, if it cannot. */
export async function ensureKubeletToken(path: string): Promise<string | undefined> {
  const file = await readSmallFile(path);
  if ('text' in file && TOKEN.test(file.text.trim())) return undefined;
  // The hub and `holdfast kubeconfig` may both be making it, and the first wins.
  const write = 'failure' in file && file.missing ? createFile : replaceFile;
  try {
    await write(path, `holdfast-${randomBytes(32).toString('hex')}\n`, 0o600);
    return undefined;
  } catch (error) {
    if (codeOf(error) === 'EEXIST' && 'text' in (await readSmallFile(path))) return undefined;
    return `${CANNOT_STORE_TOKEN} in ${path} (${reasonOf(error)}); make the directory writable`;
  }
}
