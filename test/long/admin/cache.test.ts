import { readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Level } from 'level';
import { expect, test, vi } from 'vitest';
import { cache, follow, named, obstacles, startKubelet, tokenRequest } from '../../fast/admin/operator.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, node, pod, secret } from '../../support/fake/objects.js';
import { runHoldfast } from '../../support/hub.js';
import { useRig } from '../../support/use-rig.js';

// Each test runs a dozen commands, which on a busy machine take seconds apiece.
vi.setConfig({ testTimeout: 180_000 });

async function filesIn(folder: string) {
  const names = await readdir(folder);
  return Promise.all(names.map(async (name) => [name, await readFile(join(folder, name), 'utf8')]));
}

test('ls, get and purge work on a running hub, and show no Secret', async () => {
  const rig = await useRig();
  const { api, hub, node: kubelet } = rig;
  const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': 'hunter2' };
  api.put(secret('password', { metadata: { annotations }, data: { key: btoa('hunter2') } }));
  for (const namespace of ['a', 'b'])
    api.put(configMap(`${namespace}/settings`, { data: { key: `${namespace}\u009b` } }));
  const web = api.put(pod('web'));
  await kubelet.get(named('secrets', 'password'));
  await follow(kubelet, '/api/v1/configmaps?fieldSelector=metadata.name%3Dsettings');
  await kubelet.get('/api/v1/namespaces/default/pods/web', { accept: ACCEPT.protobuf });
  await tokenRequest(kubelet, web);

  const [all, objects, json, twice, protobuf, hidden, hiddenRaw, token] = await Promise.all([
    cache(hub, 'ls'),
    cache(hub, 'ls', 'configmaps', '-o', 'json'),
    cache(hub, 'get', 'configmaps', 'settings', '-n', 'b'),
    cache(hub, 'get', 'configmaps', 'settings'),
    cache(hub, 'get', 'pods', 'web'),
    cache(hub, 'get', 'secrets', 'password'),
    cache(hub, 'get', 'secrets', 'password', '--raw'),
    cache(hub, 'get', 'serviceaccounts', 'default'),
  ]);
  expect(all.stdout).toMatch(/^secrets +default +metadata.name=password +list +json +1 +\d+ B +\d+s +node:/m);
  expect(all.stdout).toMatch(/^serviceaccounts +default +default +token /m);
  expect(JSON.parse(objects.stdout).map(({ namespace }) => namespace)).toEqual(['a', 'b']);
  expect(JSON.parse(json.stdout)).toEqual(api.get('configmaps', 'b/settings'));
  expect(json.stdout).not.toContain('\u009b');
  expect([twice.code, twice.stderr]).toEqual([1, expect.stringContaining('configmaps -n a, configmaps -n b')]);
  expect([JSON.parse(protobuf.stdout).kind, protobuf.stderr]).toEqual(['Pod', expect.stringContaining('--raw')]);
  const { resourceVersion } = api.get('secrets', 'password').metadata;
  const metadata = { name: 'password', namespace: 'default', resourceVersion };
  expect(JSON.parse(hidden.stdout)).toEqual({ apiVersion: 'v1', kind: 'Secret', metadata });
  expect([hiddenRaw.code, hiddenRaw.stdout, token.code, token.stdout]).toEqual([1, '', 1, '']);

  const run = await stat(join(hub.rootDir, 'run'));
  expect([run.mode & 0o777, run.uid]).toEqual([0o700, process.getuid()]);
  for (const method of ['GET', 'POST']) {
    for (const path of ['/ls', '/purge']) expect((await hub.admin(path, { method })).status).toBe(404);
  }

  const pki = await filesIn(join(hub.rootDir, 'pki'));
  await rig.offline();
  expect(await cache(hub, 'purge')).toMatchObject({ code: 1, stderr: expect.stringContaining('--force') });
  expect((await kubelet.get(named('secrets', 'password'))).status).toBe(200);
  expect((await cache(hub, 'purge', '--force')).code).toBe(0);
  expect((await kubelet.get(named('secrets', 'password'))).status).toBe(503);
  expect(await filesIn(join(hub.rootDir, 'pki'))).toEqual(pki);

  // Under a running kubelet, what it watches fills again.
  await rig.online();
  api.put(node('n1'));
  await startKubelet(kubelet);
  expect((await cache(hub, 'purge')).code).toBe(0);
  await eventually(async () => expect(await obstacles(hub)).toEqual(['NodeNotCached']));
});

test("they work on a stopped hub's directory, damaged or with its key lost", async () => {
  const rig = await useRig();
  const { api, hub } = rig;
  api.put(configMap('kept', { data: { key: 'value' } }));
  api.put(secret('spoilt'));
  const sent = await rig.node.get('/api/v1/namespaces/default/configmaps/kept');
  await rig.node.get(named('secrets', 'spoilt'));
  await hub.stop();

  const raw = await cache(hub, 'get', 'configmaps', 'kept', '--raw');
  expect(raw.stdout.trim()).toBe(sent.body.toString().trim());
  const database = new Level(join(hub.rootDir, 'store/db'));
  const [row] = (await database.keys().all()).filter((key) => /^object\/.*\/spoilt\//.test(key));
  await database.put(row, 'not what was written');
  expect(await cache(hub, 'purge')).toMatchObject({ code: 1, stderr: expect.stringContaining('a process holds') });
  await database.close();
  const damaged = await cache(hub, 'verify');
  expect([damaged.code, damaged.stdout]).toEqual([
    2,
    expect.stringMatching(/^secrets +default +metadata.name=spoilt/m),
  ]);
  expect(damaged.stdout).not.toContain('kept');
  expect(await cache(hub, 'verify')).toMatchObject({ code: 0, stdout: expect.stringContaining('No damage') });

  await writeFile(join(hub.rootDir, 'pki/store.key'), 'another key'.repeat(4));
  const pki = await filesIn(join(hub.rootDir, 'pki'));
  expect(await cache(hub, 'ls')).toMatchObject({ code: 1, stderr: expect.stringContaining('another encryption key') });
  await database.open();
  await database.put('outbox/write', 'waiting');
  await database.close();
  expect(await cache(hub, 'purge')).toMatchObject({ code: 1, stderr: expect.stringContaining('the outbox holds') });
  expect((await cache(hub, 'purge', '--force')).code).toBe(0);
  expect(await filesIn(join(hub.rootDir, 'pki'))).toEqual(pki);
  await hub.start();
  expect((await hub.status()).problems).toEqual([]);

  await rm(join(hub.rootDir, 'run'), { recursive: true });
  await eventually(() => obstacles(hub), { what: 'the socket to be made again' });
  const nowhere = await runHoldfast(['cache', 'ls', '--root-dir', join(rig.dir, 'nowhere')]);
  expect(nowhere).toMatchObject({ code: 1, stderr: expect.stringContaining('there is no cache in') });
  expect(await readdir(rig.dir)).not.toContain('nowhere');
});
