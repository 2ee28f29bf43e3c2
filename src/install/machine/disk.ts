import { existsSync, lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { chmod, mkdir, readdir, rename, rm, rmdir, symlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { replaceFile, syncDirectory } from '../../base/files.js';
import { InputError } from '../../base/input-error.js';
import { type ReadText, readText } from '../../base/unit-file.js';

/** What is at a path: a file, a symbolic link or nothing. It can be kept as JSON. */
export type Entry = { readonly base64: string; readonly mode: number } | { readonly link: string } | null;
export type Entries = Record<string, Entry>;

const DRAFT = /^\.[\da-f-]{36}\.tmp$|^\.link\.tmp$/;

export const file = (text: string, mode = 0o644): Entry => ({ base64: Buffer.from(text).toString('base64'), mode });

function unlessMounted(error: NodeJS.ErrnoException): void {
  if (error.code !== 'EBUSY') throw error;
}

/** The node's files. Each change is whole or not made, and is on the disk when it returns. */
export class Disk {
  /** @param root Where the node's `/` is. */
  constructor(private readonly root = '/') {}

  at(path: string): string {
    return join(this.root, path);
  }

  has(path: string): boolean {
    return existsSync(this.at(path));
  }

  isFolder(path: string): boolean {
    return lstatSync(this.at(path), { throwIfNoEntry: false })?.isDirectory() ?? false;
  }

  readonly read: ReadText = (path) => readText(this.at(path));

  /** `read` leaves it out. */
  startsWithBom(path: string): boolean {
    return this.has(path) && readFileSync(this.at(path), 'utf8').startsWith('\uFEFF');
  }

  /** Reads files as they will be after `changes`. */
  readAfter(changes: Entries): ReadText {
    return (path) => {
      const entry = changes[path];
      if (entry === null) return undefined;
      return entry && 'base64' in entry ? Buffer.from(entry.base64, 'base64').toString() : this.read(path);
    };
  }

  /** Another text for a file, which keeps its mode. */
  edited(path: string, text: string): Entry {
    const entry = this.entry(path);
    return file(text, entry && 'mode' in entry ? entry.mode : 0o600);
  }

  entry(path: string): Entry {
    const stats = lstatSync(this.at(path), { throwIfNoEntry: false });
    if (!stats) return null;
    if (stats.isSymbolicLink()) return { link: readlinkSync(this.at(path)) };
    if (!stats.isFile()) throw new InputError(`${path} is not a file; move it away`);
    return { base64: readFileSync(this.at(path), 'base64'), mode: stats.mode & 0o777 };
  }

  /** Those of `wanted` that are not so yet. */
  differing(wanted: Entries): Entries {
    return Object.fromEntries(
      Object.entries(wanted).filter(([path, entry]) => !isDeepStrictEqual(this.entry(path), entry)),
    );
  }

  async list(folder: string): Promise<string[]> {
    return this.has(folder) ? (await readdir(this.at(folder))).sort() : [];
  }

  /** The folders that would have to be made for `path`, the deepest first. */
  missingFolders(path: string): string[] {
    return this.has(dirname(path)) ? [] : [dirname(path), ...this.missingFolders(dirname(path))];
  }

  async makeFoldersFor(path: string): Promise<void> {
    for (const folder of this.missingFolders(path).reverse()) {
      await mkdir(this.at(folder));
      await chmod(this.at(folder), 0o755);
      await syncDirectory(this.at(dirname(folder)));
    }
  }

  async put(entries: Entries): Promise<void> {
    for (const [path, entry] of Object.entries(entries)) {
      await this.removeDrafts(path);
      if (isDeepStrictEqual(this.entry(path), entry)) continue;
      if (entry === null) await this.remove(path);
      else await this.#write(path, entry);
    }
  }

  async move(from: string, to: string): Promise<void> {
    await rename(this.at(from), this.at(to));
    for (const folder of new Set([dirname(to), dirname(from)])) await syncDirectory(this.at(folder));
  }

  /** A file, a link, or a folder with all that is in it. A mount point is only emptied. */
  async remove(path: string): Promise<void> {
    await rm(this.at(path), { recursive: true, force: true }).catch(async (error: NodeJS.ErrnoException) => {
      unlessMounted(error);
      for (const name of await this.list(path)) await this.remove(join(path, name));
    });
    if (this.has(dirname(path))) await syncDirectory(this.at(dirname(path)));
  }

  async removeIfEmpty(folder: string): Promise<void> {
    if (this.isFolder(folder) && (await this.list(folder)).length === 0)
      await rmdir(this.at(folder)).catch(unlessMounted);
  }

  async #write(path: string, entry: NonNullable<Entry>): Promise<void> {
    await this.makeFoldersFor(path);
    if ('base64' in entry) return replaceFile(this.at(path), Buffer.from(entry.base64, 'base64'), entry.mode);
    await symlink(entry.link, this.at(`${path}.link.tmp`));
    await this.move(`${path}.link.tmp`, path);
  }

  /** What a write that was cut short has left. */
  async removeDrafts(path: string): Promise<void> {
    const name = basename(path);
    for (const other of await this.list(dirname(path))) {
      if (other.startsWith(name) && DRAFT.test(other.slice(name.length))) await this.remove(join(dirname(path), other));
    }
  }
}
