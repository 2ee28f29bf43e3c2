import { readFile, rename, rm, stat, symlink } from 'node:fs/promises';
import { dirname } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { caKeyIds } from '../../../src/pki/pem.js';
import { createCa, type KeyPair } from '../../support/pki.js';
import { base64, kubeconfig, scratch } from './scratch.js';

vi.mock('node:fs/promises', async (original) => {
  const real = await original<typeof import('node:fs/promises')>();
  return { ...real, stat: vi.fn(real.stat) };
});
afterEach(() => void vi.useRealTimers());

const ca = await createCa();
const nextCa = await createCa('next');
const first = await ca.node('edge-1');
const second = await ca.node('edge-1');
const cluster = { 'certificate-authority': 'ca.crt' };
const user = { 'client-certificate': 'current.pem', 'client-key': 'current.pem' };

async function start(fields: object = user, pem: string | null = first.cert + first.key) {
  const disk = await scratch();
  await disk.write('ca.crt', ca.cert + nextCa.cert);
  if (pem !== null) await disk.write('current.pem', pem);
  const files = await disk.open(kubeconfig(cluster, fields));
  const changed = vi.fn();
  files.onChange(changed);
  return { ...disk, files, changed };
}

test("notices by itself when kubelet swaps the certificate's symlink", async () => {
  const { files, changed, write, path } = await start();
  await symlink(await write('next.pem', second.cert + second.key), path('link'));
  await rename(path('link'), path('current.pem'));
  await expect.poll(() => files.current.certificate?.cert, { timeout: 30_000 }).toBe(second.cert);
  expect(changed).toHaveBeenCalledTimes(1);
});

test('starts before kubelet has written its certificate, and takes it when it comes', async () => {
  const { files, write, changed } = await start(user, null);
  expect(files.current.certificate).toBeUndefined();
  expect(files.problem).toMatch(/current\.pem cannot be read \(no such file\)/);
  await write('current.pem', first.cert + first.key);
  await files.refresh();
  expect(files.current.certificate?.nodeName).toBe('edge-1');
  expect(files.problem).toBeUndefined();
  expect(changed).toHaveBeenCalledTimes(1);
});

test('keeps the old certificate wherever the writing of the new one stops', async () => {
  const { files, write, changed } = await start();
  const before = files.current;
  const whole = (second.cert + second.key).trimEnd();
  for (let length = 0; length < whole.length; length += 13) {
    await write('current.pem', whole.slice(0, length));
    await files.refresh();
    expect(files.current).toBe(before);
    expect(files.problem).toContain('current.pem');
  }
  expect(changed).not.toHaveBeenCalled();
  await write('current.pem', whole);
  await files.refresh();
  expect(files.current.certificate).toMatchObject(second);
});

test.for<[string, string, string | null, RegExp]>([
  ['a mismatched key', 'current.pem', second.cert + first.key, /does not match/],
  ['a cut chain', 'current.pem', second.key + second.cert + ca.cert.slice(0, 99), /cut short/],
  ['a removed certificate', 'current.pem', null, /no such file/],
  ['an empty CA file', 'ca.crt', '', /holds no PEM certificate/],
  ['a cut CA bundle', 'ca.crt', ca.cert + nextCa.cert.slice(0, 99), /cut short/],
  ['a broken kubeconfig', 'kubelet.conf', 'clusters: [', /not valid YAML/],
  ['a removed kubeconfig', 'kubelet.conf', null, /no such file/],
])('%s leaves the last good credential in use, and is logged once', async ([, name, content, problem]) => {
  const { files, write, path, log, changed } = await start();
  const before = files.current;
  await rename(path(name), path('saved'));
  if (content !== null) await write(name, content);
  await files.refresh();
  await files.refresh();
  expect(files.current).toBe(before);
  expect(files.problem).toMatch(problem);
  expect(log.warn).toHaveBeenCalledTimes(1);

  await rename(path('saved'), path(name));
  await files.refresh();
  expect(files.problem).toBeUndefined();
  expect(changed).not.toHaveBeenCalled();
});

test('follows a token file from absent to rotated, and never drops the token', async () => {
  const { files, write, path } = await start({ tokenFile: 'token' });
  const seen = [files.current.token];
  for (const content of ['one\n', '', 'two', null]) {
    await (content === null ? rm(path('token')) : write('token', content));
    await files.refresh();
    seen.push(files.current.token);
  }
  expect(seen).toEqual([undefined, 'one', 'one', 'two', 'two']);
});

test('a token file that never appears does not block the rotation of a certificate', async () => {
  const { files, write } = await start({ ...user, tokenFile: 'token' });
  await write('current.pem', second.cert + second.key);
  await files.refresh();
  expect(files.current.certificate).toMatchObject(second);
  expect(files.problem).toContain('tokenFile');
});

