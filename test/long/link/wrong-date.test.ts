import { setTimeout as sleep } from 'node:timers/promises';
import { test } from 'vitest';
import { CONFIG_MAPS, PODS, useOwnRig } from '../../fast/link/harness.js';
import { configMap } from '../../support/fake/objects.js';
import { preloading } from './preload.js';

const clockAt = (date) => ({ CLOCK_START: date, ...preloading('shifted-clock.cjs') });

test('with the clock at 1970 or years ahead, the cache is served and kept', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { prepare: ({ api }) => api.put(configMap('a')) });
  const [app, visitor] = [rig.asPod('app'), rig.client({ token: rig.api.auth.issueToken('visitor') })];
  await rig.node.get(PODS);
  for (const client of [app, visitor]) await client.get(CONFIG_MAPS);
  await rig.offline();
  const { fileBytes: _, ...cache } = (await rig.hub.status()).cache;
  // A token that belongs to no pod on this node is refused once it seems expired, and works again afterwards.
  for (const [date, visitorGets] of [
    ['2099-01-01', 401],
    ['1970-01-01', 200],
  ]) {
    await rig.reboot({ env: clockAt(date) });
    const pods = await rig.node.get(PODS);
    expect(pods.names).toEqual(['app']);
    expect(Number(pods.headers.age) > 1e9).toBe(date === '2099-01-01');
    expect(pods.headers.age).toMatch(/^\d+$/);
    expect((await app.get(CONFIG_MAPS)).names).toEqual(['a']);
    expect((await visitor.get(CONFIG_MAPS)).status).toBe(visitorGets);
  }
  // The cache's upkeep runs every second, and must not evict anything.
  await sleep(1500);
  expect(await rig.hub.status()).toMatchObject({ cache, degraded: false });
});
