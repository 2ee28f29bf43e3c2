import { expect, test } from 'vitest';
import { pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import { addressesIn, brief, from, KUBE_PROXY, PODS, QUICK, SLICES, slice, versionOf } from './harness.js';

const [OLD, NEW, REMOTE] = ['10.0.1.5', '10.0.1.9', '10.0.2.5'];
const ENDPOINTS = '/api/v1/endpoints';
const STATUS = '/api/v1/namespaces/default/pods/web/status';
const status = (ip, ready) => ({ podIP: ip, podIPs: [{ ip }], conditions: [{ type: 'Ready', status: ready }] });

test("endpoints follow kubelet's refused status patches, until the cloud's data returns", async () => {
  const rig = await useRig({ args: [...QUICK, '--endpoint-handover', '1ms'] });
  const { uid } = rig.api.put(pod('web', { status: status(OLD, 'True') })).metadata;
  const targetRef = { kind: 'Pod', name: 'web', uid };
  rig.api.put(
    slice('web', [
      { addresses: [OLD], conditions: { ready: true }, targetRef },
      { addresses: [REMOTE], conditions: { ready: true }, targetRef: { kind: 'Pod', name: 'far', uid: 'other' } },
    ]),
  );
  const metadata = { name: 'web', namespace: 'default' };
  rig.api.put({ apiVersion: 'v1', kind: 'Endpoints', metadata, subsets: [{ addresses: [{ ip: OLD, targetRef }] }] });
  const proxy = rig.asPod('kube-proxy', KUBE_PROXY);
  const [dns, ingress] = ['dns', 'ingress'].map((name) => rig.asPod(name));
  await rig.node.get(PODS);
  for (const client of [proxy, dns]) await client.get(`${SLICES}?resourceVersion=0`);
  await ingress.get(ENDPOINTS);

  const listed = async (client) => addressesIn((await client.get(`${SLICES}?resourceVersion=0`)).object.items[0]);
  const report = async (client, ip, ready) => {
    const headers = { 'content-type': 'application/strategic-merge-patch+json' };
    const reply = await client.patch(STATUS, { metadata: { uid }, status: status(ip, ready) }, { headers });
    expect(reply.status).toBe(503);
  };
  await rig.offline();
  await report(rig.node, '10.0.1.7', 'True');
  expect(await listed(proxy)).toEqual(['10.0.1.7', REMOTE]);
  await rig.reboot();
  // The correction was not stored, and only kubelet can make one.
  await report(dns, '10.6.6.6', 'True');
  expect((await rig.node.patch(STATUS, '{"status":')).status).toBe(503);
  expect(await listed(proxy)).toEqual([OLD, REMOTE]);

  const version = versionOf(await proxy.get(SLICES));
  const watch = await proxy.watch(from(SLICES, version));
  const versions = [];
  for (const [ready, shown] of [
    ['False', false],
    ['True', true],
  ]) {
    await report(rig.node, NEW, ready);
    const { type, object } = await watch.next();
    expect([type, BigInt(object.metadata.resourceVersion)]).toEqual(['MODIFIED', BigInt(version)]);
    versions.push(object.metadata.resourceVersion);
    expect(object.endpoints).toMatchObject([
      { addresses: [NEW], conditions: { ready: shown } },
      { addresses: [REMOTE], conditions: { ready: true } },
    ]);
  }
  expect(new Set([version, ...versions]).size).toBe(3);
  const resumed = await proxy.watch(`${from(SLICES, versions[1])}&timeoutSeconds=1`);
  expect([resumed.status, await resumed.ended, resumed.events]).toEqual([200, 'clean', []]);
  expect(await listed(dns)).toEqual([NEW, REMOTE]);
  const corrected = await ingress.get(ENDPOINTS);
  expect(corrected.object.items[0].subsets[0].addresses[0].ip).toBe(NEW);
  expect((await rig.node.get('/api/v1/namespaces/default/pods/web')).object.status.podIP).toBe(OLD);

  // Every client that holds a correction is made to list again, whether it was watching or not.
  await rig.online();
  expect([await watch.ended, watch.events.slice(2).map(brief)]).toEqual(['clean', ['ERROR 410']]);
  expect(brief(await (await dns.watch(from(SLICES, version))).next())).toBe('ERROR 410');
  expect(brief(await (await ingress.watch(from(ENDPOINTS, versionOf(corrected)))).next())).toBe('ERROR 410');
  expect([await listed(proxy), await listed(dns)]).toEqual([
    [OLD, REMOTE],
    [OLD, REMOTE],
  ]);
  expect(rig.api.requests('/status')).toEqual([]);
  const fresh = await proxy.watch(from(SLICES, versionOf(await proxy.get(SLICES))));
  rig.api.remove('endpointslices', 'web');
  expect(brief(await fresh.next())).toBe('DELETED web');
});

test('a correction outlasts the outage, and follows kubelet, while the cloud catches up', async () => {
  const rig = await useRig({ args: [...QUICK, '--endpoint-handover', '10m'] });
  const { uid } = rig.api.put(pod('web', { status: status(OLD, 'True') })).metadata;
  rig.api.put(slice('web', [{ addresses: [OLD], conditions: { ready: true }, targetRef: { kind: 'Pod', uid } }]));
  const proxy = rig.asPod('kube-proxy', KUBE_PROXY);
  const shown = async () => (await proxy.get(SLICES)).object.items[0].endpoints;
  const report = async (ready) => (await rig.node.patch(STATUS, { status: status(NEW, ready) })).status;
  await rig.node.get(PODS);
  await shown();

  await rig.offline();
  expect(await report('True')).toBe(503);
  await rig.online();
  expect(await shown()).toMatchObject([{ addresses: [NEW], conditions: { ready: true } }]);
  expect(await report('False')).toBe(200);
  expect(await shown()).toMatchObject([{ addresses: [NEW], conditions: { ready: false } }]);
});
