import { gzipSync } from 'node:zlib';
import { test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, secret } from '../../support/fake/objects.js';
import { type Link, startLink } from '../../support/link.js';
import { CONFIG_MAPS, isReplayed, PATIENT, PODS, useOwnRig } from './harness.js';

test.concurrent('a server that fails is stood in for, and its refusals are passed on', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, {
    // No read timeout can pass, so only the server's answer decides whether the cache is used.
    args: ['--read-timeout', '1h', ...PATIENT],
    prepare: ({ api }) => api.put(configMap('a')),
  });
  const { api, node } = rig;
  const once = (handler, path = CONFIG_MAPS) => {
    const remove = api.intercept(path, handler);
    return node.get(path).finally(remove);
  };
  await node.get(CONFIG_MAPS);
  const failures = [502, 503, 504].map((code) => (exchange) => exchange.fail(code));
  for (const handler of [...failures, (exchange) => exchange.abort()]) {
    const reply = await once(handler);
    expect([reply.names, isReplayed(reply)]).toEqual([['a'], true]);
  }
  for (const code of [401, 404, 409, 429, 500]) expect((await once((it) => it.fail(code))).status).toBe(code);
  expect((await once((exchange) => exchange.fail(502), '/api/v1/secrets')).status).toBe(502);
  expect(rig.hub.output).not.toContain('API server is down');

  const mend = api.intercept(
    () => true,
    (exchange) => exchange.fail(503),
  );
  expect((await node.get(CONFIG_MAPS)).names).toEqual(['a']);
  await eventually(async () => expect((await rig.hub.status()).servers[0].reason).toContain('503'));
  mend();
  await rig.online();
  expect((await once((exchange) => exchange.fail(403))).status).toBe(403);
});

test.concurrent('401s and 403s just before an outage take away nothing that a boot needs', async (context) => {
  const { expect } = context;
  const volumes = [
    { name: 's', secret: { secretName: 'used' } },
    { name: 'c', configMap: { name: 'used' } },
  ];
  const objects = [pod('a', { spec: { volumes } }), secret('used'), configMap('used'), secret('unused')];
  const rig = await useOwnRig(context, { prepare: ({ api }) => objects.map((object) => api.put(object)) });
  const { api, node } = rig;
  const named = (resource, name) => `/api/v1/namespaces/default/${resource}?fieldSelector=metadata.name%3D${name}`;
  const needed = [PODS, named('secrets', 'used'), named('configmaps', 'used'), '/api/v1/services'];
  const boundObjectRef = { kind: 'Pod', name: 'a', uid: api.get('pods', 'a').metadata.uid };
  const askToken = () =>
    node.post('/api/v1/namespaces/default/serviceaccounts/default/token', { spec: { boundObjectRef } });
  const statuses = async () => {
    const reads = [...needed, named('secrets', 'unused')].map((path) => node.get(path));
    return (await Promise.all([...reads, askToken(), app.get(CONFIG_MAPS)])).map(({ status }) => status);
  };
  await node.get(PODS);
  const app = rig.client({ token: (await askToken()).object.status.token });
  expect(await statuses()).toEqual([200, 200, 200, 200, 200, 201, 200]);

  // A week later the pod's token has expired, and the node's authorizer has not caught up.
  const later = Date.now() + 7 * 86_400_000;
  api.auth.now = () => later;
  api.auth.authorize = () => false;
  const dated = (exchange, proceed) => proceed(exchange.response.setHeader('date', new Date(later).toUTCString()));
  api.intercept(() => true, dated);
  expect(await statuses()).toEqual([403, 403, 403, 403, 403, 403, 401]);
  api.intercept(
    ({ certificate }) => certificate,
    (exchange) => exchange.fail(401),
  );
  expect(await statuses()).toEqual(Array(7).fill(401));
  await rig.offline();
  await rig.reboot();
  expect(await statuses()).toEqual([200, 200, 200, 200, 503, 201, 200]);
});

test.concurrent('--server-addr and --lb-mode priority choose the server', async (context) => {
  const { expect } = context;
  const args = ['--lb-mode', 'priority', ...PATIENT];
  let second: Link;
  const prepare = async ({ api, link }) => {
    second = await startLink(api.port);
    context.onTestFinished(() => second.close());
    api.put(configMap('a', { data: { a: 'x'.repeat(50_000) } }));
    args.push('--server-addr', `${link.url},${second.url}`);
  };
  const rig = await useOwnRig(context, { args, prepare });
  const carried = async () => {
    const before = [rig.link, second].map(({ bytes }) => bytes.toClient);
    for (const _ of [1, 2]) expect(isReplayed(await rig.node.get(CONFIG_MAPS))).toBe(false);
    return [rig.link, second].map(({ bytes }, at) => Math.floor((bytes.toClient - before[at]) / 50_000));
  };
  await eventually(async () => (await rig.hub.status()).servers.every(({ state }) => state === 'up'));
  expect(await carried()).toEqual([2, 0]);
  await rig.link.refuse();
  expect(await carried()).toEqual([0, 2]);
  expect((await rig.hub.status()).online).toBe(true);
});

test.concurrent('a reply that never starts, or stops before the client has any of it, is stood in for', async (context) => {
  const { expect } = context;
  const args = ['--read-timeout', '1s', ...PATIENT];
  const { api, node, hub } = await useOwnRig(context, { args, prepare: ({ api }) => api.put(configMap('a')) });
  const cases = [
    { path: `${CONFIG_MAPS}?limit=400` },
    { path: CONFIG_MAPS, status: 200, start: Buffer.alloc(0) },
    { path: `${CONFIG_MAPS}?limit=500`, status: 200, start: gzipSync('{}').subarray(0, 10), coding: 'gzip' },
    { path: `${CONFIG_MAPS}/a`, status: 200, start: Buffer.from('{"kind":') },
    { path: '/version', status: 503, start: Buffer.from('{') },
  ];
  const check = async ({ path, status, start, coding }) => {
    const live = await node.get(path);
    api.intercept(
      ({ url, fromHub }) => url === path && !fromHub,
      (exchange) => {
        if (!status) return;
        exchange.begin(status, { 'content-type': 'application/json', ...(coding && { 'content-encoding': coding }) });
        exchange.response.write(start);
      },
    );
    const reply = await node.get(path);
    expect([reply.object, isReplayed(reply)]).toEqual([live.object, true]);
  };
  await Promise.all(cases.map(check));
  await eventually(() => api.requests().every(({ open }) => !open));
  expect(hub.output).not.toContain('API server is down');
});
