import type { NodeIdentity } from '../cache/owner.js';
import type { KubeRequest } from '../kube/request.js';
import { type Scope, selectedValue } from '../kube/scope.js';

/** Whether this is the list from which kubelet learns which pods to run, and which to kill. */
export function isPodView({ identity, scope }: { identity: string; scope: Scope }, node: NodeIdentity): boolean {
  if (identity !== node.identity || scope.group !== '' || scope.resource !== 'pods') return false;
  const nodeName = selectedValue(scope, 'spec.nodeName');
  const nothingElse = !scope.namespace && scope.labels.length === 0 && scope.fields.length === 1;
  return nothingElse && nodeName !== undefined && nodeName === (node.name ?? nodeName);
}

/** The same question about a request that the node has made, whether or not the cache can record it. */
export function readsPodList(request: KubeRequest, node: NodeIdentity): boolean {
  if (request.verb !== 'list' && request.verb !== 'watch') return false;
  return isPodView({ identity: node.identity ?? '', scope: request.scope }, node);
}
