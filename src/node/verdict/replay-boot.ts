import { Document } from '../../kube/document/document.js';
import { message, stringMap } from '../../kube/document/fields.js';
import { objectKey } from '../../kube/scope.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import { needsOfNode, needsOfPod, POD_LIST } from '../needs.js';
import { type BootPod, problemsInSpec, readBootPod } from './boot-pod.js';
import { type Finding, finding } from './findings.js';
import { NeedCheck } from './need-check.js';

const SERVICES = { group: '', version: 'v1', resource: 'services' };
const SERVICE = { spec: message(2, { selector: stringMap(2) }) };
const USUAL_DNS_SELECTOR = new Map([['k8s-app', 'kube-dns']]);
// That of deploy/coredns.yaml.
const EDGE_DNS_SELECTOR = new Map([['app.kubernetes.io/name', 'edge-dns']]);

export interface ReplayedBoot {
  readonly findings: readonly Finding[];
  readonly pods: number;
}

/** Goes through an offline boot's requests, and finds what would keep the node or a pod from starting. */
export async function replayBoot(kubelet: KubeletReplay, nodeName: string, thorough: boolean): Promise<ReplayedBoot> {
  const check = new NeedCheck(kubelet, thorough);
  const findings: Finding[] = [];
  const pods: BootPod[] = [];
  let listed = false;
  for (const need of needsOfNode(nodeName)) {
    if (need.rule === POD_LIST) listed = await kubelet.list(need, (object) => pods.push(readBootPod(object)));
    else findings.push(...(await check.problems(need)).map((problem) => finding(...problem)));
  }
  if (!listed) return { findings: [...findings, finding('PodsNotCached')], pods: 0 };

  const starting = pods.filter((pod) => !pod.finished && !pod.terminating);
  for (const pod of starting) {
    const problems = [];
    for (const need of needsOfPod(pod)) problems.push(...(await check.problems(need)));
    findings.push(...[...problems, ...problemsInSpec(pod)].map((problem) => finding(...problem, objectKey(pod))));
  }
  if (!(await hasLocalDns(kubelet, starting))) findings.push(finding('NoLocalDns'));
  return { findings, pods: starting.length };
}

/** A node may not list endpoints, so this goes by the Service's selector. */
async function hasLocalDns(kubelet: KubeletReplay, pods: readonly BootPod[]): Promise<boolean> {
  const lookup = await kubelet.get(SERVICES, { namespace: 'kube-system', name: 'kube-dns' });
  const service = 'found' in lookup ? new Document(SERVICE, lookup.found.encoding, lookup.found.item) : undefined;
  const own = service?.get('spec').get('selector');
  const selectors = [own?.size ? own : USUAL_DNS_SELECTOR, EDGE_DNS_SELECTOR];
  return pods.some(
    ({ namespace, labels }) =>
      namespace === 'kube-system' &&
      selectors.some((selector) => [...selector].every(([key, value]) => labels.get(key) === value)),
  );
}
