import { createHook } from 'node:async_hooks';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { openLog } from '../../../src/base/open-log.js';
import { issue } from '../../../src/pki/issuer.js';
import { newKey } from '../../../src/pki/pem.js';
import { eventually } from '../../support/eventually.js';
import { runHoldfast } from '../../support/hub.js';
import { useRig } from '../../support/use-rig.js';

const lines = vi.hoisted((): string[] => []);
vi.mock('pino', async (original) => ({
  ...(await original<object>()),
  destination: () => ({ write: (line: string) => lines.push(line) }),
}));

const dir = await mkdtemp(join(tmpdir(), 'holdfast-service-'));
afterAll(() => rm(dir, { recursive: true }));

test('the journal gets one line of text for each record, with its priority and readable times', () => {
  vi.stubEnv('JOURNAL_STREAM', '1:1');
  onTestFinished(() => void vi.unstubAllEnvs());
  const log = openLog('info', 'text');
  log.info({ port: 1, file: '/a/b', expiresAtMs: 0 }, 'listening');
  log.warn({ client: 'x\n<2>y\u009b' }, 'refused');
  expect(lines).toEqual([
    '<6>listening port=1 file=/a/b expiresAt=1970-01-01T00:00:00.000Z\n',
    '<4>warn: refused client="x\\n<2>y\\u009b"\n',
  ]);
});

test('signing is not given up, however long the processor takes', async () => {
  const made: string[] = [];
  const hook = createHook({ init: (_, type) => made.push(type) }).enable();
  const signed = issue({ kind: 'authority', key: newKey() });
  hook.disable();
  expect(made).toContain('PROCESSWRAP');
  expect(made).not.toContain('Timeout');
  expect((await signed).leaf.ca).toBe(true);
});

test("the hub says when it serves, and commands find it by the unit's settings", async () => {
  const ready = join(dir, 'ready');
  const { hub } = await useRig({ args: ['--ready-file', ready] });
  await eventually(() => existsSync(ready));

  const unit = join(dir, 'holdfast.service');
  await writeFile(unit, `[Service]\nEnvironment=HOLDFAST_ROOT_DIR=/nonexistent\nEnvironmentFile=-${dir}/settings\n`);
  await mkdir(`${unit}.d`);
  await writeFile(`${unit}.d/override.conf`, '[Service]\nEnvironment="HOLDFAST_OUTPUT=json"\n');
  await writeFile(
    `${dir}/settings`,
    `\uFEFFHOLDFAST_ROOT_DIR="${hub.rootDir}"\r\nHOLDFAST_SERVE_PORT=${hub.adminPort}\r\n`,
  );
  const { stdout, stderr } = await runHoldfast(['status'], { env: { HOLDFAST_UNIT: unit } });
  expect([Object.keys(JSON.parse(stdout)), stderr]).toEqual([expect.arrayContaining(['verdict']), '']);
});
