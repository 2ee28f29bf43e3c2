import { Document } from '../kube/document/document.js';
import { CONDITION, NODE } from '../kube/document/node-schema.js';
import { annotated, isAnnotationsPatch, isObjectOf, isText, type Strings } from './annotations.js';
import { fieldsOf } from './fields.js';
import { annotationsOfUpdate } from './node-update.js';
import { MERGE_PATCH, ROOM_FOR_NODE_OBJECTS, STRATEGIC_PATCH, type WriteKind } from './write.js';

interface NodePatch {
  readonly metadata?: { readonly annotations?: Strings };
  readonly status?: { readonly conditions?: readonly Strings[] } | undefined;
}

function isCondition(value: unknown): boolean {
  return (
    isObjectOf(value, (key, member) => Object.hasOwn(CONDITION, key) && isText(member)) && !!(value as Strings).type
  );
}

/** Only annotations and conditions are taken. Labels and taints steer the scheduler, and must not arrive a week late. */
function isNodePatch(value: unknown, mergesConditions: boolean): value is NodePatch {
  const inMetadata = (key: string, member: unknown): boolean => key === 'annotations' && isAnnotationsPatch(member);
  const inStatus = (key: string, member: unknown): boolean =>
    key === '$setElementOrder/conditions' ||
    (key === 'conditions' && Array.isArray(member) && member.every(isCondition));
  return isObjectOf(value, (key, member) =>
    key === 'metadata'
      ? isObjectOf(member, inMetadata)
      : key === 'status' && mergesConditions && isObjectOf(member, inStatus),
  );
}

/** Conditions are merged by their type, as in a strategic merge patch. */
function joined(...patches: NodePatch[]): string {
  const annotations = Object.fromEntries(
    patches.flatMap(({ metadata }) => Object.entries(metadata?.annotations ?? {})),
  );
  const conditions = new Map<unknown, Strings>();
  for (const one of patches.flatMap(({ status }) => status?.conditions ?? [])) {
    conditions.set(one.type, { ...conditions.get(one.type), ...one });
  }
  const status = conditions.size > 0 ? { conditions: [...conditions.values()] } : undefined;
  return JSON.stringify({ metadata: { annotations }, status });
}

/** Patches of a Node, as flannel, Calico and Cilium send them, and Calico's updates of its status. */
export const nodeWrites: WriteKind = {
  patchType: STRATEGIC_PATCH,
  room: ROOM_FOR_NODE_OBJECTS,

  read(write, encoding, cached, earlier) {
    const { verb, contentType, subresource, body } = write;
    if (verb === 'update') {
      const shown = earlier.reduce((item, patch) => nodeWrites.apply(patch, encoding, item), cached);
      const annotations = subresource === 'status' && annotationsOfUpdate(write, encoding, shown);
      return annotations ? { patch: joined({ metadata: { annotations } }) } : undefined;
    }
    if (contentType !== STRATEGIC_PATCH && contentType !== MERGE_PATCH) return undefined;
    const patch: unknown = JSON.parse(body.toString());
    if (!isNodePatch(patch, subresource === 'status' && contentType === STRATEGIC_PATCH)) return undefined;
    return { patch: joined(patch) };
  },

  join: (first, second) => joined(JSON.parse(first), JSON.parse(second)),

  fields(text) {
    const { metadata, status }: NodePatch = JSON.parse(text);
    const annotations = Object.entries(metadata?.annotations ?? {}).map(([key, value]) => [`annotation ${key}`, value]);
    const conditions = (status?.conditions ?? []).map((one) => [`condition ${one.type}`, one]);
    return fieldsOf(Buffer.from(JSON.stringify(Object.fromEntries([...annotations, ...conditions]))));
  },

  apply(text, encoding, item) {
    const patch: NodePatch = JSON.parse(text);
    const report = (given: readonly Document<typeof CONDITION>[]): Document<typeof CONDITION>[] => {
      const byType = new Map(given.map((condition) => [condition.get('type'), condition]));
      for (const change of patch.status?.conditions ?? []) {
        const fields = Object.fromEntries(Object.entries(change).map(([key, value]) => [key, value ?? undefined]));
        byType.set(`${change.type}`, (byType.get(`${change.type}`) ?? new Document(CONDITION, encoding)).with(fields));
      }
      return [...byType.values()];
    };
    return new Document(NODE, encoding, annotated(encoding, item, patch.metadata?.annotations)).update(
      'status',
      (status) => status.update('conditions', report),
    ).bytes;
  },
};
