import type { ListMeta } from '../../kube/codec.js';

export interface ListOptions {
  /** Who is waiting for the list. The hub's own lists can go at the disk's pace. */
  readonly reader: 'client' | 'hub';
  /** Set for every page but the first. */
  readonly continueToken?: string;
  /** When the request was sent, by `performance.now()`, if it was a consistent read. */
  readonly consistentAtMs?: number | undefined;
}

/** One list, or one page of a list, on its way into a view. */
export interface ListRecording {
  /** False once the cache has given up on this list. */
  readonly open: boolean;
  /** @param waiter Who is waiting now, if that has changed. */
  add(items: readonly Buffer[], waiter?: ListOptions['reader']): Promise<void>;
  /** Call it after the last items of the last page. It takes time only for a long list that was not in key order. */
  sort(waiter?: ListOptions['reader']): Promise<void>;
  /** Replaces the view's content, unless a page is still to come. */
  finish(meta: ListMeta): void;
  /** Safe after `finish`. */
  abandon(): void;
}
