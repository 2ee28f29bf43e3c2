import { existsSync } from 'node:fs';
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { THE_NODE } from '../../../dist/base/budget.js';
import { codecs } from '../../../dist/kube/codecs.js';
import { parseRequest } from '../../../dist/kube/request.js';
import { PodOrders } from '../../../dist/node/stored-pods.js';
import { Database } from '../../../dist/storage/database.js';
import { itemsOf, NODE, openCache, podsKey, recordList, shellAt, viewKey } from '../../fast/disk/open-cache.js';
import { PODS, scratch } from '../../fast/disk/scratch.js';
import { breakDisk, FULL, interceptDisk } from '../../support/broken-disk.js';
import { ACCEPT, encodeProtobuf } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { pod } from '../../support/fake/objects.js';

async function started(options?) {
  const rootDir = await scratch();
  const cache = await openCache(rootDir, { canRefill: () => true, ...options });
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

/** Records one event of kubelet's watch, and waits until it may be sent. */
function sendEvent(cache, event, name, version, rest = {}) {
  const resourceVersion = `${version}`;
  const item = Buffer.from(
    JSON.stringify(pod(name, { ...rest, metadata: { uid: name, resourceVersion, ...rest.metadata } })),
  );
  const view = cache.views.open(podsKey());
  if (cache.availability.recording)
    view.advance([{ event, key: `default/${name}`, resourceVersion, item }], resourceVersion);
  const sent = new PodOrders('json', false);
  sent.add(item, event === 'DELETED');
  return cache.guard.beforeSending(view, resourceVersion, sent);
}

const MINOR = { metadata: { annotations: { a: 'b' } }, status: { podIP: '10.0.0.1' } };
const megabyte = (name) => Buffer.from(JSON.stringify({ metadata: { name }, filler: 'x'.repeat(2 ** 20) }));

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

test('on a slow disk, only a new pod is worth the whole list', async () => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a', 'b']);
  const mend = breakDisk(rootDir, 'commit', 'stall');
  await sendEvent(cache, 'MODIFIED', 'a', 3, MINOR);
  await sendEvent(cache, 'DELETED', 'b', 4);
  expect([offlinePods(cache), await podsAfterKill(rootDir)]).toEqual([['a'], ['a', 'b']]);

  let sent = false;
  const sending = sendEvent(cache, 'ADDED', 'c', 5).then(() => (sent = true));
  await eventually(() => expect(cache.store.problem).toMatch('stalled'));
  expect([sent, await podsAfterKill(rootDir)]).toEqual([false, ['a', 'b']]);
  mend();
  await sending;
  expect([cache.guard.intact, await podsAfterKill(rootDir)]).toEqual([true, ['a', 'c']]);
});

test.each([
  ['a deletion', 'DELETED', {}],
  ['a new image', 'MODIFIED', { spec: { containers: [{ name: 'c', image: 'new' }] } }],
  ['the start of a deletion', 'MODIFIED', { metadata: { deletionTimestamp: '2030-01-01T00:00:00Z' } }],
  ['a pod that has succeeded', 'MODIFIED', { status: { phase: 'Succeeded' } }],
  ['another pod of the same name', 'MODIFIED', { metadata: { uid: 'other' } }],
])('a full disk that misses an annotation keeps the list, and one that misses %s does not', async (_, event, rest) => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  breakDisk(rootDir, 'commit', FULL);
  await sendEvent(cache, 'MODIFIED', 'a', 2, MINOR);
  await eventually(() => cache.store.failing);
  await sendEvent(cache, 'MODIFIED', 'a', 3, MINOR);
  expect([offlinePods(cache), await podsAfterKill(rootDir)]).toEqual([['a'], ['a']]);
  await sendEvent(cache, event, 'a', 4, rest);
  expect([offlinePods(cache), await podsAfterKill(rootDir)]).toEqual([undefined, undefined]);
  // Nothing more would reach this disk, and closing would wait for it.
  await cache.store.reset();
});

test("a pod's backlog delays kubelet's commit by one group, and another pod's by one more", async () => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  const commits = [];
  let start = () => {};
  const begun = new Promise<void>((resolve) => (start = resolve));
  interceptDisk(rootDir, 'commit', (rows) => {
    commits.push([...rows.keys()].find((key) => key.startsWith('object/')).split('/')[3]);
    return begun;
  });
  const record = (identity, namespace) =>
    recordList(cache, viewKey('configmaps', { identity, namespace }), [megabyte(identity)], shellAt(1));
  for (let at = 0; cache.availability.records('greedy'); at++) {
    record('greedy', `n${at}`);
    await new Promise((resolve) => setTimeout(resolve));
  }
  expect(record('modest', '').state).toBeDefined();
  const sending = sendEvent(cache, 'ADDED', 'b', 2);
  start();
  await sending;
  await cache.store.flushed();
  expect(commits).toEqual(['greedy', 'b', 'modest', ...Array(5).fill('greedy')]);
});

test("a node that always has something to write does not keep a pod's reply from the disk", async () => {
  const { cache, rootDir } = await started();
  const commits = [];
  interceptDisk(rootDir, 'commit', (rows) => {
    if (commits.push(rows.has('of a pod')) < 10) cache.store.put(`row ${commits.length}`, Buffer.alloc(1));
  });
  cache.store.put('row', Buffer.alloc(1));
  cache.store.put('of a pod', Buffer.alloc(1), false, 'a pod');
  await cache.store.modestFlushed();
  expect(commits.indexOf(true)).toBe(2);
});

test("kubelet's reads do not wait behind a pod's", async () => {
  const { cache, rootDir } = await started();
  await listPods(cache, ['a']);
  const view = recordList(cache, viewKey('configmaps', { identity: 'greedy' }), [megabyte('big')], shellAt(1));
  await cache.store.flushed();
  const mend = breakDisk(rootDir, 'getMany', 'stall', ([key]) => key.includes('/big/'));
  let answered = 0;
  const reads = Array.from({ length: 5 }, () => itemsOf(view, 'greedy').finally(() => answered++));
  expect([await itemsOf(cache.views.open(podsKey())), answered]).toEqual([[expect.any(Buffer)], 0]);
  mend();
  await Promise.allSettled(reads);
});

test('with no link, kubelet waits for a disk that a pod would have given up on', async () => {
  const { cache, rootDir } = await started({ canRefill: () => false });
  await listPods(cache, ['a']);
  await cache.store.flushed();
  const mend = breakDisk(rootDir, 'getMany', 'stall');
  const view = cache.views.open(podsKey());
  const own = itemsOf(view);
  await expect(itemsOf(view, 'a pod')).rejects.toMatchObject({ code: 'STALLED' });
  await eventually(() => expect(cache.store.problem).toMatch('stalled'));
  mend();
  expect(await own).toHaveLength(1);
});

test('a hub that gets no time at the processor does not call its disk stalled', async () => {
  const { cache, rootDir } = await started();
  const problems = [];
  interceptDisk(rootDir, 'commit', async () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3200);
    await new Promise((resolve) => setTimeout(resolve, 10));
    problems.push(cache.store.problem);
  });
  await listPods(cache, ['a']);
  expect([problems, cache.guard.intact]).toEqual([[undefined], true]);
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
  const item = megabyte;
  let taken = 0;
  for (; cache.availability.recording && taken < 100; taken++) {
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
  await eventually(() => !cache.store.isCrowded(THE_NODE));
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
