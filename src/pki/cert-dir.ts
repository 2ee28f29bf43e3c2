import { randomUUID } from 'node:crypto';
import { readlink, rename, rm, symlink } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { replaceFile, syncDirectory } from '../base/files.js';
import { readSmallFile } from './files.js';
import type { Kubeconfig } from './kubeconfig.js';
import { type KeyPair, newKey, pemOfKey, privateKeyIn } from './pem.js';

const CURRENT = 'kubelet-client-current.pem';
const OWN_PREFIX = 'kubelet-client-holdfast-';
const NEXT_KEY = 'kubelet-client-holdfast.key';

export const currentPairIn = (certDir: string): string => resolve(certDir, CURRENT);

/** The link to the node's latest certificate and key. A kubeconfig that names such a link knows best where it is. */
export function rotatedPairOf({ client }: Kubeconfig, certDir: string): string {
  const named = client && 'path' in client.cert ? client.cert.path : '';
  return basename(named) === CURRENT ? named : currentPairIn(certDir);
}

/** The key of the next certificate. It stays on disk until that has come, so that a restart asks for no second one. */
export async function nextKey(link: string): Promise<string> {
  const path = join(dirname(link), NEXT_KEY);
  const file = await readSmallFile(path);
  const stored = 'text' in file ? privateKeyIn(file.text) : undefined;
  if (stored) return pemOfKey(stored);
  const key = newKey();
  await replaceFile(path, key, 0o600);
  return key;
}

/**
 * Stores a pair as kubelet does, in a file of its own behind the link, so that a kubelet with no hub carries on from
 * it. After a power cut the link leads to the whole of the old pair or of the new.
 */
export async function storePair(link: string, { cert, key }: KeyPair): Promise<void> {
  const directory = dirname(link);
  const earlier = await readlink(link).catch(() => '');
  const name = `${OWN_PREFIX}${randomUUID()}.pem`;
  const draft = join(directory, `${name}.link`);
  try {
    await replaceFile(join(directory, name), cert + key, 0o600);
    await symlink(name, draft);
    await rename(draft, link);
  } catch (error) {
    for (const path of [draft, join(directory, name)]) await rm(path, { force: true });
    throw error;
  }
  await syncDirectory(directory);
  await rm(join(directory, NEXT_KEY), { force: true });
  if (earlier.startsWith(OWN_PREFIX)) await rm(join(directory, basename(earlier)), { force: true });
}
