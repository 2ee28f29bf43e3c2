import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { loadAuthority } from '../../../src/pki/authority.js';
import { silent } from '../tunnel/harness.js';

test('a signer that fails is not blamed on the directory', async () => {
  const [rootDir, { execPath }] = [await mkdtemp(join(tmpdir(), 'holdfast-signer-')), process];
  onTestFinished(() => rm(rootDir, { recursive: true }));
  process.execPath = '/bin/false';
  onTestFinished(() => void Object.assign(process, { execPath }));
  const { problem } = await loadAuthority(rootDir, silent);
  expect(problem).toBe('cannot make a CA: the process that signs certificates failed (1)');
});
