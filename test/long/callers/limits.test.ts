import { once } from 'node:events';
import { connect as connectHttp2, constants } from 'node:http2';
import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { ACCEPT, type Client, PROTOBUF, type Watch } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { readReply } from '../../support/reply.js';
import { type Rig, startRig } from '../../support/rig.js';

const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';
const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';
const times = (length, make) => Array.from({ length }, (_, at) => make(at));

let rig: Rig;
let bystander: Client;
let watches: Watch[];
beforeAll(async () => {
  // A hub that is busy with a thousand requests must not take the test's own slowness for a failing server.
  rig = await startRig({
    args: ['--min-probe-timeout', '30s', '--read-timeout', '1m'],
    prepare: ({ api }) => api.put(pod('a')),
  });
  bystander = rig.asPod('a');
  watches = await Promise.all([rig.node, bystander].map((client) => client.watch(`${PODS}&watch=true`)));
});
afterAll(() => rig?.close());

/** kubelet and another pod are served, and the watches that they had at the start still deliver. */
async function expectOthersServed() {
  const { resourceVersion } = rig.api.patch('pods', 'a', { status: { message: `${performance.now()}` } }).metadata;
  for (const watch of watches) await watch.until(({ object }) => object.metadata.resourceVersion === resourceVersion);
  for (const client of [rig.node, bystander]) {
    const reply = await client.get(PODS);
    expect([reply.status, reply.headers['cache-status']]).toEqual([200, undefined]);
  }
}
afterEach(expectOthersServed);

const account = (name, options) => rig.client({ token: rig.api.auth.addToken(name), ...options });

test('a watch beyond the memory of its caller is refused, and those that are abandoned end at the server', async () => {
  const greedy = account('greedy');
  await greedy.get(CONFIG_MAPS);
  const path = `${CONFIG_MAPS}?watch=true&resourceVersion=${rig.api.resourceVersion}`;
  const all = await Promise.all(times(650, () => greedy.open(path)));
  const open = all.filter(({ status }) => status === 200);
  expect(open.length).toBeGreaterThan(500);
  expect(new Set(all.map(({ status }) => status))).toEqual(new Set([200, 429]));
  await Promise.all(all.filter(({ status }) => status === 429).map((reply) => readReply(reply)));
  const second = greedy.with({});
  const refused = await second.get(path, { headers: { 'x-pad': 'x'.repeat(1000) } });
  expect(refused.object).toMatchObject({ code: 429, message: expect.stringContaining('--pod-memory') });
  expect(refused.headers['retry-after']).toBe('1');
  expect((await second.upgrade('/api/v1/namespaces/default/pods/a/exec', 'websocket')).reply.status).toBe(429);
  await expectOthersServed();
  for (const reply of open.slice(100)) reply.close();
  await eventually(() => rig.api.watches(CONFIG_MAPS).length === 100);
  expect((await second.open(path)).status).toBe(200);
  greedy.close();
  await eventually(() => rig.api.watches(CONFIG_MAPS).length === 0);
});

test('made-up tokens share one quota, wait their turn, and cause few reviews at once', async () => {
  const client = rig.client();
  const reviews = [];
  const removals = [
    rig.api.intercept('/namespaces/slow/', () => {}),
    rig.api.intercept(
      ({ resource }) => resource === 'tokenreviews',
      (_, proceed) => reviews.push(proceed),
    ),
  ];
  const ask = (at) =>
    client.get('/api/v1/namespaces/slow/secrets', { headers: { authorization: `Bearer made-${at}` } });
  for (const reply of times(100, ask)) reply.catch(() => {});
  // 3 of their 4 MiB of the default --pod-memory, at 256 KiB each.
  await eventually(() => expect(reviews).toHaveLength(12));
  await expectOthersServed();
  expect(reviews).toHaveLength(12);
  for (const remove of removals) remove();
  client.close();
  for (const proceed of reviews) proceed();
  await eventually(() => rig.api.requests('/slow/').every(({ open }) => !open));
});

