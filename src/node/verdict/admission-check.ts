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
    if (taint.get('effect') !== 'NoExecute' || spec.get('tolerations').some((one) => tolerates(one, taint))) continue;
    problems.push(['TaintNotTolerated', `it does not tolerate the Node's taint ${taint.get('key')}:NoExecute`]);
  }
  return problems;
}

function tolerates(toleration: Document<typeof TOLERATION>, taint: BootNode['taints'][number]): boolean {
  if (!(['key', 'effect'] as const).every((field) => ['', taint.get(field)].includes(toleration.get(field))))
    return false;
  const operator = toleration.get('operator') || 'Equal';
  return operator === 'Exists' || (operator === 'Equal' && toleration.get('value') === taint.get('value'));
}
