import { randomBytes } from 'node:crypto';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { makeDirectory, readIfPresent, replaceFile } from '../base/files.js';
import { Sealer } from './sealing.js';
import { StoreError } from './store-error.js';

export const STORE_FORMAT = 2;
const MIN_KEY_BYTES = 32;

export interface StoreLocation {
  readonly rootDir: string;
  /** The operator's key. Without it, one is generated beside the hub's CA. */
  readonly keyFile?: string | undefined;
}

export const storeDirectory = ({ rootDir }: StoreLocation): string => join(rootDir, 'store');

/** The format number is kept outside LevelDB, because merely opening a database rewrites its files. */
export const formatFile = (location: StoreLocation): string => join(storeDirectory(location), 'format.json');

/** Removes the database before format.json, so that a half-erased store is never served after a power cut. */
export async function eraseStore(location: StoreLocation): Promise<void> {
  await rm(`${storeDirectory(location)}/db/CURRENT`, { force: true });
  await rm(`${storeDirectory(location)}/db`, { recursive: true, force: true });
  await rm(storeDirectory(location), { recursive: true, force: true });
}

interface Stamp {
  readonly format: number;
  readonly keyCheck: string;
}

function parseStamp(text: string): Stamp {
  try {
    const stamp = JSON.parse(text) as Stamp;
    if (Number.isInteger(stamp.format) && stamp.format > 0) return stamp;
  } catch {}
  throw new StoreError('DAMAGED', 'format.json is not readable');
}

async function readKey(location: StoreLocation, mayGenerate: boolean): Promise<Buffer> {
  const path = location.keyFile ?? join(location.rootDir, 'pki', 'store.key');
  if (mayGenerate && !location.keyFile && !(await readIfPresent(path))?.length) {
    // If the root directory cannot be made, this names the real cause, where making pki/ would report ENOENT.
    await makeDirectory(location.rootDir);
    await replaceFile(path, `${randomBytes(MIN_KEY_BYTES).toString('hex')}\n`, 0o600);
  }
  const cure = 'restore it, or run "holdfast cache purge" to start an empty cache';
  const text = await readFile(path, 'latin1').catch((error: NodeJS.ErrnoException) => {
    throw new StoreError('WRONG_KEY', `cannot read the encryption key ${path} (${error.code}): ${cure}`);
  });
  if (text.length < MIN_KEY_BYTES) {
    throw new StoreError(
      'WRONG_KEY',
      `the encryption key ${path} is too short: it needs ${MIN_KEY_BYTES} random bytes`,
    );
  }
  // A final newline is ignored, because an editor may add or remove one.
  return Buffer.from(text.replace(/[\r\n]+$/, ''), 'latin1');
}

/** From this moment, a release that knows only older formats leaves the store alone. */
export function writeFormat(location: StoreLocation, { keyCheck }: Sealer): Promise<void> {
  return replaceFile(formatFile(location), `${JSON.stringify({ format: STORE_FORMAT, keyCheck })}\n`, 0o600);
}

/** Checks that this release and this key may open the store, and writes format.json for a new one. */
export async function checkFormat(location: StoreLocation): Promise<{ sealer: Sealer; format: number }> {
  const stored = await readIfPresent(formatFile(location));
  const stamp = stored && parseStamp(stored.toString());
  if (stamp && stamp.format > STORE_FORMAT) {
    const cure = 'upgrade holdfast, or run "holdfast cache purge"';
    throw new StoreError('NEWER_FORMAT', `the store has format ${stamp.format}, newer than ${STORE_FORMAT}: ${cure}`);
  }
  const sealer = new Sealer(await readKey(location, !stamp));
  if (!stamp) await writeFormat(location, sealer);
  else if (stamp.keyCheck !== sealer.keyCheck) {
    const cure = 'restore that key, or run "holdfast cache purge"';
    throw new StoreError('WRONG_KEY', `the store was written with another encryption key: ${cure}`);
  }
  return { sealer, format: stamp?.format ?? STORE_FORMAT };
}
