import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { startCluster } from '../support/real/cluster.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { program } from '../support/real/programs.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { VERSIONS } from '../support/real/versions.js';

afterEach(() => vi.unstubAllEnvs());

describe.each(VERSIONS)('the shared %s cluster', (version) => {
  test('is that version, started once, with a kubectl to match', async () => {
    const cluster = await sharedCluster(version);
    const { clientVersion, serverVersion } = JSON.parse(await cluster.kubectl(['version', '-o', 'json']));
    expect(serverVersion.gitVersion).toContain(`v${version}.`);
    expect(clientVersion.gitVersion).toContain(`v${version}.`);
    expect((await sharedCluster(version)).url).toBe(cluster.url);
  });

  test('gives nodes and service accounts only their own rights', async () => {
    const cluster = await sharedCluster(version);
    const namespace = await cluster.createNamespace();
    const get = (kubeconfig, resource) =>
      cluster.kubectl(['get', '--raw', `/api/v1/namespaces/${namespace}/${resource}`], { kubeconfig });

    const node = await cluster.nodeKubeconfig(uniqueName('node'));
    expect(await get(node, 'services')).toContain('ServiceList');
    await expect(get(node, 'secrets')).rejects.toThrow('Forbidden');

    const rules = [{ apiGroups: [''], resources: ['configmaps'], verbs: ['list'] }];
    const account = await cluster.kubeconfig({ token: await cluster.serviceAccountToken(namespace, 'reader', rules) });
    expect(await get(account, 'configmaps')).toContain('ConfigMapList');
    await expect(get(account, 'services')).rejects.toThrow('Forbidden');
  });
});

test('restoring a snapshot takes objects and resource versions back', async () => {
  const cluster = await startCluster();
  onTestFinished(() => cluster.stop());
  const path = '/api/v1/namespaces/default/configmaps';
  await cluster.request('POST', path, { metadata: { name: 'before' } });
  const snapshot = await cluster.snapshot();
  await cluster.createAll(
    path,
    Array.from({ length: 100 }, (_, i) => ({ metadata: { name: `after-${i}` } })),
  );
  const later = await cluster.request('GET', path);
  expect(later.items).toHaveLength(101);

  await cluster.restore(snapshot);
  const restored = await cluster.request('GET', path);
  expect(restored.items.map((item) => item.metadata.name)).toEqual(['before']);
  expect(BigInt(restored.metadata.resourceVersion)).toBeLessThan(BigInt(later.metadata.resourceVersion));
});

test('a cluster and its files do not outlive a process that is killed', async () => {
  const script = `import { startCluster } from './test/support/real/cluster.ts';
    const { url, access } = await startCluster({ version: '1.16' });
    console.log(JSON.stringify({ url, dir: access.dir }));`;
  const owner = spawn(process.execPath, ['--import', 'tsx', '--input-type=module', '--eval', script], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  onTestFinished(() => void owner.kill('SIGKILL'));
  const { url, dir } = JSON.parse(String(await once(owner.stdout, 'data')));
  expect(existsSync(dir)).toBe(true);

  owner.kill('SIGKILL');
  const state = async () => [existsSync(dir), await fetch(url).catch((error) => error.cause.code)];
  await expect.poll(state, { timeout: 30_000 }).toEqual([false, 'ECONNREFUSED']);
});

test("a program that is missing from the user's folder is named", async () => {
  vi.stubEnv('HOLDFAST_TEST_PROGRAMS', '/nonexistent');
  await expect(program('kubectl', '1.25')).rejects.toThrow('/nonexistent/kubectl-1.25 is missing');
});
