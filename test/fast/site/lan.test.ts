import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { connect as connectTcp } from 'node:net';
import { text } from 'node:stream/consumers';
import { connect } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { keyIdOf } from '../../../src/pki/pem.js';
import { AddressProofs } from '../../../src/site/lan/address-proofs.js';
import { Lan } from '../../../src/site/lan/lan.js';
import { eventually } from '../../support/eventually.js';
import { reservePort } from '../../support/ports.js';
import { createAuthority, days, issueCertificate } from '../../support/real/authority.js';

const authority = await createAuthority();

async function keyFor(name: string, validity = {}) {
  const pair = await issueCertificate(authority, { commonName: name, hosts: [name], ...validity });
  const leaf = new X509Certificate(pair.cert);
  return { ...pair, leaf, member: { name, keyId: keyIdOf(leaf), addresses: [], podCidrs: [], annotations: {} } };
}

// By the clock, one has expired and the other is not valid yet.
const a = await keyFor('a', { notBefore: days(-20), notAfter: days(-10) });
const b = await keyFor('b', { notBefore: days(10), notAfter: days(20) });

async function startLan(key: typeof a, host: string, port: number, members = [a.member, b.member]) {
  const lan = new Lan({ host, port }, { info() {}, warn() {} });
  lan.port.useKey(key);
  lan.setMembers(key.member.name, members);
  await lan.start();
  onTestFinished(() => lan.stop());
  return lan;
}

/** The hub of b, and a way to call it as a hub would. */
async function startB(members?: (typeof a.member)[]) {
  const at = { host: '127.0.0.32', port: await reservePort() };
  const lan = await startLan(b, at.host, at.port, members);
  const call = ({ cert, key }: Partial<typeof a>) => {
    const socket = connect({ ...at, cert, key, rejectUnauthorized: false, ALPNProtocols: ['holdfast-site/1'] });
    onTestFinished(() => void socket.destroy());
    return socket.on('error', () => {});
  };
  return { lan, at, call, neighbour: () => lan.site.neighbours.get('a') };
}

test('hubs that know no address meet whatever the date, and open streams', async () => {
  const { lan, at } = await startB();
  lan.streams.handle('/who', (neighbour, stream) => {
    stream.respond();
    stream.end(neighbour.name);
  });
  const other = await startLan(a, '127.0.0.31', at.port);
  await eventually(() => other.site.neighbours.get('b')?.state === 'up');
  expect(await text((await other.streams.open('b', '/who')).end())).toBe('a');
});

test('an address is proved only if that very neighbour answers there', async () => {
  const { at } = await startB();
  const { site, port } = await startLan(a, '127.0.0.31', at.port);
  const proofs = new AddressProofs(site, port);
  expect(proofs.answersAt('b', at.host)).toBe(false);
  await eventually(() => proofs.answersAt('b', at.host));
  await startLan(await keyFor('b'), '127.0.0.33', at.port);
  await expect(port.connect('b', '127.0.0.33', 'holdfast-site/1')).rejects.toThrow('127.0.0.33 is not b');
});

test('a key that is on no Node of the pool is refused and told nothing, as is a caller with none', async () => {
  const { lan, call, neighbour } = await startB();
  for (const stranger of [await keyFor('a'), {}]) {
    const socket = call(stranger);
    socket.write('{}\n');
    expect(await text(socket).catch(() => '')).toBe('');
  }
  expect([lan.port.refused, neighbour()?.statement]).toEqual([2, undefined]);
});

test("a Node that carries a neighbour's key is not taken for that neighbour", async () => {
  const { lan, call, neighbour } = await startB([{ ...a.member, name: 'Copy' }, a.member, b.member]);
  call(a).write('{}\n');
  await eventually(() => neighbour()?.state === 'up');
  expect(lan.site.neighbours.get('Copy')?.statement).toBeUndefined();
});

test('a line that began before the current one is closed, however late it speaks', async () => {
  const { lan, at, call, neighbour } = await startB();
  const early = connectTcp(at).on('error', () => {});
  onTestFinished(() => void early.destroy());
  await once(early, 'connect');
  call(a).write('{"online":true}\n');
  await eventually(() => neighbour()?.state === 'up');
  const late = connect({ socket: early, ...a, rejectUnauthorized: false, ALPNProtocols: ['holdfast-site/1'] });
  late.write('{"online":false}\n');
  await text(late).catch(() => '');
  expect(lan.site.neighbours.get('a')?.statement?.online).toBe(true);
});

test('a message without end cuts its sender off', async () => {
  const { call, neighbour } = await startB();
  call(a).write('x'.repeat(300_000));
  await eventually(() => neighbour()?.reason === 'a message of more than 256 KiB');
});

test('a neighbour that does not read is cut off', async () => {
  const { lan, call, neighbour } = await startB();
  call(a).pause().write('{}\n');
  await eventually(() => neighbour()?.state === 'up');
  // The kernel's buffers come first.
  for (let count = 0; count < 30 && neighbour()?.state === 'up'; count++) {
    lan.site.say({ annotations: { large: `${count}`.repeat(1_000_000) } });
    lan.site.tick();
  }
  expect(neighbour()?.reason).toBe('it does not read what it is sent');
});

test('a hub whose port is taken says so and is a lone one, until the port is free', async () => {
  const { lan, at } = await startB();
  const second = await startLan(a, at.host, at.port);
  expect(second.problem).toMatch(/^cannot listen on 127\.0\.0\.32:\d+ \(EADDRINUSE\)/);
  expect(second.site.neighbours.size).toBe(0);
  lan.stop();
  await eventually(() => second.problem === undefined);
  expect([...second.site.neighbours.keys()]).toEqual(['b']);
  const socket = connectTcp(at);
  await once(socket, 'connect');
  socket.destroy();
});
