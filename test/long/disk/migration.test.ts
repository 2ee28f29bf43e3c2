import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cp, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { scrub } from '../../../dist/cache/store/scrub.js';
import { itemsOf, openCache } from '../../fast/disk/open-cache.js';
import { scratch } from '../../fast/disk/scratch.js';
import { seeded } from '../../fast/disk/server-states.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { writeKubeconfig } from '../../support/pki.js';
import { useRig } from '../../support/use-rig.js';
import { fixture, formatOf, isFormat2, LONG_LISTS, makeOldStore, rowsOf } from './old-store.js';

const ROUNDS = Math.max(16, Math.floor(Number(process.env.HOLDFAST_TEST_KILLS ?? 0) / 12));
const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);
const MIGRATOR = fileURLToPath(new URL('migrator.js', import.meta.url));

async function copyOf(rootDir, to) {
  await rm(to, { recursive: true, force: true });
  await cp(rootDir, to, { recursive: true, filter: (path) => !path.endsWith('.sock') });
  return to;
}

test.each(['store-format-1-release', 'store-format-2'])(
  '%s is served whole offline, and ends as format 2',
  async (name) => {
    const { ca, nodeKeys, token, lists } = JSON.parse(await readFile(new URL('contents.json', fixture(name)), 'utf8'));
    const rig = await useRig({
      async prepare({ dir, kubeconfig, link }) {
        await cp(new URL('root', fixture(name)), join(dir, 'root'), { recursive: true });
        await writeKubeconfig(kubeconfig, { server: link.url, ca, ...nodeKeys });
        await link.set('refuse');
      },
    });
    const [kubelet, writer] = [rig.node.with(nodeKeys), rig.client({ token })];
    const expectWhole = async () => {
      for (const { path, accept, items } of lists) {
        const served = (await kubelet.get(path, { accept })).object.items;
        expect(served.map(({ metadata: m, data }) => `${m.name} ${m.resourceVersion} ${data?.a}`)).toEqual(items);
      }
      const secret = await kubelet.get('/api/v1/namespaces/default/secrets/o7', { accept: ACCEPT.protobuf });
      expect(secret.object.data.a).toBe(btoa('first 7'));
      expect((await writer.get('/api/v1/nodes/n1')).object.metadata.annotations.written).toBe('offline');
      const { problems, cache, outbox } = await rig.hub.status();
      expect([problems, cache.damage, outbox.pending]).toEqual([[], undefined, 1]);
    };
    expect(lists.map(({ items }) => items.length)).toEqual([1, 80, 80]);
    await expectWhole();
    const copy = join(rig.dir, 'copy');
    await eventually(async () => {
      const keys = [...(await rowsOf(await copyOf(rig.hub.rootDir, copy))).keys()];
      expect(keys.filter((key) => key.startsWith('layout/'))).toHaveLength(2);
    });
    await rig.reboot({ abrupt: true });
    await expectWhole();
    expect(await formatOf(rig.hub.rootDir)).toBe(2);
  },
);

/** Kills it some time after its nth line. */
function migrator(rootDir) {
  const child = spawn(process.execPath, [MIGRATOR, rootDir], { stdio: ['pipe', 'pipe', 'inherit'] });
  const closed = once(child, 'close');
  onTestFinished(() => void child.kill('SIGKILL'));
  return async (lines, delayMs) => {
    let left = lines;
    createInterface({ input: child.stdout }).on('line', () => {
      if (--left === 0) setTimeout(() => child.kill('SIGKILL'), delayMs);
    });
    child.stdin.write('go');
    expect((await closed)[1]).toBe('SIGKILL');
  };
}

test(`a migration that is killed ${ROUNDS} times loses nothing`, { timeout: ROUNDS * 10_000 }, async () => {
  const directory = await scratch();
  const [old, rootDir, copy] = ['old', 'root', 'copy'].map((name) => join(directory, name));
  const items = Buffer.concat(await makeOldStore(old, 700));
  const contentsOf = async ({ views }) =>
    Object.fromEntries(await Promise.all(views.all.map(async (view) => [view.id, (await itemsOf(view)).join()])));
  const otherRows = (rows) => [...rows].filter(([key]) => /^(outbox|token|right|entry|body)\//.test(key));
  const records = otherRows(await rowsOf(old));
  expect(records.filter(([key]) => key.startsWith('outbox/'))).toHaveLength(1);
  const before = await openCache(await copyOf(old, copy));
  const contents = await contentsOf(before);
  await before.store.close();

  const random = seeded(SEED);
  const seen = { midway: 0, finished: 0 };
  await copyOf(old, rootDir);
  let next = migrator(rootDir);
  for (let round = 0; round < ROUNDS; round++) {
    const [kill, where] = [next, `seed ${SEED}, round ${round}`];
    if (round + 1 < ROUNDS) next = migrator(rootDir);
    await kill(1 + random(7), random(8));

    const rows = await rowsOf(await copyOf(rootDir, copy));
    const begun = [...rows].some(isFormat2);
    if (begun) expect(await formatOf(copy), where).toBe(2);
    expect(otherRows(rows), where).toEqual(records);
    const cache = await openCache(copy);
    await scrub(cache.views, cache.entries);
    expect([cache.store.problem, cache.store.damage], where).toEqual([undefined, undefined]);
    expect(await contentsOf(cache), where).toEqual(contents);
    const views = LONG_LISTS.map((key) => cache.views.open(key));
    for (const view of views) expect(Buffer.concat(await itemsOf(view)).equals(items), where).toBe(true);
    const finished = views.every(({ index }) => index.log.size < index.size / 4);
    await cache.store.close();
    if (begun) seen[finished ? 'finished' : 'midway']++;
    if (finished) await copyOf(old, rootDir);
  }
  expect(seen.midway, 'kills in the middle').toBeGreaterThan(0);
  expect(seen.finished, 'migrations that went on to the end').toBeGreaterThan(0);
});
