import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Encoding } from '../kube/codec.js';
import { codecs } from '../kube/codecs.js';
import { isExplicitVersion, plainVersion } from '../kube/resource-version.js';
import { objectKey } from '../kube/scope.js';

// Past either limit the least recently used is forgotten, and its spelling may be given to other content.
const MAX_OBJECTS = 4096;
const MAX_EDITS_OF_ONE = 32;

/**
 * Gives each edit of an object a resourceVersion of its own, because Traefik, Calico and client-go's informers skip an
 * update whose version they have. Only the spelling changes, by leading zeros. Any other number would be a false place
 * to resume a watch from: a higher one would skip the API server's next changes, and a lower one would repeat old ones.
 */
export class EditedVersions {
  /** By object and version, then by a hash of the content: how many zeros that content gets. */
  readonly #zeros = new LRUCache<string, Map<string, number>>({ max: MAX_OBJECTS });

  /** The same content gets the same version again, and no content gets the API server's own spelling. */
  stamp(encoding: Encoding, item: Buffer): Buffer {
    const codec = codecs[encoding];
    const meta = codec.meta(item);
    const version = plainVersion(meta.resourceVersion);
    if (!isExplicitVersion(version)) return item;
    const key = `${objectKey(meta)} ${version}`;
    const edits = this.#zeros.get(key) ?? new Map<string, number>();
    const content = createHash('sha256').update(codec.withResourceVersion(item, version)).digest('base64');
    const zeros = edits.get(content) ?? freeSpelling(edits);
    edits.delete(content);
    this.#zeros.set(key, edits.set(content, zeros));
    return codec.withResourceVersion(item, '0'.repeat(zeros) + version);
  }
}

function freeSpelling(edits: Map<string, number>): number {
  const [oldest] = edits;
  if (!oldest || edits.size < MAX_EDITS_OF_ONE) return edits.size + 1;
  edits.delete(oldest[0]);
  return oldest[1];
}
