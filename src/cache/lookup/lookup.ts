import type { Holder } from '../../base/budget.js';
import type { Slice } from '../../kube/scope.js';
import type { WholeReply } from '../store/entries.js';
import type { View } from '../store/view.js';

/** Why the cache has no answer. proxy/reasons.ts puts each one in words. */
export type Miss =
  | 'store-unavailable'
  | 'other-cluster'
  | 'never-seen'
  | 'evicted'
  | 'other-encoding'
  | 'too-old'
  | 'forbidden'
  | 'deleted'
  | 'behind-kubelet'
  | 'before-restore'
  | 'damaged';

export type Lookup<T> = { readonly found: T } | { readonly miss: Miss };

/** A complete view shows that there is no such object, or the API server told this identity so. */
export interface Absent {
  readonly absent: true;
}

/** Whose part of the cache a lookup reads. */
export interface Reader {
  readonly identity: string;
  /** Whether the API server has said that this identity may read what the node's feeds hold of the resource. */
  readonly mayReadFeeds: boolean;
  /** A lookup that only checks must not change what is evicted next, or cause a write. */
  readonly onlyChecking?: boolean;
  /** Waits until this much may be read into memory. */
  makeRoom?(bytes: number): Promise<void> | undefined;
}

/** A view and the part of it that a request is about. */
export interface Source {
  readonly view: View;
  readonly slice: Slice;
  /** Whose turn at the disk its reads take, if not the node's. */
  readonly reader?: Holder;
}

export interface Replayed extends WholeReply {
  readonly confirmedAtMs: number;
}
