import type { Document } from '../../kube/document/document.js';
import { matchesNode } from '../../kube/document/selector-schema.js';
import type { BootNode } from './boot-node.js';
import type { BootPod, TOLERATION } from './boot-pod.js';
import type { Problem } from './findings.js';

const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';

/** kubelet admits every pod anew when it starts, by the Node as it is then. That cannot change offline. */
export function problemsOfAdmission({ spec, mirror }: BootPod, node: BootNode): Problem[] {
  const problems: Problem[] = [];
  for (const [key, value] of spec.get('nodeSelector')) {
    if (node.labels.get(key) === value) continue;
    problems.push(['NodeAffinity', `its nodeSelector names ${key}=${value}, which this Node no longer has`]);
  }
  const affinity = spec.get('affinity').get('nodeAffinity');
  if (affinity.has(REQUIRED) && !matchesNode(affinity.get(REQUIRED), node)) {
    problems.push(['NodeAffinity', 'its required nodeAffinity no longer matches this Node']);
  }
  // kubelet holds no taint against a static pod.
  for (const taint of mirror ? [] : node.taints) {
    const [key, value] = [taint.get('key'), taint.get('value')];
    if (taint.get('effect') !== 'NoExecute' || spec.get('tolerations').some((one) => tolerates(one, key, value)))
      continue;
    problems.push(['TaintNotTolerated', `it does not tolerate the Node's taint ${key}:NoExecute`]);
  }
  return problems;
}

/** How long Kubernetes leaves the pod on a node that it cannot reach. The first toleration that matches decides. */
export function secondsUntilEviction({ spec, mirror }: BootPod): number {
  if (mirror) return Number.POSITIVE_INFINITY;
  const toleration = spec.get('tolerations').find((one) => tolerates(one, 'node.kubernetes.io/unreachable', ''));
  if (!toleration) return 0;
  return toleration.has('tolerationSeconds') ? toleration.get('tolerationSeconds') : Number.POSITIVE_INFINITY;
}

/** For a NoExecute taint. */
function tolerates(toleration: Document<typeof TOLERATION>, key: string, value: string): boolean {
  if (!['', key].includes(toleration.get('key')) || !['', 'NoExecute'].includes(toleration.get('effect'))) return false;
  const operator = toleration.get('operator') || 'Equal';
  return operator === 'Exists' || (operator === 'Equal' && toleration.get('value') === value);
}
