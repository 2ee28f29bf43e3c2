import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, rename, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Level } from 'level';
import { expect, onTestFinished, test } from 'vitest';
import { Sealer } from '../../../dist/storage/sealing.js';
import { filesIn, PODS, scratch } from '../../fast/disk/scratch.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, secret } from '../../support/fake/objects.js';
import { startFakeApiServer } from '../../support/fake/server.js';
import { startLink } from '../../support/link.js';
import { writeKubeconfig } from '../../support/pki.js';
import { useRig } from '../../support/use-rig.js';

const AT = '/api/v1/namespaces/default';
const problemsOf = async (hub) => (await hub.status()).problems.join('\n');

test('Secrets and tokens are not on the disk in the clear, and come back after a reboot', async () => {
  const rig = await useRig();
  const { api, hub, node } = rig;
  // Protobuf holds these bytes as they are, and JSON in base64.
  const [hidden, plain] = [randomBytes(24).toString('hex'), randomBytes(24).toString('hex')];
  const base64 = Buffer.from(hidden).toString('base64');
  api.put(secret('s', { metadata: { annotations: { copy: hidden } }, data: { key: base64 } }));
  api.put(configMap('c', { data: { key: plain } }));
  await node.get(`${AT}/configmaps`);
  for (const accept of [ACCEPT.json, ACCEPT.protobuf, ACCEPT.metadata, ACCEPT.metadataList, ACCEPT.table]) {
    for (const path of ['secrets', 'secrets/s']) await node.get(`${AT}/${path}`, { accept });
  }
  const watch = await node.watch(`${AT}/secrets?watch=true&resourceVersion=${api.resourceVersion}`);
  await node.patch(`${AT}/secrets/s`, { data: { more: base64 } });
  await watch.next();
  const asked = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', spec: {} };
  const issue = async () => (await node.post(`${AT}/serviceaccounts/a/token`, asked)).object.status.token;
  const token = await issue();
  await rig.client({ token }).get(`${AT}/secrets`);
  await rig.offline();
  await hub.stop();

  // Row by row too, since LevelDB compresses its tables.
  const files = [...(await filesIn(hub.rootDir)).values()];
  const db = new Level(join(hub.rootDir, 'store/db'), { keyEncoding: 'buffer', valueEncoding: 'buffer' });
  const disk = Buffer.concat([...files, ...(await db.iterator().all()).flat()]);
  await db.close();
  const found = [plain, hidden, base64, token.split('.')[2]].map((text) => disk.includes(text));
  expect(found).toEqual([true, false, false, false]);
  const modeOf = async (path) => (await stat(join(hub.rootDir, path))).mode & 0o777;
  expect([await modeOf('pki/store.key'), await modeOf('store')]).toEqual([0o600, 0o700]);

  await rig.reboot({ abrupt: true });
  expect((await node.get(`${AT}/secrets/s`)).object.data).toEqual({ key: base64, more: base64 });
  expect(await issue()).toBe(token);
});

test('an encrypted value opens only with its own key and under its own name', () => {
  const [sealer, other] = [new Sealer(randomBytes(32)), new Sealer(randomBytes(32))];
  const sealed = sealer.seal('row', Buffer.from('value'), 'encrypted');
  expect(String(sealer.unseal('row', sealed))).toBe('value');
  expect([other.unseal('row', sealed), sealer.unseal('wor', sealed)]).toEqual([undefined, undefined]);
  expect(sealer.seal('row', Buffer.from('value'), 'encrypted')).not.toEqual(sealed);
});

test("with the operator's key missing, short or wrong, the hub proxies and waits for the right one", async () => {
  const keyFile = join(await scratch(), 'key');
  const key = randomBytes(32).toString('hex');
  await writeFile(keyFile, key);
  const rig = await useRig({ args: ['--encryption-key-file', keyFile], prepare: ({ api }) => api.put(secret('s')) });
  const { hub, node } = rig;
  await node.get(`${AT}/secrets`);
  await hub.stop();
  const stored = await filesIn(join(hub.rootDir, 'store'));

  await rig.reboot({ abrupt: true, whileDown: () => rename(keyFile, `${keyFile}.away`) });
  expect(await problemsOf(hub)).toContain(`cannot read the encryption key ${keyFile} (ENOENT)`);
  for (const [wrong, problem] of [
    ['short', 'too short'],
    [`${key}0`, 'another encryption key'],
  ]) {
    await writeFile(keyFile, wrong);
    await eventually(async () => expect(await problemsOf(hub)).toContain(problem));
  }
  expect((await node.get(`${AT}/secrets`)).names).toEqual(['s']);
  await rig.offline();
  expect((await node.get(`${AT}/secrets`)).status).toBe(503);
  expect(await filesIn(join(hub.rootDir, 'store'))).toEqual(stored);

  await writeFile(keyFile, `${key}\n`);
  await eventually(async () => expect((await node.get(`${AT}/secrets`)).names).toEqual(['s']));
  expect(existsSync(join(hub.rootDir, 'pki/store.key'))).toBe(false);
});

