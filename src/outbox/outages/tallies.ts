import type { ContainerStatus, PodStatus } from '../../kube/pod-status.js';
import type { KubeRequest } from '../../kube/request.js';
import { resourceName } from '../../kube/scope.js';
import type { Outage } from './outage.js';

// Beyond these limits only the totals grow.
const MAX_PODS = 50;
const MAX_KINDS = { ofNode: 12, ofPods: 12 };
const MAX_WORD_LENGTH = 80;

const containersOf = (status: PodStatus): ContainerStatus[] => [
  ...(status.initContainerStatuses ?? []),
  ...(status.containerStatuses ?? []),
];

/** kubelet counts from zero again if a pod's dead containers have been removed, so a new ID counts too. */
export function restartsBetween(before: PodStatus, after: PodStatus): number {
  const earlier = containersOf(before);
  return containersOf(after).reduce((sum, { name, restartCount, containerID }) => {
    const was = earlier.find((one) => one.name === name);
    const replaced = Boolean(containerID && was?.containerID && containerID !== was.containerID);
    return sum + Math.max((restartCount ?? 0) - (was?.restartCount ?? 0), Number(replaced));
  }, 0);
}

/** Returns whether the pod was added to the list. */
export function countRestarts({ restarted }: Outage, namespace: string, name: string, restarts: number): boolean {
  restarted.restarts += restarts;
  const known = restarted.pods.find((pod) => pod.namespace === namespace && pod.name === name);
  if (known) known.restarts += restarts;
  if (known || restarted.pods.length >= MAX_PODS) return false;
  restarted.pods.push({ namespace, name, restarts });
  return true;
}

export function countUnanswered({ unanswered }: Outage, request: KubeRequest, ofNode: boolean, reason: string): void {
  const { verb } = request;
  const subresource = 'subresource' in request && request.subresource ? `/${request.subresource}` : '';
  const what = 'scope' in request ? resourceName(request.scope) + subresource : request.path;
  const [client, resource] = [request.client.slice(0, MAX_WORD_LENGTH), what.slice(0, MAX_WORD_LENGTH)];
  unanswered.count++;
  const peers = unanswered.kinds.filter((kind) => kind.ofNode === ofNode);
  const known = peers.find(
    (kind) => kind.client === client && kind.verb === verb && kind.resource === resource && kind.reason === reason,
  );
  if (known) known.count++;
  else if (peers.length < (ofNode ? MAX_KINDS.ofNode : MAX_KINDS.ofPods)) {
    unanswered.kinds.push({ ofNode, client, verb, resource, reason, count: 1 });
  }
}
