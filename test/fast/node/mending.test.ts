import { EventEmitter } from 'node:events';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { wireCache } from '../../../dist/hub/wire-cache.js';
import { wireMending } from '../../../dist/hub/wire-mending.js';
import { asNew, withProgress } from '../../../dist/kube/document/pod-edits.js';
import { readPodStatus } from '../../../dist/kube/pod-status.js';
import { ReportedStatuses } from '../../../dist/node/reported-statuses.js';
import { replayBoot } from '../../../dist/node/verdict/replay-boot.js';
import { memoryShares } from '../../../dist/proxy/shares/memory-shares.js';
import { Store } from '../../../dist/storage/store.js';
import { mergePatch, node, pod } from '../../support/fake/objects.js';
import { bytesOf } from '../disk/by-hand.js';
import { NODE, podsKey, recordList, SILENT, shellAt, viewKey } from '../disk/open-cache.js';
import { scratch } from '../disk/scratch.js';
import { ENCODINGS, encode } from '../filters/objects.js';

// test/node/mending.test.ts shows what a real kubelet makes of these decisions.

const AUTONOMY = { metadata: { annotations: { 'node.openyurt.io/autonomy-duration': '72h' } } };
const SHUTTING_DOWN = { ...AUTONOMY, status: { conditions: [{ type: 'Ready', message: 'node is shutting down' }] } };
const EVICTED = { phase: 'Failed', reason: 'Evicted' };
const TERMINATING = { metadata: { deletionTimestamp: '2026-01-01T00:00:00Z' } };
const BY_SHUTDOWN = { status: { phase: 'Failed', reason: 'Terminated' } };
const PENDING = { status: { phase: 'Pending' } };
const ONCE = { spec: { restartPolicy: 'Never' } };
const DONE = { name: 'main', state: { terminated: { exitCode: 0, finishedAt: '2026-01-01T00:00:00Z' } } };

const bare = (name, fields = {}) => pod(name, mergePatch({ metadata: { uid: name } }, fields));
/** Its controller is named by the part before the dash. */
const owned = (kind, name, fields = {}) => {
  const ownerReferences = [{ kind, name: name.split('-')[0], controller: true }];
  return bare(name, mergePatch({ metadata: { ownerReferences } }, fields));
};
const replica = (name, fields?) => owned('ReplicaSet', name, fields);

async function open(rootDir, enabled) {
  const store = new Store({ rootDir }, SILENT);
  const cache = wireCache(store, {
    rootDir,
    log: SILENT,
    maxBytes: 2 ** 30,
    index: memoryShares(2 ** 26).index,
    node: NODE,
  });
  const statuses = new ReportedStatuses(store, cache.pods, SILENT);
  const link = new EventEmitter();
  const mending = wireMending({ cache, node: NODE, statuses, upstream: link, log: SILENT, enabled });
  await store.open();
  return { cache, statuses, link, mending };
}

