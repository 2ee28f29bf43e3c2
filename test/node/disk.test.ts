import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readFile, symlink } from 'node:fs/promises';
import https from 'node:https';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Level } from 'level';
import { describe, expect, test } from 'vitest';
import { removeStandIns } from '../../src/storage/stand-in.js';
import { listAndWatch, PODS } from '../fast/disk/scratch.js';
import { ACCEPT, Reply } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { configMap, pod, service } from '../support/fake/objects.js';
import { runHoldfast } from '../support/hub.js';
import { startRig } from '../support/rig.js';
import { scratchDisk } from '../support/scratch-disk.js';
import { copySharedPki } from '../support/shared-pki.js';

const MAPS = '/api/v1/configmaps';
const SERVICES = '/api/v1/services?resourceVersion=0';
// A filter hides this Service from kube-proxy.
const CLOUD_SERVICE = service('cloud', {
  metadata: { annotations: { 'svc.openyurt.io/discard': 'true' } },
  spec: { type: 'LoadBalancer' },
});
const AS_KUBE_PROXY = { headers: { accept: ACCEPT.protobuf, 'user-agent': 'kube-proxy/v1.34.3' } };
const FILL = 'cat /dev/zero >disk/filler || true';
const READ_ONLY = { harm: 'mount -o remount,ro disk', mend: 'mount -o remount,rw disk', problem: /read-only/i };
const FAULTS = {
  full: { kind: 'tmpfs', harm: FILL, mend: 'rm disk/filler', problem: /No space left/i },
  // A mount with files open for writing cannot be made read-only. This refuses writes to them as ext4 does after an error.
  'refusing writes': {
    kind: 'ext4',
    harm: 'find disk -type f,d -exec chattr +i {} +',
    mend: 'find disk -type f,d -exec chattr -i {} +',
    problem: /not permitted/,
  },
  frozen: { kind: 'ext4', harm: 'fsfreeze -f disk', mend: 'fsfreeze -u disk', problem: /stalled/ },
};

async function rigOn(kind, { onTestFinished, onTestFailed }, { before = '', mebibytes = undefined, args = [] } = {}) {
  const disk = await scratchDisk(kind, mebibytes);
  let rig: Awaited<ReturnType<typeof startRig>> | undefined;
  // The disk first: a process that waits on a frozen one cannot be killed.
  onTestFinished(async () => {
    await disk.close();
    await rig?.close();
    // A hub that is killed on a disk that it cannot write leaves these in memory.
    if (rig) await removeStandIns(join(rig.hub.rootDir, 'store/db'));
  });
  onTestFailed(() => console.error(rig?.hub.output ?? ''));
  if (before) await disk.sh(before);
  rig = await startRig({
    // The API server shares this process with the other tests, and a pause of its must not look like a dead link.
    args: ['--min-probe-timeout', '30s', '--read-timeout', '60s', ...args],
    ownPki: true,
    async prepare({ api, dir }) {
      for (const object of [pod('a'), CLOUD_SERVICE]) api.put(object);
      await symlink(disk.path, join(dir, 'root'));
      if (!before) await copySharedPki(join(dir, 'root'));
    },
  });
  const { hub } = rig;
  const problems = async () => (await hub.status()).problems.join('\n');
  const healthy = () => eventually(async () => expect(await problems()).toBe(''), { timeoutMs: 40_000 });
  return { ...rig, disk, problems, healthy };
}

