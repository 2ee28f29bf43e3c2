import { mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

export const PODS = '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1';

/** A directory that lasts as long as the running test. */
export async function scratch(): Promise<string> {
  const directory = await mkdtemp(join(tmpdir(), 'holdfast-disk-'));
  onTestFinished(() => rm(directory, { recursive: true, force: true }));
  return directory;
}

/** Every file under a directory, by its path. */
export async function filesIn(directory: string): Promise<Map<string, Buffer>> {
  const found = (await readdir(directory, { recursive: true, withFileTypes: true })).filter((one) => one.isFile());
  const paths = found.map((file) => join(file.parentPath, file.name));
  return new Map(await Promise.all(paths.map(async (path) => [path, await readFile(path)] as const)));
}

/** Lists as kubelet does, and watches from there. */
export async function listAndWatch(client, path, options?) {
  const { resourceVersion } = (await client.get(path, options)).object.metadata;
  return client.watch(`${path}${path.includes('?') ? '&' : '?'}watch=true&resourceVersion=${resourceVersion}`, options);
}
