// The hub's root directory may hold other things too, as the mount point of a disk does.
import { join } from 'node:path';
import type { Disk } from './machine/disk.js';

/** Others use these names too, as in /etc/pki and /var/run. */
const FOLDERS = ['pki', 'run'];
const OTHERS = ['store', 'store.before-install', 'user', 'pods-intact', 'site-boot'];
const IN_PKI = ['ca.crt', 'ca.key', 'serving.pem', 'site.pem', 'store.key', 'kubelet.token'];
const OWN_NAMES = [...OTHERS, 'run/hub.sock', ...IN_PKI.map((name) => `pki/${name}`)];

/** All that a hub may make directly in its root directory. */
export const pathsTakenIn = (rootDir: string): string[] => [...FOLDERS, ...OTHERS].map((name) => join(rootDir, name));

export const ownPathsIn = (rootDir: string): string[] => OWN_NAMES.map((name) => join(rootDir, name));

export async function clearRootDir(disk: Disk, rootDir: string): Promise<void> {
  for (const path of ownPathsIn(rootDir)) {
    await disk.removeDrafts(path);
    await disk.remove(path);
  }
  for (const name of [...FOLDERS, '.']) await disk.removeIfEmpty(join(rootDir, name));
}
