import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { type Rig, startRig } from '../../support/rig.js';

const EXEC = '/api/v1/namespaces/default/pods/a/exec';

let rig: Rig;
// The server is reached at an IPv6 address that its certificate does not name.
const relay = createServer({ allowHalfOpen: true }, (socket) => {
  const onward = connect({ host: '127.0.0.1', port: rig.link.port, allowHalfOpen: true });
  socket.on('error', () => onward.destroy()).pipe(onward);
  onward.on('error', () => socket.destroy()).pipe(socket);
});

beforeAll(async () => {
  await once(relay.listen(0, '::1'), 'listening');
  const prepare = async ({ api, link, kubeconfig }) => {
    rig = { link };
    api.listener.setCertificate(await api.ca.server({ hosts: ['api.cluster.test'] }));
    const server = `https://[::1]:${relay.address().port}\n      tls-server-name: api.cluster.test`;
    await writeFile(kubeconfig, (await readFile(kubeconfig, 'utf8')).replace(link.url, server));
  };
  rig = await startRig({ prepare });
});
afterAll(async () => {
  await rig?.close?.();
  relay.close();
});

const lastExec = () => rig.api.requests('/exec').at(-1);

/** Sends an upgrade and more bytes behind it, and gives all that comes back before the close. */
async function rawUpgrade(more, path = EXEC) {
  const socket = connectTls({ host: '127.0.0.1', port: rig.hub.port, ca: rig.hub.ca, ...rig.nodeKeys });
  socket.write(`POST ${path} HTTP/1.1\r\nHost: hub\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n${more}`);
  return text(socket);
}

test('requests and upgrades follow tls-server-name to an IPv6 address', async () => {
  expect((await rig.node.get('/version')).status).toBe(200);
  const { reply, socket } = await rig.node.upgrade(EXEC, 'websocket');
  expect(reply.status).toBe(101);
  const { connection, headers } = lastExec();
  const seen = [...rig.api.listener.connections.values()].find(({ id }) => id === connection);
  expect([seen.socket.servername, headers.host]).toEqual(['api.cluster.test', `[::1]:${relay.address().port}`]);
  socket.destroy();
  await eventually(() => !lastExec().open);
});

test("each goes as its caller, and only the node's with its certificate", async () => {
  const seen = [];
  for (const client of [rig.node, rig.asPod('a'), rig.client(), rig.node]) {
    const { reply, socket } = await client.upgrade(EXEC, 'SPDY/3.1', { headers: { 'x-remote-user': 'admin' } });
    socket?.destroy();
    const { user, certificate, headers } = lastExec();
    seen.push([reply.status, user.username, certificate !== undefined, headers['x-remote-user']]);
  }
  expect(seen).toEqual([
    [101, 'system:node:n1', true, undefined],
    [101, 'system:serviceaccount:default:a', false, undefined],
    [403, 'system:anonymous', false, undefined],
    [101, 'system:node:n1', true, undefined],
  ]);
});

test('the URL and repeated headers arrive as they were sent', async () => {
  const url = `${EXEC}/..//x?command=a//b&command=what?&command='{}'`;
  const headers = { 'x-stream-protocol-version': ['v4.channel.k8s.io', 'v3.channel.k8s.io'] };
  (await rig.node.upgrade(url, 'SPDY/3.1', { headers })).socket.destroy();
  expect(lastExec().url).toBe(url);
  expect(lastExec().rawHeaders.filter((value) => value.endsWith('.channel.k8s.io'))).toHaveLength(2);
});

test('output still arrives after the input is closed', async () => {
  const late = ({ request, upgradeSocket: socket }) => {
    request.status = 101;
    socket.write('HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n');
    socket.on('end', () => socket.end('the rest'));
  };
  rig.api.intercept('/exec', late, { times: 1 });
  const { socket } = await rig.node.upgrade(EXEC, 'SPDY/3.1');
  expect(await text(socket.end('input'))).toBe('the rest');
});

test.each([
  [403, 403],
  [200, 502],
  [302, 502],
])('an answer of %i gives %i and leaves no pipe', async (status, shown) => {
  const refuse = (exchange) => exchange.sendBytes(status, '{}', { location: `${rig.link.url}/elsewhere` });
  rig.api.intercept('/exec', refuse, { times: 1 });
  const smuggled = 'GET /api/v1/secrets HTTP/1.1\r\nHost: api\r\n\r\n';
  const answer = await rawUpgrade(`Content-Length: ${smuggled.length}\r\n\r\n${smuggled}${smuggled}`);
  expect(answer).toMatch(new RegExp(`^HTTP/1.1 ${shown} `));
  expect(answer).not.toContain('elsewhere');
  await eventually(() => !lastExec().open);
  expect(String(lastExec().body)).toBe('');
  expect(rig.api.requests(/secrets|elsewhere/)).toEqual([]);
});

test('a server with another name is sent nothing', async () => {
  const before = rig.api.requests('/exec').length;
  rig.api.listener.setCertificate(await rig.api.ca.server({ hosts: ['::1', 'localhost'] }));
  const { reply } = await rig.asPod('a').upgrade(EXEC, 'websocket');
  rig.api.listener.setCertificate(await rig.api.ca.server({ hosts: ['api.cluster.test'] }));
  expect(reply.object).toMatchObject({ code: 503, message: expect.stringContaining('does not match') });
  expect(rig.api.requests('/exec')).toHaveLength(before);
});

test('while the link is silent a new session is refused, and an open one can outlive that', async () => {
  const { socket } = await rig.node.upgrade(EXEC, 'SPDY/3.1');
  await rig.link.silent();
  const waiting = rig.node.upgrade(EXEC, 'SPDY/3.1');
  await rig.offline('silent');
  expect((await waiting).reply.status).toBe(503);
  expect((await rig.node.upgrade(EXEC, 'SPDY/3.1')).reply.status).toBe(503);
  await rig.link.up({ resume: true });
  expect(await text(socket.end('still here'))).toBe('still here');
});
