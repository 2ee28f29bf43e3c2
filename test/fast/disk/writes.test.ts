import { expect, test } from 'vitest';
import { interceptDisk } from '../../support/broken-disk.js';
import { byHand, bytesOf, KIB } from './by-hand.js';
import { itemsOf, recordList, shellAt, viewKey } from './open-cache.js';
import { seeded } from './server-states.js';

const COUNT = 1000;
const KEY = viewKey('configmaps', { identity: 'a pod' });
const keyOf = (at) => `default/o${COUNT + at}`;
const itemAt = (at, version) =>
  bytesOf({
    metadata: { namespace: 'default', name: `o${COUNT + at}`, resourceVersion: `${version}` },
    a: 'x'.repeat(500),
  });

/** A view of a thousand objects, and a way to see which kinds of row an action writes. */
async function filled() {
  const { cache, rootDir } = await byHand();
  const items = Array.from({ length: COUNT }, (_, at) => itemAt(at, 1));
  let rows = [];
  interceptDisk(rootDir, 'commit', (committed) => rows.push(...committed));
  const written = async (act) => {
    rows = [];
    await act();
    await cache.store.flushed();
    const kinds = {};
    for (const [key, value] of rows) if (value) kinds[key.split('/')[0]] = (kinds[key.split('/')[0]] ?? 0) + 1;
    return kinds;
  };
  const list = (version, order = items) => written(() => recordList(cache, KEY, order, shellAt(version)));
  expect(await list(1)).toEqual({ block: 16, segment: 16, layout: 1, view: 1 });
  const view = cache.views.open(KEY);
  const modify = (at, version) => {
    items[at] = itemAt(at, version);
    view.advance([{ event: 'MODIFIED', key: keyOf(at), resourceVersion: `${version}`, item: items[at] }], `${version}`);
  };
  return { cache, view, items, written, list, modify };
}

test('a list or an event writes only what has changed', async () => {
  const { view, items, written, list, modify } = await filled();
  expect(await written(() => modify(500, 2))).toEqual({ object: 1, index: 1, view: 1 });
  expect(await list(3)).toEqual({});
  const random = seeded(1);
  const shuffled = items.map((item) => [random(1e9), item]).sort(([a], [b]) => a - b);
  expect(
    await list(
      4,
      shuffled.map(([, item]) => item),
    ),
  ).toEqual({});

  for (const at of [0, 300, 999]) items[at] = itemAt(at, 5);
  items.splice(700, 1);
  expect(await list(5)).toEqual({ object: 3, index: 4, view: 1 });
  for (let at = 64; at < 128; at++) items[at] = itemAt(at, 6);
  expect(await list(6)).toEqual({ block: 1, segment: 1, layout: 1, view: 1 });
  expect((await itemsOf(view)).join()).toBe(items.join());
});

test('a log is folded once it is long, and not for an object that keeps changing', async () => {
  const { cache, view, items, written, modify } = await filled();
  await expect.poll(() => cache.store.space.roomy).toBe(true);
  const fold = () => written(() => cache.views.fold());
  await written(() => Array.from({ length: 300 }, (_, at) => modify(7, 2 + at)));
  expect(await fold()).toEqual({});
  await written(() => Array.from({ length: 256 }, (_, at) => modify(at, 1000 + at)));
  expect(await fold()).toMatchObject({ block: 3 });
  expect([view.index.log.size, (await itemsOf(view)).join()]).toEqual([64, items.join()]);
});

test("what a quiet node's heartbeat writes is one commit, and deflated", async () => {
  const { cache, rootDir } = await byHand();
  const commits = [];
  interceptDisk(rootDir, 'commit', (rows) => commits.push([...rows.values()].map(({ length }) => length < KIB)));
  const value = Buffer.alloc(8 * KIB, 'image ');
  cache.store.put('test/a', value);
  // Timers fire in the order in which they are due, however late.
  await new Promise((resolve) => setTimeout(resolve, 5));
  cache.store.put('test/b', value);
  await cache.store.flushed();
  expect([commits, await cache.store.read(['test/a'])]).toEqual([[[true, true]], [value]]);
});
