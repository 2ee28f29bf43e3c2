import type { ViewKey } from '../cache/store/view-rows.js';
import { selectedValue } from '../kube/scope.js';

/** Who the node is. Both can change, or arrive late, with its credential. */
export interface NodeIdentity {
  readonly identity: string | undefined;
  readonly name: string | undefined;
}

/** The hub's own feeds use the node's credential but views of their own, which no client's list can disturb. */
export const feedIdentity = (node: NodeIdentity): string => `feed:${node.identity}`;

/** Whether this is the list from which kubelet learns which pods to run, and which to kill. */
export function isPodView({ identity, scope }: Omit<ViewKey, 'representation'>, node: NodeIdentity): boolean {
  if (identity !== node.identity || scope.group !== '' || scope.resource !== 'pods') return false;
  const nodeName = selectedValue(scope, 'spec.nodeName');
  const nothingElse = !scope.namespace && scope.labels.length === 0 && scope.fields.length === 1;
  return nothingElse && nodeName !== undefined && nodeName === (node.name ?? nodeName);
}
