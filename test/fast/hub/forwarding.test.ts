import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ACCEPT, PROTOBUF } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { brief, configMaps, from, sharedRig, versionOf } from './harness.js';

const QUIET_MS = 1000 * Number(process.env.HOLDFAST_TEST_QUIET_SECONDS ?? 1.5);

// Every timeout that has a flag is short, for the quiet watch to outlive. The read timeout has tests of its own.
const rig = sharedRig({
  args: ['--probe-after', '100ms', '--idle-probe-interval', '300ms', '--min-probe-timeout', '8s'],
});

describe.each([
  { protocol: 'h2', http1: false },
  { protocol: 'http1', http1: true },
])('over $protocol', ({ protocol, http1 }) => {
  test.each(['application/json', PROTOBUF])('every verb reaches the server, as %s', async (type) => {
    const namespace = `verbs-${protocol}-${type.length}`;
    const path = configMaps(namespace);
    const client = rig.asPod('writer', { http1, headers: { accept: type } });
    const typed = { headers: { 'content-type': type } };
    const held = () => rig.api.get('configmaps', `${namespace}/a`)?.data;

    const created = await client.post(path, configMap('a', { data: { k: 'created' } }), typed);
    expect([created.status, created.headers['content-type'], held()]).toEqual([201, type, { k: 'created' }]);
    expect((await client.put(`${path}/a`, configMap('a', { data: { k: 'put' } }), typed)).status).toBe(200);
    expect(held()).toEqual({ k: 'put' });
    expect((await client.patch(`${path}/a`, { data: { l: 'patched' } })).status).toBe(200);
    expect((await client.get(`${path}/a`)).object.data).toEqual({ k: 'put', l: 'patched' });
    const head = await client.request(`${path}/a`, { method: 'HEAD' });
    expect([head.status, head.raw.length]).toEqual([200, 0]);
    expect((await client.request(path, { method: 'OPTIONS' })).status).toBe(405);

    const options = { kind: 'DeleteOptions', apiVersion: 'v1', gracePeriodSeconds: 0 };
    expect((await client.delete(`${path}/a`, { body: options })).status).toBe(200);
    expect([held(), JSON.parse(`${rig.api.requests(path).at(-1).body}`)]).toEqual([undefined, options]);
    rig.api.put(configMap(`${namespace}/b`));
    expect((await client.delete(path)).names).toEqual(['b']);
    expect((await client.get(path)).names).toEqual([]);
  });

  test.each([
    { bytes: 200_000, stated: true },
    { bytes: 2_000_000, stated: true },
    { bytes: 2_000_000, stated: false },
  ])('a request body of $bytes bytes arrives whole; its length is stated: $stated', async ({ bytes, stated }) => {
    const name = `${protocol}-${bytes}-${stated}`;
    const body = JSON.stringify(configMap(name, { data: { k: randomBytes(bytes / 2).toString('hex') } }));
    const client = rig.node.with({ http1 });
    const reply = await client.post(configMaps('bodies'), body, stated ? {} : { unmeasured: true });
    expect(reply.status).toBe(201);
    expect(`${rig.api.requests(configMaps('bodies')).at(-1).body}` === body).toBe(true);
    expect(reply.object.data.k.length).toBe(bytes);
  });

  test('a followed log arrives line by line, and ends when either side does', async () => {
    const name = `logger-${protocol}`;
    const path = `/api/v1/namespaces/default/pods/${name}/log?follow=true`;
    rig.api.put(pod(name));
    const client = rig.asPod('reader', { http1 });
    const lines = (await client.open(path)).body[Symbol.asyncIterator]();
    for (const line of ['one\n', 'twö\n']) {
      rig.api.logs.append(name, line);
      expect(`${(await lines.next()).value}`).toBe(line);
    }
    rig.api.logs.end(name);
    expect((await lines.next()).done).toBe(true);

    (await client.open(path)).close();
    await eventually(() => rig.api.requests(`/${name}/log`).every((request) => !request.open));
  });
});