/** A node whose link is up, and whose time passes when the test says. */
async function nodeWith(pods, nodeFields = {}, enabled = true) {
  const rootDir = await scratch();
  const hub = await open(rootDir, enabled);
  let version = 1;
  const stamped = (object) => bytesOf(mergePatch(object, { metadata: { resourceVersion: `${version}` } }));
  const fill = (key, objects) => recordList(hub.cache, key, objects.map(stamped), shellAt(version));
  const setNode = async (fields) => {
    version++;
    fill(viewKey('nodes', { fields: 'metadata.name=n1' }), [node('n1', fields)]);
    await hub.mending.options.ownNode.read();
  };
  fill(viewKey('services'), []);
  fill(podsKey(), pods);
  await hub.cache.pods.settled();
  await setNode(nodeFields);
  await hub.cache.guard.isMarked();
  hub.link.emit('reconnect');
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  const close = () => {
    vi.useRealTimers();
    return hub.cache.store.close();
  };
  onTestFinished(close);
  const cloud = (event, object, fields = {}) => {
    const resourceVersion = `${++version}`;
    const change = { event, key: `default/${object.metadata.name}`, resourceVersion };
    hub.cache.pods.view.advance([{ ...change, item: stamped(mergePatch(object, fields)) }], resourceVersion);
  };
  return Object.assign(hub, {
    setNode,
    cloud,
    report: (name, status, uid = name) => hub.statuses.refused('default', name, bytesOf({ metadata: { uid }, status })),
    pass: (seconds) => void vi.advanceTimersByTime(seconds * 1000),
    /** kubelet renews its Lease all the while. */
    passOnline(seconds) {
      for (let gone = 0; gone <= seconds; gone += 10) {
        hub.mending.clusterHeard();
        vi.advanceTimersByTime(10_000);
      }
    },
    async cut() {
      hub.link.emit('offline');
      await hub.mending.options.ownNode.read();
    },
    async reboot() {
      await close();
      Object.assign(hub, await open(rootDir, enabled));
    },
    uids: (part) => [...(hub.mending.edits?.[part].keys() ?? [])].sort(),
    async findings() {
      const boot = await replayBoot(hub.cache.replayAs(NODE.identity), 'n1', true, hub.mending.atBoot);
      return boot.findings.flatMap(({ reason, pod }) => (pod ? `${reason} ${pod}` : []));
    },
  });
}

describe('the status that kubelet tries to report', () => {
  test('is its patch applied to the cached pod, until the API server takes one', async () => {
    const conditions = [{ type: 'Ready', status: 'True' }];
    const hub = await nodeWith([bare('web', { status: { podIP: '10.0.0.1', conditions } })]);
    const changes = [];
    hub.statuses.on('change', ({ status }, before) => changes.push([before.podIP, status.podIP]));
    const patch = { podIP: '10.0.0.2', conditions: [{ type: 'Ready', reason: 'New' }] };
    await hub.report('web', { message: 'only in a patch that was refused' });
    for (const uid of ['web', 'web', 'an earlier pod']) await hub.report('web', { ...patch, hostIP: uid }, uid);
    await hub.statuses.refused('default', 'web', Buffer.from('{"status":'));
    expect(changes.at(-1)).toEqual(['10.0.0.1', '10.0.0.2']);
    expect(changes).toHaveLength(2);

    await hub.reboot();
    expect(await hub.statuses.statusOf('default', 'web')).toEqual({
      ...{ phase: 'Running', podIP: '10.0.0.2', hostIP: 'web' },
      conditions: [{ type: 'Ready', status: 'True', reason: 'New' }],
    });
    hub.statuses.delivered('default', 'web');
    await vi.waitFor(() => expect(hub.statuses.all).toEqual([]));
  });
});

