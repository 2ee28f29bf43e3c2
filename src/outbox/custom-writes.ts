import { codecs } from '../kube/codecs.js';
import { applyPatch, joinPatches, membersOf, objectOf, patchBetween } from '../kube/json/merge-patch.js';
import { compact } from '../kube/json/scan.js';
import { Refusal } from '../kube/status.js';
import { MERGE_PATCH, type WriteKind } from './write.js';

// The rest of the metadata is the API server's to write.
const CLIENTS_METADATA = ['labels', 'annotations', 'ownerReferences', 'finalizers'];

/** The part of a patch that the API server would heed at this path. */
function heeded(patch: Buffer, subresource: string): Buffer {
  const all = membersOf(patch);
  const meta = [...membersOf(all.get('metadata'))].filter(([key]) => CLIENTS_METADATA.includes(key));
  all.set('metadata', objectOf(meta));
  return objectOf(
    [...all].filter(([key]) => (subresource ? key === 'status' : key !== 'apiVersion' && key !== 'kind')),
  );
}

/** Updates and merge patches of a custom resource, such as a CiliumNode. Only what they change is kept. */
export const customWrites: WriteKind = {
  patchType: MERGE_PATCH,

  merge(earlier, { verb, contentType, subresource, name, body }, cached) {
    if (contentType !== (verb === 'patch' ? MERGE_PATCH : 'application/json')) return undefined;
    const meta: { name?: unknown; resourceVersion?: unknown } = JSON.parse(body.toString()).metadata ?? {};
    const { resourceVersion } = codecs.json.meta(cached);
    const given = compact(body);
    if (membersOf(given).size === 0 && given.toString() !== '{}') throw new Error('it is not an object');
    if (verb === 'update' && meta.name !== name) throw new Error('it does not have the name that is in the URL');
    if ((meta.resourceVersion || resourceVersion) !== resourceVersion) {
      throw new Refusal(409, 'the object has been modified; please apply your changes to the latest version');
    }
    const before = Buffer.from(earlier);
    const patch = verb === 'patch' ? given : patchBetween(applyPatch(cached, before), given);
    return joinPatches(cached, before, heeded(patch, subresource)).toString();
  },

  apply: (patch, encoding, item) => (encoding === 'json' ? applyPatch(item, Buffer.from(patch)) : item),
};
