import { cp, readdir, readFile, rm, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Level } from 'level';
import { describe, expect, test } from 'vitest';
import { scrub } from '../../../dist/cache/store/scrub.js';
import { itemsOf, openCache } from '../../fast/disk/open-cache.js';
import { listAndWatch, PODS, scratch } from '../../fast/disk/scratch.js';
import { KEYS, seeded, stateAt, step } from '../../fast/disk/server-states.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const FLIPS = Number(process.env.HOLDFAST_TEST_FLIPS ?? 60);
const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);

async function named(rootDir, pattern) {
  const db = join(rootDir, 'store/db');
  const names = (await readdir(db)).filter((name) => pattern.test(name)).sort();
  expect(names, `files like ${pattern}`).not.toEqual([]);
  return names.map((name) => join(db, name));
}
const TABLE = /\.ldb$/;
const LOG = /\.log$/;
const onLast = (pattern, harm) => async (rootDir) => harm((await named(rootDir, pattern)).at(-1));
const edit = (change) => async (path) => writeFile(path, change(await readFile(path)));
const zero = edit((bytes) => bytes.fill(0));
const halve = edit((bytes) => bytes.subarray(0, bytes.length >> 1));
const flipAt = (share) =>
  edit((bytes) => {
    bytes[Math.floor(bytes.length * share)] ^= 0x5a;
    return bytes;
  });

/** Changes the first row under a prefix behind the store's back. */
const onRow = (prefix, harm) => async (rootDir) => {
  const db = new Level(join(rootDir, 'store/db'), { valueEncoding: 'buffer' });
  const [[key, value], next] = await db.iterator({ gt: prefix, lt: `${prefix}~`, limit: 2 }).all();
  await harm(db, key, value, next);
  await db.close();
};
const lose = (db, key) => db.del(key);
const flip = (db, key, value) => db.put(key, value.fill(value.at(-3) ^ 1, value.length - 3, value.length - 2));

const HARMS = {
  'CURRENT zeroed': onLast(/CURRENT/, zero),
  'CURRENT emptied': onLast(/CURRENT/, truncate),
  'CURRENT deleted': onLast(/CURRENT/, rm),
  'the manifest zeroed': onLast(/MANIFEST/, zero),
  'the manifest cut short': onLast(/MANIFEST/, halve),
  'the manifest deleted': onLast(/MANIFEST/, rm),
  'a table emptied': onLast(TABLE, truncate),
  'a table cut short': onLast(TABLE, halve),
  'a table zeroed': onLast(TABLE, zero),
  'a table deleted': onLast(TABLE, rm),
  'a byte flipped early in the log': onLast(LOG, flipAt(0.1)),
  'a byte flipped at the end of the log': onLast(LOG, flipAt(0.9999)),
  'the log cut short': onLast(LOG, halve),
  'the log deleted': onLast(LOG, rm),
  'the database deleted': (rootDir) => rm(join(rootDir, 'store/db'), { recursive: true }),
  'format.json zeroed': (rootDir) => zero(join(rootDir, 'store/format.json')),
  'an object lost': onRow('object/', lose),
  'an object changed': onRow('object/', flip),
  "an object with another's bytes": onRow('object/', (db, key, _, next) => db.put(key, next[1])),
  'an index row lost': onRow('index/', lose),
  'an index row changed': onRow('index/', flip),
  'a block lost': onRow('block/', lose),
  'a block changed': onRow('block/', flip),
  "a block with another's bytes": onRow('block/', (db, key, _, next) => db.put(key, next[1])),
  'a segment lost': onRow('segment/', lose),
  'a segment changed': onRow('segment/', flip),
  'a layout lost': onRow('layout/', lose),
  'a layout changed': onRow('layout/', flip),
  "a view's header lost": onRow('view/', lose),
  "a view's header changed": onRow('view/', flip),
};

/** A stopped store with two tables and a log, and the version of each of its views. */
async function filledStore(rootDir) {
  const random = seeded(SEED);
  const versions = {};
  for (let start = 0; start < 3; start++) {
    const cache = await openCache(rootDir);
    for (let steps = 0; steps < 6; steps++) {
      for (const resource of Object.keys(KEYS)) versions[resource] = await step(cache, resource, random);
    }
    await cache.store.close();
  }
  return versions;
}

