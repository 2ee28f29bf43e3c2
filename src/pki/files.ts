import { randomUUID } from 'node:crypto';
import { link, open, readFile, rename, rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { makeDirectory } from '../base/files.js';

/** A distribution's whole CA bundle is about 200 KiB. */
const MAX_FILE_BYTES = 4 * 1024 * 1024;

const REASONS: Readonly<Record<string, string>> = {
  ENOENT: 'no such file',
  EACCES: 'permission denied',
  EROFS: 'read-only file system',
  ENOSPC: 'no space left on the disk',
  ENOTDIR: 'part of the path is not a directory',
};

export type FileContent = { readonly text: string } | { readonly failure: string; readonly missing: boolean };

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

export function reasonOf(error: unknown): string {
  const code = codeOf(error);
  if (code !== undefined) return REASONS[code] ?? code;
  return error instanceof Error ? error.message : String(error);
}

/** Never rejects: to every caller, a file that cannot be read is a state to report. */
export async function readSmallFile(path: string): Promise<FileContent> {
  try {
    // A pipe or a device would hold one of Node's four I/O threads for ever.
    const stats = await stat(path);
    if (!stats.isFile()) return { failure: 'not a regular file', missing: false };
    if (stats.size > MAX_FILE_BYTES) return { failure: `larger than ${MAX_FILE_BYTES / 2 ** 20} MiB`, missing: false };
    return { text: new TextDecoder().decode(await readFile(path)) };
  } catch (error) {
    return { failure: reasonOf(error), missing: codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR' };
  }
}

/** After a power cut the file is whole, old or new. */
export function replaceFile(path: string, text: string, mode: number): Promise<void> {
  return writeThenPublish(path, text, mode, rename);
}

/** As `replaceFile`, but fails with EEXIST if the file is there: of two processes, exactly one wins. */
export function createFile(path: string, text: string, mode: number): Promise<void> {
  return writeThenPublish(path, text, mode, link);
}

async function writeThenPublish(path: string, text: string, mode: number, publish: typeof link): Promise<void> {
  const directory = dirname(path);
  const firstMade = await makeDirectory(directory);
  const draft = `${path}.${randomUUID()}.tmp`;
  const file = await open(draft, 'wx', mode);
  try {
    await file.writeFile(text);
    await file.sync();
    await publish(draft, path);
  } finally {
    await file.close();
    await rm(draft, { force: true });
  }
  await syncDirectory(directory);
  // A new directory is itself only an entry in its parent.
  for (let made = directory; firstMade !== undefined && made.startsWith(firstMade); made = dirname(made)) {
    await syncDirectory(dirname(made));
  }
}

async function syncDirectory(path: string): Promise<void> {
  const directory = await open(path, 'r');
  try {
    await directory.sync();
  } finally {
    await directory.close();
  }
}
