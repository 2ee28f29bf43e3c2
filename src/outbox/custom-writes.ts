import { applyPatch, joinPatches, membersOf, objectOf, patchBetween } from '../kube/json/merge-patch.js';
import { compact, OPEN_OBJECT } from '../kube/json/scan.js';
import { metadataOf } from './annotations.js';
import { fieldsOf } from './fields.js';
import { type Change, MERGE_PATCH, ROOM_FOR_NODE_OBJECTS, requireCurrent, type WriteKind } from './write.js';

const NULL = Buffer.from('null');
// The API server sets all other metadata itself.
const CLIENTS_METADATA = ['labels', 'annotations', 'ownerReferences', 'finalizers'];

/** The part of a patch that the API server does not ignore at this subresource. */
function writable(patch: Buffer, subresource: string): string {
  const all = membersOf(patch);
  const meta = [...membersOf(all.get('metadata'))].filter(([key]) => CLIENTS_METADATA.includes(key));
  if (meta.length > 0) all.set('metadata', objectOf(meta));
  else all.delete('metadata');
  return objectOf(
    [...all].filter(([key]) => (subresource ? key === 'status' : key !== 'apiVersion' && key !== 'kind')),
  ).toString();
}

/** A patch that gives every field that one of `patches` touches the value that it has in `wanted`. */
function restated(patches: readonly Buffer[], wanted: Buffer | undefined, depth = 0): Buffer {
  if (wanted?.[0] !== OPEN_OBJECT) return wanted ?? NULL;
  const values = membersOf(wanted, depth);
  const touched = new Map<string, Buffer[]>();
  for (const patch of patches) {
    // A patch that is not an object replaces the whole value, so every member has to be set again.
    for (const [key, value] of patch[0] === OPEN_OBJECT ? membersOf(patch) : values) {
      touched.set(key, [...(touched.get(key) ?? []), value]);
    }
  }
  return objectOf(Array.from(touched, ([key, inner]) => [key, restated(inner, values.get(key), depth + 1)]));
}

/**
 * An update becomes a patch, so that it keeps what others changed in the cloud during the outage. The patch also
 * sets the fields that earlier writes touched, so that its result is the same whether or not those are refused.
 */
function changeOfUpdate(wanted: Buffer, subresource: string, cached: Buffer, earlier: readonly Buffer[]): Change {
  const patch = writable(restated([...earlier, patchBetween(cached, wanted)], wanted), subresource);
  const shown = earlier.reduce((object, one) => applyPatch(object, one), cached);
  const ownChange = writable(patchBetween(shown, wanted), subresource);
  return earlier.length === 0 || ownChange === '{}' || ownChange === patch ? { patch } : { patch, ownChange };
}

/** Updates and merge patches of a custom resource, such as a CiliumNode. Only what they change is kept. */
export const customWrites: WriteKind = {
  patchType: MERGE_PATCH,
  room: ROOM_FOR_NODE_OBJECTS,
  restatesUpdates: true,

  read({ verb, contentType, subresource, name, body }, encoding, cached, earlier) {
    if (encoding !== 'json') return undefined;
    if (contentType !== (verb === 'patch' ? MERGE_PATCH : 'application/json')) return undefined;
    const meta: { name?: unknown; resourceVersion?: unknown } = JSON.parse(body.toString()).metadata ?? {};
    const given = compact(body);
    if (membersOf(given).size === 0 && given.toString() !== '{}') throw new Error('it is not an object');
    if (verb === 'update' && meta.name !== name) throw new Error('it does not have the name that is in the URL');
    requireCurrent(meta, metadataOf(encoding, cached));
    if (verb === 'patch') return { patch: writable(given, subresource) };
    return changeOfUpdate(
      given,
      subresource,
      cached,
      earlier.map((patch) => Buffer.from(patch)),
    );
  },

  join: (first, second, cached) => joinPatches(cached, Buffer.from(first), Buffer.from(second)).toString(),

  fields: (patch) => fieldsOf(Buffer.from(patch)),

  apply: (patch, encoding, item) => (encoding === 'json' ? applyPatch(item, Buffer.from(patch)) : item),
};