/** Each view must be whole and up to date or gone, and a loss must be reported. Gives the number of views lost. */
async function lossAfter(harm, what, { from, versions }) {
  const rootDir = `${from}-copy`;
  await rm(rootDir, { recursive: true, force: true });
  await cp(from, rootDir, { recursive: true });
  await harm(rootDir);
  const cache = await openCache(rootDir);
  await scrub(cache.views, cache.entries).catch((error) => expect(error.code, what).toBe('DAMAGED'));
  const kept = Object.keys(KEYS).filter((resource) => cache.views.open(KEYS[resource]).state);
  for (const resource of kept) {
    const items = await itemsOf(cache.views.open(KEYS[resource]));
    expect(items.map(String), what).toEqual(stateAt(resource, versions[resource]).map(String));
  }
  if (kept.length < 3) expect(cache.store.damage, `${what}: a report`).toBeDefined();
  await step(cache, 'configmaps', seeded(SEED));
  expect([await cache.store.flushed(), cache.store.problem], `${what}: recording`).toEqual([true, undefined]);
  await cache.store.close();
  return 3 - kept.length;
}

describe('a damaged store', () => {
  test('loses whole views, says so, and records again', { timeout: 180_000 }, async () => {
    const from = join(await scratch(), 'root');
    const store = { from, versions: await filledStore(from) };
    expect(await lossAfter(() => {}, 'no harm', store)).toBe(0);
    for (const [what, harm] of Object.entries(HARMS)) {
      const lost = await lossAfter(harm, what, store);
      // Damage to one row costs one view.
      expect(lost, what).toBe(/object|index|header|block|segment|layout/.test(what) ? 1 : 3);
    }
  });

  test('never gives wrong bytes, wherever a byte is flipped', { timeout: (FLIPS + 40) * 2000 }, async () => {
    const from = join(await scratch(), 'root');
    const store = { from, versions: await filledStore(from) };
    const random = seeded(SEED);
    let harmful = 0;
    // Many flips hit nothing that is read, so a short run goes on until enough have.
    for (let round = 0; round < FLIPS || (harmful <= FLIPS / 4 && round < FLIPS + 40); round++) {
      const harm = async (rootDir) => {
        const files = await named(rootDir, /\.ldb$|\.log$|MANIFEST/);
        // A table's own index is at its end, and the store's index rows are at its start.
        const near = random(1e6) / 1e6;
        await flipAt([near, near / 200, 1 - (near + 1e-6) / 200][random(3)])(files[random(files.length)]);
      };
      if ((await lossAfter(harm, `seed ${SEED}, round ${round}`, store)) > 0) harmful++;
    }
    expect(harmful).toBeGreaterThan(FLIPS / 4);
  });
});

test('a hub with a damaged store starts, proxies, reports it and refills behind a bare watch', async () => {
  const MAPS = '/api/v1/configmaps';
  const rig = await useRig({ prepare: ({ api }) => [pod('a'), pod('b'), configMap('c')].map((one) => api.put(one)) });
  const { api, hub, node } = rig;
  const refilled = async () => {
    await rig.online();
    const asked = api.log.length;
    for (const path of [`${PODS}&`, `${MAPS}?`])
      await node.watch(`${path}watch=true&resourceVersion=${api.resourceVersion}`);
    await eventually(async () => (await hub.status()).cache.views === views);
    expect(api.log.slice(asked).filter((request) => !request.fromHub && request.verb === 'list')).toEqual([]);
    await rig.offline();
    expect([(await node.get(PODS)).names, (await node.get(MAPS)).names]).toEqual([['a', 'b'], ['c']]);
  };
  await node.get(PODS);
  await node.get(MAPS);
  await eventually(async () => (await hub.status()).feeds.every((feed) => feed.is === 'live'));
  const { views } = (await hub.status()).cache;
  const { ca } = hub;
  await rig.offline();

  for (const what of ['CURRENT zeroed', 'a table cut short', 'a byte flipped early in the log']) {
    await hub.stop();
    // Opening it turns the log into a table.
    if (what.includes('table')) await (await openCache(hub.rootDir)).store.close();
    await rig.reboot({ abrupt: true, whileDown: () => HARMS[what](hub.rootDir) });
    expect((await hub.status()).cache.damage, what).toMatchObject({ count: 1 });
    expect([(await node.get(PODS)).status, (await node.get(MAPS)).status], what).toEqual([503, 503]);
    await refilled();
  }
  expect(hub.ca).toBe(ca);

  await rig.online();
  const watch = await listAndWatch(node, PODS);
  await rm(join(hub.rootDir, 'store/db'), { recursive: true });
  await eventually(async () => (await hub.status()).cache.damage.what === 'its files were deleted');
  await refilled();
  expect(watch.events).toEqual([]);
}, 180_000);