describe('a pod that kubelet ends', () => {
  test("is hidden for longer each time if it is a controller's, until the link returns", async () => {
    const hub = await nodeWith([replica('web-1'), replica('web-2'), bare('bare')]);
    await hub.report('web-1', EVICTED);
    expect(hub.mending.edits).toBeUndefined();
    await hub.cut();
    await hub.report('bare', EVICTED);
    for (const longest of [8, 16, 32, 64, 128, 256, 300, 300]) {
      await hub.report('web-1', EVICTED);
      hub.pass(longest * 0.69);
      expect([hub.uids('hidden'), hub.mending.notRunning]).toEqual([['web-1'], 2]);
      hub.pass(longest * 0.32);
      expect([hub.uids('hidden'), hub.uids('progress')]).toEqual([[], ['web-1']]);
    }
    await hub.report('web-1', { podIP: '10.0.0.2' });
    expect(hub.mending.notRunning).toBe(1);
    hub.pass(601);
    await hub.report('web-1', EVICTED);
    hub.pass(8);
    expect(hub.uids('hidden')).toEqual([]);
    await hub.report('web-1', EVICTED);
    hub.link.emit('reconnect');
    expect(hub.mending.edits).toBeUndefined();
  });

  test("is tried six more times if it is a Job's, and not if it has failed by itself", async () => {
    const hub = await nodeWith(['a-1', 'b-1', 'c-1'].map((name) => owned('Job', name, ONCE)));
    await hub.cut();
    await hub.report('b-1', { phase: 'Failed' });
    await hub.report('c-1', { phase: 'Failed', reason: 'DeadlineExceeded' });
    const hidden = [];
    for (let tries = 0; tries < 7; tries++) {
      await hub.report('a-1', EVICTED);
      hub.pass(61);
      hidden.push(hub.uids('hidden').join());
      hub.pass(240);
    }
    expect(hidden).toEqual([...Array(6).fill('a-1'), '']);
  });

  test('stays Succeeded over a reboot until the cluster knows, unless it is meant to run for ever', async () => {
    const job = owned('Job', 'job-1', ONCE);
    const hub = await nodeWith([job, replica('web-1')]);
    await hub.cut();
    for (const name of ['job-1', 'web-1']) await hub.report(name, { phase: 'Succeeded', containerStatuses: [DONE] });
    expect([hub.uids('hidden'), hub.mending.notRunning]).toEqual([['web-1'], 1]);
    await hub.reboot();
    hub.link.emit('reconnect');
    expect([...hub.mending.edits.progress]).toEqual([['job-1', { phase: 'Succeeded', containerStatuses: [DONE] }]]);
    hub.cloud('MODIFIED', job, { status: { phase: 'Succeeded' } });
    expect(hub.mending.edits).toBeUndefined();
  });
});

