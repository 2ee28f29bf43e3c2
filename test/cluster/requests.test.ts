import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startKubelet, verdictOf } from '../fast/admin/operator.js';
import { eventually } from '../support/eventually.js';
import { Daemon } from '../support/real/processes.js';
import { program } from '../support/real/programs.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';

test('a real leader is named by the verdict, and does not lead after an offline reboot', async () => {
  const cluster = await sharedCluster();
  const edge = await useEdge(cluster);
  const { hub, name: nodeName } = edge;
  const namespace = await cluster.createNamespace();
  const spec = { nodeName, serviceAccountName: 'manager', containers: [{ name: 'main', image: 'a:1' }] };
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  const { metadata } = await cluster.request('POST', pods, { metadata: { name: 'manager' }, spec });
  const token = await cluster.serviceAccountToken(
    namespace,
    'manager',
    [{ apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['get', 'create', 'update'] }],
    { boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name: 'manager', uid: metadata.uid } },
  );
  await startKubelet(edge.node, nodeName);

  const lease = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/manager`;
  const command = [
    await program('kube-controller-manager', cluster.version),
    `--kubeconfig=${await cluster.kubeconfig({ token }, hub.url, hub.ca)}`,
    `--leader-elect-resource-namespace=${namespace}`,
    '--leader-elect-resource-name=manager',
    '--secure-port=0',
    // With no "*", this leaves it no controller to run.
    '--controllers=-ttl',
  ];
  const runUntil = async (run: string, logged: RegExp) => {
    const log = join(cluster.access.dir, `${namespace}-${run}.log`);
    const manager = new Daemon(command, log, async () => logged.test(await readFile(log, 'utf8')));
    onTestFinished(() => manager.stop());
    await manager.start();
    await manager.stop();
    return readFile(log, 'utf8');
  };
  const isNamed = (reason: string) =>
    eventually(async () => {
      const message = expect.stringContaining(`GET ${lease} would fail`);
      const wanted = expect.objectContaining({ reason, pod: `${namespace}/manager`, message });
      expect((await verdictOf(hub)).findings).toContainEqual(wanted);
    });

  const leads = /successfully acquired lease/i;
  await runUntil('online', leads);
  await isNamed('LeaderElection');

  await edge.offline();
  await edge.reboot();
  await isNamed('LeaderElection');
  expect(await runUntil('offline', /holdfast cannot reach the API server/)).not.toMatch(leads);

  await edge.online();
  await startKubelet(edge.node, nodeName);
  await cluster.request('PATCH', `${pods}/manager`, {
    metadata: { annotations: { 'holdfast/copes-offline': 'true' } },
  });
  await isNamed('PodCopes');
});
