import { annotated, isAnnotationsPatch, isObjectOf, isText, metadataOf, type Strings } from './annotations.js';
import { fieldsOf } from './fields.js';
import { MERGE_PATCH, requireCurrent, STRATEGIC_PATCH, type WriteKind } from './write.js';

interface PodPatch {
  readonly metadata?: { readonly annotations?: Strings; readonly uid?: string; readonly resourceVersion?: string };
}

function isPodPatch(value: unknown): value is PodPatch {
  const inMetadata = (key: string, member: unknown): boolean =>
    key === 'annotations' ? isAnnotationsPatch(member) : (key === 'uid' || key === 'resourceVersion') && isText(member);
  return isObjectOf(value, (key, member) => key === 'metadata' && isObjectOf(member, inMetadata));
}

const annotationsIn = (patch: string): Strings => (JSON.parse(patch) as PodPatch).metadata?.annotations ?? {};
const patchOf = (annotations: Strings = {}): string => JSON.stringify({ metadata: { annotations } });

/** The annotations in which Calico's CNI plugin notes a pod's addresses. A pod's status itself is kubelet's. */
export const podWrites: WriteKind = {
  patchType: STRATEGIC_PATCH,
  // A node has many pods, and what is written to each is small.
  room: { targets: 512, patchBytes: 4 * 1024 },

  read({ contentType, body }, encoding, cached) {
    if (contentType !== STRATEGIC_PATCH && contentType !== MERGE_PATCH) return undefined;
    const patch: unknown = JSON.parse(body.toString());
    if (!isPodPatch(patch)) return undefined;
    // The resourceVersion is not kept, because kubelet will have changed the pod by the time that the write arrives.
    requireCurrent(patch.metadata ?? {}, metadataOf(encoding, cached));
    return { patch: patchOf(patch.metadata?.annotations) };
  },

  join: (first, second) => patchOf({ ...annotationsIn(first), ...annotationsIn(second) }),

  fields: (patch) => fieldsOf(Buffer.from(JSON.stringify(annotationsIn(patch)))),

  apply: (patch, encoding, item) => annotated(encoding, item, annotationsIn(patch)),
};
