import { expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import { configMaps, PODS } from './harness.js';

const TOKEN = '/api/v1/namespaces/default/serviceaccounts/default/token';
const sources = [{ serviceAccountToken: {} }, { serviceAccountToken: { audience: 'vault', expirationSeconds: 900 } }];

test('the tokens of running pods are fetched when the cache lacks them, and no others', async () => {
  const rig = await useRig();
  const put = (name, status) => {
    const object = pod(name, { status });
    return rig.api.put({ ...object, spec: { ...object.spec, volumes: [{ name: 'tokens', projected: { sources } }] } });
  };
  const ask = ({ metadata: { name, uid } }, audiences) =>
    rig.node.post(TOKEN, { spec: { audiences, boundObjectRef: { kind: 'Pod', name, uid } } });
  const sent = (path) => rig.api.requests(({ url }) => url.endsWith(path));
  const done = put('done', { phase: 'Succeeded', podIP: '10.0.1.2' });
  const held = put('held', { phase: 'Running', podIP: '10.0.1.3' });
  const pending = put('pending', { phase: 'Pending' });
  const running = put('running', { phase: 'Running', podIP: '10.0.1.4' });
  const own = [await ask(held, []), await ask(held, ['vault'])].map((reply) => reply.object.status.token);
  rig.api.put(configMap('settings'));
  await rig.client({ token: own[0] }).get(configMaps('default'));

  await rig.node.get(PODS);
  await eventually(() => expect(sent('/tokenreviews')).toHaveLength(4));
  await rig.offline();
  await rig.reboot();
  expect(sent(TOKEN)).toHaveLength(4);
  expect((await ask(held, [])).object.status.token).toBe(own[0]);
  expect([(await ask(done, [])).status, (await ask(pending, [])).status]).toEqual([503, 503]);
  expect((await ask(running, ['vault'])).object.spec).toMatchObject({ audiences: ['vault'], expirationSeconds: 900 });
  const { token } = (await ask(running, [])).object.status;
  expect((await rig.client({ token }).get(configMaps('default'))).names).toEqual(['settings']);
});

test("a running pod's claim, and the volume that it names, are fetched when the cache lacks them", async () => {
  const rig = await useRig({ args: ['--log-level=debug'] });
  const [claim, volume] = ['/api/v1/namespaces/default/persistentvolumeclaims/data', '/api/v1/persistentvolumes/disk'];
  const metadata = { name: 'data', namespace: 'default' };
  rig.api.put({ apiVersion: 'v1', kind: 'PersistentVolumeClaim', metadata, spec: { volumeName: 'disk' } });
  rig.api.put({ apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: 'disk' }, spec: { local: {} } });
  const volumes = [{ name: 'a', persistentVolumeClaim: { claimName: 'data' } }];
  rig.api.put(pod('db', { spec: { volumes }, status: { phase: 'Running', podIP: '10.0.1.4' } }));
  await rig.node.get(PODS);
  await rig.hub.logged({ msg: 'refilled what a pod needs', kind: 'PersistentVolume' });
  await rig.offline();
  expect([(await rig.node.get(claim)).status, (await rig.node.get(volume)).status]).toEqual([200, 200]);
});
