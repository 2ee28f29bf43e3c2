import { objectKey } from '../../kube/scope.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import type { Mends } from '../mending/mending.js';
import { CSI_NODE, needsOfNode, needsOfPod, OWN_NODE, POD_LIST } from '../needs.js';
import { hasLocalDns, isInstaller } from './add-ons.js';
import { problemsOfAdmission } from './admission-check.js';
import { type BootNode, readBootNode } from './boot-node.js';
import { type BootPod, readBootPod } from './boot-pod.js';
import { isStarting, problemsOfEnding } from './ending-pods.js';
import { type Finding, finding, type Problem } from './findings.js';
import { NeedCheck } from './need-check.js';
import { problemsInSpec } from './spec-check.js';

export interface ReplayedBoot {
  readonly findings: readonly Finding[];
  /** Those that kubelet would try to start. */
  readonly pods: readonly BootPod[];
  readonly node: BootNode | undefined;
  readonly mends: Mends;
}

const NO_MENDS: Mends = { retries: false, keeps: false, revived: [], replaced: new Set() };

/** Goes through an offline boot's requests, and finds what would keep the node or a pod from starting. */
export async function replayBoot(
  kubelet: KubeletReplay,
  nodeName: string,
  thorough: boolean,
  mends = NO_MENDS,
): Promise<ReplayedBoot> {
  const cachedNode = await kubelet.read({ rule: OWN_NODE, name: nodeName });
  const node = 'found' in cachedNode ? readBootNode(cachedNode.found) : undefined;
  const check = new NeedCheck(kubelet, thorough, node);
  const findings: Finding[] = [];
  const listedPods: BootPod[] = [];
  let listed = false;
  for (const need of needsOfNode(nodeName)) {
    if (need.rule === POD_LIST) listed = await kubelet.list(need, (object) => listedPods.push(readBootPod(object)));
    else findings.push(...(await check.problems(need)).map((problem) => finding(...problem)));
  }
  if (!listed) return { findings: [...findings, finding('PodsNotCached')], pods: [], node, mends };

  const staying = listedPods.filter(({ uid }) => !mends.replaced.has(uid));
  const pods = [...staying, ...mends.revived.map(readBootPod)].filter((pod) => !isInstaller(pod));
  const starting = pods.filter(isStarting);
  const workloads = new Set(starting.map(({ workload }) => workload));
  for (const pod of pods) {
    const problems = isStarting(pod) ? await problemsOfStart(pod, check, node) : problemsOfEnding(pod, workloads);
    findings.push(...problems.map((problem) => finding(...problem, objectKey(pod))));
  }
  findings.push(...(await findingsOfCsiNode(kubelet, nodeName, starting)));
  if (node?.diskPressure) findings.push(finding('DiskPressure'));
  if (!(await hasLocalDns(kubelet, starting))) findings.push(finding('NoLocalDns'));
  return { findings, pods: starting, node, mends };
}

async function problemsOfStart(pod: BootPod, check: NeedCheck, node: BootNode | undefined): Promise<Problem[]> {
  const problems: Problem[] = [];
  for (const need of needsOfPod(pod)) problems.push(...(await check.problems(need)));
  return [...problems, ...problemsInSpec(pod), ...(node ? problemsOfAdmission(pod, node) : [])];
}

async function findingsOfCsiNode(kubelet: KubeletReplay, name: string, pods: readonly BootPod[]): Promise<Finding[]> {
  const reading = await kubelet.read({ rule: CSI_NODE, name });
  if ('found' in reading) return [];
  if ('absent' in reading) return [finding('NotInCluster', `CSINode ${name} does not exist, which makes kubelet exit`)];
  const users = pods.filter((pod) => pod.csiDrivers.length > 0);
  return users.map((pod) => finding('NotCached', `CSINode ${name} is not in the cache`, objectKey(pod)));
}
