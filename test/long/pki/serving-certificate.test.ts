import { execFile } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { link, open, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import type { AddressInfo } from 'node:net';
import { checkServerIdentity, connect, createServer } from 'node:tls';
import { afterEach, describe, expect, test, vi } from 'vitest';
import {
  loadServingCertificate,
  MAX_EARLIER_NAMES,
  type ServingCertificate,
} from '../../../src/pki/serving-certificate.js';
import { refusal, scratch } from '../../fast/pki/scratch.js';
import { createCa } from '../../support/pki.js';

// Root writes whatever the permissions say, so a bad disk is played by these two calls.
vi.mock('node:fs/promises', async (original) => {
  const real = await original<typeof import('node:fs/promises')>();
  return { ...real, open: vi.fn(real.open), link: vi.fn(real.link) };
});
vi.mock('node:child_process', async (original) => {
  const real = await original<typeof import('node:child_process')>();
  return { ...real, execFile: vi.fn(real.execFile) };
});
afterEach(() => void vi.resetAllMocks());
const failWrites = (code: string) => vi.mocked(open).mockRejectedValue(Object.assign(new Error(code), { code }));

const clusterCa = await createCa();

async function hub() {
  const disk = await scratch();
  const pki = (name: string) => disk.path(`root/pki/${name}`);
  const load = (names: string[] = [], files = {}) =>
    loadServingCertificate({ rootDir: disk.path('root'), names, log: disk.log, ...files });
  return { ...disk, pki, load, read: (name: string) => readFile(pki(name), 'utf8') };
}

/** Of `names`, those that a TLS client accepts the certificate for. */
async function trustedFor({ cert, key, ca }: ServingCertificate, names: string[]) {
  const server = createServer({ cert, key }, (socket) => socket.end()).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = connect({ host: '127.0.0.1', port: (server.address() as AddressInfo).port, ca });
  try {
    await once(client, 'secureConnect');
    const peer = client.getPeerCertificate();
    return names.filter((name) => checkServerIdentity(name, peer) === undefined);
  } finally {
    client.destroy();
    server.close();
  }
}

test('the first start stores a private CA and a certificate that is valid on any date', async () => {
  const { load, read, pki } = await hub();
  const serving = await load(['169.254.2.1', 'fd00:10:96::1', 'Edge-1', 'not a name']);
  const names = ['169.254.2.1', 'fd00:10:96::1', 'edge-1', 'localhost', '::1', 'kubernetes.default.svc'];
  expect(await trustedFor(serving, [...names, 'other', '127.0.0.9'])).toEqual(names);
  expect(serving).toMatchObject({
    ca: await read('ca.crt'),
    problem: undefined,
    expiresAtMs: Date.parse('9999-12-31T23:59:59Z'),
  });
  expect(new X509Certificate(serving.cert).subjectAltName).not.toContain('not a name');
  for (const pem of [serving.cert, await read('ca.crt')]) {
    const { validFrom, validTo } = new X509Certificate(pem);
    expect([validFrom, validTo]).toEqual(['Jan  1 00:00:00 1970 GMT', 'Dec 31 23:59:59 9999 GMT']);
  }
  expect(await read('ca.crt')).not.toContain('PRIVATE');
  expect((await readdir(pki(''))).sort()).toEqual(['ca.crt', 'ca.key', 'serving.pem']);
  const modes = await Promise.all(['', 'ca.key', 'serving.pem'].map(async (name) => (await stat(pki(name))).mode));
  expect(modes.map((mode) => mode & 0o777)).toEqual([0o700, 0o600, 0o600]);
});

test('an ordinary start signs and writes nothing, however its names are spelled', async () => {
  const { load } = await hub();
  const first = await load(['fd00::1', 'edge-1', '::ffff:127.0.0.2', '127.0.0.3']);
  expect(execFile).toHaveBeenCalled();
  vi.clearAllMocks();
  expect(await load(['[FD00:0::0001]', 'EDGE-1.', '::ffff:127.0.0.2'])).toEqual(first);
  expect(execFile).not.toHaveBeenCalled();
  expect(open).not.toHaveBeenCalled();
});

test('a new name keeps the CA and the earlier names, up to the limit', async () => {
  const { load } = await hub();
  const many = Array.from({ length: MAX_EARLIER_NAMES + 1 }, (_, index) => `host-${index}`);
  const first = await load(many);
  const second = await load(['127.0.0.2']);
  expect(second.ca).toBe(first.ca);
  expect(await trustedFor(second, ['127.0.0.2', ...many])).toEqual(['127.0.0.2', ...many.slice(0, -1)]);
});

test('the loser of a race to create the CA adopts that of the winner', async () => {
  const winner = await hub();
  const { ca } = await winner.load();
  const { load, read } = await hub();
  vi.mocked(link).mockImplementationOnce(async (draft, path) => {
    await writeFile(path, await winner.read('ca.key'));
    return link(draft, path);
  });
  const serving = await load();
  expect(serving).toMatchObject({ ca, problem: undefined });
  expect(await read('ca.crt')).toBe(ca);
  expect(await trustedFor(serving, ['localhost'])).toEqual(['localhost']);
});

describe('damage', () => {
  test('a damaged or foreign serving certificate is issued again', async () => {
    const { load, pki, read } = await hub();
    const { ca } = await load();
    const foreign = await clusterCa.server();
    for (const content of [(await read('serving.pem')).slice(0, 300), foreign.cert + foreign.key]) {
      await writeFile(pki('serving.pem'), content);
      const serving = await load();
      expect(serving).toMatchObject({ ca, problem: undefined, cert: expect.stringContaining('CERTIFICATE') });
      expect(await read('serving.pem')).toBe(serving.cert + serving.key);
      expect(await trustedFor(serving, ['kubernetes'])).toEqual(['kubernetes']);
    }
  });

  test("a lost or damaged ca.crt is restored, and another CA's is left alone", async () => {
    const { load, pki, read, log } = await hub();
    const first = await load();
    await rm(pki('ca.crt'));
    expect(await load()).toEqual(first);
    expect(await read('ca.crt')).toBe(first.ca);

    await writeFile(pki('ca.crt'), 'junk');
    expect(await load()).toEqual(first);
    expect(await read('ca.crt')).toBe(first.ca);
    expect(log.warn).toHaveBeenCalledWith({ file: pki('ca.crt') }, expect.stringContaining('restored'));

    await writeFile(pki('ca.crt'), clusterCa.cert);
    expect(await load()).toEqual({ ...first, problem: expect.stringContaining('not the certificate of ca.key') });
    expect(await read('ca.crt')).toBe(clusterCa.cert);
  });

  test('a damaged or lost ca.key is never replaced, and the trusted certificate is still served', async () => {
    const { load, pki, read } = await hub();
    const first = await load();
    await writeFile(pki('ca.key'), 'junk');
    expect(await load(['new'])).toEqual({ ...first, problem: expect.stringContaining('ca.key is damaged') });
    expect(await read('ca.key')).toBe('junk');

    await rm(pki('ca.key'));
    await rm(pki('serving.pem'));
    const temporary = await load();
    expect(temporary.problem).toMatch(/ca\.key cannot be read.*temporary CA/);
    expect(await trustedFor(temporary, ['localhost'])).toEqual(['localhost']);
    expect(await readdir(pki(''))).toEqual(['ca.crt']);
    expect(await read('ca.crt')).toBe(first.ca);
  });
});

describe('a disk that takes no writes', () => {
  test('still gets a new name signed by the stored CA', async () => {
    const { load } = await hub();
    const { ca } = await load();
    failWrites('ENOSPC');
    const serving = await load(['127.0.0.2']);
    expect(serving).toMatchObject({ ca, problem: expect.stringContaining('no space left') });
    expect(await trustedFor(serving, ['127.0.0.2'])).toEqual(['127.0.0.2']);
  });

  test('gets one temporary CA, which is stored once the disk recovers', async () => {
    const { load, read } = await hub();
    failWrites('EROFS');
    const first = await load();
    expect(first.problem).toMatch(/read-only file system.*temporary CA/);
    expect(await trustedFor({ ...(await load(['new'])), ca: first.ca }, ['new'])).toEqual(['new']);
    vi.mocked(open).mockReset();
    expect(await load()).toMatchObject({ ca: first.ca, problem: undefined });
    expect(await read('ca.crt')).toBe(first.ca);
  });
});

describe("the operator's certificate", () => {
  test("is served from two files or one, beside the hub's own CA", async () => {
    const { load, write, read } = await hub();
    const notAfter = new Date('2041-01-01T00:00:00Z');
    const { cert, key } = await clusterCa.server({ notAfter });
    const serving = await load([], { certFile: await write('crt', cert), keyFile: await write('key', key) });
    expect(serving).toEqual({ cert, key, ca: await read('ca.crt'), expiresAtMs: notAfter.getTime() });
    expect(await load([], { certFile: await write('both', cert + key) })).toEqual(serving);
  });

  test('is refused when unreadable, mismatched or only a key', async () => {
    const { load, write, path } = await hub();
    const certFile = await write('crt', (await clusterCa.server()).cert);
    const keyFile = await write('key', clusterCa.key);
    expect(await refusal(load([], { certFile: path('none') }))).toMatch(/--tls-cert-file .*none cannot be read/);
    expect(await refusal(load([], { certFile, keyFile }))).toMatch(/does not match/);
    expect(await refusal(load([], { certFile }))).toMatch(/private key/);
    expect(await refusal(load([], { keyFile }))).toMatch(/without --tls-cert-file/);
  });
});
