import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { MAX_STREAMS } from '../../../src/tunnel/session.js';
import { serve, startRig } from '../../fast/tunnel/harness.js';
import { eventually } from '../../support/eventually.js';

const MIB = 1024 * 1024;

async function edge(handle?: (socket: Socket) => unknown) {
  const rig = await startRig();
  const kubelet = await serve(handle);
  const hub = await rig.addEdge('a', [], { kubelet });
  const open = async () => {
    const { status, socket } = await rig.open('a');
    expect(status).toBe('200 OK');
    return socket;
  };
  const allClosed = () =>
    eventually(async () => {
      const cloud = (await rig.status()).tunnels[0].streams;
      expect({ kubelet: kubelet.sockets.size, hub: hub.status.streams, cloud }).toEqual({
        kubelet: 0,
        hub: 0,
        cloud: 0,
      });
    });
  return { rig, kubelet, hub, open, allClosed };
}

async function echoes(socket: Socket) {
  socket.write('ping');
  expect(`${await once(socket, 'data')}`).toBe('ping');
}

test('after the API server has ended its input, all the output still arrives', async () => {
  const { open, allClosed } = await edge((socket) => {
    const parts: Buffer[] = [];
    socket.on('data', (part) => parts.push(part)).on('end', () => socket.end(Buffer.concat(parts)));
  });
  const sent = randomBytes(5 * MIB);
  expect((await buffer((await open()).end(sent))).equals(sent)).toBe(true);
  await allClosed();
});

test('after kubelet has ended its output, input still arrives', async () => {
  let received = '';
  const { open, allClosed } = await edge((socket) => socket.end('bye').on('data', (part) => (received += part)));
  const socket = await open();
  await once(socket.resume(), 'end');
  socket.end('late input');
  await allClosed();
  expect(received).toBe('late input');
});

test('output that kubelet sent before it closed reaches a slow reader who is still writing', async () => {
  const sent = randomBytes(MIB / 2);
  let connections = 0;
  const { open, hub, kubelet } = await edge((socket) =>
    connections++ ? socket.pipe(socket) : socket.end(sent, () => socket.destroy()),
  );
  const socket = await open();
  await eventually(() => connections === 1 && kubelet.sockets.size === 0);
  // As on plain TCP, a write would reset the connection while the hub is still reading from it.
  const other = await open();
  for (let trip = 0; trip < 50; trip++) await echoes(other);
  other.end().resume();
  await eventually(() => socket.write('ping') && hub.status.streams === 0, { intervalMs: 100 });
  socket.write('ping');
  const parts: Buffer[] = [];
  await once(socket.on('data', (part) => parts.push(part)).resume(), 'end');
  expect(Buffer.concat(parts).equals(sent)).toBe(true);
});

test.each(['the API server', 'kubelet'])('when %s dies in mid-stream, everything is closed', async (who) => {
  const { open, kubelet, allClosed } = await edge((socket) => {
    const flood = () => socket.write(Buffer.alloc(65_536), (error) => error || flood());
    flood();
  });
  const socket = await open();
  await once(socket, 'data');
  if (who === 'kubelet') for (const each of kubelet.sockets) each.resetAndDestroy();
  else socket.destroy();
  await eventually(() => socket.readableEnded || socket.destroyed);
  await allClosed();
});

test('no way of leaving, with any amount unread, leaves a connection behind or costs the tunnel', async () => {
  const { open, hub, allClosed } = await edge((socket) =>
    socket.once('data', (size) => socket.end(Buffer.alloc(Number(`${size}`)))),
  );
  const leave = async (size: number, halfClose: boolean) => {
    const socket = await open();
    socket.write(`${size}`);
    if (halfClose) socket.end();
    await once(socket, 'readable');
    socket.destroy();
  };
  // Around the size of a stream's window, where kubelet has finished and the hub has not.
  const sizes = [1, ...Array.from({ length: 40 }, (_, i) => MIB + i * 16_384), 20 * MIB];
  await Promise.all(sizes.flatMap((size) => [leave(size, false), leave(size, true)]));
  await allClosed();
  expect(hub.status).toMatchObject({ state: 'up', connects: 1 });
});

test.each(['hub', 'cloud'])('when the %s stops, both ends of a quiet stream are closed', async (who) => {
  const { rig, open, kubelet, hub } = await edge();
  const socket = await open();
  await echoes(socket);
  if (who === 'hub') hub.stop();
  else await rig.restart();
  await eventually(() => kubelet.sockets.size === 0 && (socket.readableEnded || socket.destroyed));
});

test('a stalled 100 MB log holds kubelet back, leaves other streams free, and is whole when resumed', async () => {
  const block = randomBytes(100_000);
  const expected = createHash('sha1');
  let produced = 0;
  function* log() {
    for (; produced < 100e6; produced += block.length) {
      expected.update(block);
      yield block;
    }
  }
  let connections = 0;
  const { open } = await edge((socket) => (connections++ ? socket : Readable.from(log())).pipe(socket));
  const stalled = await open();
  const exec = await open();
  // Round trips, and not time, show that the log has come to rest.
  for (let before = -1; before !== produced; ) {
    before = produced;
    for (let trip = 0; trip < 50; trip++) await echoes(exec);
  }
  await echoes(await open());
  // Nearly all of this is in the kernel's socket buffers.
  expect(produced).toBeLessThan(20 * MIB);

  const received = createHash('sha1');
  for await (const part of stalled) received.update(part);
  expect([produced, received.digest('hex')]).toEqual([100e6, expected.digest('hex')]);
});

test("one connection more than a node's limit is refused, until another ends", async () => {
  const { rig, open } = await edge();
  const sockets = await Promise.all(Array.from({ length: MAX_STREAMS }, open));
  expect((await rig.open('a')).status).toBe('503 node a already has 256 open connections; end some sessions');
  expect(await Promise.all(sockets.map((socket, i) => text(socket.end(`${i}`))))).toEqual(
    sockets.map((_, i) => `${i}`),
  );
  await eventually(async () => (await rig.open('a')).status === '200 OK');
});
