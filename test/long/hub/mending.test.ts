import { expect, test } from 'vitest';
import { addressesIn, brief, PODS, QUICK, SLICES, STREAMING, slice } from '../../fast/hub/harness.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { node, pod, service } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const WEB = '/api/v1/namespaces/default/pods/web';

test("a revived pod is in the node's own lists, watches and gets, and in nobody else's, and gets an endpoint", async () => {
  const rig = await useRig({ args: [...QUICK, '--pod-address', '127.0.0.2'] });
  rig.api.put(node('n1', { metadata: { annotations: { 'apps.openyurt.io/binding': 'true' } } }));
  const ownerReferences = [{ kind: 'DaemonSet', name: 'web', controller: true }];
  const labels = { app: 'web' };
  rig.api.put(
    service('web', { spec: { selector: labels, ports: [{ name: 'https', protocol: 'TCP', targetPort: 6443 }] } }),
  );
  const managed = {
    'kubernetes.io/service-name': 'web',
    'endpointslice.kubernetes.io/managed-by': 'endpointslice-controller.k8s.io',
  };
  rig.api.put({ ...slice('web', []), ports: [], metadata: { name: 'web', namespace: 'default', labels: managed } });
  const containers = [{ name: 'main', image: 'a', env: [{ name: 'KUBERNETES_SERVICE_HOST', value: 'cloud' }] }];
  rig.api.put(pod('web', { metadata: { ownerReferences, labels }, spec: { containers } }));
  const posing = rig.asPod('other', { headers: { 'user-agent': 'kubelet/v1' } });
  await rig.node.get('/api/v1/nodes?fieldSelector=metadata.name%3Dn1');
  const live = await rig.node.watch(`${PODS}&${STREAMING}`);
  await live.until(({ type }) => type === 'BOOKMARK');
  await eventually(async () => (await rig.hub.status()).verdict.pods === 2);
  rig.api.remove('pods', 'web');
  expect(brief(await live.next())).toBe('DELETED web');
  for (const path of [PODS, SLICES]) await posing.get(path);
  await rig.node.get('/api/v1/services?resourceVersion=0', { accept: ACCEPT.protobuf });

  await rig.offline();
  await rig.hub.logged({ pod: 'default/web' });
  await rig.reboot();
  const list = await rig.node.get(PODS);
  expect(list.names).toEqual(['other', 'web']);
  expect(list.object.items[1]).toMatchObject({
    spec: { containers: [{ env: [{ value: '127.0.0.2' }] }] },
    status: { phase: 'Pending' },
  });
  expect((await rig.node.get(WEB)).object).toMatchObject(list.object.items[1]);
  expect([(await posing.get(PODS)).names, (await posing.get(WEB)).status]).toEqual([['other'], 503]);
  expect((await rig.hub.status()).podsNotRunning).toBe(1);
  const status = { phase: 'Running', podIP: '10.0.1.9', conditions: [{ type: 'Ready', status: 'True' }] };
  expect((await rig.node.patch(`${WEB}/status`, { status })).status).toBe(503);
  await eventually(async () => {
    expect((await posing.get(SLICES)).object.items.flatMap(addressesIn)).toEqual([status.podIP]);
    expect((await rig.hub.status()).podsNotRunning).toBe(0);
  });

  const watch = await rig.node.watch(`${PODS}&${STREAMING}`);
  const initial = await watch.until(({ type }) => type === 'BOOKMARK');
  expect(initial.slice(0, -1).map(brief)).toEqual(['ADDED other', 'ADDED web']);
  await rig.online();
  expect(brief(await watch.next())).toBe('DELETED web');
  expect([(await rig.node.get(PODS)).names, (await rig.node.get(WEB)).status]).toEqual([['other'], 404]);
});