test("a newer format is left untouched, and its pod list is not trusted after the hub's return to it", async () => {
  const rig = await useRig({ prepare: ({ api }) => [pod('a'), configMap('c')].map((one) => api.put(one)) });
  const { api, hub, node } = rig;
  await node.get(PODS);
  await node.get(`${AT}/configmaps`);
  await hub.stop();
  const stamp = join(hub.rootDir, 'store/format.json');
  const own = await readFile(stamp);
  await writeFile(stamp, '{"format":3,"unheardOf":true}');
  const stored = await filesIn(join(hub.rootDir, 'store'));

  await rig.reboot({ abrupt: true });
  api.put(pod('b'));
  expect((await node.get(PODS)).names).toEqual(['a', 'b']);
  expect((await hub.admin('/v1/readyz')).status).toBe(200);
  await rig.offline();
  expect((await node.get(PODS)).object).toMatchObject({ code: 503, message: expect.stringContaining('format 3') });
  expect(await problemsOf(hub)).toContain('format 3');
  expect(await hub.stop()).toBe(0);
  expect(await filesIn(join(hub.rootDir, 'store'))).toEqual(stored);

  await rig.reboot({ abrupt: true, whileDown: () => writeFile(stamp, own) });
  expect((await node.get(`${AT}/configmaps`)).names).toEqual(['c']);
  expect((await node.get(PODS)).status).toBe(503);
});

/** A second cluster behind a link of its own, and a way to point a rig's hub at it. */
async function elsewhere(rig, options?) {
  const api = await startFakeApiServer(options);
  const link = await startLink(api.port);
  onTestFinished(() => link.close().then(() => api.close()));
  const keys = await api.ca.node('n1');
  const move = () => writeKubeconfig(rig.kubeconfig, { server: link.url, ca: api.ca.cert, ...keys });
  const online = (wanted) => eventually(async () => (await rig.hub.status()).online === wanted);
  return { api, link, move, online, node: rig.node.with(keys) };
}

test.each([
  { what: 'another CA', sameCa: false },
  { what: 'the same CA', sameCa: true },
])("another cluster's store is never served: $what", async ({ sameCa }) => {
  const rig = await useRig({ prepare: ({ api }) => [pod('old'), secret('old')].map((one) => api.put(one)) });
  const oldPod = rig.asPod('old');
  for (const client of [rig.node, oldPod]) for (const path of [PODS, `${AT}/secrets`]) await client.get(path);
  // Its versions are higher, so they give nothing away.
  const other = await elsewhere(rig, { ca: sameCa ? rig.api.ca : undefined, startVersion: 9000n });
  other.api.put(pod('new'));
  await other.link.set(sameCa ? 'up' : 'refuse');
  await rig.reboot({ whileDown: other.move });
  if (!sameCa) {
    expect([(await other.node.get(PODS)).status, (await oldPod.get(PODS)).status]).toEqual([503, 503]);
    expect(await problemsOf(rig.hub)).toContain("another cluster's");
    await other.link.up();
  }
  await rig.hub.logged({ msg: 'the API server belongs to another cluster; the cache starts again empty' });
  await eventually(async () => !(await rig.hub.status()).degraded);
  expect((await other.node.get(PODS)).names).toEqual(['new']);

  await other.link.set('refuse');
  await rig.reboot();
  expect((await other.node.get(PODS)).names).toEqual(['new']);
  for (const client of [other.node, oldPod]) expect((await client.get(`${AT}/secrets`)).status).toBe(503);
});

test('a new address and a new CA are the same cluster', async () => {
  const rig = await useRig({ prepare: ({ api }) => api.put(pod('a')) });
  await rig.node.get(PODS);
  const moved = await elsewhere(rig, { startVersion: 9000n });
  moved.api.put(rig.api.get('services', 'kubernetes'));
  await rig.reboot({ whileDown: moved.move });
  await moved.online(true);
  await eventually(async () => !(await rig.hub.status()).degraded);
  await moved.link.set('refuse');
  await rig.reboot();
  expect((await moved.node.get(PODS)).names).toEqual(['a']);

  // In the middle of a rotation, the bundle has both. No server needs to vouch for that.
  const ca = rig.api.ca.cert + moved.api.ca.cert;
  await rig.link.set('refuse');
  const whileDown = () => writeKubeconfig(rig.kubeconfig, { server: rig.link.url, ca, ...rig.nodeKeys });
  await rig.reboot({ abrupt: true, whileDown });
  expect((await rig.node.get(PODS)).names).toEqual(['a']);
});