describe('a pod that the cluster ends', () => {
  const web = replica('web-1', { spec: { restartPolicy: 'Always' } });
  const revived = async (hub) => {
    await hub.cut();
    hub.pass(8);
    return hub.uids('added');
  };

  test.each([
    ['without autonomy', {}, true],
    ['with the filter off', AUTONOMY, false],
  ])('stays ended %s', async (_, nodeFields, enabled) => {
    const hub = await nodeWith([web], nodeFields, enabled);
    hub.cloud('MODIFIED', web, BY_SHUTDOWN);
    expect([await revived(hub), await hub.findings()]).toEqual([[], ['PodEnded default/web-1']]);
  });

  test('in a shutdown comes back, however long that takes, beside a replica whose end was not reported', async () => {
    const [agent, single, job] = [owned('DaemonSet', 'agent-1'), bare('single'), owned('Job', 'job-1', ONCE)];
    const hub = await nodeWith([web, replica('web-2'), agent, single, job], SHUTTING_DOWN);
    for (const one of [web, agent, single, job]) hub.cloud('MODIFIED', one, BY_SHUTDOWN);
    hub.cloud('DELETED', agent, BY_SHUTDOWN);
    hub.cloud('ADDED', owned('DaemonSet', 'agent-2', PENDING));
    hub.cloud('MODIFIED', owned('DaemonSet', 'agent-2'), { status: { phase: 'Failed', reason: 'NodeShutdown' } });
    hub.passOnline(600);
    expect(await hub.findings()).toEqual([]);
    await hub.reboot();
    expect([hub.cache.pods.has('agent-1'), hub.mending.edits]).toEqual([true, undefined]);
    await hub.cut();
    // They are shown at once after the next start, or kubelet would erase their emptyDirs.
    await hub.reboot();
    expect(hub.uids('added')).toEqual(['agent-1', 'single', 'web-1']);
    hub.link.emit('reconnect');
    expect([hub.uids('added'), hub.uids('hidden'), hub.uids('silenced')]).toEqual([[], [], ['single', 'web-1']]);
  });

  test('in a rollout comes back with every replica, also if the annotation comes late', async () => {
    const hub = await nodeWith([replica('web-1', TERMINATING), replica('web-2', TERMINATING)]);
    expect(await hub.findings()).toEqual(['PodTerminating default/web-1', 'PodTerminating default/web-2']);
    await hub.setNode(AUTONOMY);
    await expect.poll(() => hub.cache.pods.kept.size).toBe(2);
    hub.passOnline(600);
    expect([await hub.findings(), await revived(hub)]).toEqual([[], ['web-1', 'web-2']]);
  });

  test.each([
    ['does not start', { phase: 'Pending' }, ['web-1'], ['web-1', 'web-2']],
    ['starts offline', { phase: 'Running' }, [], []],
  ])('waits for a new pod that %s', async (_, status, added, hidden) => {
    const hub = await nodeWith([web], AUTONOMY);
    hub.cloud('DELETED', web);
    hub.cloud('ADDED', replica('web-2', PENDING));
    hub.passOnline(600);
    expect(await revived(hub)).toEqual([]);
    await hub.report('web-2', status);
    hub.pass(30);
    expect([hub.uids('added'), hub.uids('hidden')]).toEqual([added, hidden]);
  });

  test('does not displace a new pod that has run offline, and is slow to start after a reboot', async () => {
    const hub = await nodeWith([web], AUTONOMY);
    hub.cloud('DELETED', web);
    hub.cloud('ADDED', replica('web-2', PENDING));
    await hub.cut();
    await hub.report('web-2', { phase: 'Running' });
    await hub.reboot();
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    await hub.cut();
    await hub.report('web-2', { phase: 'Pending' });
    hub.pass(60);
    expect([hub.uids('added'), hub.uids('hidden')]).toEqual([[], []]);
  });

  test('is let go, with what it needs, once the cluster has been heard for a minute and sent no other', async () => {
    const hub = await nodeWith([web], AUTONOMY);
    const deleted = [];
    hub.cache.pods.on('deleted', ({ uid }) => deleted.push(uid));
    hub.cloud('DELETED', web);
    hub.passOnline(50);
    // The link has gone silent, and nobody has noticed yet.
    hub.pass(600);
    expect([deleted, hub.cache.pods.all]).toEqual([[], []]);
    hub.passOnline(0);
    expect([deleted, await revived(hub)]).toEqual([['web-1'], []]);
  });

  const drained = {
    status: { conditions: [{ type: 'DisruptionTarget', status: 'True', reason: 'EvictionByEvictionAPI' }] },
  };
  test.each([
    ['was drained', [web], web, drained],
    ['has no controller', [bare('bare')], bare('bare'), {}],
    ['has a replica that runs', [web, replica('web-2')], web, {}],
    ['never started', [replica('web-1', PENDING)], web, {}],
  ])('stays away if it %s', async (_, pods, ended, fields) => {
    const hub = await nodeWith(pods, AUTONOMY);
    hub.cloud('DELETED', ended, fields);
    expect(await revived(hub)).toEqual([]);
  });

  test('stays away if its replacement has run, or the annotation is gone', async () => {
    const hub = await nodeWith([web], AUTONOMY);
    hub.cloud('DELETED', web);
    hub.cloud('ADDED', replica('web-2'));
    hub.cloud('DELETED', replica('web-2'));
    expect(await revived(hub)).toEqual(['web-2']);
    await hub.setNode({});
    expect([hub.uids('added'), hub.cache.pods.has('web-2')]).toEqual([[], false]);
  });
});

test.each(ENCODINGS)('in %s, an edited pod keeps its readiness gates and unknown fields', (encoding) => {
  const gate = { type: 'example.com/gate', status: 'True' };
  const conditions = [{ type: 'Ready', status: 'True' }, gate];
  const status = { phase: 'Failed', podIP: '10.0.0.1', conditions, future: 'of a later version' };
  const item = encode(encoding, 'Pod', { metadata: { name: 'web' }, status });
  expect(readPodStatus(encoding, asNew(encoding, item))).toMatchObject({ phase: 'Pending', conditions: [gate] });
  expect(readPodStatus(encoding, asNew(encoding, item)).podIP).toBeUndefined();
  const ended = { phase: 'Succeeded', containerStatuses: [DONE] };
  expect(readPodStatus(encoding, withProgress(encoding, item, ended))).toMatchObject(ended);
  expect(withProgress(encoding, item, ended).includes(status.future)).toBe(true);
});
