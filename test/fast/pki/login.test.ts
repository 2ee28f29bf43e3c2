import { chmod, readFile } from 'node:fs/promises';
import { afterEach, expect, test, vi } from 'vitest';
import { Login } from '../../../src/pki/login.js';
import { eventually } from '../../support/eventually.js';
import { createCa } from '../../support/pki.js';
import { base64, kubeconfig, scratch } from './scratch.js';

const V1 = 'client.authentication.k8s.io/v1';
const SECRET = 'k8s-aws-v1.aHR0cHM6Ly9zdHMuYW1hem9uYXdzLmNvbS8';
const MINUTE_MS = 60_000;
const ca = await createCa();
afterEach(() => void vi.useRealTimers());

async function start() {
  const { write, open, path, log } = await scratch();
  await chmod(await write('plugin', '#!/bin/sh\necho >>"$0.runs"\n. "$0.does"\n'), 0o700);
  const exec = { apiVersion: V1, command: './plugin', interactiveMode: 'Never' };
  const files = await open(kubeconfig({ 'certificate-authority-data': base64(ca.cert) }, { exec }));
  const login = new Login(files, log);
  const changed = vi.fn();
  login.onChange(changed);
  const does = async (script: string) => {
    await write('plugin.does', script);
    login.retrySoon();
  };
  const gives = (status: object) => does(`cat <<'END'\n${JSON.stringify({ apiVersion: V1, status })}\nEND\n`);
  const runs = async () => (await readFile(path('plugin.runs'), 'utf8')).length;
  return { login, changed, does, gives, runs, log, path, write, files };
}

const inMinutes = (minutes: number) => new Date(Date.now() + minutes * MINUTE_MS);

test('a token is renewed ahead of its expiry, and outlives a failing plugin until then', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  const { login, changed, does, gives, runs } = await start();
  await gives({ token: 'one', expirationTimestamp: inMinutes(10) });
  await Promise.all([login.ready(), login.ready()]);
  await gives({ token: 'two', expirationTimestamp: inMinutes(19) });
  await login.ready();
  expect([login.current.token, await runs()]).toEqual(['one', 1]);

  vi.setSystemTime(inMinutes(9));
  await login.ready();
  expect(login.current.token).toBe('one');
  await eventually(() => login.current.token === 'two');
  expect(changed).toHaveBeenCalledTimes(1);

  await does('exit 1');
  vi.setSystemTime(inMinutes(9));
  await login.ready();
  await eventually(() => login.problem !== undefined);
  await login.ready();
  expect(login.current.token).toBe('two');
  vi.setSystemTime(inMinutes(2));
  await login.ready();
  expect([login.current.token, login.current.whyNone]).toEqual([undefined, expect.stringContaining('code 1')]);
});

test('a 401 brings one more run, and only a new certificate needs new connections', async () => {
  const { login, changed, gives, runs } = await start();
  const pairOf = ({ cert, key }) => ({ clientCertificateData: cert, clientKeyData: key });
  const [first, second] = [await ca.node('a'), await ca.node('a')];
  await gives(pairOf(first));
  await login.ready();
  const used = login.current;
  login.retrySoon();
  expect(await login.renew(used)).toBe(false);
  await gives(pairOf(second));
  expect(await Promise.all([login.renew(used), login.renew(used)])).toEqual([true, true]);
  expect(await login.renew(used)).toBe(true);
  expect([login.current.certificate.cert, await runs(), changed.mock.calls.length]).toEqual([second.cert, 3, 2]);
});

test('a plugin that fails is not run for every request, and what it says stays out of the status', async () => {
  vi.useFakeTimers({ toFake: ['performance'] });
  const { login, does, runs, log } = await start();
  await does(`echo ${SECRET}; echo "no profile for ${SECRET}" >&2; exit 2`);
  for (let request = 0; request < 20; request++) await login.ready();
  expect(await runs()).toBe(1);
  expect(login.problem).toMatch(/plugin exited with code 2; the hub's log has its stderr$/);
  expect(log.warn.mock.calls.map(([{ stderr }]) => stderr)).toEqual(['no profile for k8s-aws-v1....']);
});

test('a plugin that hangs is killed with its children', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  const { login, does, path } = await start();
  await does('sleep 600 & echo $! >"$0.new"; mv "$0.new" "$0.child"; wait');
  const ready = login.ready();
  const child = (await eventually(() => readFile(path('plugin.child'), 'utf8'))).trim();
  await vi.advanceTimersByTimeAsync(5000);
  await ready;
  expect(login.current.whyNone).toContain('has not answered yet');
  await vi.advanceTimersByTimeAsync(MINUTE_MS);
  expect(login.problem).toContain('gave no answer in 60 s');
  await eventually(async () => !/\) [^Z]/.test(await readFile(`/proc/${child}/stat`, 'utf8').catch(() => '')));
});

test('a plugin that never stops printing is killed', async () => {
  const { login, does } = await start();
  await does('yes');
  await login.ready();
  await eventually(() => expect(login.problem).toContain('more than 1 MiB'));
});

test("one cluster's token is never sent to another", async () => {
  const { login, gives, write, path, files } = await start();
  await gives({ token: 'one' });
  await login.ready();
  await write('kubelet.conf', (await readFile(path('kubelet.conf'), 'utf8')).replace(':6443', ':7443'));
  await files.refresh();
  expect([login.current.server, login.current.token]).toEqual(['https://127.0.0.1:7443', undefined]);
});
