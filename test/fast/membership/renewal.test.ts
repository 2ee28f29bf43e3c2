import 'reflect-metadata';
import { createPrivateKey, webcrypto } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { lstat, mkdir, mkdtemp, readdir, rm, stat, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as x509 from '@peculiar/x509';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Renewal } from '../../../src/membership/renewal.js';
import { CredentialFiles } from '../../../src/pki/credential-files.js';
import { publicPemOf } from '../../../src/pki/pem.js';
import { createCa, writeKubeconfig } from '../../support/pki.js';

// A real request costs a process, and the node tier sends those. The signer below needs only the public key.
vi.mock('../../../src/pki/issuer.js', () => ({ signingRequest: async (key) => publicPemOf(key) }));

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
// The server's date. This machine's own is decades away from it.
const START = Date.parse('2100-01-01');
const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const ca = await createCa();
const pkcs8 = createPrivateKey(ca.key).export({ type: 'pkcs8', format: 'der' });
const signingKey = await webcrypto.subtle.importKey('pkcs8', pkcs8, ALGORITHM, false, ['sign']);
const log = { info() {}, warn() {} };

/** A node whose time passes at once, and a stand-in for the cluster's approver, signer and cleaner. */
async function simulate({ lifeMs = 365 * DAY, ageMs = 0, organizations = ['system:nodes'], ...rules } = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-renewal-'));
  onTestFinished(() => rm(dir, { recursive: true }));
  const link = join(dir, 'kubelet-client-current.pem');
  const validity = { notBefore: new Date(START - ageMs - 5 * MINUTE), notAfter: new Date(START - ageMs + lifeMs) };
  const first = await ca.client({ commonName: 'system:node:n1', organizations, ...validity });
  await writeFile(join(dir, 'first.pem'), first.cert + first.key);
  await symlink('first.pem', link);
  const files = { server: 'https://api.invalid', ca: ca.cert, certFile: link, keyFile: link };
  const credentials = await CredentialFiles.open(await writeKubeconfig(join(dir, 'conf'), files), log, {
    certDir: dir,
  });
  credentials.close();

  const cluster = { backdateMs: 5 * MINUTE, caEndMs: Infinity, answer: 'sign', api: 'v1', name: 'n1', ...rules };
  const requests = [];
  let nowMs = START;
  let timer = { atMs: Infinity, task: async () => {} };
  const statusFor = async ({ spec }) => {
    if (cluster.answer === 'wait') return {};
    if (cluster.answer === 'deny') return { conditions: [{ type: 'Denied', message: 'not today' }] };
    const made = await x509.X509CertificateGenerator.create({
      subject: `O=system:nodes, CN=system:node:${cluster.name}`,
      publicKey: new x509.PublicKey(atob(spec.request)),
      notBefore: new Date(nowMs - cluster.backdateMs),
      notAfter: new Date(Math.min(nowMs + lifeMs, cluster.caEndMs)),
      signingKey,
      signingAlgorithm: ALGORITHM,
    });
    return { certificate: btoa(made.toString('pem')) };
  };
  const answer = async (url, body) => {
    if (url === '/version') return { status: 200 };
    if (!url.includes(`/${cluster.api}/`)) return { status: 404 };
    if (body) requests.push({ ...body, atMs: nowMs });
    if (body) return { status: 201, body };
    const keptMs = cluster.answer === 'wait' ? DAY : 60 * MINUTE;
    const found = requests.findLast(({ metadata, atMs }) => url.endsWith(metadata.name) && nowMs < atMs + keptMs);
    return found ? { status: 200, body: { status: await statusFor(found) } } : { status: 404 };
  };
  const call = async (_, url, body) => ({ ...(await answer(url, body)), date: new Date(nowMs).toUTCString() });
  const after = (ms, task) => {
    timer = { atMs: nowMs + ms, task };
    return () => {};
  };
  const node = {
    ...{ dir, link, cluster, requests },
    leastLeftMs: Infinity,
    restart(enabled = true) {
      const upstream = Object.assign(new EventEmitter(), { online: true, call });
      node.renewal = new Renewal({ credentials, upstream, log, enabled, clock: { now: () => nowMs, after } });
      node.renewal.start();
    },
    async live(ms) {
      const endMs = nowMs + ms;
      while (timer.atMs <= endMs) {
        nowMs = timer.atMs;
        node.leastLeftMs = Math.min(node.leastLeftMs, node.renewal.report.untilMs - nowMs);
        await timer.task();
      }
      nowMs = endMs;
    },
  };
  node.restart();
  return node;
}

