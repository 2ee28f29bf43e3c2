import { EventEmitter } from 'node:events';
import { TIMED_OUT, within } from '../../base/timeout.js';
import type { ListMeta } from '../../kube/codec.js';
import { formOf } from '../../kube/media.js';
import { explicitVersionOf, isNewer } from '../../kube/resource-version.js';
import type { Store } from '../../storage/store.js';
import type { Availability } from '../availability.js';
import { type Allowance, StagedList } from '../store/staged-list.js';
import type { View } from '../store/view.js';
import { LateLists } from './late-lists.js';
import type { ListOptions, ListRecording } from './list-recording.js';
import { PagedLists } from './paged-lists.js';

// How long a list waits for a busy disk before it goes on unrecorded. The watch that follows then causes a refill.
const DISK_WAITS = {
  client: { eachMs: 500, totalMs: 3000 },
  hub: { eachMs: 10_000, totalMs: Number.POSITIVE_INFINITY },
};

// A list that has written less than this adds too little to the disk's queue to wait for it.
const SMALL_BYTES = 256 * 1024;

export interface ListRecorderOptions {
  readonly store: Store;
  readonly availability: Availability;
  /** Whether the list must be recorded however busy the disk is. It then does not wait for the disk either. */
  isUrgent(view: View): boolean;
  allowance(view: View): Allowance;
}

/**
 * Records every list: a client's, a streaming list, a feed's and a refill's. `olderList` means that the API server
 * may have gone back in time. `consistentList` means that the view's objects all existed at the given moment or later.
 */
export class ListRecorder extends EventEmitter<{ olderList: []; consistentList: [View, sinceMs: number] }> {
  readonly late: LateLists;
  readonly #paged = new PagedLists();
  // Only the request for a list's first page says whether it is consistent.
  readonly #consistentAtMs = new WeakMap<StagedList, number>();
  readonly #latest = new WeakMap<View, { readonly sinceMs: number; readonly resourceVersion: string }>();

  constructor(private readonly options: ListRecorderOptions) {
    super();
    this.late = new LateLists((view, how) => this.begin(view, how), options.store);
  }

  /** The version of a consistent list of this view that was asked for at the given moment or later, if one has come. */
  versionSince(view: View, sinceMs: number): string | undefined {
    const latest = this.#latest.get(view);
    return latest && latest.sinceMs >= sinceMs ? latest.resourceVersion : undefined;
  }

  /** The previous content of the view is served until the recording is finished. */
  begin(view: View, { reader, continueToken, consistentAtMs }: ListOptions): ListRecording {
    const { store, availability, allowance, isUrgent } = this.options;
    let waitedMs = 0;
    let staged: StagedList | undefined;
    if (continueToken) staged = this.#paged.take(view, continueToken);
    else if (availability.records(view.key.identity)) staged = new StagedList(view, allowance(view));
    if (staged && consistentAtMs !== undefined) this.#consistentAtMs.set(staged, consistentAtMs);
    const release = view.retain();
    const abandon = (): void => {
      staged?.discard();
      staged = undefined;
      release();
    };
    const pace = async (waiter: ListOptions['reader']): Promise<void> => {
      if (!staged?.open || staged.writtenBytes < SMALL_BYTES || !store.isCrowded(view.holder) || isUrgent(view)) return;
      const { eachMs, totalMs } = DISK_WAITS[waiter];
      const startedMs = performance.now();
      const late = (await within(eachMs, store.room(view.holder))) === TIMED_OUT;
      waitedMs += performance.now() - startedMs;
      if (late || waitedMs > totalMs) abandon();
    };
    return {
      get open() {
        return staged?.open ?? false;
      },
      abandon,
      async add(items, waiter = reader) {
        try {
          staged?.add(items);
        } catch {
          // An object with unreadable metadata cannot be indexed, but it is still the client's to have.
          view.evicted = true;
          abandon();
        }
        await pace(waiter);
      },
      async sort(waiter = reader) {
        // The store has reported a read that failed.
        await staged?.sort(() => pace(waiter)).catch(abandon);
      },
      finish: (meta) => {
        const list = staged;
        staged = undefined;
        const sinceMs = list && this.#consistentAtMs.get(list);
        if (sinceMs !== undefined && !meta.continue && this.versionSince(view, sinceMs) === undefined) {
          this.#latest.set(view, { sinceMs, resourceVersion: explicitVersionOf(meta) });
        }
        if (this.#finish(view, list, meta) && sinceMs !== undefined) this.emit('consistentList', view, sinceMs);
        release();
      },
    };
  }

  /** Returns whether the list became the view's content. */
  #finish(view: View, list: StagedList | undefined, meta: ListMeta): boolean {
    const { availability } = this.options;
    const fits = formOf(meta.kind) === view.key.representation.form;
    if (!fits || !availability.serving) list?.discard();
    if (!fits) return false;
    if (meta.continue) {
      if (list?.open) this.#paged.park(list, meta.continue, view.holder);
      else list?.discard();
      return false;
    }
    const resourceVersion = explicitVersionOf(meta);
    if (resourceVersion && isNewer(view.state?.resourceVersion ?? '', resourceVersion)) this.emit('olderList');
    if (list?.commit(meta)) return true;
    // Nothing will ever bring such a view up to what its client has now been sent.
    if (!resourceVersion || (view.evicted && !view.reaches(resourceVersion))) view.drop();
    // The list was not stored, but it does show that the caller has its right back.
    if (view.state?.forbidden) view.amend({ forbidden: undefined });
    return false;
  }
}
