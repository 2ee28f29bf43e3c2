import { access, constants } from 'node:fs/promises';
import { inspectCache, refuseLoss, WAITING_WRITES } from '../admin/cache-commands.js';
import { InputError } from '../base/input-error.js';
import { openLog } from '../base/open-log.js';
import { wireCache } from '../hub/wire-cache.js';
import { EVENT_ROWS } from '../outbox/events/event-log.js';
import { ROWS as OUTBOX_ROWS } from '../outbox/outbox.js';
import { Database } from '../storage/database.js';
import { eraseStore, formatFile, type StoreLocation, storeDirectory } from '../storage/format.js';
import { Store } from '../storage/store.js';
import { StoreError } from '../storage/store-error.js';
import { printable } from './terminal.js';

/** The `cache` commands with no hub. LevelDB's lock keeps one from starting meanwhile. */
export async function answerWhileStopped(
  location: StoreLocation,
  command: string,
  query: URLSearchParams,
): Promise<unknown> {
  const { rootDir } = location;
  // Opening a store would make one where there is none.
  const needed = command === 'purge' ? storeDirectory(location) : formatFile(location);
  await access(needed, constants.R_OK | constants.W_OK).catch(({ code }: NodeJS.ErrnoException) => {
    if (code === 'EACCES') throw new InputError(`this user may not read ${rootDir}; run it as root`);
    if (code === 'ENOENT') throw new InputError(`there is no cache in ${rootDir}; set --root-dir if it is elsewhere`);
    throw new InputError(`the cache in ${rootDir} cannot be opened (${code})`);
  });
  try {
    return await (command === 'purge' ? purge(location, query) : inspect(location, command, query));
  } catch (error) {
    if (!(error instanceof StoreError)) throw error;
    if (error.code !== 'LOCKED') throw new InputError(`the cache in ${rootDir} cannot be used: ${error.message}`);
    throw new InputError(`a process holds ${rootDir} and does not answer on its socket; see the hub's log, or stop it`);
  }
}

/** Needs no key, and takes a store in any state or format. */
async function purge(location: StoreLocation, query: URLSearchParams): Promise<object> {
  const lock = await Database.open(storeDirectory(location)).catch((error: StoreError) => {
    if (error.code === 'LOCKED') throw error;
  });
  try {
    for (const prefix of [OUTBOX_ROWS, EVENT_ROWS]) {
      const waiting = await lock?.page(prefix, prefix, false).catch(() => []);
      if (waiting?.length) refuseLoss(WAITING_WRITES, query);
    }
    await eraseStore(location).catch((error) => Promise.reject(StoreError.from(error)));
  } finally {
    await lock?.close();
  }
  return {};
}

async function inspect(location: StoreLocation, command: string, query: URLSearchParams): Promise<unknown> {
  const log = openLog('silent');
  const store = new Store(location, log);
  const node = { identity: undefined, name: undefined };
  // Its upkeep is never started, so nothing is evicted.
  const index = { node: 0, oneCaller: 0, allCallers: 0 };
  const cache = wireCache(store, { rootDir: location.rootDir, log, node, maxBytes: Number.POSITIVE_INFINITY, index });
  await store.open();
  try {
    const damageAtOpen = store.damage?.what;
    if (command === 'verify') return { ...((await inspectCache(cache, command, query)) as object), damageAtOpen };
    if (damageAtOpen) process.stderr.write(`holdfast: damaged records were dropped: ${printable(damageAtOpen)}\n`);
    return await inspectCache(cache, command, query);
  } finally {
    await store.close();
  }
}
