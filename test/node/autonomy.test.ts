import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { OUTAGE_TAINTS } from '../../src/autonomy/tolerations.js';
import { eventually } from '../support/eventually.js';
import type { Json } from '../support/fake/objects.js';
import { startHoldfastCloud } from '../support/lab/holdfast-cloud.js';
import { SHORT_NODE_TIMERS } from '../support/lab/lab.js';
import { NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';

const lab = useLab({
  ...SHORT_NODE_TIMERS,
  // By default, a small cluster stops evicting when most of its nodes are unreachable.
  controllerManagerArgs: [...SHORT_NODE_TIMERS.controllerManagerArgs, '--unhealthy-zone-threshold=1'],
});

const AN_HOUR = 'node.openyurt.io/autonomy-duration=1h';
const SLOW = { timeoutMs: 90_000, intervalMs: 500 };
// Long enough to annotate a node after its taint, and before the eviction.
const LATE_SECONDS = 15;

const pod = (name: string) => lab().get<Json>(`pod/${name}`);
const isEvicted = async (name: string) => !!(await pod(name)).metadata.deletionTimestamp;
const secondsOf = async (name: string) => (await pod(name)).spec.tolerations.map((one: Json) => one.tolerationSeconds);
const isTainted = async (node: string) =>
  !!(await lab().get<Json>(`node/${node}`)).spec.taints?.some((taint: Json) => taint.effect === 'NoExecute');

test('annotated nodes keep their pods through an outage that evicts the pods of others', async () => {
  await startHoldfastCloud(lab());
  await lab().addHealthyNode();
  await lab().apply(labPod('kept', ['sleep', '9999']));
  await lab().kubectl(['annotate', 'node', NODE_NAME, AN_HOUR]);
  await lab().waitUntilReady('pod/kept');
  await eventually(async () => expect(await secondsOf('kept')).toEqual([3600, 3600]), SLOW);
  const containers = await lab().containers.running('kept');

  // Two more nodes, with no kubelet, fall silent along with the real one.
  await Promise.all(['plain', 'late'].map((name) => lab().addHealthyNode(name)));
  const tolerations = OUTAGE_TAINTS.map((key) => ({
    key,
    operator: 'Exists',
    effect: 'NoExecute',
    tolerationSeconds: LATE_SECONDS,
  }));
  await lab().apply(
    labPod('evicted', ['true'], { spec: { nodeName: 'plain', tolerations } }),
    labPod('rescued', ['true'], { spec: { nodeName: 'late', tolerations } }),
  );
  await lab().dropLink();
  for (const name of ['plain', 'late']) await lab().cloud.services.get(`heartbeat-${name}`)?.stop();

  await eventually(() => isTainted('late'), SLOW);
  const overdue = sleep((LATE_SECONDS + 3) * 1000);
  await lab().kubectl(['annotate', 'node', 'late', AN_HOUR]);
  await eventually(() => isEvicted('evicted'), SLOW);
  await eventually(async () => expect(await secondsOf('rescued')).toEqual([3600, 3600]), SLOW);
  await overdue;
  expect(await isTainted(NODE_NAME)).toBe(true);
  expect({ kept: await isEvicted('kept'), rescued: await isEvicted('rescued') }).toEqual({
    kept: false,
    rescued: false,
  });
  expect((await pod('kept')).status.conditions).toContainEqual(
    expect.objectContaining({ type: 'Ready', status: 'False' }),
  );

  await lab().restoreLink();
  await eventually(async () => !(await isTainted(NODE_NAME)), SLOW);
  await lab().waitUntilReady('pod/kept');
  expect(await lab().containers.running('kept')).toEqual(containers);

  await lab().kubectl(['annotate', 'node', NODE_NAME, 'node.openyurt.io/autonomy-duration-']);
  await eventually(async () => expect(await secondsOf('kept')).toEqual([5, 5]), SLOW);
});
