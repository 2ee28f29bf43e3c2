import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { edgeRanges } from '../../../src/cli/cloud.js';
import { eventually } from '../../support/eventually.js';
import { connectThrough, named, startRig } from './harness.js';

/** Who answered, or the refusal. */
async function answer(opening: ReturnType<typeof connectThrough>) {
  const { status, socket } = await opening;
  return status === '200 OK' ? text(socket) : status;
}

test("a Node's name, and an edge address that only it claims, lead to its own kubelet", async () => {
  const rig = await startRig();
  await rig.addEdge('a', ['127.0.0.1'], { kubelet: await named('kubelet a') });
  await rig.addEdge('b', ['0:0:0:0:0:0:0:1'], { kubelet: await named('kubelet b') });
  expect(await answer(rig.open('a'))).toBe('kubelet a');
  expect(await answer(rig.open('127.0.0.1'))).toBe('kubelet a');
  expect(await answer(rig.open('b'))).toBe('kubelet b');
  expect(await answer(rig.open('[::1]'))).toBe('kubelet b');
});

test("another port at a node's address is dialled directly, even if the node calls it its kubelet port", async () => {
  const rig = await startRig();
  const webhook = await named('webhook');
  await rig.addEdge('a', ['127.0.0.1'], { kubelet: await named('kubelet a') });
  rig.api.patch('nodes', 'a', { status: { daemonEndpoints: { kubeletEndpoint: { Port: webhook.port } } } });
  await rig.addNode('later');
  expect(await answer(rig.open('127.0.0.1', webhook.port))).toBe('webhook');
  webhook.close();
  expect(await answer(rig.open('127.0.0.1', webhook.port))).toMatch(/^502 connect ECONNREFUSED/);
});

test('a node draws nothing by claiming an address outside --edge-cidr or a host name, or by being named like one', async () => {
  const rig = await startRig({ edgeCidr: edgeRanges('127.0.1.0/24') });
  await rig.addEdge('127.0.0.1', ['127.0.0.1', 'localhost'], { kubelet: await named('kubelet') });
  expect(await answer(rig.open('127.0.0.1'))).toBe('direct');
  expect(await answer(rig.open('localhost'))).toBe('direct');
  rig.direct.close();
  expect(await answer(rig.open('127.0.0.1'))).toMatch(/^502 node 127.0.0.1 is outside --edge-cidr .* Hostname first/);
});

test('a tunnel whose Node does not exist is not used', async () => {
  const rig = await startRig();
  await rig.addEdge('localhost', [], { kubelet: await named('kubelet') });
  expect(await answer(rig.open('localhost'))).toBe('kubelet');
  rig.api.remove('nodes', 'localhost');
  await eventually(async () => (await answer(rig.open('localhost'))) === 'direct');
});

test('two sites with one address get an error that names both and the cure, and the cure works', async () => {
  const rig = await startRig();
  await rig.addEdge('a', ['127.0.0.1'], { kubelet: await named('kubelet a') });
  await rig.addNode('b', '127.0.0.1');
  expect(await answer(rig.open('127.0.0.1'))).toBe(
    '409 2 nodes have the address 127.0.0.1 (a, b); put Hostname first in the --kubelet-preferred-address-types of kube-apiserver',
  );
  expect(await answer(rig.open('a'))).toBe('kubelet a');
});

test('a node with no hub is dialled directly, and named if that fails', async () => {
  const rig = await startRig();
  await rig.addNode('a', '127.0.0.1');
  expect(await answer(rig.open('127.0.0.1'))).toBe('direct');
  rig.direct.close();
  expect(await answer(rig.open('127.0.0.1'))).toMatch(/^502 node a has no tunnel .*ECONNREFUSED.*--tunnel-server/);
});

test('a node whose tunnel is down gets an error, and not whatever has its address in the cloud', async () => {
  const rig = await startRig();
  (await rig.addEdge('a', ['127.0.0.1'], { kubelet: await named('kubelet a') })).stop();
  await eventually(async () => (await rig.status()).tunnels.length === 0);
  expect(await answer(rig.open('127.0.0.1'))).toMatch(/^503 the tunnel to node a has been down since 20/);
});

test('a stopped kubelet is named as the cause', async () => {
  const rig = await startRig();
  const kubelet = await named('kubelet a');
  const hub = await rig.addEdge('a', [], { kubelet });
  kubelet.close();
  expect(await answer(rig.open('a'))).toMatch(/^502 the hub on node a cannot reach kubelet \(connect ECONNREFUSED/);
  await eventually(async () => hub.status.streams === 0 && (await rig.status()).tunnels[0].streams === 0);
});

test('until Nodes can be listed, webhooks work and kubelets get an error', async () => {
  const rig = await startRig({}, (api) => {
    api.auth.authorize = () => false;
  });
  expect(await answer(rig.open('127.0.0.1', (await named('webhook')).port))).toBe('webhook');
  expect(await answer(rig.open('127.0.0.1'))).toMatch(/^503 holdfast cloud has not been able to list Nodes/);
  expect((await rig.status()).nodes.problem).toMatch(/^403 .*rbac.yaml/);
});

test.each(['localhost', 'localhost:65536', 'localhost:'])('the target %s is refused', async (target) => {
  const rig = await startRig();
  expect((await connectThrough(rig.flags.egressSocket, target)).status).toMatch(/^400 /);
});
