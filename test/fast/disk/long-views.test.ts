import { join } from 'node:path';
import { Level } from 'level';
import { expect, test } from 'vitest';
import { Snapshot } from '../../../dist/cache/store/snapshot.js';
import { interceptDisk } from '../../support/broken-disk.js';
import { byHand, bytesOf } from './by-hand.js';
import { itemsOf, NODE, recordList, shellAt, viewKey } from './open-cache.js';

const COUNT = 5000;
const KEY = viewKey('configmaps');
const PLACES = Array.from({ length: COUNT }, (_, at) => at);
const SHUFFLED = PLACES.map((at) => (at * 1999) % COUNT);
const nameOf = (at) => `o${10_000 + at}`;
const itemAt = (at, version = 1) =>
  bytesOf({ metadata: { namespace: 'default', name: nameOf(at), resourceVersion: `${version}` } });

test('a long list that is out of order is committed as blocks, and leaves no other row', async () => {
  const { cache, rootDir } = await byHand();
  await expect.poll(() => cache.store.space.roomy).toBe(true);
  const rows = new Set<string>();
  interceptDisk(rootDir, 'commit', (committed) => {
    for (const [key, value] of committed) value ? rows.add(key) : rows.delete(key);
  });
  const view = cache.views.open(KEY);
  const list = async (version, has, item) => {
    const recording = cache.lists.begin(view, { reader: 'hub' });
    await recording.add(SHUFFLED.filter(has).map(item));
    await recording.sort();
    recording.finish(shellAt(version));
    expect((await itemsOf(view)).join()).toBe(PLACES.filter(has).map(item).join());
    expect(view.index.log.size).toBeLessThanOrEqual(1024);
  };
  const everyOne = () => true;
  await list(1, everyOne, (at) => itemAt(at));
  await list(2, everyOne, (at) => itemAt(at, at % 3 ? 1 : 2));
  await list(
    3,
    (at) => at % 2 === 0,
    (at) => itemAt(at, at % 3 ? 1 : 2),
  );
  const count = (prefix) => [...rows].filter((key) => key.startsWith(prefix)).length;
  const { log, segments } = view.index;
  await expect
    .poll(() => [count('object/'), count('block/')], { timeout: 20_000 })
    .toEqual([[...log.values()].filter(Boolean).length, segments.length]);
});

test('a snapshot of a long log reads in key order, as the view was', async () => {
  const { cache } = await byHand();
  const view = recordList(
    cache,
    KEY,
    SHUFFLED.map((at) => itemAt(at)),
    shellAt(1),
  );
  expect(view.index.log.size).toBeGreaterThan(COUNT - 100);
  const snapshot = new Snapshot(view);
  const change = (event, at) => ({ event, key: `default/${nameOf(at)}`, resourceVersion: '2', item: itemAt(at, 2) });
  view.advance([change('DELETED', 100), change('MODIFIED', 200), change('ADDED', COUNT)], '2');
  const items = [];
  for await (const batch of snapshot.batches()) items.push(...batch);
  snapshot.release();
  expect(items.join()).toBe(PLACES.map((at) => itemAt(at)).join());
});

test('a list that lacks thousands of objects takes their single copies with it at once', async () => {
  const { cache } = await byHand();
  recordList(
    cache,
    KEY,
    PLACES.map((at) => itemAt(at)),
    shellAt(1),
  );
  const subject = { identity: NODE.identity, group: '', resource: 'configmaps', namespace: 'default' };
  const content = { kind: 'object', variant: '', resourceVersion: '1', status: 200, contentType: '' };
  for (const at of [0, 1, 2000, COUNT - 1]) cache.entries.put({ ...subject, ...content, name: nameOf(at) }, itemAt(at));
  recordList(cache, KEY, [itemAt(0)], shellAt(2));
  expect(cache.entries.all.map(({ name }) => name)).toEqual([nameOf(0)]);
});

test('a long view that is dropped and at once listed again keeps its new rows', async () => {
  const { cache } = await byHand();
  const items = SHUFFLED.map((at) => itemAt(at));
  const dropped = recordList(cache, KEY, items, shellAt(1));
  await cache.store.flushed();
  await expect.poll(() => dropped.disk.inUse, { timeout: 20_000 }).toBe(false);
  dropped.drop();
  cache.views.tidy();
  const view = recordList(cache, KEY, items, shellAt(2));
  await expect.poll(() => dropped.disk.inUse, { timeout: 20_000 }).toBe(false);
  expect(await itemsOf(view)).toHaveLength(COUNT);
});

test('a long view that is dropped just before the store closes leaves no row', async () => {
  const { cache, rootDir } = await byHand();
  const items = SHUFFLED.map((at) => itemAt(at));
  const view = recordList(cache, KEY, items, shellAt(1));
  expect(view.index.log.size).toBeGreaterThan(COUNT - 100);
  view.drop();
  await cache.store.close();
  const db = new Level(join(rootDir, 'store/db'));
  const rows = await db.keys().all();
  await db.close();
  expect(rows.filter((key) => key.includes(view.id)).length).toBe(0);
});

test('deletions that are under way take nothing from a view that is loaded again', async () => {
  const { cache } = await byHand();
  const items = SHUFFLED.map((at) => itemAt(at));
  const view = recordList(cache, KEY, items, shellAt(1));
  await cache.store.flushed();
  new Snapshot(view).release();
  // As when the store gives up its queue and reloads from the disk.
  cache.views.clear();
  await expect.poll(() => view.disk.inUse, { timeout: 20_000 }).toBe(false);
  await cache.views.load();
  expect(await itemsOf(view)).toHaveLength(COUNT);
});
