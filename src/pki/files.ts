import { readFile, stat } from 'node:fs/promises';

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

/** Never rejects: callers report a file that cannot be read, and carry on. */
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
