import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, vi } from 'vitest';
import { stringify } from 'yaml';
import { InputError } from '../../../src/base/input-error.js';
import { CredentialFiles } from '../../../src/pki/credential-files.js';

export const SERVER = 'https://127.0.0.1:6443';
export const base64 = (text: string) => Buffer.from(text).toString('base64');

/** A directory, a log and credential readers that last for one test. */
export async function scratch() {
  const directory = await mkdtemp(join(tmpdir(), 'holdfast-identity-'));
  onTestFinished(() => rm(directory, { recursive: true, force: true }));
  const path = (name: string) => join(directory, name);
  const log = { info: vi.fn(), warn: vi.fn() };
  async function write(name: string, content: string | Buffer | object) {
    await mkdir(dirname(path(name)), { recursive: true });
    await writeFile(path(name), typeof content === 'string' || Buffer.isBuffer(content) ? content : stringify(content));
    return path(name);
  }
  async function open(content: string | Buffer | object, name = 'kubelet.conf', node = {}) {
    const files = await CredentialFiles.open(await write(name, content), log, node);
    onTestFinished(() => files.close());
    return files;
  }
  return { path, log, write, open };
}

export function kubeconfig(cluster: object, user: object) {
  return {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'edge', cluster: { server: SERVER, ...cluster } }],
    users: [{ name: 'kubelet', user }],
    contexts: [{ name: 'main', context: { cluster: 'edge', user: 'kubelet' } }],
    'current-context': 'main',
  };
}

/** The message of the InputError that the attempt must end in. */
export async function refusal(attempt: Promise<unknown>) {
  const error = await attempt.catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  const { message } = error as InputError;
  expect(message).toMatch(/^[^\n]+; [^\n]+$/);
  return message;
}
