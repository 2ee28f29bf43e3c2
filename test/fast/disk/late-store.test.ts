import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { service } from '../../support/fake/objects.js';
import { ApiError, node } from '../../support/fake/server.js';
import { useRig } from '../../support/use-rig.js';
import { addressesIn, KUBE_PROXY, SLICES, slice } from '../hub/harness.js';

const NODE = '/api/v1/nodes/n1';
const CHANGE = { metadata: { annotations: { ip: 'new' } } };

const rigWithNode = () => useRig({ args: ['--log-level=debug'], prepare: ({ api }) => api.put(node('n1')) });
const rightsKnown = (rig) => rig.hub.logged({ msg: 'checked a right to write offline', allowed: true }, 3);

/** Restarts the hub without its encryption key. The returned function puts the key back and waits for the store. */
async function rebootWithoutKey(rig) {
  const key = join(rig.hub.rootDir, 'pki/store.key');
  await rig.reboot({ whileDown: () => rename(key, `${key}.away`) });
  const problems = async () => (await rig.hub.status()).problems;
  expect(await problems()).toContainEqual(expect.stringContaining('encryption key'));
  return async () => {
    await rename(`${key}.away`, key);
    await eventually(async () => expect(await problems()).toEqual([]));
  };
}

test('a token and rights that were learnt before the store opened survive an offline reboot', async () => {
  const rig = await rigWithNode();
  const restoreKey = await rebootWithoutKey(rig);
  const cni = rig.asPod('cni');
  expect((await cni.get(NODE)).status).toBe(200);
  await rightsKnown(rig);
  await restoreKey();
  expect((await cni.get(NODE)).status).toBe(200);

  await rig.offline();
  await rig.reboot();
  expect([(await cni.get(NODE)).status, (await cni.patch(NODE, CHANGE)).status]).toEqual([200, 202]);
});

test('a token or a right that was refused before the store opened does not come back from the disk', async () => {
  const rig = await rigWithNode();
  const [revoked, demoted] = ['revoked', 'demoted'].map((name) => rig.asPod(name));
  for (const agent of [revoked, demoted]) await agent.get(NODE);
  await rig.hub.logged({ msg: 'checked a right to write offline', allowed: true }, 6);
  const restoreKey = await rebootWithoutKey(rig);

  const isFrom = (agent) => (request) => request.headers.authorization === `Bearer ${agent.options.token}`;
  rig.api.intercept(isFrom(revoked), (exchange) => exchange.fail(new ApiError(401)));
  rig.api.intercept(isFrom(demoted), (exchange) => exchange.fail(new ApiError(403)));
  expect([(await revoked.patch(NODE, CHANGE)).status, (await demoted.patch(NODE, CHANGE)).status]).toEqual([401, 403]);
  await restoreKey();

  await rig.offline();
  await rig.reboot();
  expect((await revoked.get(NODE)).status).toBe(503);
  expect((await demoted.patch(NODE, CHANGE)).status).toBe(503);
  expect((await demoted.patch(`${NODE}/status`, CHANGE)).status).toBe(202);
});

test('filters get their inputs from a store that opens late in an outage', async () => {
  const rig = await useRig({
    prepare({ api }) {
      api.put(node('n1', { metadata: { labels: { 'apps.openyurt.io/nodepool': 'shop' } } }));
      api.put(service('near', { metadata: { annotations: { 'openyurt.io/topologyKeys': 'openyurt.io/nodepool' } } }));
      const elsewhere = { 'nodeport.openyurt.io/listen': 'depot' };
      api.put(service('far', { metadata: { annotations: elsewhere }, spec: { type: 'NodePort' } }));
      api.put(
        slice(
          'near',
          ['n1', 'n2'].map((nodeName, at) => ({ addresses: [`10.0.0.${at}`], nodeName })),
        ),
      );
    },
  });
  const proxy = rig.asPod('kube-proxy', KUBE_PROXY);
  const shown = async () => [
    addressesIn((await proxy.get(SLICES)).object.items[0]),
    (await proxy.get('/api/v1/services')).names,
  ];
  const filtered = [['10.0.0.0'], ['kubernetes', 'near']];
  await eventually(async () => expect(await shown()).toEqual(filtered));
  await rig.offline();
  await (await rebootWithoutKey(rig))();
  expect(await shown()).toEqual(filtered);
});
