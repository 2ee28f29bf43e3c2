import { X509Certificate } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { pod } from '../../support/fake/objects.js';
import { createCa, writeKubeconfig } from '../../support/pki.js';
import { CONFIG_MAPS, isReplayed, PODS, useOwnRig, watchFrom } from './harness.js';

const DAY_MS = 86_400_000;
const days = (from, to) => ({
  notBefore: new Date(Date.now() + from * DAY_MS),
  notAfter: new Date(Date.now() + to * DAY_MS),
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
    [await (await createCa('other')).server(), 'unable to get local issuer'],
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
  expect((await late.get(PODS)).names).toEqual(['a', 'b']);
  expect((await hub.status()).servers[0]).toMatchObject({ state: 'down', cause: 'certificate' });
});