test("by the server's clock, over 300 days of a year's certificate are always left", async () => {
  const node = await simulate();
  await node.live(365 * DAY);
  expect(node.leastLeftMs).toBeGreaterThan(309 * DAY);
  expect([6, 7, 8]).toContain(node.requests.length);
  expect(new Set(node.requests.map(({ spec }) => spec.request)).size).toBe(node.requests.length);
  // kubelet refuses to rotate behind anything but a link.
  expect([(await lstat(node.link)).isSymbolicLink(), (await stat(node.link)).mode & 0o777]).toEqual([true, 0o600]);
  expect((await readdir(node.dir)).filter((name) => /holdfast.*\.pem/.test(name))).toHaveLength(1);
});

test('the shortest certificate that Kubernetes signs is renewed in time, also by a server before 1.19', async () => {
  const node = await simulate({ lifeMs: 10 * MINUTE, api: 'v1beta1' });
  await node.live(32 * MINUTE);
  expect([node.requests.length, node.leastLeftMs > 4 * MINUTE]).toEqual([6, true]);
});

test('a CA that is near its end is named, and asked seldom', async () => {
  const node = await simulate({ ageMs: 265 * DAY, caEndMs: START + 100 * DAY });
  await node.live(50 * DAY);
  expect(node.requests.length).toBeLessThanOrEqual(6);
  expect(node.renewal.report.problem).toContain("when the cluster's CA ends");
  node.cluster.caEndMs = Infinity;
  await node.live(10 * DAY);
  expect(node.renewal.report.problem).toBeUndefined();
});

test('certificates that are due as soon as they are made are not asked for in a loop', async () => {
  const node = await simulate({ ageMs: 60 * DAY, backdateMs: 365 * DAY });
  await node.live(40 * DAY);
  expect(node.requests).toHaveLength(1);
});

test('one request waits for approval, through restarts, and is named', async () => {
  const node = await simulate({ ageMs: 60 * DAY, answer: 'wait' });
  for (let starts = 0; starts < 3; starts++) {
    node.restart();
    await node.live(10 * MINUTE);
  }
  expect(node.renewal.report.problem).toContain(`kubectl certificate approve ${node.requests[0].metadata.name}`);
  node.cluster.answer = 'sign';
  await node.live(20 * MINUTE);
  expect([node.requests.length, node.renewal.report.problem]).toEqual([1, undefined]);
  expect(node.renewal.report.untilMs).toBeGreaterThan(START + 365 * DAY);
});

test.each([
  [{ answer: 'deny' }, 'was denied (not today)'],
  [{ name: 'n2' }, 'is for someone else'],
  [{ caEndMs: START - MINUTE }, 'has expired'],
])('with %o the old certificate stays, and the hub asks once an hour at most', async (rules, problem) => {
  const node = await simulate({ ageMs: 60 * DAY, ...rules });
  await node.live(3 * 60 * MINUTE);
  expect(node.renewal.report).toMatchObject({ untilMs: START + 305 * DAY, problem: expect.stringContaining(problem) });
  expect(node.requests.length).toBeLessThanOrEqual(3);
});

test('nothing is asked for while the key cannot be stored', async () => {
  const node = await simulate({ ageMs: 60 * DAY });
  await mkdir(join(node.dir, 'kubelet-client-holdfast.key'));
  await node.live(MINUTE);
  expect([node.requests, node.renewal.report.problem]).toEqual([[], expect.stringContaining('cannot write beside')]);
});

test('a certificate with other groups is left alone, and so is any when renewal is off', async () => {
  const nodes = [await simulate({ organizations: ['system:nodes', 'shops'] }), await simulate()];
  nodes[1].restart(false);
  for (const node of nodes) {
    await node.live(100 * DAY);
    expect([node.requests, node.renewal.report.renewsAtMs]).toEqual([[], undefined]);
  }
});
