import type { BootPod } from './boot-pod.js';
import type { Problem } from './findings.js';

/** Pods of one workload stand in for each other, but for a StatefulSet's, which each have their own identity. */
export function workloadOf({ namespace, name, controller, labels }: BootPod): string {
  if (!controller || controller.kind === 'StatefulSet') return `${namespace} Pod ${name}`;
  // Each ReplicaSet of a Deployment is named after it, with the hash of its template.
  const hash = controller.kind === 'ReplicaSet' ? labels.get('pod-template-hash') : undefined;
  return `${namespace} ${controller.kind} ${hash ? controller.name.replace(`-${hash}`, '') : controller.name}`;
}

/** Whether the node is expected to start this pod at a boot. */
export function isStarting({ finished, terminating, controller, spec }: BootPod): boolean {
  // Such a pod of a Job is meant to end. If it counted, every run of a CronJob would change the verdict.
  return !finished && !terminating && !(controller?.kind === 'Job' && spec.get('restartPolicy') === 'Never');
}

/**
 * kubelet never starts a pod that is terminating or has ended, and only the control plane can replace it.
 * @param workloads Those of the pods that a boot would start.
 */
export function problemsOfEnding(pod: BootPod, workloads: ReadonlySet<string>): Problem[] {
  const { controller, finished, terminating, reason, spec } = pod;
  if (!finished && !terminating) return [['JobInterrupted', 'it has restartPolicy: Never']];
  if (controller?.kind === 'Job' || workloads.has(workloadOf(pod))) return [];
  if (terminating && !controller) return [['PodDeleted', 'it has been deleted, and will not start again']];
  if (terminating) {
    const owner = `${controller?.kind} ${controller?.name}`;
    return [['PodTerminating', `it is terminating, and ${owner} has put no replacement on this node yet`]];
  }
  if (spec.get('restartPolicy') !== 'Always') return [];
  return [['PodEnded', `it has ended${reason && ` (${reason})`}, and no replacement is on this node`]];
}
