import { copyFile, mkdtemp, readdir, rm, symlink } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { shortId } from '../base/short-id.js';

const MEMORY = '/dev/shm';

const prefixOf = (directory: string): string => `holdfast-${shortId(resolve(directory))}-`;

/**
 * LevelDB must write in order to open, which a full or read-only disk does not allow. This makes a folder in memory
 * that it can open in the place of `directory`, with copies of the log and links to the tables.
 */
export async function makeStandIn(directory: string): Promise<string> {
  const names = await readdir(directory);
  await removeStandIns(directory);
  const standIn = await mkdtemp(join(MEMORY, prefixOf(directory)));
  for (const name of names) {
    const real = resolve(directory, name);
    // LevelDB reads a table under this older ending too, but never writes one. So it cannot write through a link.
    if (name.endsWith('.ldb')) await symlink(real, join(standIn, name.replace('.ldb', '.sst')));
    else if (/^(CURRENT|MANIFEST-\d+|\d+\.log)$/.test(name)) await copyFile(real, join(standIn, name));
  }
  return standIn;
}

/** Also those that a killed hub has left. */
export async function removeStandIns(directory: string): Promise<void> {
  const own = (await readdir(MEMORY)).filter((name) => name.startsWith(prefixOf(directory)));
  for (const name of own) await rm(join(MEMORY, name), { recursive: true, force: true });
}
