import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Level } from 'level';
import { expect } from 'vitest';
import { needsFolding } from '../../../dist/cache/store/fold.js';
import { readObject, readObjects, Snapshot, WHOLE } from '../../../dist/cache/store/snapshot.js';
import { blockRow } from '../../../dist/cache/store/view-rows.js';
import { codecs } from '../../../dist/kube/codecs.js';
import { openCache, shellAt, viewKey } from '../disk/open-cache.js';
import { seeded } from '../disk/server-states.js';
import { encode } from '../kube/codec-samples.js';
import { fuzz } from './fuzz.js';

const STEPS = 30;
const NAMESPACES = ['a', 'a-b', 'é"\n[', 'z'];
const ROWS = /^(view|layout|segment|block|index|object)\//;

/** A view, and a Map that says what it should hold. */
class World {
  objects = new Map<string, Buffer>();
  version = 1;
  cache;
  view;
  /** Checks that are under way while the view changes. */
  readonly pending: (() => Promise<void>)[] = [];
  readonly key;
  readonly names: number;

  constructor(
    readonly rootDir: string,
    readonly random: (bound: number) => number,
  ) {
    const identity = this.pick([undefined, 'a pod']);
    this.key = viewKey(this.pick(['secrets', 'things']), { encoding: this.pick(['json', 'protobuf']), identity });
    this.names = this.pick([3, 30, 150]);
  }

  pick = (choices) => choices[this.random(choices.length)];
  anyKey = () => `${this.pick(NAMESPACES)}/o${this.random(this.names)}`;
  sorted = (objects = this.objects) => [...objects].sort(([a], [b]) => (a < b ? -1 : 1));

  async open() {
    this.cache = await openCache(this.rootDir);
    this.view = this.cache.views.open(this.key);
  }

  /** Changes the Map. Sometimes it is a whole run of keys that comes or goes. */
  change() {
    const { random } = this;
    const [deletions, namespace] = [this.pick([0, 1, 1, 4]), this.pick([...NAMESPACES, '', '', ''])];
    return Array.from({ length: random(this.pick([2, 10, this.names * 4])) }, () => {
      const key = namespace ? `${namespace}/o${random(this.names)}` : this.anyKey();
      const [resourceVersion, deleted] = [`${++this.version}`, random(4) < deletions];
      const metadata = { namespace: key.split('/')[0], name: key.split('/')[1], resourceVersion };
      const spec = Buffer.alloc(random(random(30) === 0 ? 50_000 : 300), 'x');
      const item =
        this.key.representation.encoding === 'json'
          ? Buffer.from(JSON.stringify({ metadata, spec: `${spec}` }))
          : encode('Item', { metadata, spec });
      if (deleted) this.objects.delete(key);
      else this.objects.set(key, item);
      return { event: deleted ? 'DELETED' : 'MODIFIED', key, resourceVersion, item };
    });
  }

  watch = () => this.view.advance(this.change(), `${this.version}`);

  list = async () => {
    const { random, view } = this;
    let held = new Set(view.index.keys());
    const changes = this.change();
    const items = this.sorted().map(([, item]) => item);
    for (let swaps = this.pick([0, 0, 0, 1, items.length]); swaps > 0 && items.length > 0; swaps--) {
      const [a, b] = [random(items.length), random(items.length)];
      [items[a], items[b]] = [items[b], items[a]];
    }
    const list = this.cache.lists.begin(view, { reader: 'hub' });
    const pause = random(items.length + 1);
    await list.add(items.slice(0, pause));
    if (view.state && random(3) === 0) {
      // A watch brings some of the same changes meanwhile.
      const some = changes.slice(0, random(changes.length + 1));
      view.advance(some, some.at(-1)?.resourceVersion ?? '');
      held = new Set(view.index.keys());
      if (random(2) === 0) await this.fold();
    }
    await list.add(items.slice(pause));
    await list.sort();
    const events = [];
    const unfollow = view.follow((event) => events.push(event));
    list.finish(shellAt(this.version, this.key.representation.encoding));
    unfollow();
    const removed = [...held].filter((key) => !this.objects.has(key)).sort();
    expect(events.map((event) => [...event.removed].sort())).toEqual([removed]);
  };

  abandonedList = async () => {
    const [objects, version] = [new Map(this.objects), this.version];
    this.change();
    const items = this.sorted().map(([, item]) => item);
    // Half of the time, it is a list with one key twice that gives itself up.
    const twice = items.length > 0 && this.random(2) === 0;
    if (twice) items.splice(this.random(items.length + 1), 0, this.pick(items));
    Object.assign(this, { objects, version });
    const list = this.cache.lists.begin(this.view, { reader: 'hub' });
    await list.add(items);
    expect(list.open).toBe(!twice);
    this.pending.push(async () => list.abandon());
  };

  fold = async () => {
    await this.cache.views.fold();
  };

  foldBesideWatch = () => {
    const folding = this.fold();
    this.watch();
    this.pending.push(() => folding);
  };

