import type { BootPod } from './boot-pod.js';
import type { Problem } from './findings.js';

/** Whether the node is expected to start this pod at a boot. */
export function isStarting({ finished, terminating, controller, spec }: BootPod): boolean {
  // Such a pod of a Job is meant to end. If it counted, every run of a CronJob would change the verdict.
  return !finished && !terminating && !(controller?.kind === 'Job' && spec.get('restartPolicy') === 'Never');
}

/**
 * kubelet never starts a pod that is terminating or has ended. These are the ones that the hub does not keep.
 * @param workloads Those of the pods that a boot would start.
 */
export function problemsOfEnding(pod: BootPod, workloads: ReadonlySet<string>): Problem[] {
  const { controller, finished, terminating, reason, spec } = pod;
  if (!finished && !terminating) return [['JobInterrupted', 'it has restartPolicy: Never']];
  if (controller?.kind === 'Job' || workloads.has(pod.workload)) return [];
  if (terminating && !controller) return [['PodDeleted', 'it has been deleted, and will not start again']];
  if (terminating) {
    const owner = `${controller?.kind} ${controller?.name}`;
    return [['PodTerminating', `it is terminating, and ${owner} has put no replacement on this node yet`]];
  }
  if (spec.get('restartPolicy') !== 'Always') return [];
  return [['PodEnded', `it has ended${reason && ` (${reason})`}, and no replacement is on this node`]];
}
