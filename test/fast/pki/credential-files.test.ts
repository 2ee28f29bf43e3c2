import { rename, rm, stat, symlink } from 'node:fs/promises';
import { afterEach, expect, test, vi } from 'vitest';
import { createCa } from '../../support/pki.js';
import { kubeconfig, scratch } from './scratch.js';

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
