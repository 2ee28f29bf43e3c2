import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { scrub } from '../../../dist/cache/store/scrub.js';
import { itemsOf, openCache } from '../../fast/disk/open-cache.js';
import { listAndWatch, PODS, scratch } from '../../fast/disk/scratch.js';
import { KEYS, seeded, stateAt } from '../../fast/disk/server-states.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const ROUNDS = Number(process.env.HOLDFAST_TEST_KILLS ?? 200);
const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);
const ROUNDS_PER_STORE = 20;
const VICTIM = fileURLToPath(new URL('victim.js', import.meta.url));

function victim(rootDir, seed) {
  const child = spawn(process.execPath, [VICTIM, rootDir, `${seed}`], { stdio: ['pipe', 'pipe', 'inherit'] });
  const closed = once(child, 'close');
  onTestFinished(() => void child.kill('SIGKILL'));
  /** Kills it some time after its nth line. Gives the last version of the pod list that it sent. */
  return async (lines, delayMs) => {
    let sent = 0;
    let left = lines;
    createInterface({ input: child.stdout }).on('line', (line) => {
      sent = Number(line) || sent;
      if (--left === 0) setTimeout(() => child.kill('SIGKILL'), delayMs);
    });
    child.stdin.write('go');
    expect((await closed)[1]).toBe('SIGKILL');
    return sent;
  };
}

test(`after each of ${ROUNDS} kills, every view is a state that the server had`, {
  timeout: ROUNDS * 2000,
}, async () => {
  const directory = await scratch();
  const [rootDir, copy] = [join(directory, 'root'), join(directory, 'copy')];
  const random = seeded(SEED);
  let reached = {};
  let [served, withLeftovers] = [0, 0];
  let next = victim(rootDir, SEED);
  for (let round = 0; round < ROUNDS; round++) {
    const kill = next;
    if (round + 1 < ROUNDS) next = victim(rootDir, SEED + round + 1);
    if (round % ROUNDS_PER_STORE === 0) {
      await rm(rootDir, { recursive: true, force: true });
      reached = {};
    }
    // The first line comes before the store is opened, so some kills land in its creation or its recovery.
    const sent = await kill(1 + random(6), random(12));

    // A copy, so that the next victim meets the store as this one left it.
    await rm(copy, { recursive: true, force: true });
    await cp(rootDir, copy, { recursive: true }).catch((error) => expect(error.code).toBe('ENOENT'));
    const cache = await openCache(copy);
    const where = `seed ${SEED}, round ${round}`;
    expect([cache.store.problem, cache.store.damage], where).toEqual([undefined, undefined]);
    for (const [resource, key] of Object.entries(KEYS)) {
      const view = cache.views.open(key);
      // The guard may withhold the pod list when this machine's disk is slow.
      if (!view.state && resource === 'pods') {
        reached[resource] = 0;
        continue;
      }
      const version = Number(view.state?.resourceVersion ?? 0);
      const least = Math.max(reached[resource] ?? 0, resource === 'pods' ? sent : 0);
      expect(version, `${where}: the version of ${resource}`).toBeGreaterThanOrEqual(least);
      reached[resource] = version;
      const items = view.state ? await itemsOf(view) : [];
      expect(items.map(String), `${where}: ${resource}`).toEqual(stateAt(resource, version).map(String));
      if (resource === 'pods') served++;
    }
    const rows = async () => {
      let count = 0;
      await cache.store.flushed();
      for (const prefix of ['object/', 'block/', 'segment/']) await cache.store.scan(prefix, () => count++);
      return count;
    };
    const rowsOf = ({ index }) => [...index.log.values()].filter(Boolean).length + 2 * index.segments.length;
    const indexed = cache.views.all.reduce((sum, view) => sum + rowsOf(view), 0);
    if ((await rows()) > indexed) withLeftovers++;
    await scrub(cache.views, cache.entries);
    expect(await rows(), `${where}: objects after a scrub`).toBe(indexed);
    await cache.store.close();
  }
  expect(served, 'rounds that had a pod list').toBeGreaterThan(ROUNDS / 2);
  expect(withLeftovers, 'kills in the middle of a list').toBeGreaterThan(ROUNDS / 10);
});

test('a hub that is killed in a stream of changes serves true lists, with every pod that it sent', async () => {
  const rig = await useRig();
  const { api, node } = rig;
  const random = seeded(SEED);
  const MAPS = '/api/v1/configmaps';
  const history = [];
  const versionsIn = (items) => items.map(({ metadata }) => `${metadata.name}@${metadata.resourceVersion}`).sort();
  const truthAt = (kind, version) => {
    const past = history.filter((one) => one.kind === kind && Number(one.metadata.resourceVersion) <= version);
    return versionsIn([...new Map(past.map((one) => [one.metadata.name, one])).values()]);
  };
  // With a new spec, since kubelet waits for the disk only at a change that it acts on.
  const content = () => ({ spec: { hostname: `h${history.length}` }, data: { a: 'x'.repeat(random(20_000)) } });
  const change = (make) => history.push(api.put(make(`o${random(30)}`, content())));
  let served = 0;
  for (let round = 0; round < 3; round++) {
    await rig.online();
    await node.get(MAPS);
    const watch = await listAndWatch(node, PODS);
    const listing = (async () => {
      for (;;) await node.get(MAPS);
    })().catch(() => {});
    for (const events = 20 + random(40); watch.events.length < events; await sleep(1)) [pod, configMap].map(change);
    await rig.reboot({ abrupt: true, whileDown: () => Promise.all([listing, rig.link.set('refuse')]) });

    const [pods, maps] = [await node.get(PODS), await node.get(MAPS)];
    const versionOf = (reply) => Number(reply.object.metadata.resourceVersion);
    expect(versionsIn(maps.object.items)).toEqual(truthAt('ConfigMap', versionOf(maps)));
    if (pods.status === 503) continue;
    served++;
    expect(versionsIn(pods.object.items)).toEqual(truthAt('Pod', versionOf(pods)));
    expect(versionOf(pods)).toBeGreaterThanOrEqual(versionOf(watch.events.at(-1)));
  }
  expect(served).toBeGreaterThan(0);
  expect((await rig.hub.status()).cache.damage).toBeUndefined();
});
