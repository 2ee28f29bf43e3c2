import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, secret, service } from '../../support/fake/objects.js';
import { type Link, startLink } from '../../support/link.js';
import { answered, CONFIG_MAPS, isReplayed, PODS, useOwnRig, watchFrom } from './harness.js';

const DEBUG = ['--log-level', 'debug'];

// Not concurrent: other hubs' starts would take the CPU while this one counts the silence.
test('when a fast link goes silent, reads come from the cache in 4 s, then at once', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { args: DEBUG, prepare: ({ api }) => api.put(pod('a')) });
  const watch = await rig.node.watch(watchFrom(PODS, await rig.node.get(PODS)));
  await rig.link.silent();
  const write = rig.node.post(CONFIG_MAPS, configMap('new'));
  const [first, firstMs] = await answered(rig, 'first', PODS);
  const { reason } = await eventually(async () => (await rig.hub.status()).servers.find((one) => one.reason) ?? false);
  const [later, laterMs] = await answered(rig, 'later', PODS);
  expect([first, later].map((reply) => [reply.names, isReplayed(reply)])).toEqual(Array(2).fill([['a'], true]));
  // Patience is three round trips and at least 2 s. A busy machine makes even loopback a slow link.
  const patienceMs = 1000 * Number(/no answer for (.+) s/.exec(reason)[1]);
  expect(firstMs - (patienceMs - 2000)).toBeLessThan(4500);
  expect(laterMs).toBeLessThan(1500);
  expect(await watch.ended).toBe('clean');
  expect((await write).status).toBe(503);
  expect((await write).object.message).toContain('may or may not have been made');
  expect((await write).headers['retry-after']).toBeUndefined();

  await rig.reboot({ abrupt: true });
  const [atBoot, bootMs] = await answered(rig, 'boot', PODS);
  expect(atBoot.names).toEqual(['a']);
  expect(bootMs).toBeLessThan(3000);
  await rig.online();
  expect(isReplayed(await rig.node.get(PODS))).toBe(false);
  expect(rig.api.requests(({ method }) => method === 'POST')).toEqual([]);
});

test.concurrent('a link of 3 s and 256 kbit/s is online, and its silence is found within 10 s', async (context) => {
  const { expect } = context;
  const prepare = ({ api, link }) => {
    link.slow({ rttMs: 3000, bitsPerSecond: 256_000 });
    for (let n = 0; n < 30; n++) api.put(configMap(`c${n}`, { data: { a: randomBytes(10_000).toString('base64') } }));
  };
  const rig = await useOwnRig(context, { args: DEBUG, prepare });
  const [list, listMs] = await answered(rig, 'long', CONFIG_MAPS);
  expect([list.names.length, isReplayed(list)]).toEqual([30, false]);
  expect(listMs).toBeGreaterThan(10_000);
  expect(rig.hub.output).not.toContain('API server is down');
  await rig.link.silent();
  const [replayed, replayedMs] = await answered(rig, 'silent', CONFIG_MAPS);
  expect([replayed.names.length, isReplayed(replayed)]).toEqual([30, true]);
  expect(replayedMs).toBeLessThan(10_000);
});

test.concurrent('a server that fails or stalls is stood in for, and its refusals are passed on', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, {
    args: ['--read-timeout', '2s'],
    prepare: ({ api }) => api.put(configMap('a')),
  });
  const { api, node } = rig;
  const once = (handler, path = CONFIG_MAPS) => {
    const remove = api.intercept(path, handler);
    return node.get(path).finally(remove);
  };
  await node.get(CONFIG_MAPS);
  const failures = [502, 503, 504].map((code) => (exchange) => exchange.fail(code));
  for (const handler of [...failures, (exchange) => exchange.abort(), () => {}]) {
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

test.concurrent('a flapping link causes no storm and no list, and loses no event', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { prepare: ({ api }) => api.put(pod('a')) });
  const { api, node } = rig;
  const follow = async (path, last) => {
    let version = (await node.get(`${path}&resourceVersion=0`)).object.metadata.resourceVersion;
    const seen = [];
    // The Client's own errors end the loop, so a watch that fails fails the test.
    const done = (async () => {
      while (!seen.includes(last)) {
        const watch = await node.watch(`${path}&watch=true&timeoutSeconds=2&resourceVersion=${version}`);
        expect([watch.status, await watch.ended]).toEqual([200, 'clean']);
        seen.push(...watch.events.map(({ object }) => object.metadata.name));
        version = watch.events.at(-1)?.object.metadata.resourceVersion ?? version;
      }
      return seen;
    })();
    done.catch(() => {});
    return { done };
  };
  const followers = [await follow(PODS, 'n3'), await follow('/api/v1/services?limit=500', 'n3')];
  await eventually(() => api.watches(({ resource }) => resource === 'services').length > 0);
  const before = api.log.length;
  for (let flap = 0; flap < 4; flap++) {
    await rig.offline('reset');
    const writes = Array.from({ length: 250 }, () => node.patch('/api/v1/namespaces/default/pods/a/status', {}));
    expect(new Set((await Promise.all(writes)).map(({ status }) => status))).toEqual(new Set([503]));
    api.put(pod(`n${flap}`));
    api.put(service(`n${flap}`));
    await rig.online();
  }
  for (const { done } of followers) expect(await done).toEqual(['n0', 'n1', 'n2', 'n3']);
  const since = api.log.slice(before);
  expect(since.filter(({ verb, name }) => verb === 'patch' || (verb === 'list' && name !== 'kubernetes'))).toEqual([]);
  expect(since.length).toBeLessThan(4 * 12);
});

test.concurrent('seconds of link, with 401s and 403s, take away nothing that a boot needs', async (context) => {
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
  const args = ['--lb-mode', 'priority'];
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

test.concurrent('a reply that stops before the client has had any of it is stood in for', async (context) => {
  const { expect } = context;
  const args = ['--read-timeout', '1s'];
  const { api, node } = await useOwnRig(context, { args, prepare: ({ api }) => api.put(configMap('a')) });
  const cases = [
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
        exchange.begin(status, { 'content-type': 'application/json', ...(coding && { 'content-encoding': coding }) });
        exchange.response.write(start);
      },
    );
    const reply = await node.get(path, { signal: AbortSignal.timeout(15_000) });
    expect([reply.object, isReplayed(reply)]).toEqual([live.object, true]);
  };
  await Promise.all(cases.map(check));
  await eventually(() => api.requests().every(({ open }) => !open));
});

test.concurrent('a reply that keeps coming is waited for, however long it takes', async (context) => {
  const args = ['--read-timeout', '3s'];
  const { api, node } = await useOwnRig(context, { args, prepare: ({ api }) => api.put(configMap('a')) });
  const { text } = await node.get(`${CONFIG_MAPS}/a`);
  api.intercept(`${CONFIG_MAPS}/a`, async (exchange) => {
    exchange.begin(200, { 'content-type': 'application/json' });
    for (let gap = 0; gap < 16; gap++) await sleep(250, exchange.response.write(' '));
    exchange.response.end(text);
  });
  const reply = await node.get(`${CONFIG_MAPS}/a`);
  context.expect([reply.text.trim(), isReplayed(reply)]).toEqual([text.trim(), false]);
});
