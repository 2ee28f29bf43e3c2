import type { Encoding } from '../kube/codec.js';
import type { Resource } from '../kube/scope.js';

export const MERGE_PATCH = 'application/merge-patch+json';
export const STRATEGIC_PATCH = 'application/strategic-merge-patch+json';

/** One identity's writes to one object, or to its status. */
export interface Target extends Resource {
  readonly identity: string;
  readonly namespace: string;
  readonly name: string;
  readonly subresource: string;
}

/** A write as it came. */
export interface Write extends Target {
  readonly verb: 'patch' | 'update';
  readonly contentType: string;
  readonly body: Buffer;
}

/** How the writes to one kind of object are merged, shown and delivered. A patch is JSON text. */
export interface WriteKind {
  readonly patchType: string;
  /**
   * `earlier` and the write as one patch. `cached` is the object without either. Undefined if the outbox does not
   * take such a write. Throws if it is malformed.
   */
  merge(earlier: string, write: Write, cached: Buffer): string | undefined;
  apply(patch: string, encoding: Encoding, item: Buffer): Buffer;
}
