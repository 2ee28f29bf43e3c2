import { once } from 'node:events';
import { connect } from 'node:http2';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { createServer } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { TunnelClient } from '../../../src/tunnel/tunnel-client.js';
import { TunnelServer } from '../../../src/tunnel/tunnel-server.js';
import { mint, mintCa } from '../../cluster/reach/mint.js';
import { eventually } from '../../support/eventually.js';
import { startLink } from '../../support/link.js';
import { createCa, type KeyPair } from '../../support/pki.js';
import { named, silent, startRig } from './harness.js';

const downWith = (hub: TunnelClient, reason: RegExp) =>
  eventually(() => expect(hub.status).toMatchObject({ state: 'down', reason: expect.stringMatching(reason) }));

async function linkTo(port: number) {
  const link = await startLink(port);
  onTestFinished(() => link.close());
  return { link, server: { host: '127.0.0.1', port: link.port } };
}

/** Both ends with a fast heartbeat, and a link between them. */
async function hasty(heartbeatMs: number, says = 'kubelet') {
  const ca = await createCa();
  const tunnels = new TunnelServer({ ...(await ca.server()), ca: ca.cert }, silent, heartbeatMs);
  onTestFinished(() => tunnels.close());
  const { link, server } = await linkTo(await tunnels.listen({ host: '127.0.0.1', port: 0 }));
  const kubelet = await named(says);
  const startHub = (certificate: () => KeyPair) => {
    const identity = () => ({ ca: ca.cert, certificate: certificate() });
    const hub = new TunnelClient({ server, kubelet, heartbeatMs, log: silent, identity });
    onTestFinished(() => hub.stop());
    return hub;
  };
  return { ca, tunnels, link, startHub };
}

