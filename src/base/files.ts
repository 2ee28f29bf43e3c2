import { randomUUID } from 'node:crypto';
import { access, link, mkdir, open, readFile, rename, rm } from 'node:fs/promises';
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

/** Makes the directory and its parents. Returns the topmost one that it made, if any. */
export function makeDirectory(path: string): Promise<string | undefined> {
  // The recursive form reports a read-only or full disk as ENOENT. The plain one names the cause.
  return mkdir(path, { recursive: true, mode: 0o700 }).catch(() => mkdir(path, 0o700).then(() => path));
}

/** Makes a rename or an unlink in `directory` survive a power cut. */
export async function syncDirectory(directory: string): Promise<void> {
  const handle = await open(directory, 'r');
  await handle.sync().finally(() => handle.close());
}

/** Writes a file and makes its directory. After a power cut it holds either all of the old text or all of the new. */
export function replaceFile(path: string, text: string | Buffer, mode: number): Promise<void> {
  return writeThenPublish(path, text, mode, rename);
}

/** Like `replaceFile`, but fails with EEXIST if the file exists, so that only one of two racing processes succeeds. */
export function createFile(path: string, text: string, mode: number): Promise<void> {
  return writeThenPublish(path, text, mode, link);
}

async function writeThenPublish(
  path: string,
  text: string | Buffer,
  mode: number,
  publish: typeof link,
): Promise<void> {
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
  // A new directory survives a power cut only if its parent is synced too.
  for (let made = directory; firstMade !== undefined && made.startsWith(firstMade); made = dirname(made)) {
    await syncDirectory(dirname(made));
  }
}