test('a reader that has stopped holds the server back, and too many of them are cut off', async () => {
  const chunk = Buffer.alloc(64 * 1024);
  const written = [];
  const endless = ({ response }) => {
    const at = written.push(0) - 1;
    const more = () => {
      written[at] += chunk.length;
      response.write(chunk, (error) => error || more());
    };
    response.writeHead(200, { 'content-type': 'text/plain' });
    more();
  };
  const remove = rig.api.intercept('/log', endless);
  const stalled = account('stalled');
  await stalled.get('/version');
  await Promise.all(times(60, () => stalled.open('/api/v1/namespaces/default/pods/a/log?follow=true')));
  await eventually(() => rig.api.requests('/log').filter(({ open }) => open).length <= 50);
  expect(rig.api.requests('/log').filter(({ open }) => open).length).toBeGreaterThan(30);
  await expectOthersServed();
  expect(Math.max(...written)).toBeLessThan(2 << 20);
  stalled.close();
  remove();
  await eventually(() => rig.api.requests('/log').every(({ open }) => !open));
});

test('an answer that has not been read still counts as a request under way', async () => {
  const { token } = account('unread').options;
  const other = rig.client({ token });
  await other.get('/version');
  const session = connectHttp2(rig.hub.url, { ca: rig.hub.ca, settings: { initialWindowSize: 0 } });
  onTestFinished(() => session.destroy());
  await once(session, 'localSettings');
  const ask = () => session.request({ ':path': '/version', authorization: `Bearer ${token}` }).on('error', () => {});
  await Promise.all(times(28, () => once(ask(), 'response')));
  const asked = rig.api.requests('/version').length;
  const waiting = other.get('/version');
  await expectOthersServed();
  expect(rig.api.requests('/version')).toHaveLength(asked);
  session.destroy();
  expect((await waiting).status).toBe(200);
});

test('connections that never finish their handshake make way for new ones', async () => {
  const sockets = [];
  while (sockets.length < 300) {
    const more = times(100, () => connect(rig.hub.port, '127.0.0.1').on('error', () => {}));
    sockets.push(...more.map((socket) => socket.resume()));
    // The hub has accepted all that came before a connection that it serves.
    expect((await rig.node.with({}).get('/version')).status).toBe(200);
  }
  await eventually(() => sockets[0].destroyed, { timeoutMs: 3000 });
  expect(sockets.at(-1).destroyed).toBe(false);
  for (const socket of sockets) socket.destroy();
});

test('large headers pass or are refused, and close no connection that others share', async () => {
  const client = account('wordy', { http1: true });
  const statusWith = async (headers) => (await client.get('/version', { headers })).status;
  expect(await statusWith({ 'x-long': 'x'.repeat(12 * 1024) })).toBe(200);
  // The longer ones are still being sent when they are refused.
  for (const kib of [65, 200, 4000]) expect(await statusWith({ 'x-long': 'x'.repeat(kib * 1024) })).toBe(431);
  // Just inside the limit here, and beyond what HTTP/2 can send on.
  for (const length of [64_000, 65_000, 65_200, 65_350]) {
    expect([200, 431]).toContain(await statusWith({ 'x-long': 'x'.repeat(length) }));
  }
  for (const count of [120, 150, 1500]) {
    // Node 24 drops the headers after the first 1,000, Host among them, and then answers 400.
    expect([200, 400, 431]).toContain(
      await statusWith(Object.fromEntries(times(count, (at) => [`x-${at}`, 'x'.repeat(30)]))),
    );
  }
});