  snapshot = () => {
    const prefix = `${this.pick(NAMESPACES)}/`;
    const slice = this.pick([
      WHOLE,
      { hasKey: (key) => key.startsWith(prefix) },
      { ...WHOLE, hasItem: (item) => item.length % 2 === 0 },
    ]);
    const wanted = this.sorted().filter(([key, item]) => slice.hasKey(key) && (slice.hasItem?.(item) ?? true));
    const snapshot = new Snapshot(this.view, slice);
    this.pending.push(() => this.expectList(snapshot, wanted));
  };

  get = async () => {
    const keys = Array.from({ length: 5 }, this.anyKey);
    const found = await readObjects(this.view, keys);
    for (const key of keys) expect(found.get(key)?.join(), key).toBe(this.objects.get(key)?.join());
    expect((await readObject(this.view, keys[0]))?.join()).toBe(this.objects.get(keys[0])?.join());
  };

  settle = async () => {
    for (const check of this.pending.splice(0)) await check();
  };

  restart = async () => {
    await this.settle();
    await this.cache.store.close();
    await this.open();
    expect(this.cache.store.damage).toBeUndefined();
  };

  async expectList(snapshot, wanted) {
    const codec = codecs[this.key.representation.encoding];
    const frame = (items) => Buffer.concat(items.flatMap((item) => [codec.itemPrefix(1, item.length), item]));
    const items = wanted.map(([, item]) => item);
    const [head, parts] = [await snapshot.head(), []];
    try {
      for await (const run of snapshot.runs()) {
        if (run.framed) expect(run.framed.equals(frame(run.items))).toBe(true);
        parts.push(frame(run.items));
      }
    } finally {
      snapshot.release();
    }
    expect(Buffer.concat(parts).equals(frame(items)), 'the items').toBe(true);
    const sizes = items.map((item) => item.length);
    if (head) expect(head).toEqual(codec.frameList(snapshot.meta, sizes).head);
  }

  expectIndex() {
    const { index } = this.view;
    const sizes = Array.from(this.objects, ([key, item]) => `${key} ${item.length}`).sort();
    expect(Array.from(index.entries(), ([key, { size }]) => `${key} ${size}`).sort()).toEqual(sizes);
    const bytes = [...this.objects.values()].reduce((sum, item) => sum + item.length, 0);
    expect([index.size, index.bytes]).toEqual([sizes.length, bytes]);
  }
}

/** Loses or changes one row, and gives its key. */
async function harm(db, rows, { random, pick }) {
  const [[key, value], other] = [pick(rows), pick(rows)];
  const flipped = Buffer.from(value);
  flipped[random(value.length)] ^= 1 + random(255);
  const wrong = pick([undefined, flipped, value.subarray(0, random(value.length)), other[1]]);
  await (wrong && !wrong.equals(value) ? db.put(key, wrong) : db.del(key));
  return key;
}

fuzz('a view reads back as what was put in, and a damaged one not at all', 3, async (seed) => {
  const world = new World(await mkdtemp(join(tmpdir(), 'holdfast-fuzz-')), seeded(seed));
  const { list, watch, abandonedList, fold, foldBesideWatch, snapshot, get, settle, restart } = world;
  const steps = [list, list, watch, watch, abandonedList, fold, foldBesideWatch, snapshot, snapshot, get, settle];
  try {
    await world.open();
    await list();
    for (let step = 0; step < STEPS; step++) {
      await (world.random(STEPS) === 0 ? restart : world.pick(steps))();
      world.expectIndex();
    }
    await restart();
    await world.cache.store.space.review(false);
    await expect.poll(() => fold().then(() => needsFolding(world.view.index)), { timeout: 20_000 }).toBe(false);
    await world.expectList(new Snapshot(world.view), world.sorted());

    // Nothing is left behind.
    const { segments, log } = world.view.index;
    const logRows = log.size + [...log.values()].filter(Boolean).length;
    await world.cache.store.close();
    const db = new Level(join(world.rootDir, 'store/db'), { valueEncoding: 'buffer' });
    const rows = (await db.iterator().all()).filter(([key]) => ROWS.test(key));
    const harmed = await harm(db, rows, world);
    await db.close();
    expect(rows).toHaveLength(1 + Math.sign(segments.length) + 2 * segments.length + logRows);

    await world.open();
    // A block is not read once the log has replaced all its objects, so its damage costs nothing.
    const replaced = segments.filter((one) => one.objects(world.view.codec).every(({ key }) => log.has(key)));
    if (replaced.some((one) => blockRow(world.view.id, one) === harmed)) {
      return await world.expectList(new Snapshot(world.view), world.sorted());
    }
    if (world.view.state) {
      await expect(world.expectList(new Snapshot(world.view), world.sorted())).rejects.toMatchObject({
        code: 'DAMAGED',
      });
    }
    expect(world.view.state).toBeUndefined();
  } finally {
    await world.cache?.store.close();
    await rm(world.rootDir, { recursive: true, force: true });
  }
});
