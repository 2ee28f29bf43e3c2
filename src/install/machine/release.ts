import { randomBytes } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { lstat, mkdir, open, readdir, readFile, readlink, symlink, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { syncDirectory } from '../../base/files.js';
import { InputError } from '../../base/input-error.js';
import { CURRENT, RELEASES } from '../layout.js';
import type { Disk } from './disk.js';

const CHUNK = { highWaterMark: 2 ** 20 };

export function releaseInUse(disk: Disk): string | undefined {
  const current = disk.isFolder(CURRENT) ? null : disk.entry(CURRENT);
  return current && 'link' in current ? resolve(dirname(CURRENT), current.link) : undefined;
}

/** An unpacked tarball. */
export class Release {
  private constructor(
    private readonly folder: string,
    readonly version: string,
    /** Each folder comes before what is in it. */
    private readonly names: readonly string[],
    readonly bytes: number,
  ) {}

  static async in(folder: string): Promise<Release> {
    const names = (await readdir(folder)).includes('bin') ? await namesIn(folder) : [];
    if (!names.includes('bin/holdfast')) {
      throw new InputError(`${folder} is not an unpacked tarball; build one with "npm run tarball", and run its copy`);
    }
    const { version } = JSON.parse(await readFile(join(folder, 'package.json'), 'utf8'));
    const sizes = await Promise.all(names.map(async (name) => (await lstat(join(folder, name))).size));
    return new Release(
      folder,
      version,
      names,
      sizes.reduce((sum, size) => sum + size),
    );
  }

  shipped(name: string): Promise<string> {
    return readFile(join(this.folder, 'deploy/systemd', name), 'utf8');
  }

  /** The release in use, if it has the very same files, so that a damaged one is replaced. Otherwise a new folder. */
  async homeOn(disk: Disk): Promise<string> {
    const inUse = releaseInUse(disk);
    if (inUse && dirname(inUse) === RELEASES && (await this.#isAt(disk.at(inUse)).catch(() => false))) return inUse;
    return join(RELEASES, `${this.version.replace(/[^\w.-]/g, '-')}-${randomBytes(3).toString('hex')}`);
  }

  /** The copy is root's, whoever unpacked the tarball, and all of it is on the disk when this returns. */
  async copyTo(disk: Disk, home: string): Promise<void> {
    await disk.makeFoldersFor(join(home, 'bin'));
    const folders = [disk.at(home)];
    for (const name of this.names) {
      const [from, to] = [join(this.folder, name), disk.at(join(home, name))];
      const stats = await lstat(from);
      if (stats.isSymbolicLink()) await symlink(await readlink(from), to);
      else if (stats.isFile()) await copyFile(from, to, stats.mode & 0o100 ? 0o755 : 0o644);
      else {
        await mkdir(to, 0o755);
        folders.push(to);
      }
    }
    for (const folder of folders) await syncDirectory(folder);
  }

  async #isAt(other: string): Promise<boolean> {
    if (other === this.folder) return true;
    for (const name of this.names) {
      const [ours, theirs] = [join(this.folder, name), join(other, name)];
      if ((await lstat(ours)).isFile() && !(await haveSameBytes(ours, theirs))) return false;
    }
    return true;
  }
}

async function namesIn(root: string, folder = ''): Promise<string[]> {
  const names: string[] = [];
  for (const entry of await readdir(join(root, folder), { withFileTypes: true })) {
    const name = join(folder, entry.name);
    names.push(name, ...(entry.isDirectory() ? await namesIn(root, name) : []));
  }
  return names;
}

async function copyFile(from: string, to: string, mode: number): Promise<void> {
  const copy = await open(to, 'wx', mode);
  try {
    await writeFile(copy, createReadStream(from, CHUNK));
    await copy.sync();
  } finally {
    await copy.close();
  }
}

async function haveSameBytes(one: string, other: string): Promise<boolean> {
  if ((await lstat(one)).size !== (await lstat(other)).size) return false;
  const file = await open(other);
  try {
    for await (const chunk of createReadStream(one, CHUNK)) {
      if (!(await file.read(Buffer.alloc(chunk.length))).buffer.equals(chunk)) return false;
    }
    return true;
  } finally {
    await file.close();
  }
}
