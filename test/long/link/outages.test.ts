import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { test } from 'vitest';
import { CONFIG_MAPS, isReplayed, PATIENT, PODS, useOwnRig, watchFrom } from '../../fast/link/harness.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, service } from '../../support/fake/objects.js';
import { preloading } from './preload.js';

/** A hub that logs how long each answer took, by a clock that leaves out the time in which it could not run. */
const TIMED = { args: ['--log-level', 'debug'], env: preloading('running-clock.cjs') };

/** A read by the node from a `TIMED` hub, and how long it took. */
async function answered({ node, hub }, client: string, path: string) {
  const reply = await node.get(path, { headers: { 'user-agent': client } });
  return [reply, await eventually(() => hub.logs.find((record) => record.client === client).ms)];
}

test.concurrent('when a fast link goes silent, reads come from the cache in 4 s, then at once', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { ...TIMED, prepare: ({ api }) => api.put(pod('a')) });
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
  // With no read timeout, only finding the silence can bring an answer from the cache.
  const rig = await useOwnRig(context, { args: ['--read-timeout', '1h'], prepare });
  const startedMs = performance.now();
  const list = await rig.node.get(CONFIG_MAPS);
  expect([list.names.length, isReplayed(list)]).toEqual([30, false]);
  // The list has outlasted every timeout of the hub. A busy machine can only make it longer.
  expect(performance.now() - startedMs).toBeGreaterThan(10_000);
  expect(rig.hub.output).not.toContain('API server is down');
  await rig.link.silent();
  const replayed = await rig.node.get(CONFIG_MAPS);
  expect([replayed.names.length, isReplayed(replayed)]).toEqual([30, true]);
  // The probe is sent after 1 s. test/fast/link/silence.test.ts counts the 9 s that the two waits add up to.
  expect((await rig.hub.status()).servers[0].reason).toBe('no answer for 8.0 s');
});

test.concurrent('a health check that is queued behind 30 s of lists does not take the link down', async (context) => {
  // A server may send the lists one after another, and the cache must not answer for those that wait.
  const { api, link, node, hub } = await useOwnRig(context, { args: [...PATIENT, '--read-timeout=5m'] });
  await node.get(CONFIG_MAPS);
  for (let n = 0; n < 25; n++) api.put(configMap(`c${n}`, { data: { a: randomBytes(10_000).toString('base64') } }));
  link.slow({ bitsPerSecond: 256_000 });
  // A 503 makes the hub check the server's health. The server answers that check after it has sent the lists.
  const checks = [];
  api.intercept(
    ({ path }) => path === '/livez',
    (_, proceed) => checks.push(proceed),
    { times: 1 },
  );
  api.intercept('/apis/metrics.k8s.io/v1beta1', (exchange) => exchange.fail(503));
  await node.get('/apis/metrics.k8s.io/v1beta1');
  await eventually(() => checks.length === 1);
  const paths = [1, 2, 3, 4].map((n) => `${CONFIG_MAPS}?labelSelector=!absent${n}`);
  const lists = Promise.all(paths.map((path) => node.get(path)));
  await eventually(() => paths.every((path) => api.requests(({ url, open }) => url === path && !open).length > 0), {
    timeoutMs: 120_000,
  });
  checks[0]();
  context
    .expect(
      (await lists).map((list) => [list.names.length, isReplayed(list)]),
      hub.output,
    )
    .toEqual(Array(4).fill([25, false]));
  context.expect(hub.output).not.toContain('API server is down');
});

test.concurrent('a flapping link causes no storm and no list, and loses no event', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { args: PATIENT, prepare: ({ api }) => api.put(pod('a')) });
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

test.concurrent('a reply that keeps coming is waited for, however long it takes', async (context) => {
  const { api, node } = await useOwnRig(context, {
    ...TIMED,
    args: PATIENT,
    prepare: ({ api }) => api.put(configMap('a')),
  });
  const { text } = await node.get(`${CONFIG_MAPS}/a`);
  api.intercept(`${CONFIG_MAPS}/a`, async (exchange) => {
    exchange.begin(200, { 'content-type': 'application/json' });
    // This takes 12 s, and the read timeout is 8 s.
    for (let gap = 0; gap < 48; gap++) await sleep(250, exchange.response.write(' '));
    exchange.response.end(text);
  });
  const reply = await node.get(`${CONFIG_MAPS}/a`);
  context.expect([reply.text.trim(), isReplayed(reply)]).toEqual([text.trim(), false]);
});
