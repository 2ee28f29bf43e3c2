// A real proxy in front of the fake API server, which can upgrade without a kubelet.
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { startCloud } from '../../../src/cli/cloud-side.js';
import { named, silent, startRig as startCloudRig } from '../../fast/tunnel/harness.js';
import { Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { runHoldfast, startHub } from '../../support/hub.js';
import { writeKubeconfig } from '../../support/pki.js';
import { reservePort } from '../../support/ports.js';
import { Daemon } from '../../support/real/processes.js';

const PROXY_IP = '127.0.0.77';

test("requests, upgrades, the tunnel and holdfast cloud all take the kubeconfig's proxy", async () => {
  const { api, dir, flags, server, addNode, open } = await startCloudRig();
  const [port, config, log] = [await reservePort(), join(dir, 'tinyproxy.conf'), join(dir, 'tinyproxy.log')];
  await writeFile(config, `Port ${port}\nListen 127.0.0.1\nBind ${PROXY_IP}\nBasicAuth me hunter2\n`);
  const listens = async () => {
    const socket = connect(port, '127.0.0.1');
    return once(socket, 'connect').finally(() => socket.destroy());
  };
  const proxy = new Daemon(['tinyproxy', '-d', '-c', config], log, listens);
  onTestFinished(() => proxy.stop());
  await proxy.start();
  const url = `https://127.0.0.1:${api.port}`;
  const proxied = async (name, user) => {
    const file = await writeKubeconfig(join(dir, name), { server: url, ca: api.ca.cert, ...user });
    const withProxy = `${url}\n      proxy-url: http://me:hunter2@127.0.0.1:${port}`;
    await writeFile(file, (await readFile(file, 'utf8')).replace(url, withProxy));
    return file;
  };
  const sourceOf = async (filter) => {
    const { connection } = await eventually(() => api.requests(filter).at(-1) ?? false);
    return [...api.listener.connections.values()].find(({ id }) => id === connection).socket.remoteAddress;
  };

  const kubeconfig = await proxied('replica.conf', { token: api.auth.addToken('replica') });
  const replica = await startCloud({ ...flags, kubeconfig, egressSocket: join(dir, 'replica.sock') }, silent);
  onTestFinished(replica.stop);
  expect(await sourceOf(({ user, verb }) => user?.username === 'replica' && verb === 'watch')).toBe(PROXY_IP);

  const [keys, kubelet] = [await api.ca.node('n1'), await named('kubelet')];
  await addNode('n1', '127.0.0.9');
  const args = [`--tunnel-server=127.0.0.1:${server.port}`, `--kubelet-address=127.0.0.1:${kubelet.port}`];
  const hub = await startHub({ kubeconfig: await proxied('node.conf', keys), args });
  const node = new Client({ url: hub.url, ca: hub.ca, ...keys });
  onTestFinished(() => hub.close());
  onTestFinished(() => node.close());
  expect((await node.get('/api/v1/configmaps')).status).toBe(200);
  expect(await sourceOf('/configmaps')).toBe(PROXY_IP);
  const { socket } = await node.upgrade('/api/v1/namespaces/default/pods/a/exec', 'SPDY/3.1');
  expect(await sourceOf('/exec')).toBe(PROXY_IP);
  // tinyproxy stops relaying both ways when either side ends its half, so the echo is awaited first.
  socket.write('echo');
  expect(String(await once(socket, 'data'))).toBe('echo');
  socket.destroy();
  await hub.logged({ msg: 'tunnel is up' });
  expect(await text((await open('n1')).socket)).toBe('kubelet');
  expect(await readFile(log, 'utf8')).toContain(`CONNECT 127.0.0.1:${server.port} `);

  await proxy.stop();
  await eventually(async () => {
    await node.get('/version');
    const { servers, tunnels } = await hub.status();
    expect([...servers, ...tunnels].map(({ cause }) => cause)).toEqual(['proxy', 'proxy']);
  });
  const { stdout } = await runHoldfast(['status', '--root-dir', hub.rootDir]);
  expect(stdout.match(/^proxy +check that the proxy is running/gm)).toHaveLength(1);
  expect(stdout + hub.output).not.toContain('hunter2');
});
