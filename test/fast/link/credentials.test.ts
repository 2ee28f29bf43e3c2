import { X509Certificate } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { createCa, writeKubeconfig } from '../../support/pki.js';
import { CONFIG_MAPS, isReplayed, PODS, useOwnRig, watchFrom } from './harness.js';

const DAY_MS = 86_400_000;
const days = (from, to) => ({
  notBefore: new Date(Date.now() + from * DAY_MS),
  notAfter: new Date(Date.now() + to * DAY_MS),
});
const clockAt = (date) => ({
  CLOCK_START: date,
  NODE_OPTIONS: `--require ${JSON.stringify(fileURLToPath(new URL('shifted-clock.cjs', import.meta.url)))}`,
});

test.concurrent('with the clock at 1970 or years ahead, the cache is served and kept', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { prepare: ({ api }) => api.put(configMap('a')) });
  const [app, visitor] = [rig.asPod('app'), rig.client({ token: rig.api.auth.issueToken('visitor') })];
  await rig.node.get(PODS);
  for (const client of [app, visitor]) await client.get(CONFIG_MAPS);
  await rig.offline();
  const { cache } = await rig.hub.status();
  // The token of no pod here is good until it expires, and again once the clock is put right.
  for (const [date, visitorGets] of [
    ['2099-01-01', 401],
    ['1970-01-01', 200],
  ]) {
    await rig.reboot({ env: clockAt(date) });
    const pods = await rig.node.get(PODS);
    expect(pods.names).toEqual(['app']);
    expect(Number(pods.headers.age) > 1e9).toBe(date === '2099-01-01');
    expect(pods.headers.age).toMatch(/^\d+$/);
    expect((await app.get(CONFIG_MAPS)).names).toEqual(['a']);
    expect((await visitor.get(CONFIG_MAPS)).status).toBe(visitorGets);
  }
  // Upkeep runs every second.
  await sleep(1500);
  expect(await rig.hub.status()).toMatchObject({ cache, degraded: false });
});

test.concurrent('a server whose certificate does not hold is sent nothing, and the cause is named', async (context) => {
  const { expect } = context;
  const rig = await useOwnRig(context, { args: ['--max-reconnect-interval', '500ms'] });
  const { api } = rig;
  const app = rig.asPod('app');
  await app.get(PODS);
  await rig.offline();
  const requests = api.log.length;
  for (const [serving, reason] of [
    [await api.ca.server(days(1, 2)), 'not yet valid'],
    [await api.ca.server(days(-2, -1)), 'has expired'],
    [await api.ca.server({ hosts: ['elsewhere'] }), 'does not match'],
    [await (await createCa('other')).server(), 'unable to verify'],
  ]) {
    api.listener.setCertificate(serving);
    await rig.link.up();
    await eventually(async () => expect((await rig.hub.status()).servers[0].reason).toContain(reason));
    expect((await app.get(PODS)).names).toEqual(['app']);
    expect((await app.get(CONFIG_MAPS)).object.message).toContain(reason);
  }
  expect(api.log.length).toBe(requests);
  api.listener.setCertificate(await api.ca.server());
  await rig.online();
  expect(isReplayed(await app.get(PODS))).toBe(false);
});

test.concurrent("the node's certificate: not there, there, half written, rotated and expired", async (context) => {
  const { expect } = context;
  const prepare = ({ api, link, dir, kubeconfig }) => {
    api.put(pod('a'));
    const file = join(dir, 'current.pem');
    return writeKubeconfig(kubeconfig, { server: link.url, ca: api.ca.cert, certFile: file, keyFile: file });
  };
  const rig = await useOwnRig(context, { prepare });
  const { api, node, nodeKeys, hub } = rig;
  const install = (text) => writeFile(join(rig.dir, 'current.pem'), text);
  const serialSeenFor = async (client) => {
    expect((await client.get(PODS)).names).toContain('a');
    return api.requests(PODS).at(-1).certificate.serialNumber;
  };
  const serialOf = ({ cert }) => new X509Certificate(cert).serialNumber;

  expect((await node.get(PODS)).object).toMatchObject({ code: 503, message: expect.stringContaining('no credential') });
  expect((await rig.asPod('a').get(PODS)).names).toEqual(['a']);
  await install(nodeKeys.cert + nodeKeys.key);
  expect(await serialSeenFor(node)).toBe(serialOf(nodeKeys));
  const watch = await node.watch(watchFrom(PODS, await node.get(PODS)));

  const next = await api.ca.node('n1');
  await install(next.cert + next.key.slice(0, 80));
  await eventually(async () => (await hub.status()).degraded);
  expect(await serialSeenFor(node)).toBe(serialOf(nodeKeys));
  await install(next.cert + next.key);
  await eventually(async () => expect(await serialSeenFor(node.with(next))).toBe(serialOf(next)), { intervalMs: 250 });
  expect(await serialSeenFor(node)).toBe(serialOf(next));
  api.put(pod('b'));
  expect((await watch.next()).object.metadata.name).toBe('b');

  const expired = await api.ca.node('n1', days(-2, -1));
  expect((await node.with(expired).get(PODS)).status).toBe(401);
  await install(expired.cert + expired.key);
  const late = node.with(expired);
  expect((await late.get(PODS)).status).toBe(401);
  expect(api.requests(PODS).at(-1).certificate.serialNumber).toBe(serialOf(expired));
  await rig.offline();
  expect((await late.get(PODS)).names).toEqual(['a', 'b']);
});
