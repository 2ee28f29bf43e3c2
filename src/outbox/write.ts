import type { Encoding } from '../kube/codec.js';
import { plainVersion } from '../kube/resource-version.js';
import type { Resource } from '../kube/scope.js';
import { outdated, Refusal } from '../kube/status.js';
import type { metadataOf } from './annotations.js';

export const MERGE_PATCH = 'application/merge-patch+json';
export const STRATEGIC_PATCH = 'application/strategic-merge-patch+json';

/** One identity's writes to one object, or to its status. */
export interface Target extends Resource {
  readonly identity: string;
  readonly namespace: string;
  readonly name: string;
  readonly subresource: string;
}

/** A write as the client sent it. */
export interface Write extends Target {
  readonly verb: 'patch' | 'update';
  readonly contentType: string;
  readonly body: Buffer;
}

/** What the outbox keeps of a write. Patches are JSON text. */
export interface Change {
  readonly patch: string;
  /**
   * Only for an update that repeats what earlier pending writes set: the part that is new. It is sent if `patch` is
   * refused, because the client may have copied an invalid value from the object that the hub showed it.
   */
  readonly ownChange?: string | undefined;
}

/** Kinds that have the same `Room` share its targets. A write that does not fit gets 503, like any other. */
export interface Room {
  readonly targets: number;
  /** Of one write, and of a target's writes when they are merged. Its log may hold twice as much. */
  readonly patchBytes: number;
}

export const ROOM_FOR_NODE_OBJECTS: Room = { targets: 64, patchBytes: 256 * 1024 };

/** Throws the API server's 409 if a write names another uid or resourceVersion than the object has. */
export function requireCurrent(
  { uid, resourceVersion }: { readonly uid?: unknown; readonly resourceVersion?: unknown },
  held: ReturnType<typeof metadataOf>,
): void {
  const stale = resourceVersion && plainVersion(`${resourceVersion}`) !== plainVersion(held.get('resourceVersion'));
  if (stale || (uid && uid !== held.get('uid'))) throw outdated();
}

/** Whatever goes wrong in `read` becomes a 400. */
export function readOrRefuse<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (error instanceof Refusal) throw error;
    const why = error instanceof SyntaxError ? 'it is not JSON' : (error as Error).message;
    throw new Refusal(400, `holdfast cannot read the body of this write: ${why}`);
  }
}

/** How the writes to one kind of object are read, shown and delivered. */
export interface WriteKind {
  readonly patchType: string;
  readonly room: Room;
  /** The patch of an update repeats all that earlier writes set, so any two updates of a target set the same fields. */
  readonly restatesUpdates?: boolean;
  /**
   * Returns undefined if the outbox does not take such a write, and throws if it is malformed.
   * @param cached The object as the API server last gave it.
   * @param earlier The patches that this identity has pending for the object, oldest first.
   */
  read(write: Write, encoding: Encoding, cached: Buffer, earlier: readonly string[]): Change | undefined;
  /** One patch that has the effect on `cached` of the two in turn. */
  join(first: string, second: string, cached: Buffer): string;
  /** The fields that a patch sets, as `fieldsOf` spells them. */
  fields(patch: string): string[];
  apply(patch: string, encoding: Encoding, item: Buffer): Buffer;
}
