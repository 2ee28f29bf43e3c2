import { mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pino } from 'pino';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { Store } from '../../../src/storage/store.js';
import { Table } from '../../../src/storage/table.js';

let rootDir: string;
beforeEach(async () => {
  rootDir = await mkdtemp(join(tmpdir(), 'holdfast-table-'));
  return () => rm(rootDir, { recursive: true, force: true });
});

/** A table whose store has not been opened yet. */
function closed(options = {}) {
  const store = new Store({ rootDir }, pino({ level: 'silent' }));
  onTestFinished(() => store.close());
  const table = new Table<unknown>(store, {
    prefix: 't/',
    maxRows: 4,
    whenFull: 'refuse',
    outlivesStore: false,
    ...options,
  });
  return { store, table };
}

async function seed(rows: Record<string, unknown>) {
  const { store } = closed();
  await store.open();
  for (const [key, value] of Object.entries(rows)) store.putJson(`t/${key}`, value);
  await store.close();
}

/** Closes the store, and reads what it left. */
async function saved(used: Store) {
  await used.close();
  const store = new Store({ rootDir }, pino({ level: 'silent' }));
  await store.open();
  const rows: Record<string, unknown> = {};
  await store.scanJson('t/', (key, value) => Object.assign(rows, { [key]: value }));
  await store.close();
  return rows;
}

test('what is set and deleted while the store is closed reaches the disk when it opens', async () => {
  await seed({ kept: 1, changed: 1, deleted: 1, 'p/gone': 1, 'p/back': 1 });
  const { store, table } = closed();
  table.set('changed', 2);
  table.set('new', 2);
  table.delete('deleted');
  table.deleteWhere('p/', (_, key) => key.startsWith('p/'));
  table.set('p/back', 2);
  await store.open();
  const expected = { kept: 1, changed: 2, new: 2, 'p/back': 2 };
  expect(Object.fromEntries(table.entries())).toEqual(expected);
  expect(await saved(store)).toEqual(expected);
});

test.each([
  [false, {}],
  [true, { kept: 1 }],
])('after too many deletions to remember, with outlivesStore %s, the disk holds %j', async (outlivesStore, rows) => {
  await seed({ kept: 1, deleted: 1 });
  const { store, table } = closed({ outlivesStore });
  table.delete('deleted');
  for (let n = 0; n < 4096; n++) table.delete(`unknown-${n}`);
  await store.open();
  expect(await saved(store)).toEqual(rows);
});

test('with diskWins the stored row replaces the one in memory, before afterLoad runs', async () => {
  await seed({ a: 'disk' });
  const seen: unknown[] = [];
  const { store, table } = closed({
    diskWins: true,
    afterLoad: (found: Set<string>) => seen.push([...found], table.get('a')),
  });
  table.set('a', 'memory');
  table.set('b', 'memory');
  await store.open();
  expect(seen).toEqual([['a'], 'disk']);
  expect(await saved(store)).toEqual({ a: 'disk', b: 'memory' });
});

test.each([
  ['refuse', false, { a: 1, b: 2 }],
  ['evict', true, { a: 1, c: 3 }],
])('a full table can %s', async (whenFull, taken, rows) => {
  const { store, table } = closed({ maxRows: 2, whenFull });
  await store.open();
  table.set('a', 1);
  table.set('b', 2);
  table.get('a');
  expect(table.set('c', 3)).toBe(taken);
  expect(await saved(store)).toEqual(rows);
});

test('loading keeps to the limit, and prefers the rows in memory', async () => {
  await seed({ a: 1, b: 1 });
  const { store, table } = closed({ maxRows: 2 });
  table.set('c', 2);
  await store.open();
  expect(await saved(store)).toEqual({ a: 1, c: 2 });
});

test.each([
  [true, { a: 1 }],
  [false, {}],
])('with outlivesStore %s, an erased store is left with %j', async (outlivesStore, rows) => {
  const { store, table } = closed({ outlivesStore });
  await store.open();
  table.set('a', 1);
  await store.reset();
  expect(Object.fromEntries(table.entries())).toEqual(rows);
  expect(await saved(store)).toEqual(rows);
});

test.each([true, false])('secret: %s decides whether a value can be read in the files', async (secret) => {
  const { store, table } = closed({ secret });
  table.set('a', 'swordfish');
  await store.open();
  await store.close();
  const db = join(rootDir, 'store', 'db');
  const files = await Promise.all((await readdir(db)).map((name) => readFile(join(db, name))));
  expect(Buffer.concat(files).includes('swordfish')).toBe(!secret);
});
