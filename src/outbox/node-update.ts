import { isDeepStrictEqual } from 'node:util';
import type { Encoding } from '../kube/codec.js';
import { codecs } from '../kube/codecs.js';
import { Document } from '../kube/document/document.js';
import { int, message, quantityMap, repeated, string, stringMap } from '../kube/document/fields.js';
import { CONDITION, NODE_ADDRESS } from '../kube/document/node-schema.js';
import { encodingOf } from '../kube/media.js';
import { annotationChanges, metadataOf, type Strings } from './annotations.js';
import { requireCurrent, type Write } from './write.js';

// All that an update of the status can change besides annotations, less what kubelet alone reports of the machine,
// such as nodeInfo. Those parts gain fields with each release, which an older client drops without meaning to.
const UPDATABLE = {
  metadata: message(1, {
    labels: stringMap(11),
    ownerReferences: repeated(message(13, { uid: string(4) })),
    finalizers: repeated(string(14)),
  }),
  status: message(3, {
    capacity: quantityMap(1),
    allocatable: quantityMap(2),
    phase: string(3),
    conditions: repeated(message(4, CONDITION)),
    addresses: repeated(message(5, NODE_ADDRESS)),
    images: repeated(message(8, { names: repeated(string(1)), sizeBytes: int(2) })),
    volumesInUse: repeated(string(9)),
    volumesAttached: repeated(message(10, { name: string(1), devicePath: string(2) })),
  }),
};

/**
 * The annotations that an update of a Node's status changes. Undefined if it changes anything else.
 * @param shown The Node as the writer reads it, which may be in another encoding than the one that it writes.
 */
export function annotationsOfUpdate(
  { contentType, body, name }: Write,
  encoding: Encoding,
  shown: Buffer,
): Strings | undefined {
  const given = encodingOf(contentType);
  if (!given) return undefined;
  const wanted = given === 'json' ? body : codecs[given].unwrap(body).item;
  const [before, after] = [metadataOf(encoding, shown), metadataOf(given, wanted)];
  if (after.get('name') !== name) throw new Error('it does not have the name that is in the URL');
  requireCurrent({ uid: after.get('uid'), resourceVersion: after.get('resourceVersion') }, before);
  const rest = (of: Encoding, item: Buffer): unknown => new Document(UPDATABLE, of, item).plain();
  if (!isDeepStrictEqual(rest(encoding, shown), rest(given, wanted))) return undefined;
  return annotationChanges(before.get('annotations'), after.get('annotations'));
}
