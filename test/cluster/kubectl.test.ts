import { spawn } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { type ClusterClient, uniqueName } from '../support/real/cluster-client.js';
import { type Edge, startEdge } from '../support/real/edge.js';
import { program } from '../support/real/programs.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { VERSIONS } from '../support/real/versions.js';

// kubectl asks for pages of 500.
const PODS = 505;

describe.each(VERSIONS)('kubectl %s through the hub', (version) => {
  const group = `${uniqueName('test')}.example.com`;
  const configMap = (name, value) => ({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name }, data: { value } });
  let cluster: ClusterClient, edge: Edge, namespace: string, kubeconfig: string;

  async function start(command: string, input?: object) {
    const env = { HOME: edge.hub.rootDir, KUBECONFIG: kubeconfig };
    const child = spawn(await program('kubectl', version), ['-n', namespace, ...command.split(' ')], { env });
    onTestFinished(() => void child.kill('SIGKILL'));
    const run = { stdout: '', stderr: '', code: undefined };
    child.stdout.on('data', (chunk) => (run.stdout += chunk));
    child.stderr.on('data', (chunk) => (run.stderr += chunk));
    child.on('close', (code) => (run.code = code)).stdin.end(JSON.stringify(input));
    return run;
  }

  async function kubectl(command: string, { input = undefined, code = 0 } = {}) {
    const run = await start(command, input);
    await eventually(() => run.code !== undefined, { timeoutMs: 60_000, what: `kubectl ${command}` });
    expect(run.code, `kubectl ${command}: ${run.stderr}`).toBe(code);
    const names = run.stdout.trim().split('\n').slice(1);
    return { ...run, names: names.map((row) => row.split(' ')[0]) };
  }

  beforeAll(async () => {
    cluster = await sharedCluster(version);
    namespace = await cluster.createNamespace();
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    await cluster.request('POST', '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
      metadata: { name: `widgets.${group}` },
      spec: {
        ...{ group, scope: 'Namespaced', names: { plural: 'widgets', kind: 'Widget' } },
        versions: [{ name: 'v1', served: true, storage: true, schema }],
      },
    });
    const rules = [{ apiGroups: ['', group], resources: ['configmaps', 'pods', 'widgets'], verbs: ['*'] }];
    // kubectl 1.25 lists these to validate a List.
    rules.push({ apiGroups: ['apiextensions.k8s.io'], resources: ['customresourcedefinitions'], verbs: ['list'] });
    const token = await cluster.serviceAccountToken(namespace, 'operator', rules);
    edge = await startEdge(cluster);
    kubeconfig = await cluster.kubeconfig({ token }, edge.hub.url, edge.hub.ca);
    await eventually(() => cluster.request('GET', `/apis/${group}/v1/widgets`));
  });
  afterAll(() => edge.close());

  test('applies, watches and deletes online, and reads offline', async () => {
    const pod = (at) => ({ metadata: { name: `pod-${1000 + at}` }, spec: { containers: [{ name: 'c', image: 'i' }] } });
    const pods = Array.from({ length: PODS }, (_, at) => pod(at));
    const podNames = pods.map(({ metadata }) => metadata.name);
    await cluster.createAll(`/api/v1/namespaces/${namespace}/pods`, pods);
    const widget = { apiVersion: `${group}/v1`, kind: 'Widget', metadata: { name: 'cog' }, spec: { teeth: 12 } };
    const items = [configMap('kept', 'old'), configMap('gone', ''), widget];
    await kubectl('apply -f -', { input: { apiVersion: 'v1', kind: 'List', items } });

    const watch = await start('get configmaps -w');
    await eventually(() => expect(watch.stdout).toContain('kept'));
    await kubectl('apply -f -', { input: { apiVersion: 'v1', kind: 'List', items: [configMap('kept', 'new')] } });
    await kubectl('delete configmap gone');
    await eventually(() => expect(watch.stdout.match(/^\w+/gm)).toEqual(['NAME', 'gone', 'kept', 'kept', 'gone']));
    expect((await kubectl('get configmaps')).names).toEqual(['kept']);
    expect((await kubectl(`get widgets.${group}`)).names).toEqual(['cog']);
    expect((await kubectl('get secrets', { code: 1 })).stderr).toContain('Forbidden');
    const { views } = (await edge.hub.status()).cache;
    const online = await kubectl('get pods');
    expect(online).toMatchObject({ names: podNames, stderr: '' });
    // The pages of a Table cannot be joined, so the hub lists the pods for itself.
    await eventually(async () => (await edge.hub.status()).cache.views > views);

    await edge.offline();
    await edge.reboot();
    const offline = await kubectl('get pods');
    expect(offline.names).toEqual(podNames);
    // Older versions of kubectl ignore warnings.
    if (version !== '1.16') expect(offline.stderr).toMatch(/^Warning: holdfast: .* cache and is \d+ seconds old\n$/);
    expect((await kubectl('get configmaps')).names).toEqual(['kept']);
    expect((await kubectl('get configmap kept -o jsonpath={.data.value}')).stdout).toBe('new');
    expect((await kubectl(`get widgets.${group}`)).names).toEqual(['cog']);
    expect((await kubectl(`get widgets.${group} cog -o jsonpath={.spec.teeth}`)).stdout).toBe('12');
    expect((await kubectl('get secrets', { code: 1 })).stderr).toContain('ServiceUnavailable');
    expect((await kubectl('delete configmap kept', { code: 1 })).stderr).toContain('cannot reach the API server');
    await kubectl('apply --validate=false -f -', { input: configMap('kept', 'lost'), code: 1 });

    const offlineWatch = await start('get pods -w');
    await eventually(() => expect(offlineWatch.stdout, offlineWatch.stderr).toContain(podNames.at(-1)));
    expect((await kubectl('get pod pod-1000')).names).toEqual(['pod-1000']);
    expect(offlineWatch.code, offlineWatch.stderr).toBeUndefined();

    await edge.online();
    expect((await kubectl('get configmap kept -o jsonpath={.data.value}')).stdout).toBe('new');
  });
});
