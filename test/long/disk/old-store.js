import { cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Level } from 'level';
import { openCache, recordList, shellAt, viewKey } from '../../fast/disk/open-cache.js';
import { seeded } from '../../fast/disk/server-states.js';

export const LONG_LISTS = ['secrets', 'things'].map((resource) => viewKey(resource, { namespace: 'long' }));

export const fixture = (name) => new URL(`../../fixtures/${name}/`, import.meta.url);

export const formatOf = async (rootDir) => JSON.parse(await readFile(join(rootDir, 'store/format.json'))).format;

/** Every row of a stopped store, by its key. */
export async function rowsOf(rootDir) {
  const db = new Level(join(rootDir, 'store/db'), { valueEncoding: 'hex' });
  return new Map(
    await db
      .iterator()
      .all()
      .finally(() => db.close()),
  );
}

/** Whether release 0.1.0 would misread this row. */
export const isFormat2 = ([key, value]) => /^(layout|segment|block)\//.test(key) || value.startsWith('02');

/**
 * The store that release 0.1.0 wrote, with `LONG_LISTS` added so that its migration takes many commits. A watch that
 * is never folded leaves just the rows of format 1. Gives each list's items.
 */
export async function makeOldStore(rootDir, count) {
  await cp(new URL('root', fixture('store-format-1-release')), rootDir, { recursive: true });
  const stamp = await readFile(join(rootDir, 'store/format.json'));
  const random = seeded(1);
  const changes = Array.from({ length: count }, (_, at) => {
    const metadata = { namespace: 'long', name: `o${10_000 + at}`, resourceVersion: `${at + 2}` };
    const filler = Array.from({ length: 200 }, () => random(2 ** 31).toString(36)).join('');
    const item = Buffer.from(JSON.stringify({ metadata, filler }));
    return { event: 'ADDED', key: `long/${metadata.name}`, resourceVersion: metadata.resourceVersion, item };
  });
  const cache = await openCache(rootDir);
  for (const key of LONG_LISTS) {
    recordList(cache, key, [], shellAt(1)).advance(changes, `${count + 1}`);
    await cache.store.flushed();
  }
  await cache.store.close();
  await writeFile(join(rootDir, 'store/format.json'), stamp);
  if ([...(await rowsOf(rootDir))].some(isFormat2)) throw new Error('The store is not of format 1');
  return changes.map(({ item }) => item);
}
