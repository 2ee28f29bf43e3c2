import { test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, service } from '../../support/fake/objects.js';
import { CONFIG_MAPS, PODS, useOwnRig, watchFrom } from './harness.js';

const SERVICES = '/api/v1/services?resourceVersion=0';

const restores = {
  'in an outage': async (rig, restore) => {
    await rig.offline();
    restore();
    await rig.online();
  },
  'too quickly for the link to be seen as down': (rig, restore) => {
    rig.link.dropConnections();
    restore();
  },
  'while the hub is off': (rig, restore) => rig.reboot({ whileDown: restore }),
};

test.concurrent.for(Object.keys(restores))('an etcd that is restored %s is followed', async (when, context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { prepare: ({ api }) => api.put(pod('old')) });
  const { api, node } = rig;
  const snapshot = api.resourceVersion;
  for (const object of [pod('lost'), service('lost'), configMap('lost')]) api.put(object);
  const pods = await node.get(PODS);
  expect((await node.get(SERVICES)).names).toEqual(['kubernetes', 'lost']);
  expect((await node.get(`${CONFIG_MAPS}/lost`)).status).toBe(200);
  const watch = await node.watch(watchFrom(PODS, pods));

  await restores[when](rig, () => api.rewind(snapshot));
  await watch.ended;
  // The server itself would keep this watch open and silent.
  await eventually(async () => {
    const resumed = await node.watch(watchFrom(PODS, pods));
    expect((await resumed.next()).object.code).toBe(410);
  });
  expect((await node.get(PODS)).names).toEqual(['old']);
  expect((await node.get(SERVICES)).names).toEqual(['kubernetes']);
  const ahead = await node.get(`${PODS}&resourceVersion=${pods.object.metadata.resourceVersion}`);
  expect([ahead.status, (await rig.hub.status()).online]).toEqual([504, true]);

  await rig.offline();
  expect((await node.get(PODS)).names).toEqual(['old']);
  expect((await node.get(`${CONFIG_MAPS}/lost`)).status).toBe(503);
});

test.concurrent('pods that are deleted in an outage stay deleted, down to none', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { prepare: ({ api }) => [pod('a'), pod('b')].map((one) => api.put(one)) });
  const { api, node } = rig;
  const getPod = async (name) => (await node.get(`/api/v1/namespaces/default/pods/${name}`)).status;
  api.put(configMap('c'));
  expect([await getPod('a'), await getPod('b'), (await node.get(`${CONFIG_MAPS}/c`)).status]).toEqual([200, 200, 200]);
  await node.get(PODS);
  api.remove('configmaps', 'c');
  expect((await node.get(`${CONFIG_MAPS}/c`)).status).toBe(404);
  await rig.offline();
  expect((await node.delete('/api/v1/namespaces/default/pods/a')).status).toBe(503);
  for (const [name, left] of [
    ['b', ['a']],
    ['a', []],
  ]) {
    api.remove('pods', name);
    await rig.online();
    await node.get(PODS);
    await rig.offline();
    expect([(await node.get(PODS)).names, await getPod(name)]).toEqual([left, 503]);
  }
  await rig.reboot();
  expect((await node.get(PODS)).names).toEqual([]);
  expect([await getPod('a'), await getPod('b'), (await node.get(`${CONFIG_MAPS}/c`)).status]).toEqual([503, 503, 404]);
});
