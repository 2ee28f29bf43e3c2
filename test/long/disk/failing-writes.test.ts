import { existsSync } from 'node:fs';
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { codecs } from '../../../dist/kube/codecs.js';
import { parseRequest } from '../../../dist/kube/request.js';
import { Database } from '../../../dist/storage/database.js';
import { itemsOf, NODE, openCache, podsKey, recordList, shellAt, viewKey } from '../../fast/disk/open-cache.js';
import { PODS, scratch } from '../../fast/disk/scratch.js';
import { ACCEPT, encodeProtobuf } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { pod } from '../../support/fake/objects.js';

// The node tier has real full, read-only and frozen disks. Here one call is replaced, so no root is needed.
function breakDisk(rootDir, method, how) {
  let mend = () => {};
  const mended = new Promise<void>((resolve) => (mend = resolve));
  const real = Database.prototype[method];
  const spy = vi.spyOn(Database.prototype, method).mockImplementation(async function (...args) {
    if (!this.directory.startsWith(rootDir)) return real.apply(this, args);
    if (how !== 'stall') throw new Error(how);
    await mended;
    return real.apply(this, args);
  });
  const undo = () => [spy.mockRestore(), mend()];
  onTestFinished(() => void undo());
  return undo;
}
const FULL = 'IO error: 000003.log: No space left on device';

async function started(options?) {
  const rootDir = await scratch();
  const cache = await openCache(rootDir, options);
  cache.upkeep.start();
  onTestFinished(() => {
    cache.upkeep.stop();
    return cache.store.close();
  });
  return { cache, rootDir };
}

/** Each pod is new at its own version: 1, 2, and so on. */
async function listPods(cache, names, encoding = 'json', version = names.length) {
  const encode = encoding === 'json' ? (object) => Buffer.from(JSON.stringify(object)) : encodeProtobuf;
  const pods = names.map((name, at) => pod(name, { metadata: { uid: name, resourceVersion: `${at + 1}` } }));
  const items = pods.map((one) => codecs[encoding].unwrap(encode(one)).item);
  await cache.guard.beforeSending(
    recordList(cache, podsKey(encoding), items, shellAt(version, encoding)),
    `${version}`,
  );
}

/** The pods that kubelet would be given offline. */
function offlinePods(cache) {
  const source = cache.viewLookups.find(NODE, parseRequest('GET', PODS, { accept: ACCEPT.protobuf })).found;
  return source && [...source.view.index.keys()].map((key) => key.replace('default/', ''));
}

async function podsAfterKill(rootDir) {
  const copy = await scratch();
  await cp(rootDir, copy, { recursive: true });
  const cache = await openCache(copy);
  const pods = offlinePods(cache);
  await cache.store.close();
  return pods;
}

const marked = (rootDir) => existsSync(join(rootDir, 'pods-intact'));

test.each([FULL, 'stall'])('the pod list is withheld, across a kill too, while it is behind: %s', async (how) => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  await eventually(async () => expect(await podsAfterKill(rootDir)).toEqual(['a']));

  const mend = breakDisk(rootDir, 'commit', how);
  await listPods(cache, ['a', 'b']);
  expect([offlinePods(cache), await podsAfterKill(rootDir)]).toEqual([undefined, undefined]);
  await eventually(() => expect(cache.store.problem).toMatch(how === FULL ? 'No space' : 'stalled'));

  mend();
  await eventually(() => cache.guard.intact && marked(rootDir));
  expect(cache.store.problem).toBeUndefined();
  expect(offlinePods(cache)).toEqual(['a', 'b']);
  expect(await podsAfterKill(rootDir)).toEqual(['a', 'b']);
});

test('a single list that the disk missed does not withhold the pods for ever', async () => {
  const { cache, rootDir } = await started();
  const mend = breakDisk(rootDir, 'commit', FULL);
  await listPods(cache, ['a'], 'protobuf');
  await listPods(cache, ['a', 'b'], 'json');
  mend();
  await eventually(() => cache.availability.recording);
  expect(offlinePods(cache)).toBeUndefined();
  await listPods(cache, ['a', 'b'], 'protobuf');
  await eventually(() => expect(offlinePods(cache)).toEqual(['a', 'b']));
});

test.each(['reset', 'restore'])('a version from a lost history does not either: %s', async (how) => {
  const { cache } = await started();
  await cache.guard.beforeSending(cache.views.open(podsKey()), '9000');
  await (how === 'reset' ? cache.store.reset() : cache.etcdRestored());
  expect(cache.guard.intact).toBe(false);
  await listPods(cache, ['a']);
  await eventually(() => expect(offlinePods(cache)).toEqual(['a']));
});

test('an old pod list in another encoding never stands in for a lost one', async () => {
  const { cache } = await started();
  await listPods(cache, ['a'], 'json');
  await listPods(cache, ['a', 'b'], 'protobuf');
  await eventually(() => cache.guard.intact);
  cache.views.open(podsKey('protobuf')).drop();
  expect(offlinePods(cache)).toBeUndefined();
});

test('the pods are known even if the credential comes after the store has opened', async () => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  await eventually(() => cache.guard.intact && marked(rootDir));
  await cache.store.close();
  const node = {};
  const again = await openCache(rootDir, { node });
  again.upkeep.start();
  Object.assign(node, NODE);
  await eventually(() => again.pods.has('a'));
  again.upkeep.stop();
  await again.store.close();
});

test('a stalled disk is given a bounded queue, and no list waits for it', async () => {
  const { cache, rootDir } = await started();
  const mend = breakDisk(rootDir, 'commit', 'stall');
  const item = (name) => Buffer.from(JSON.stringify({ metadata: { name }, filler: 'x'.repeat(2 ** 20) }));
  let taken = 0;
  for (; cache.store.accepting && taken < 100; taken++) {
    recordList(cache, viewKey(`things${taken}`), [item('a')], shellAt(1));
  }
  expect(taken).toBe(16);
  const list = cache.lists.begin(cache.views.open(viewKey('configmaps')), { reader: 'client' });
  await list.add([item('b')]);
  list.finish(shellAt(1));
  expect(cache.views.all).toHaveLength(16);

  // Tokens and deletions do not ask whether there is room.
  await eventually(() => cache.store.problem !== undefined);
  for (let at = 0; at < 65; at++) cache.store.put(`token/${at}`, item('c'));
  await eventually(() => !cache.store.crowded);
  mend();
  await eventually(() => cache.availability.recording);
});

test('a read that stalls fails, and so do those behind it, until the disk answers', async () => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  await cache.store.flushed();
  const view = cache.views.open(podsKey());
  const mend = breakDisk(rootDir, 'getMany', 'stall');
  for (const read of [itemsOf(view), itemsOf(view)].map((one) => one.catch(String)))
    expect(await read).toMatch('stalled');
  await expect(itemsOf(view)).rejects.toThrow('stalled');
  mend();
  await eventually(() => cache.store.problem === undefined);
  expect(await itemsOf(view)).toHaveLength(1);
  expect(cache.store.damage).toBeUndefined();
});

test('damage that a write finds empties the store, even while it is opening', async () => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  await cache.guard.beforeSending(cache.views.open(podsKey()), '2');
  await cache.store.close();
  // With no marker, opening deletes the pod list and waits for that commit.
  const commit = vi.spyOn(Database.prototype, 'commit').mockRejectedValueOnce(new Error('Corruption: bad block'));
  onTestFinished(() => commit.mockRestore());
  const again = await openCache(rootDir);
  await eventually(() => again.availability.recording && again.store.damage?.what === 'Corruption: bad block');
  expect(again.views.all).toEqual([]);
  await again.store.close();
});
