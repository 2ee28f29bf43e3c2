import { cp, rm, statfs, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { itemsOf, openCache } from '../fast/disk/open-cache.js';
import { scratch } from '../fast/disk/scratch.js';
import { formatOf, LONG_LISTS, makeOldStore } from '../long/disk/old-store.js';
import { eventually } from '../support/eventually.js';
import { scratchDisk } from '../support/scratch-disk.js';

const MIB = 2 ** 20;

test('a format 1 store is served from a disk that is full or nearly so, and migrates only as far as there is room', async () => {
  const old = join(await scratch(), 'root');
  const items = Buffer.concat(await makeOldStore(old, 2000));
  const disk = await scratchDisk('tmpfs', 96);
  onTestFinished(() => disk.close());
  const [rootDir, filler] = [join(disk.path, 'root'), join(disk.path, 'filler')];
  await cp(old, rootDir, { recursive: true });

  const logged = [];
  // The store's files take 5 MiB. The hub keeps as much again and 8 MiB free, and folds while there are 8 more.
  for (const freeMib of [0, 3, 24, 80]) {
    await rm(filler, { force: true });
    const { bavail, bsize } = await statfs(rootDir);
    await writeFile(filler, Buffer.alloc(Math.max(0, bavail * bsize - freeMib * MIB)));
    const cache = await openCache(rootDir);
    const views = LONG_LISTS.map((key) => cache.views.open(key));
    await eventually(() => cache.store.space.fileBytes !== undefined);
    await cache.views.fold();
    if (freeMib > 0) expect([await cache.store.flushed(), cache.store.problem]).toEqual([true, undefined]);
    else expect([await formatOf(rootDir), cache.store.problem]).toEqual([1, expect.stringContaining('No space')]);
    for (const view of views) expect(Buffer.concat(await itemsOf(view)).equals(items), `${freeMib} MiB`).toBe(true);
    expect(cache.store.damage).toBeUndefined();
    logged.push(views.reduce((sum, { index }) => sum + index.log.size, 0));
    await cache.store.close();
  }
  expect(logged).toEqual([4000, 4000, expect.toSatisfy((left) => left > 0 && left < 4000), 0]);
});
