import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { get } from 'node:http';
import { connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { edgeRanges } from '../../../src/cli/cloud.js';
import { type CloudFlags, startCloud } from '../../../src/cli/cloud-side.js';
import { TunnelClient, type TunnelClientOptions } from '../../../src/tunnel/tunnel-client.js';
import { eventually } from '../../support/eventually.js';
import { type Json, node, startFakeApiServer } from '../../support/fake/server.js';
import { startLink } from '../../support/link.js';
import { type KeyPair, writeKubeconfig } from '../../support/pki.js';
import { reservePort } from '../../support/ports.js';

export const silent = pino({ level: 'silent' });

/** A TCP server on loopback. By default it echoes. */
export async function serve(handle = (socket: Socket): unknown => socket.pipe(socket), host = '127.0.0.1') {
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket.on('error', () => {}).on('close', () => sockets.delete(socket)));
    handle(socket);
  });
  const port = await reservePort();
  await once(server.listen(port, host), 'listening');
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(close);
  return { host, port, sockets, close };
}

/** Says its name and closes. */
export const named = (name: string) => serve((socket) => socket.resume().end(name));

/** Asks as the API server does, and returns the status line with the socket. */
export async function connectThrough(path: string, target: string) {
  const socket = connect({ path, allowHalfOpen: true }).on('error', () => {});
  onTestFinished(() => void socket.destroy());
  socket.write(`CONNECT ${target} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n`);
  await once(socket, 'readable');
  const reply: Buffer = socket.read();
  socket.unshift(reply.subarray(reply.indexOf('\r\n\r\n') + 4));
  return { status: reply.toString('latin1', 9, reply.indexOf('\r\n')), socket };
}

export async function cloudFiles() {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-cloud-'));
  const api = await startFakeApiServer();
  const link = await startLink(api.port);
  onTestFinished(async () => {
    await link.close();
    await api.close();
    await rm(dir, { recursive: true });
  });
  const files = {
    kubeconfig: await writeKubeconfig(join(dir, 'cloud.conf'), {
      server: link.url,
      ca: api.ca.cert,
      token: api.auth.addToken('holdfast-cloud'),
    }),
    egressSocket: join(dir, 'egress.sock'),
    tlsCertFile: join(dir, 'tls.crt'),
    tlsPrivateKeyFile: join(dir, 'tls.key'),
  };
  const useCertificate = async ({ cert, key }: KeyPair) => {
    await writeFile(files.tlsCertFile, cert);
    await writeFile(files.tlsPrivateKeyFile, key);
  };
  await useCertificate(await api.ca.server());
  return { dir, api, files, useCertificate };
}

/**
 * `holdfast cloud` in this process. What it dials directly at 127.0.0.1 on the kubelet port says "direct", and the
 * edge range is 127.0.0.0/24.
 */
export async function startRig(changes: Partial<CloudFlags> = {}, prepare?: (api: Json) => void) {
  const { api, files, ...rest } = await cloudFiles();
  prepare?.(api);
  const direct = await named('direct');
  const flags: CloudFlags = {
    ...files,
    tunnelListen: { host: '127.0.0.1', port: 0 },
    edgeCidr: edgeRanges('127.0.0.0/24,::1/128'),
    kubeletPort: direct.port,
    enableAutonomy: false,
    rolloutAtOnce: 3,
    logLevel: 'silent',
    ...changes,
  };
  // Not in `flags`, from which tests start further replicas.
  const server = { host: '127.0.0.1', port: await reservePort() };
  const start = () => startCloud({ ...flags, tunnelListen: server }, silent);
  let cloud = await start();
  onTestFinished(() => cloud.stop());
  const status = async (): Promise<Json> =>
    json((await once(get({ socketPath: flags.egressSocket, path: '/v1/status', agent: false }), 'response'))[0]);
  let nodeCount = 0;

  const startHub = (pair: KeyPair, options: Pick<TunnelClientOptions, 'kubelet'> & Partial<TunnelClientOptions>) => {
    const identity = () => ({ ca: api.ca.cert, certificate: pair });
    const hub = new TunnelClient({ server, log: silent, identity, ...options });
    onTestFinished(() => hub.stop());
    return hub;
  };
  const addNode = async (name: string, ...addresses: string[]) => {
    api.put(node(name, { status: { addresses: addresses.map((address) => ({ type: 'InternalIP', address })) } }));
    nodeCount++;
    await eventually(async () => (await status()).nodes.count === nodeCount);
  };
  return {
    ...rest,
    api,
    flags,
    direct,
    server,
    status,
    startHub,
    addNode,
    /** A Node, and its hub once that is connected. */
    async addEdge(name: string, addresses: string[], options: Parameters<typeof startHub>[1]) {
      await addNode(name, ...addresses);
      const hub = startHub(await api.ca.node(name), options);
      await eventually(() => hub.status.state === 'up');
      return hub;
    },
    open: (host: string, port = flags.kubeletPort) => connectThrough(flags.egressSocket, `${host}:${port}`),
    async restart() {
      cloud.stop();
      cloud = await start();
    },
  };
}
