import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { OUTAGE_TAINTS } from '../../src/autonomy/tolerations.js';
import { POOL_LABEL } from '../../src/filters/filter.js';
import { DURATION_ANNOTATION } from '../../src/kube/document/node-schema.js';
import { TESTIMONY_ANNOTATION } from '../../src/site/witness/testimony.js';
import { eventually } from '../support/eventually.js';
import type { Json } from '../support/fake/objects.js';
import { HOLDFAST_BIN } from '../support/hub.js';
import { reservePort } from '../support/ports.js';
import { startCluster } from '../support/real/cluster.js';
import { Daemon, run } from '../support/real/processes.js';
import { program } from '../support/real/programs.js';
import { useEdge } from '../support/real/use-edge.js';

// Real hubs, API server and controller manager. The test stands in for kubelets' heartbeats and for the scheduler.

const DEPLOY = join(import.meta.dirname, '../../deploy');
const PODS = '/api/v1/namespaces/default/pods';
const SLOW = { timeoutMs: 90_000, intervalMs: 250 };
const CONTROLLER_MANAGER = [
  '--controllers=nodelifecycle,taint-eviction-controller,replicaset,serviceaccount',
  ...['--node-monitor-period=1s', '--node-monitor-grace-period=8s', '--node-eviction-rate=10'],
];
const specFor = (tolerationSeconds: number) => ({
  containers: [{ name: 'main', image: 'busybox' }],
  tolerations: OUTAGE_TAINTS.map((key) => ({ key, operator: 'Exists', effect: 'NoExecute', tolerationSeconds })),
});

async function argsFromChart(): Promise<string[]> {
  const flags = ['--show-only=templates/autonomy.yaml', '--set=autonomy.replaceDeadAfter=2s'];
  const text = await run(await program('helm'), ['template', 'holdfast', join(DEPLOY, 'chart'), ...flags]);
  return parse(text.slice(text.lastIndexOf('---'))).spec.template.spec.containers[0].args;
}

test('a node that is away keeps its pods, and one that its neighbours find dead has them replaced', async () => {
  const cluster = await startCluster({ controllerManager: CONTROLLER_MANAGER });
  onTestFinished(() => cluster.stop());
  for (const file of ['rbac.yaml', 'cloud/rbac.yaml']) await cluster.kubectl(['apply', '-f', join(DEPLOY, file)]);
  const logFile = join(cluster.access.dir, 'cloud.log');
  const kubeconfig = await cluster.kubeconfig(await cluster.issue('holdfast-cloud'));
  const command = [process.execPath, HOLDFAST_BIN, ...(await argsFromChart()), `--kubeconfig=${kubeconfig}`];
  const cloud = new Daemon(command, logFile, async () => (await readFile(logFile, 'utf8')).includes('started'));
  onTestFinished(() => cloud.stop());
  await cloud.start();

  const beating = new Set<string>();
  const lastTransitionTime = '2026-01-01T00:00:00Z';
  const beat = async (name: string) => {
    for (beating.add(name); beating.has(name); await sleep(1000)) {
      const ready = { type: 'Ready', status: 'True', lastTransitionTime, lastHeartbeatTime: new Date().toISOString() };
      await cluster
        .request('PATCH', `/api/v1/nodes/${name}/status`, { status: { conditions: [ready] } })
        .catch(() => {});
    }
  };
  onTestFinished(() => beating.clear());
  const port = await reservePort();
  const addNode = async (name: string, index: number) => {
    const address = `127.0.0.${51 + index}`;
    await cluster.request('POST', '/api/v1/nodes', {
      metadata: { name, labels: { [POOL_LABEL]: 'shop' }, annotations: { [DURATION_ANNOTATION]: '0' } },
      status: { addresses: [{ type: 'InternalIP', address }] },
    });
    void beat(name);
    return useEdge(cluster, { name, args: [`--site-address=${address}:${port}`] });
  };
  const edges = await Promise.all(['n1', 'n2', 'n3'].map(addNode));
  const [n1, , n3] = edges;

  const pod = (name: string) => cluster.request<Json>('GET', `${PODS}/${name}`);
  const replicas = async () => (await cluster.request<Json>('GET', `${PODS}?labelSelector=app%3Dweb`)).items;
  const tolerates = (name: string, seconds: number | undefined) =>
    eventually(async () => (await pod(name)).spec.tolerations.every((one) => one.tolerationSeconds === seconds), SLOW);
  const node = (name: string) => cluster.request<Json>('GET', `/api/v1/nodes/${name}`);
  const words = () =>
    Promise.all(['n1', 'n2'].map(async (name) => (await node(name)).metadata.annotations[TESTIMONY_ANNOTATION]));
  const labels = { app: 'web' };
  await cluster.request('POST', '/apis/apps/v1/namespaces/default/replicasets', {
    metadata: { name: 'web' },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: specFor(1) } },
  });
  const web = await eventually(async () => (await replicas())[0].metadata.name, SLOW);
  await cluster.request('POST', `${PODS}/${web}/binding`, { metadata: { name: web }, target: { name: 'n3' } });
  await cluster.request('POST', PODS, { metadata: { name: 'patient' }, spec: { ...specFor(600), nodeName: 'n3' } });
  for (const name of [web, 'patient']) await tolerates(name, undefined);
  const hearsBoth = async ({ hub }) =>
    (await hub.status()).site.neighbours.filter(({ state }) => state === 'up').length === 2;
  for (const edge of edges) await eventually(() => hearsBoth(edge), SLOW);

  beating.delete('n3');
  await n3.offline();
  await eventually(async () => (await node('n3')).spec.taints.some(({ effect }) => effect === 'NoExecute'), SLOW);
  expect(await words()).toEqual([undefined, undefined]);
  expect(await replicas()).toHaveLength(1);
  const forged = { metadata: { annotations: { [TESTIMONY_ANNOTATION]: 'forged' } } };
  const merge = { headers: { 'content-type': 'application/merge-patch+json' } };
  expect((await n1.direct(n1.node).patch('/api/v1/nodes/n2', forged, merge)).status).toBe(403);

  await n3.hub.kill();
  await eventually(async () => (await replicas()).length === 2, SLOW);
  expect((await pod(web)).status.conditions).toContainEqual(
    expect.objectContaining({ type: 'DisruptionTarget', reason: 'DeletionByTaintManager' }),
  );
  await tolerates('patient', 600);

  // It returns to the LAN alone: after the eviction of one pod, and before that of the other.
  await n3.hub.start();
  await tolerates('patient', undefined);
  await eventually(async () => expect(await words()).toEqual([undefined, undefined]), SLOW);
  expect((await pod('patient')).metadata.deletionTimestamp).toBeUndefined();
  expect((await pod(web)).metadata.deletionTimestamp).toBeDefined();
  expect(await readFile(logFile, 'utf8')).toMatch(/"node":"n3","witnesses":\["n[12]","n[12]"\]/);
});
