import { beforeEach, describe, expect, test } from 'vitest';
import { ACCEPT } from '../../support/client.js';
import { configMap, pod, service } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import { watchOverWebSocket } from '../../support/websocket.js';
import { PODS, QUICK, sharedRig } from './harness.js';

const WAYS = [
  { accept: ACCEPT.json, http1: false },
  { accept: ACCEPT.protobuf, http1: true },
];

describe.each(WAYS)('$accept, HTTP/1.1 $http1', ({ accept, http1 }) => {
  test('serves what a list and its watch brought, after a reboot with no link', async () => {
    const rig = await useRig({ args: QUICK, prepare: ({ api }) => api.put(pod('a')) });
    const node = rig.node.with({ http1, headers: { accept } });
    const list = await node.get(PODS);
    expect(list.names).toEqual(['a']);
    const watch = await node.watch(`${PODS}&watch=true&resourceVersion=${list.object.metadata.resourceVersion}`);
    rig.api.put(pod('b'));
    expect((await watch.next()).object.metadata.name).toBe('b');

    await rig.offline();
    expect(await watch.ended).toBe('clean');
    await rig.reboot();
    const replayed = await node.get(PODS);
    expect(replayed.names).toEqual(['a', 'b']);
    expect(replayed.headers['cache-status']).toContain('hit');
    expect((await node.get('/api/v1/namespaces/default/pods/b')).object.kind).toBe('Pod');
    expect((await node.get('/api/v1/configmaps')).status).toBe(503);
    expect((await node.delete('/api/v1/namespaces/default/pods/b')).status).toBe(503);

    const offline = await node.watch(`${PODS}&watch=true&resourceVersion=${replayed.object.metadata.resourceVersion}`);
    await rig.online();
    expect(await offline.ended).toBe('clean');
    expect(offline.events).toEqual([]);
    expect(await rig.hub.stop()).toBe(0);
  });
});

describe('on one hub', () => {
  const rig = sharedRig({ args: ['--log-level=debug', '--pod-address', '127.0.0.2', ...QUICK] });
  beforeEach(() => rig.online());

  test('clients of Services share one watch', async () => {
    const path = '/api/v1/services?watch=true&resourceVersion=0';
    const clients = [rig.node, rig.asPod('a'), rig.asPod('b')];
    const watches = await Promise.all(clients.map((client) => client.watch(path, { accept: ACCEPT.protobuf })));
    rig.api.put(service('new'));
    for (const watch of watches) await watch.until((event) => event.object.metadata.name === 'new');
    expect(rig.api.watches((request) => request.resource === 'services')).toHaveLength(1);
  });

  test.each(['websocket', 'SPDY/3.1'])('carries a %s upgrade as the caller', async (protocol) => {
    const { reply, socket } = await rig.asPod('a').upgrade('/api/v1/namespaces/default/pods/a/exec', protocol);
    expect(reply.status).toBe(101);
    socket.write('hello');
    expect(String((await socket[Symbol.asyncIterator]().next()).value)).toBe('hello');
    socket.destroy();
    expect(rig.api.requests('/exec').at(-1).user.username).toBe('system:serviceaccount:default:a');
  });

  test('a watch with no view behind it makes the hub list for itself', async () => {
    rig.api.put(configMap('a'));
    await rig.node.watch(`/api/v1/configmaps?watch=true&resourceVersion=${rig.api.resourceVersion}`);
    await rig.hub.logged({ msg: 'refilled a view', resource: 'configmaps' });
    expect(rig.api.requests(({ fromHub, resource }) => fromHub && resource === 'configmaps')).toHaveLength(1);
    await rig.offline();
    expect((await rig.node.get('/api/v1/configmaps')).names).toEqual(['a']);
  });

  test('shows kubelet, and nobody else, the API Service at the pod address', async () => {
    const other = rig.asPod('other');
    const check = async () => {
      for (const { accept, http1 } of WAYS) {
        const addressSeenBy = async (client) =>
          (await client.with({ http1 }).get('/api/v1/services?resourceVersion=0', { accept })).object.items[0].spec
            .clusterIP;
        expect([await addressSeenBy(rig.node), await addressSeenBy(other)], accept).toEqual(['127.0.0.2', '10.96.0.1']);
      }
      const watch = await watchOverWebSocket(rig.node, '/api/v1/services?watch=true&resourceVersion=0');
      await watch.first(1).finally(() => watch.socket.close());
      expect(watch.events()[0].object.spec.clusterIP).toBe('127.0.0.2');
    };
    await check();
    await rig.offline();
    await rig.reboot();
    await check();
  });
});
