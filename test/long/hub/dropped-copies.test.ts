import { expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap } from '../../support/fake/objects.js';
import { noSuchPath } from '../../support/fake/status.js';
import { configMaps } from '../../support/requests.js';
import { useRig } from '../../support/use-rig.js';

test('all that a caller reads as others counts against its own share of the cache', async () => {
  const rig = await useRig({ args: ['--cache-size=1Mi'] });
  // Each copy fits in one identity's share, and two do not.
  rig.api.put(configMap('large/a', { data: { k: 'x'.repeat(150_000) } }));
  const actor = rig.asPod('actor');
  const statusAs = async (user) =>
    (await actor.get(configMaps('large'), { headers: { 'impersonate-user': user } })).status;
  for (const user of ['first', 'second']) expect(await statusAs(user)).toBe(200);
  await rig.offline();
  await eventually(async () => expect([await statusAs('first'), await statusAs('second')].sort()).toEqual([200, 503]));
});

test('a shared feed whose API has been removed serves nothing offline', async () => {
  const { api, hub, node, offline } = await useRig({ args: ['--shared-resources=widgets.example.com'] });
  api.put({ apiVersion: 'example.com/v1', kind: 'Widget', metadata: { name: 'a' } });
  const path = '/apis/example.com/v1/widgets?resourceVersion=0';
  expect((await node.get(path)).headers['cache-status']).toContain('shared');
  const ofWidgets = ({ resource }) => resource === 'widgets';
  api.intercept(ofWidgets, (exchange) => exchange.fail(noSuchPath()));
  for (const watch of api.watches(ofWidgets)) watch.end();
  await hub.logged({ msg: 'the hub cannot follow this resource itself', resource: 'widgets.example.com' });
  await offline();
  expect((await node.get(path)).status).toBe(503);
});
