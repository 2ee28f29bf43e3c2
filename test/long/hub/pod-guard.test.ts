import { expect, test } from 'vitest';
import { brief, from, PODS, versionOf } from '../../fast/hub/harness.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';

const LATER = `${PODS}&fromALaterRelease=1`;

/** Each shows kubelet the pod b in a way that the cache cannot record. */
const PATHS = {
  async 'a list with an unknown parameter'({ api, node }) {
    api.put(pod('b'));
    expect((await node.get(LATER)).names).toEqual(['a', 'b']);
  },
  async 'a watch with an unknown parameter, still open at the power cut'({ api, node }) {
    const watch = await node.watch(from(LATER, api.resourceVersion));
    api.put(pod('b'));
    expect(brief(await watch.next())).toBe('ADDED b');
  },
  async 'a watch with an unknown parameter, from a client that no filter is for'({ api, node }) {
    const watch = await node.with({ headers: { 'user-agent': 'k3s/1' } }).watch(from(LATER, api.resourceVersion));
    api.put(pod('b'));
    expect(brief(await watch.next())).toBe('ADDED b');
  },
  async 'a list in an encoding that the hub does not read'({ api, node }) {
    const cbor = Buffer.from([0xd9, 0xd9, 0xf7, 0xa0]);
    api.intercept('/pods', (exchange) => exchange.sendBytes(200, cbor, { 'content-type': 'application/cbor' }));
    expect((await node.get(PODS, { accept: 'application/cbor' })).raw).toEqual(cbor);
  },
  async 'a list that the hub cannot take apart'({ api, node }) {
    const odd = Buffer.from('{"kind":"PodList","items":{"b":{}}}');
    api.intercept('/pods', (exchange) => exchange.sendBytes(200, odd, { 'content-type': 'application/json' }));
    const client = node.with({ headers: { 'user-agent': 'k3s/1' } });
    expect((await client.get(PODS, { accept: ACCEPT.json })).raw).toEqual(odd);
  },
  async 'a watch over a WebSocket, in an encoding that the hub does not read'({ api, node }) {
    const { reply } = await node.upgrade(from(PODS, api.resourceVersion), 'websocket', { accept: 'application/cbor' });
    expect(reply.status).toBe(101);
  },
};

const withPod = async () => {
  const rig = await useRig({ prepare: ({ api }) => api.put(pod('a')) });
  await rig.node.get(PODS, { accept: ACCEPT.protobuf });
  return rig;
};

test.each(Object.keys(PATHS))('after %s, the older pod list is never served', async (path) => {
  const rig = await withPod();
  await PATHS[path](rig);
  expect((await rig.hub.status()).problems).toEqual(['the cached pod list is behind kubelet']);
  await rig.reboot({ abrupt: true, whileDown: () => rig.link.set('refuse') });
  expect((await rig.node.get(PODS, { accept: ACCEPT.protobuf })).status).toBe(503);
});

test('the pod list is served again once a later one has been recorded, and a Table never withholds it', async () => {
  const rig = await withPod();
  const { api, hub, node } = rig;
  const watch = await node.watch(from(PODS, versionOf(await node.get(PODS))));
  api.put(pod('b'));
  await watch.next();
  await node.get(LATER);
  await hub.logged({ msg: 'the cached pod list has caught up with kubelet' });
  await eventually(async () => expect((await hub.status()).problems).toEqual([]));
  expect((await node.with({ headers: { 'user-agent': 'kubectl/1' } }).get(PODS, { accept: ACCEPT.table })).status).toBe(
    200,
  );
  expect(hub.logs.filter(({ msg }) => msg.includes('behind kubelet'))).toHaveLength(1);
  await rig.offline();
  await rig.reboot();
  expect((await node.get(PODS)).names).toEqual(['a', 'b']);
});

test('a list that began before the unrecorded answer does not make up for it', async () => {
  const rig = await withPod();
  const { api, node } = rig;
  api.put(pod('aa'));
  const first = await node.get(`${PODS}&limit=1`);
  api.put(pod('b'));
  expect((await node.get(LATER)).names).toEqual(['a', 'aa', 'b']);
  const rest = await node.get(`${PODS}&limit=1&continue=${encodeURIComponent(first.object.metadata.continue)}`);
  expect(rest.names).toEqual(['aa']);
  await rig.offline();
  await rig.reboot();
  expect((await node.get(PODS)).status).toBe(503);
});

test('a consistent list that comes in pages does', async () => {
  const rig = await withPod();
  const { api, node } = rig;
  api.put(pod('b'));
  await node.get(LATER);
  const first = await node.get(`${PODS}&limit=1`);
  await node.get(`${PODS}&limit=1&continue=${encodeURIComponent(first.object.metadata.continue)}`);
  await rig.hub.logged({ msg: 'the cached pod list has caught up with kubelet' });
  await rig.offline();
  expect((await node.get(PODS)).names).toEqual(['a', 'b']);
});
