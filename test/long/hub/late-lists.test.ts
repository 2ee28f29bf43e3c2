import { expect, test } from 'vitest';
import { WatchRecorder } from '../../../dist/cache/record/watch-recorder.js';
import { codecs } from '../../../dist/kube/codecs.js';
import { parseRequest } from '../../../dist/kube/request.js';
import { startKubelet, verdictOf } from '../../fast/admin/operator.js';
import { byHand, bytesOf } from '../../fast/disk/by-hand.js';
import { shellAt, viewKey } from '../../fast/disk/open-cache.js';
import { brief, from, versionOf } from '../../fast/hub/harness.js';
import { ACCEPT } from '../../support/client.js';
import { configMap, node, service } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const MAPS = '/api/v1/namespaces/default/configmaps';
const MIB = 2 ** 20;

/** A list of one object that is decoded only when the test says so. */
function heldList(cache, name, { continueToken = '', next = '' } = {}) {
  const view = cache.views.open(viewKey('configmaps', { identity: 'reader', namespace: 'default' }));
  let decode = () => {};
  const allowed = new Promise<void>((resolve) => (decode = resolve));
  const list = cache.lists.late.begin(view, { continueToken }, async function* (parts) {
    await allowed;
    for await (const item of parts) yield { items: [item] };
    yield { meta: { ...shellAt(5), continue: next } };
  });
  const add = (one, bytes = 1) => list.add(bytesOf(configMap(one)), bytes);
  add(name);
  return { view, list, add, decode, settled: () => cache.lists.late.settled(() => true) };
}

test('pages that were all sent before the first was recorded make one list', async () => {
  const { cache } = await byHand();
  const first = heldList(cache, 'a', { next: 'more' });
  first.list.finishLater();
  const second = heldList(cache, 'b', { continueToken: 'more' });
  second.decode();
  const whole = second.list.finishNow();
  first.decode();
  await whole;
  expect([...first.view.index.keys()]).toEqual(['default/a', 'default/b']);
});

test('a copy that outgrows its memory holds its client back, and is still recorded', async () => {
  const { cache } = await byHand();
  const { view, list, add, decode, settled } = heldList(cache, 'a');
  expect(add('b', 2 * MIB)).toBeUndefined();
  const waiting = add('c', 2 * MIB);
  expect(waiting).toBeInstanceOf(Promise);
  decode();
  await waiting;
  list.finishLater();
  await settled();
  expect(view.index.size).toBe(3);
});

test('a list whose very first part finds no memory is recorded as it passes', async () => {
  const { cache } = await byHand();
  heldList(cache, 'a').add('b', 3 * MIB - 1);
  const view = cache.views.open(viewKey('secrets', { identity: 'reader' }));
  const list = cache.lists.late.begin(view, {}, async function* (parts) {
    for await (const item of parts) yield { items: [item] };
    yield { meta: shellAt(5) };
  });
  await list.add(bytesOf(configMap('c')), 100);
  await list.finishNow();
  expect(view.index.size).toBe(1);
});

test.each([
  ['a 403', (cache) => cache.invalidation.forbid('reader', parseRequest('GET', MAPS, {}))],
  ['the departure of its caller', (cache) => cache.invalidation.forgetIdentity('reader')],
  ['a restore of etcd', (cache) => cache.etcdRestored()],
  ['a purge', (cache) => cache.store.reset()],
])('a list that was sent before %s is not recorded after it', async (_, contradict) => {
  const { cache } = await byHand();
  const { view, list, decode, settled } = heldList(cache, 'a');
  list.finishLater();
  await contradict(cache);
  decode();
  await settled();
  expect(view.state).toBeUndefined();
});

test('a watch joins on to the list that is still being recorded, even if it has ended by then', async () => {
  const { cache } = await byHand();
  const { view, list, decode, settled } = heldList(cache, 'a');
  list.finishLater();
  const request = { start: 'version', resourceVersion: '5' };
  const recorder = new WatchRecorder(view, request, performance.now(), cache.lists, cache.availability);
  const item = bytesOf(configMap('b', { metadata: { resourceVersion: '6' } }));
  await recorder.record([codecs.json.watchEvent('ADDED', { type: { apiVersion: 'v1', kind: 'ConfigMap' }, item })]);
  expect(recorder.gap).toBeUndefined();
  recorder.close();
  decode();
  await settled();
  await new Promise(setImmediate);
  expect([[...view.index.keys()], view.followed]).toEqual([['default/a', 'default/b'], false]);
});

test('a large list is listed once, a deletion that follows it holds, and a verdict waits for the disk', async () => {
  const rig = await useRig({
    args: ['--shared-resources=', '--enable-resource-filter=false', '--min-probe-timeout=30s'],
    prepare: ({ api }) => api.put(node('n1')),
  });
  const { api, hub } = rig;
  const pad = { metadata: { annotations: { pad: 'x'.repeat(1000) } } };
  for (let at = 0; at < 3000; at++) for (const make of [configMap, service]) api.put(make(`o${at}`, pad));
  const [watcher, deleter] = ['watcher', 'deleter'].map((name) => rig.asPod(name));

  const watch = await watcher.watch(from(MAPS, versionOf(await watcher.get(MAPS, { gzip: true }))));
  api.put(configMap('new'));
  expect(brief(await watch.next())).toBe('ADDED new');
  await deleter.get(MAPS, { accept: ACCEPT.protobuf });
  await deleter.delete(`${MAPS}/o1`);
  await watch.next();
  await startKubelet(rig.node.with({ headers: { accept: ACCEPT.json } }));
  expect((await verdictOf(hub)).findings.map(({ reason }) => reason)).not.toContain('ServicesNotCached');
  await rig.reboot({ abrupt: true, whileDown: () => rig.link.set('refuse') });

  expect((await rig.node.get('/api/v1/services?fieldSelector=spec.clusterIP!%3DNone')).names).toHaveLength(3001);
  const { names } = await watcher.get(MAPS);
  expect([names.length, names.includes('new')]).toEqual([3000, true]);
  expect((await deleter.get(`${MAPS}/o1`, { accept: ACCEPT.protobuf })).status).toBe(503);
  expect(api.requests(MAPS).filter(({ verb }) => verb === 'list')).toHaveLength(2);
});