test('500 watches share a handful of connections, all get their event, and all are let go', async () => {
  const names = Array.from({ length: 500 }, (_, at) => `c${at}`);
  const version = rig.api.resourceVersion;
  const watches = await Promise.all(
    names.map((name) => rig.node.watch(from(`${configMaps('many')}?fieldSelector=metadata.name%3D${name}`, version))),
  );
  const upstream = rig.api.watches('/many/');
  expect(upstream).toHaveLength(500);
  expect(new Set(upstream.map(({ request }) => request.connection)).size).toBeLessThanOrEqual(7);
  for (const name of names) rig.api.put(configMap(`many/${name}`));
  await eventually(() => watches.every(({ events }) => events.length > 0));
  expect(watches.map(({ events }) => events.map(brief).join())).toEqual(names.map((name) => `ADDED ${name}`));
  for (const watch of watches) watch.close();
  await eventually(() => rig.api.watches('/many/').length === 0);
});

test('a quiet watch stays on its upstream request while the link is probed', {
  timeout: QUIET_MS + 60_000,
}, async () => {
  const watch = await rig.node.watch(from(configMaps('quiet'), rig.api.resourceVersion));
  await sleep(QUIET_MS);
  rig.api.put(configMap('quiet/late'));
  expect(brief(await watch.next())).toBe('ADDED late');
  expect(rig.api.requests('/quiet/')).toHaveLength(1);
});

test("kubelet's lease is renewed by kubelet alone, whatever the link does", async () => {
  const path = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1';
  const metadata = { name: 'n1', namespace: 'kube-node-lease' };
  const lease = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata };
  rig.api.put(lease);
  expect((await rig.node.put(path, lease)).status).toBe(200);
  await rig.offline();
  expect((await rig.node.put(path, lease)).status).toBe(503);
  await rig.online();
  await sleep(1000);
  expect(rig.api.requests(({ resource }) => resource === 'leases')).toHaveLength(1);
});

describe('with an answer in the cache', () => {
  async function warm(namespace) {
    const path = configMaps(namespace);
    rig.api.put(configMap(`${namespace}/a`));
    const list = await rig.node.get(path);
    return { path, version: versionOf(list) };
  }

  test.each([400, 401, 403, 404, 409, 410, 422, 429, 500])('a %i passes through unchanged', async (code) => {
    const { path, version } = await warm(`pass-${code}`);
    const body = `{"kind":"Status","apiVersion":"v1","code":${code},"message":"the server's own words"}`;
    const headers = { 'retry-after': '7', warning: '299 - "mind"', 'audit-id': 'x' };
    rig.api.intercept(path, (exchange) => exchange.sendBytes(code, body, headers));
    const replies = [
      await rig.node.get(path),
      await rig.node.get(`${path}/a`),
      await rig.node.get(from(path, version)),
      await rig.node.put(`${path}/a`, configMap('a')),
    ];
    for (const reply of replies) {
      expect([reply.status, reply.text, reply.headers['cache-status']]).toEqual([code, body, undefined]);
      expect(reply.headers).toMatchObject(headers);
    }
  });

  test.each([502, 503, 504])('a %i falls back, and is passed on where the cache has nothing', async (code) => {
    const { path, version } = await warm(`fall-${code}`);
    rig.api.intercept(`/fall-${code}/`, (exchange) =>
      exchange.sendBytes(code, '<h1>no backend</h1>', { 'content-type': 'text/html' }),
    );
    const list = await rig.node.get(path);
    expect([list.names, list.headers['cache-status']]).toEqual([['a'], expect.stringContaining('hit')]);
    expect((await rig.node.get(`${path}/a`)).object.metadata.name).toBe('a');
    const watch = await rig.node.watch(from(path, version));
    expect(watch.status).toBe(200);
    watch.close();
    const cold = await rig.node.get(`/api/v1/namespaces/fall-${code}/secrets`);
    expect([cold.status, cold.text]).toEqual([code, '<h1>no backend</h1>']);
    expect((await rig.node.delete(`${path}/a`)).status).toBe(code);
    expect((await rig.hub.status()).online).toBe(true);
  });

  test.each([ACCEPT.json, ACCEPT.protobuf])('a 504 for a version that is too large passes, as %s', async (accept) => {
    const { path, version } = await warm(`ahead-${accept.length}`);
    // A get, which the cache would answer whatever version it names.
    const reply = await rig.node.get(`${path}/a?resourceVersion=${BigInt(version) + 1000n}`, { accept });
    expect([reply.status, reply.object.details.causes[0].reason]).toEqual([504, 'ResourceVersionTooLarge']);
    expect(reply.headers['retry-after']).toBe('1');
    expect((await rig.hub.status()).online).toBe(true);
  });
});
