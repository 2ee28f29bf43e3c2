import { access, mkdir, open, readFile, rename } from 'node:fs/promises';
import { dirname } from 'node:path';

export async function readIfPresent(path: string): Promise<Buffer | undefined> {
  try {
    return await readFile(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

export function isMissing(path: string): Promise<boolean> {
  return access(path).then(
    () => false,
    (error: NodeJS.ErrnoException) => error.code === 'ENOENT',
  );
}

/** Gives the first directory that it made, if any. */
export function makeDirectory(path: string): Promise<string | undefined> {
  // The recursive form reports a read-only or full disk as ENOENT. The plain one names the cause.
  return mkdir(path, { recursive: true, mode: 0o700 }).catch(() => mkdir(path, 0o700).then(() => path));
}

/** Makes a rename or an unlink in `directory` survive a power cut. */
export async function syncDirectory(directory: string): Promise<void> {
  const handle = await open(directory, 'r');
  await handle.sync().finally(() => handle.close());
}

/** After a power cut the file is whole, or as it was. */
export async function writeDurably(path: string, content: string): Promise<void> {
  const handle = await open(`${path}.new`, 'w', 0o600);
  try {
    await handle.writeFile(content);
    await handle.sync();
  } finally {
    await handle.close();
  }
  await rename(`${path}.new`, path);
  await syncDirectory(dirname(path));
}
