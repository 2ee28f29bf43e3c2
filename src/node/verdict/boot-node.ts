import { Document } from '../../kube/document/document.js';
import { message, metadata, repeated, string } from '../../kube/document/fields.js';
import type { LabelledNode } from '../../kube/document/selector-schema.js';
import { parseServerVersion, type ServerVersion } from '../../kube/server-version.js';
import type { CachedObject } from '../need.js';

// Field numbers are those of k8s.io/api/core/v1/generated.proto.
const TAINT = { key: string(1), value: string(2), effect: string(3) };
const NODE = {
  metadata,
  spec: message(2, { taints: repeated(message(5, TAINT)) }),
  status: message(3, {
    conditions: repeated(message(4, { type: string(1), status: string(2) })),
    nodeInfo: message(7, { kubeletVersion: string(7) }),
  }),
};

/** The Node as a kubelet that boots offline will see it. */
export interface BootNode extends LabelledNode {
  readonly taints: readonly Document<typeof TAINT>[];
  readonly diskPressure: boolean;
  readonly kubeletVersion: ServerVersion | undefined;
}

export function readBootNode({ encoding, item }: CachedObject): BootNode {
  const node = new Document(NODE, encoding, item);
  const status = node.get('status');
  return {
    name: node.get('metadata').get('name'),
    labels: node.get('metadata').get('labels'),
    taints: node.get('spec').get('taints'),
    diskPressure: status
      .get('conditions')
      .some((one) => one.get('type') === 'DiskPressure' && one.get('status') === 'True'),
    kubeletVersion: parseServerVersion(status.get('nodeInfo').get('kubeletVersion')),
  };
}
