import { expect, test } from 'vitest';
import { SLICES, slice } from '../../fast/hub/harness.js';
import { eventually } from '../../support/eventually.js';
import { brief, from } from '../../support/requests.js';
import { useRig } from '../../support/use-rig.js';
import { preloading } from './preload.js';

test('a feed keeps running for a watch that it could not serve, so that the cache stays current', async () => {
  const shared = '--shared-resources=endpointslices.discovery.k8s.io,configmaps';
  const rig = await useRig({ args: [shared], env: preloading('short-idle.cjs') });
  const feeds = async () => (await rig.hub.status()).feeds.map(({ resource }) => resource);
  const client = rig.asPod('proxy');
  const beforeTheFeed = rig.api.resourceVersion;
  rig.api.put(slice('first', []));
  const watch = await client.watch(from(SLICES, beforeTheFeed));
  expect([watch.headers['cache-status'], brief(await watch.next())]).toEqual([undefined, 'ADDED first']);

  // A feed that was last used later than that one has been stopped, so that one would have been too.
  expect((await client.get('/api/v1/configmaps?resourceVersion=0')).headers['cache-status']).toContain('shared');
  await eventually(async () => expect(await feeds()).not.toContain('configmaps'));
  expect(await feeds()).toContain('endpointslices.discovery.k8s.io');
  watch.close();
  await eventually(async () => expect(await feeds()).not.toContain('endpointslices.discovery.k8s.io'));
});
