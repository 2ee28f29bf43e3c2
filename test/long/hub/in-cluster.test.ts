import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { connect } from 'node:tls';
import { expect, test } from 'vitest';
import {
  addressesIn,
  configMaps,
  from,
  KUBE_PROXY,
  PODS,
  SLICES,
  services,
  slice,
  versionOf,
} from '../../fast/hub/harness.js';
import { ACCEPT, PROTOBUF } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, node, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const hasIPv6 = Object.values(networkInterfaces())
  .flat()
  .some((each) => each?.address === '::1');
const API_SERVICE = `${services('default')}/kubernetes`;

async function certificateAt(host, port, ca) {
  const socket = connect({ host, port, ca });
  await once(socket, 'secureConnect');
  const certificate = new X509Certificate(socket.getPeerCertificate().raw);
  socket.destroy();
  return certificate;
}

test.for(['127.0.0.2', '::1'])('a pod reaches the hub at %s with only what kubelet gives it', async (ip, { skip }) => {
  skip(isIPv6(ip) && !hasIPv6, 'this machine has no IPv6 loopback address');
  const rig = await useRig({ args: ['--pod-address', ip] });
  const env = [{ name: 'KUBERNETES_SERVICE_HOST', value: 'cloud.example' }];
  rig.api.put(node('n1'));
  rig.api.put(pod('cni', { spec: { serviceAccountName: 'cni', initContainers: [{ name: 'init', env }] } }));
  rig.api.put(configMap('kube-root-ca.crt', { data: { 'ca.crt': rig.api.ca.cert } }));
  const cloud = isIPv6(ip) ? 'fd00::1' : '192.0.2.1';
  rig.api.put({ ...slice('kubernetes', [{ addresses: [cloud] }]), addressType: isIPv6(ip) ? 'IPv6' : 'IPv4' });
  const kubelet = rig.node.with({ headers: { accept: ACCEPT.protobuf } });
  const proxy = rig.asPod('kube-proxy', KUBE_PROXY);
  const { token } = rig.asPod('cni').options;

  const startPod = async () => {
    // Before and after kubelet, whose filter must change nobody else's copy.
    expect((await proxy.get(API_SERVICE)).object.spec.clusterIP).toBe('10.96.0.1');
    const { clusterIP, clusterIPs, ports } = (await kubelet.get(API_SERVICE)).object.spec;
    expect([clusterIP, clusterIPs, ports[0].port]).toEqual([ip, [ip], rig.hub.port]);
    expect((await proxy.get(API_SERVICE)).object.spec.clusterIP).toBe('10.96.0.1');
    const [forwarded] = (await proxy.get(SLICES)).object.items;
    expect([addressesIn(forwarded), forwarded.ports[0].port]).toEqual([[ip], rig.hub.port]);

    const { items } = (await kubelet.get(PODS)).object;
    expect(items[0].spec.initContainers[0].env[0].value).toBe(ip);
    const mounted = await kubelet.get(`${configMaps('default')}?fieldSelector=metadata.name%3Dkube-root-ca.crt`);
    const bundle = mounted.object.items[0].data['ca.crt'];
    expect(bundle).toContain(rig.api.ca.cert);
    // Some clients load only the first certificate.
    const [ca] = bundle.split(/(?=-----BEGIN)/);

    const client = rig.client({ url: `https://${isIPv6(ip) ? `[${ip}]` : ip}:${ports[0].port}`, ca, token });
    expect((await client.get('/api/v1/namespaces/default/pods/cni')).object.spec.initContainers[0].env).toEqual(env);
    const nodes = await client.get('/api/v1/nodes');
    expect([nodes.names, (await client.watch(from('/api/v1/nodes', versionOf(nodes)))).status]).toEqual([['n1'], 200]);
    return { client, ca, items };
  };
  const expectNames = async (ca) => {
    const certificate = await certificateAt(ip, rig.hub.port, ca);
    const names = [
      'kubernetes',
      'kubernetes.default',
      'kubernetes.default.svc',
      'kubernetes.default.svc.cluster.local',
    ];
    expect(names.map((name) => certificate.checkHost(name))).toEqual(names);
    expect(certificate.checkIP('10.96.0.1')).toBe('10.96.0.1');
  };

  const online = await startPod();
  await eventually(() => expectNames(online.ca));
  expect((await online.client.patch('/api/v1/nodes/n1/status', { status: { phase: 'Running' } })).status).toBe(200);
  const [patch] = rig.api.requests('/nodes/n1/status');
  expect([patch.user.username, patch.certificate]).toEqual(['system:serviceaccount:default:cni', undefined]);
  const watch = await kubelet.watch(from(services('default'), rig.api.resourceVersion));
  rig.api.patch('services', 'kubernetes', { metadata: { labels: { touched: 'yes' } } });
  expect([(await watch.next()).object.spec.clusterIP, watch.headers['content-type']]).toEqual([
    ip,
    `${PROTOBUF};stream=watch`,
  ]);

  await rig.offline();
  await rig.reboot();
  const offline = await startPod();
  await expectNames(online.ca);
  // Any difference would make kubelet restart the containers.
  expect([offline.items, offline.ca]).toEqual([online.items, online.ca]);
});

test('filters can be switched off or given more clients, and none is skipped silently', async () => {
  const args = ['--pod-address=127.0.0.2', '--filter-clients=masterservice=K3s', '--disabled-resource-filters=rootca'];
  const rig = await useRig({ args });
  rig.api.put(configMap('kube-root-ca.crt', { data: { 'ca.crt': rig.api.ca.cert } }));
  expect((await rig.node.get(`${configMaps('default')}/kube-root-ca.crt`)).object.data['ca.crt']).toBe(rig.api.ca.cert);
  const k3s = rig.node.with({ headers: { 'user-agent': 'k3s/v1.34' } });
  for (const accept of ['application/cbor,application/json', ACCEPT.table]) {
    expect((await k3s.get(services('default'), { accept })).object.items[0].spec.clusterIP).toBe('127.0.0.2');
    expect(rig.api.requests(services('default')).at(-1).headers.accept).toBe('application/json');
  }

  const misses = async () => (await rig.hub.status()).filters.find(({ name }) => name === 'masterservice').misses;
  expect(await misses()).toBe(0);
  const cbor = { 'content-type': 'application/cbor' };
  rig.api.intercept(services('default'), (exchange) => exchange.sendBytes(200, Buffer.from([0xa0]), cbor));
  for (const path of [services('default'), API_SERVICE, from(services('default'), '1')]) {
    const before = await misses();
    expect((await k3s.get(path, { accept: 'application/cbor' })).raw).toEqual(Buffer.from([0xa0]));
    expect(await misses()).toBe(before + 1);
  }
});