const large = (name, kib) => configMap(name, { data: { a: randomBytes(kib * 512).toString('hex') } });
// Larger than the room that a log's last page has left, even when compressed.
const newPod = (name) => pod(name, { metadata: { annotations: { a: randomBytes(8192).toString('hex') } } });
const residentMib = async (pid) =>
  Number(/RssAnon:\s*(\d+)/.exec(await readFile(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;

describe.concurrent('on a real disk', () => {
  test('a power cut keeps every pod that was sent, and all else that is a second old', async (context) => {
    const { api, node, link, disk, reboot, healthy } = await rigOn('ext4', context);
    const watch = await listAndWatch(node, PODS);
    api.put(configMap('c'));
    await node.get(MAPS);
    await link.set('refuse');
    await reboot({ whileDown: disk.cutPower });
    expect([(await node.get(PODS)).names, (await node.get(MAPS)).names]).toEqual([['a'], ['c']]);
    await watch.ended;

    const sent = ['a'];
    for (const name of ['b', 'c']) {
      await link.up();
      const again = await eventually(async () => {
        expect((await node.get(PODS)).headers['cache-status'] ?? '').not.toContain('hit');
        return listAndWatch(node, PODS);
      });
      await healthy();
      sent.push(api.put(pod(name)).metadata.name);
      await again.next();
      await reboot({ abrupt: true, whileDown: () => Promise.all([link.set('refuse'), disk.cutPower()]) });
      expect((await node.get(PODS)).names).toEqual(sent);
    }
  });

  test.for(Object.keys(FAULTS))('%s: clients get everything, and recording resumes', async (fault, context) => {
    const { kind, harm, mend, problem } = FAULTS[fault];
    const rig = await rigOn(kind, context);
    const { api, node, hub, disk } = rig;
    const watch = await listAndWatch(node, PODS);
    const services = () => node.get(SERVICES, AS_KUBE_PROXY);
    await services();
    await disk.sh(harm);

    api.put(newPod('b'));
    expect((await watch.next()).object.metadata.name).toBe('b');
    await eventually(async () => expect(await rig.problems()).toMatch(problem));
    expect((await services()).names).toEqual(['kubernetes']);

    // Lists of 12 MiB, each a view of its own. Only a frozen disk lets writes queue, so only it gets enough of them
    // to show a leak. The first few bring the heap to its working size.
    api.gzipAboveBytes = Number.POSITIVE_INFINITY;
    const names = Array.from({ length: 24 }, (_, at) => api.put(large(`big/m${at}`, 512)).metadata.name);
    const memory = [];
    for (let at = 0; at < (fault === 'frozen' ? 16 : 1); at++) {
      expect((await node.get(`${MAPS}?labelSelector=!l${at}`)).names).toHaveLength(names.length);
      memory.push(await residentMib(hub.pid));
    }
    const growth = Math.min(...memory.slice(-4)) - Math.max(...memory.slice(0, 4));
    if (fault === 'frozen') expect(growth).toBeLessThan(48);
    api.gzipAboveBytes = 0;
    expect((await node.get(PODS)).names).toEqual(['a', 'b']);
    // The hub catches up with a list that the disk missed through the watch that follows it.
    await listAndWatch(node, PODS);

    await disk.sh(mend);
    await rig.healthy();
    await rig.offline();
    await rig.reboot();
    expect((await node.get(PODS)).names).toEqual(['a', 'b']);
    expect((await hub.status()).cache.damage).toBeUndefined();
  });

  test('a pod that started on a full disk is never missing from a list offline', async (context) => {
    const rig = await rigOn('tmpfs', context);
    const { api, node, disk } = rig;
    const watch = await listAndWatch(node, PODS);
    api.put(configMap('c'));
    await node.get(MAPS);
    await rig.reboot();
    await watch.ended;
    const again = await listAndWatch(node, PODS);
    await disk.sh(FILL);
    api.put(newPod('b'));
    await again.next();
    await rig.offline();
    const statuses = async () => [(await node.get(PODS)).status, (await node.get(MAPS)).status];
    expect(await statuses()).toEqual([503, 200]);

    await rig.reboot({ abrupt: true, whileDown: () => disk.sh('cat /dev/zero >>disk/filler || true') });
    expect(await statuses()).toEqual([503, 200]);
    expect(rig.hub.output).toContain('the stored pod list was behind kubelet');
    await disk.sh('rm disk/filler');
    await rig.healthy();
    await rig.reboot();
    expect(await statuses()).toEqual([503, 200]);
  });

  test.for([
    { what: 'that others have filled', ...FAULTS.full },
    { what: 'that is read-only', ...READ_ONLY },
  ])('a node boots offline from a disk $what', async ({ harm, mend, problem }, context) => {
    const rig = await rigOn('tmpfs', context, { mebibytes: 32 });
    const { api, node, disk } = rig;
    // Enough for a table file beside the log.
    const names = ['m0', 'm1', 'm2', 'm3', 'm4', 'm5'].map((name) => api.put(large(name, 900)).metadata.name);
    await node.get(MAPS);
    await node.get(PODS);
    await rig.reboot({ whileDown: () => disk.sh(harm) });
    // It is sent its pods again, at a later version, and nothing in them is new.
    api.patch('pods', 'a', { metadata: { annotations: { a: 'b' } } });
    await listAndWatch(node, PODS);
    await rig.offline();
    await rig.reboot();
    expect([(await node.get(PODS)).names, (await node.get(MAPS)).names]).toEqual([['a'], names]);
    expect(await rig.problems()).toMatch(problem);

    await disk.sh(mend);
    await rig.healthy();
    await rig.online();
    api.put(pod('b'));
    await node.get(PODS);
    await rig.offline();
    await rig.reboot();
    expect([(await node.get(PODS)).names, (await node.get(MAPS)).names]).toEqual([['a', 'b'], names]);
  });

  test('a pod that started on a read-only disk is never missing from a list offline', async (context) => {
    const rig = await rigOn('tmpfs', context);
    const { api, node, disk } = rig;
    await node.get(PODS);
    await rig.reboot({ whileDown: () => disk.sh(READ_ONLY.harm) });
    const watch = await listAndWatch(node, PODS);
    api.put(pod('b'));
    await watch.next();
    // As after a check of the file system at the next boot.
    await rig.reboot({ abrupt: true, whileDown: () => Promise.all([rig.link.set('refuse'), disk.sh(READ_ONLY.mend)]) });
    expect((await node.get(PODS)).status).toBe(503);

    await rig.online();
    await node.get(PODS);
    await rig.offline();
    await rig.reboot();
    expect((await node.get(PODS)).names).toEqual(['a', 'b']);
  });

  test.for([
    { mebibytes: 64, cacheSize: 16 },
    { mebibytes: 48, cacheSize: 32 },
  ])('a pod that reads ever new replies cannot fill $mebibytes MiB', async ({ mebibytes, cacheSize }, context) => {
    const rig = await rigOn('tmpfs', context, { mebibytes, args: [`--cache-size=${cacheSize}Mi`] });
    const { api, node, hub, disk } = rig;
    api.gzipAboveBytes = Number.POSITIVE_INFINITY;
    const reader = rig.asPod('reader');
    const watch = await listAndWatch(node, PODS);
    const read = (name) => reader.get(`/api/v1/namespaces/default/configmaps/${name}`);
    let mostMib = 0;
    for (let at = 0; at < 96; at++) {
      expect((await read(api.put(large(`m${at % 3}`, 1000)).metadata.name)).status).toBe(200);
      if (at % 4 === 0)
        mostMib = Math.max(mostMib, Number.parseInt((await disk.sh('du -sm disk/store 2>&- || true')).stdout, 10));
    }
    expect(mostMib).toBeLessThanOrEqual(Math.min(2.5 * cacheSize + 16, mebibytes - 4));
    api.put(newPod('b'));
    await watch.next();
    // It records the pod's replies again, without any help.
    const { metadata } = api.put(large('last', 1000));
    await eventually(async () => {
      await read('last');
      expect((await runHoldfast(['cache', 'ls', '--root-dir', hub.rootDir])).stdout).toContain(metadata.name);
    });
    await rig.offline();
    await rig.reboot();
    expect([(await node.get(PODS)).names, (await read('last')).status]).toEqual([['a', 'b', 'reader'], 200]);
    expect(hub.logs.filter(({ level }) => level === 'error')).toEqual([]);
  });

  test('a store whose own old data has filled the disk is served offline, and starts again online', async (context) => {
    const rig = await rigOn('tmpfs', context, { mebibytes: 24 });
    const { api, node, disk } = rig;
    await node.get(PODS);
    const litter = async () => {
      // With one large buffer, nothing is compacted away, as happens when a compaction has no room.
      const db = new Level(join(disk.path, 'store/db'), { valueEncoding: 'buffer', writeBufferSize: 2 ** 26 });
      for (let at = 0; at < 8; at++) await db.put('litter', randomBytes(2 ** 21));
      await db.del('litter');
      await db.close();
      await rig.link.set('refuse');
    };
    await rig.reboot({ whileDown: litter });
    expect([(await node.get(PODS)).names, await rig.problems()]).toEqual([['a'], expect.stringMatching(/No space/)]);
    await rig.online();
    await rig.healthy();
    api.put(pod('b'));
    await node.get(PODS);
    await rig.offline();
    await rig.reboot();
    expect((await node.get(PODS)).names).toEqual(['a', 'b']);
  });

  test('a disk that freezes while LevelDB holds its lock does not stop the hub', async (context) => {
    const { api, node, hub, disk, problems, healthy } = await rigOn('ext4', context);
    const services = () => node.get(SERVICES, AS_KUBE_PROXY);
    await services();
    await eventually(async () => (await hub.status()).feeds.every((feed) => feed.is === 'live'));
    // One commit that overfills the log, so that the next starts by creating a file.
    api.put(large('big', 4500));
    await node.get('/api/v1/namespaces/default/configmaps/big');
    await eventually(() => disk.sh('find disk/store/db -name "*.log" -size +4200k | grep -q .'));
    await disk.sh('fsfreeze -f disk');
    await node.get(PODS);
    const reply = await Promise.race([services(), sleep(30_000, 'no answer', { ref: false })]);
    expect(reply).toMatchObject({ status: 200 });
    expect(await problems()).toContain('stalled');
    await disk.sh('fsfreeze -u disk');
    await healthy();
  });

  test.for([
    { what: 'read-only', ...READ_ONLY },
    { what: 'full', ...FAULTS.full },
  ])('a first start on a $what disk proxies and filters', async ({ harm, mend, problem }, context) => {
    const { hub, nodeKeys, disk, problems, healthy } = await rigOn('tmpfs', context, { before: harm });
    // The hub could not publish its CA, so no client has it yet.
    const list = async (path, trust) => {
      const [response] = await once(
        https.get(hub.url + path, { ...nodeKeys, ...trust, ...AS_KUBE_PROXY, agent: false }),
        'response',
      );
      return new Reply(response.statusCode, response.headers, await buffer(response));
    };
    const services = await list(SERVICES, { rejectUnauthorized: false });
    expect(services.headers['content-type']).toContain('protobuf');
    expect(services.names).toEqual(['kubernetes']);
    expect(await problems()).toMatch(problem);

    await disk.sh(mend);
    await healthy();
    expect(existsSync(hub.caFile)).toBe(true);
    expect((await list(PODS, { ca: await readFile(hub.caFile) })).names).toEqual(['a']);
    await eventually(async () => (await hub.status()).cache.views > 0);
  });
});