test.each([
  ['a path that is not ASCII', 'GET /api/v1/\xe9 HTTP/1.1'],
  ['a HEAD', 'HEAD /version HTTP/1.1'],
  ['an OPTIONS with a body', 'OPTIONS /version HTTP/1.1\r\nContent-Length: 2', '{}'],
  ['a TRACE with a body', 'TRACE /version HTTP/1.1\r\nContent-Length: 2', '{}'],
  ['a DELETE with a body', `DELETE ${CONFIG_MAPS}/none HTTP/1.1\r\nContent-Length: 2`, '{}'],
  ['an empty POST', `POST ${CONFIG_MAPS} HTTP/1.1\r\nContent-Length: 0`],
  ['a GET with a body', 'GET /version HTTP/1.1\r\nContent-Length: 2', '{}'],
  ['a repeated Content-Type', 'GET /version HTTP/1.1\r\nContent-Type: a\r\nContent-Type: b'],
  ['headers named after properties', 'GET /version HTTP/1.1\r\n__proto__: a\r\nconstructor: b'],
  ['an empty header', 'GET /version HTTP/1.1\r\nAccept:\r\nCookie:\r\nUser-Agent:'],
  ['an endless timeout', `GET /version?timeoutSeconds=1e999 HTTP/1.1`],
])("%s gets the server's answer or a 400, and harms nobody", async (_, head, body = '') => {
  const socket = connectTls({ host: '127.0.0.1', port: rig.hub.port, ca: rig.hub.ca });
  socket.write(`${head}\r\nHost: hub\r\nAuthorization: Bearer ${bystander.options.token}\r\n\r\n${body}`, 'latin1');
  expect(String((await once(socket, 'data'))[0])).toMatch(/^HTTP\/1.1 [24]/);
  socket.destroy();
});

test.each([1000, 600_000])('a write that is cut after %i bytes never arrives as a whole one', async (bytes) => {
  const session = connectHttp2(rig.hub.url, { ca: rig.hub.ca, ...rig.nodeKeys });
  const send = async (path, finish) => {
    const stream = session.request({ ':method': 'POST', ':path': path }).on('error', () => {});
    await new Promise((resolve) => stream.write(JSON.stringify(configMap(`c${bytes}`)).padEnd(bytes), resolve));
    await new Promise((resolve) => session.ping(resolve));
    finish(stream);
    return stream;
  };
  await send('/api/v1/namespaces/cut/configmaps', (stream) => stream.destroy(new Error('cut')));
  await send('/api/v1/namespaces/cut/configmaps', (stream) => {
    // Closing a stream in the usual way would first end its body.
    stream.end = () => stream;
    stream.close(constants.NGHTTP2_CANCEL);
  });
  const [headers] = await once(await send(CONFIG_MAPS, (stream) => stream.end()), 'response');
  session.destroy();
  expect(headers[':status']).toBe(201);
  expect(rig.api.requests('/cut/')).toEqual([]);
});

test.each([
  ['a frame that declares 4 GB', `${PROTOBUF};stream=watch`, Buffer.from([255, 255, 255, 255, 0])],
  ['an event above 16 MiB', ACCEPT.json, `{"type":"ADDED","object":{"data":"${'x'.repeat(17 << 20)}`],
  ['nesting beyond 10,000 levels', ACCEPT.json, `{"type":"ADDED","object":{"data":${'['.repeat(10_001)}`],
])('%s aborts that watch at once', async (_, contentType, bytes) => {
  const hostile = (exchange) => {
    exchange.begin(200, { 'content-type': contentType });
    exchange.response.write(bytes);
  };
  rig.api.intercept('/huge/', hostile, { times: 1 });
  const logged = rig.hub.output.length;
  const watch = await rig.node.watch('/api/v1/namespaces/huge/pods?watch=true', { accept: ACCEPT.protobuf });
  expect([await watch.ended, watch.events]).toEqual(['aborted', []]);
  await eventually(() => !rig.api.requests('/huge/').at(-1).open);
  await eventually(() => expect(rig.hub.output.slice(logged)).toMatch(/above the limit|nested deeper/));
});