test("never pairs the old cluster's credential with a new cluster's server", async () => {
  const { files, write } = await start();
  const before = files.current;
  await write('kubelet.conf', kubeconfig({ ...cluster, server: 'https://localhost:7443' }, { tokenFile: 'new' }));
  await files.refresh();
  expect(files.current).toBe(before);
  await write('new', 'fresh');
  await files.refresh();
  expect(files.current).toEqual({ server: 'https://localhost:7443', ca: before.ca, token: 'fresh' });
});

test('a listener that throws stops neither the others nor the refresh', async () => {
  const { files, write } = await start();
  const later = vi.fn();
  files.onChange(() => {
    throw new Error('broken listener');
  });
  files.onChange(later);
  await write('current.pem', second.cert + second.key);
  await files.refresh();
  expect(later).toHaveBeenCalledTimes(1);
  expect(files.problem).toBeUndefined();
});

test('a stalled disk is given one read at a time, and a closed reader gives it none', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  const { files, write, path } = await start();
  const stats = await stat(path('kubelet.conf'));
  let release = () => {};
  vi.mocked(stat)
    .mockClear()
    .mockImplementationOnce(
      () =>
        new Promise((resolve) => {
          release = () => resolve(stats);
        }),
    );
  await vi.advanceTimersByTimeAsync(60_000);
  await write('current.pem', second.cert + second.key);
  const refreshed = Promise.all([files.refresh(), files.refresh()]);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(stat).toHaveBeenCalledTimes(1);
  release();
  await refreshed;
  expect(files.current.certificate).toMatchObject(second);

  files.close();
  vi.mocked(stat).mockClear();
  await vi.advanceTimersByTimeAsync(60_000);
  expect(stat).not.toHaveBeenCalled();
});

const days = (from: number, to: number) => ({
  notBefore: new Date(Date.now() + from * 86_400_000),
  notAfter: new Date(Date.now() + to * 86_400_000),
});

test.for<[string, KeyPair, boolean]>([
  ['is later, though it ends sooner', await ca.node('edge-1', days(-5, 5)), true],
  ['is left from an earlier cluster', await nextCa.node('edge-1', days(-20, 900)), false],
  ['has expired', await ca.node('edge-1', days(-5, -1)), false],
  ["is another user's", await ca.node('edge-2'), false],
  ['is half written', { cert: second.cert, key: '' }, false],
])("a kubeconfig embeds a certificate, and kubelet's own %s", async ([, rotated, used]) => {
  const { open, write } = await scratch();
  const own = await ca.node('edge-1', days(-10, 100));
  await write('ca.crt', ca.cert);
  const embedded = { 'client-certificate-data': base64(own.cert), 'client-key-data': base64(own.key) };
  const rotatedPair = await write('kubelet-client-current.pem', rotated.cert + rotated.key);
  const files = await open(kubeconfig(cluster, embedded), undefined, { certDir: dirname(rotatedPair) });
  expect([files.current.certificate.cert, files.problem]).toEqual([(used ? rotated : own).cert, undefined]);
});

test("kubelet's token is made once, made again if it is damaged, and missed if it cannot be stored", async () => {
  const { open, write, path } = await scratch();
  await write('ca.crt', ca.cert);
  const config = kubeconfig(cluster, { username: 'me', password: 'secret' });
  const openWith = (file: string) => open(config, undefined, { kubeletToken: path(file) });
  const files = await openWith('pki/token');
  expect((await openWith('pki/token')).current.kubeletToken).toBe(files.current.kubeletToken);
  await write('pki/token', 'holdfast-0');
  await files.refresh();
  expect(await readFile(path('pki/token'), 'utf8')).toBe(`${files.current.kubeletToken}\n`);
  expect([files.current.kubeletToken.length, (await stat(path('pki/token'))).mode & 0o777]).toEqual([73, 0o600]);
  expect((await openWith('ca.crt/token')).problem).toMatch(/cannot store kubelet's token/);
});

test('an ML-DSA key loads from Node.js 24 on, and before that the error says why not', async () => {
  const pem = await readFile(new URL('../../fixtures/ml-dsa.pem', import.meta.url), 'utf8');
  const { files, write } = await start(user, pem);
  if (Number.parseInt(process.versions.node, 10) >= 24) expect(files.current.certificate.nodeName).toBe('edge-1');
  else expect(files.problem).toMatch(/Node\.js v\S+ cannot load an ML-DSA key; run the hub from its tarball/);
  // As one CA among others, it stops nothing.
  await write('current.pem', first.cert + first.key);
  await write('ca.crt', pem + ca.cert);
  await files.refresh();
  expect([caKeyIds(files.current.ca).length, files.problem]).toEqual([2, undefined]);
});