test('only a node of this cluster is let in, and any other hub is told why not', async () => {
  const rig = await startRig();
  const { ca } = rig.api;
  const kubelet = await named('kubelet');
  const cases: [KeyPair, RegExp][] = [
    [await (await createCa('other')).node('a'), /not accepted \(UNABLE_TO_VERIFY/],
    [await ca.node('a', { notAfter: new Date(Date.now() - 60_000) }), /not accepted \(CERT_HAS_EXPIRED/],
    [await ca.server({ commonName: 'system:node:a' }), /not accepted \(INVALID_PURPOSE/],
    [await ca.client({ commonName: 'system:node:a' }), /not that of system:node:NAME in system:nodes/],
    [await ca.client({ commonName: 'admin', organizations: ['system:nodes'] }), /not that of system:node:NAME/],
    [{ cert: '', key: '' }, /not accepted/],
  ];
  for (const [pair, reason] of cases) {
    const hub = rig.startHub(pair, { kubelet });
    await downWith(hub, reason);
    expect(hub.status.connects).toBe(0);
  }
  expect((await rig.status()).tunnels).toEqual([]);
});

test('a hub trusts only a certificate for the name that it dials, and a renewed one needs no restart', async () => {
  const rig = await startRig();
  await rig.useCertificate(await rig.api.ca.server({ hosts: ['localhost'] }));
  await rig.restart();
  const hub = rig.startHub(await rig.api.ca.node('a'), { kubelet: await named('kubelet') });
  await downWith(hub, /does not match the server's certificate/);
  await rig.useCertificate(await rig.api.ca.server());
  await eventually(() => hub.status.state === 'up');
});

test('both ends trust a CA that is an intermediate, and not its sibling', async () => {
  const root = await mintCa('root');
  const [ca, sibling] = [await mintCa('cluster', { signer: root }), await mintCa('sibling', { signer: root })];
  const { cert, key } = await mint({ signer: ca, names: ['127.0.0.1'] });
  const tunnels = new TunnelServer({ cert, key, ca: ca.cert }, silent);
  onTestFinished(() => tunnels.close());
  const server = { host: '127.0.0.1', port: await tunnels.listen({ host: '127.0.0.1', port: 0 }) };
  const startHub = async (signer) => {
    const pair = await mint({ signer, subject: 'O=system:nodes, CN=system:node:a' });
    const identity = () => ({ ca: ca.cert, certificate: { key: pair.key, cert: pair.cert + signer.cert + root.cert } });
    const hub = new TunnelClient({ server, kubelet: server, log: silent, identity });
    onTestFinished(() => hub.stop());
    return hub;
  };
  await downWith(await startHub(sibling), /not accepted/);
  const hub = await startHub(ca);
  await eventually(() => hub.status.state === 'up');
});

test('a hub with no certificate yet waits for one', async () => {
  const rig = await startRig();
  const pair = await rig.api.ca.node('a');
  let certificate: KeyPair | undefined;
  const identity = () => ({ ca: rig.api.ca.cert, certificate });
  const hub = rig.startHub(pair, { kubelet: await named('kubelet'), identity });
  await downWith(hub, /needs the node's client certificate/);
  certificate = pair;
  await eventually(() => hub.status.state === 'up');
});

test('the hub joins a stream to its kubelet, whatever the stream asks for', async () => {
  const rig = await startRig();
  const other = await named('something else');
  const server = createServer({ ...(await rig.api.ca.server()), ALPNProtocols: ['h2'] });
  onTestFinished(() => void server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = { host: '127.0.0.1', port: (server.address() as AddressInfo).port };
  rig.startHub(await rig.api.ca.node('a'), { kubelet: await named('kubelet'), server: address });
  const [socket] = await once(server, 'secureConnection');
  const session = connect('https://node', { createConnection: () => socket }).on('error', () => {});
  expect(await text(session.request({ ':method': 'CONNECT', ':authority': `127.0.0.1:${other.port}` }))).toBe(
    'kubelet',
  );
});

test('a silent node gives an error in seconds; a reconnect replaces it at once and outlives its close', async () => {
  const rig = await startRig();
  const { link, server } = await linkTo(rig.server.port);
  const old = await rig.addEdge('a', [], { kubelet: await named('old'), server });
  await link.silent();
  expect((await rig.open('a')).status).toBe('504 node a does not answer through its tunnel; its link may be down');

  const hub = rig.startHub(await rig.api.ca.node('a'), { kubelet: await named('new') });
  await eventually(() => hub.status.state === 'up');
  expect(await text((await rig.open('a')).socket)).toBe('new');
  old.stop();
  await link.refuse();
  for (let i = 0; i < 5; i++) expect(await text((await rig.open('a')).socket)).toBe('new');
  expect(hub.status.connects).toBe(1);
});

test('a hub that is replaced by another with its name is told so', async () => {
  const rig = await startRig();
  const kubelet = await named('kubelet');
  const first = await rig.addEdge('a', [], { kubelet });
  rig.startHub(await rig.api.ca.node('a'), { kubelet });
  await downWith(first, /do two machines share this node's name/);
});

test('the hub returns by itself after the cloud restarts', async () => {
  const rig = await startRig();
  const hub = await rig.addEdge('a', [], { kubelet: await named('kubelet') });
  await rig.restart();
  await eventually(() => expect(hub.status).toMatchObject({ state: 'up', connects: 2 }));
  expect(await text((await rig.open('a')).socket)).toBe('kubelet');
});

test('heartbeats keep an idle tunnel, and end a silent one at both ends', async () => {
  const { ca, tunnels, link, startHub } = await hasty(250);
  const pair = await ca.node('a');
  const hub = startHub(() => pair);
  await eventually(() => hub.status.state === 'up' && Date.now() - hub.status.sinceMs > 1500);
  expect(hub.status.connects).toBe(1);
  await link.silent();
  await downWith(hub, /gone silent/);
  await eventually(() => tunnels.status.length === 0);
  await link.up();
  hub.retry();
  await eventually(() => hub.status.state === 'up');
});

test('a hub whose pings wait behind its own log on a slow link is not taken for dead', async () => {
  const log = 'x'.repeat(200_000);
  const { ca, tunnels, link, startHub } = await hasty(250, log);
  const pair = await ca.node('a');
  const hub = startHub(() => pair);
  await eventually(() => hub.status.state === 'up');
  // The log takes 4 s, so more pings go unanswered than the 10 that Node allows by default.
  link.slow({ bitsPerSecond: 400_000 });
  const stream = await tunnels.tunnelOf('a')?.open('a');
  expect(stream && (await text(stream)).length).toBe(log.length);
  expect(hub.status).toMatchObject({ state: 'up', connects: 1 });
});

test('a tunnel does not outlive the certificate that opened it', async () => {
  const { ca, startHub } = await hasty(200);
  const inHours = (hours: number) => new Date(Date.now() + hours * 3_600_000);
  let pair = await ca.node('a', { notAfter: inHours(1) });
  const hub = startHub(() => pair);
  await eventually(() => hub.status.state === 'up');
  pair = await ca.node('a', { notAfter: inHours(3) });
  const clock = vi.spyOn(Date, 'now').mockReturnValue(inHours(2).getTime());
  onTestFinished(() => clock.mockRestore());
  await eventually(() => expect(hub.status).toMatchObject({ state: 'up', connects: 2 }));
});
