import { LRUCache } from 'lru-cache';
import { shortId } from '../../base/short-id.js';
import { TIMED_OUT, within } from '../../base/timeout.js';
import type { Cache } from '../../hub/wire-cache.js';
import type { ListMeta } from '../../kube/codec.js';
import { formOf } from '../../kube/media.js';
import { isNewer } from '../../kube/resource-version.js';
import type { StagedList } from '../store/staged-list.js';
import type { View } from '../store/view.js';
import type { ViewKey } from '../store/view-rows.js';

// Paged lists that wait for their next page. The API server honours a continue token for about five minutes.
const MAX_PAGED_LISTS = 64;
const NEXT_PAGE_WITHIN_MS = 5 * 60_000;
// A client's list gives way to the disk only so far. Then it goes on unrecorded, and its watch causes a refill.
const PATIENCE_PER_WAIT_MS = 500;
const PATIENCE_PER_LIST_MS = 3000;

/** Drafts of paged lists between one page and the next. */
export class PagedLists {
  readonly #drafts = new LRUCache<string, StagedList>({
    max: MAX_PAGED_LISTS,
    ttl: NEXT_PAGE_WITHIN_MS,
    ttlAutopurge: true,
    dispose: (draft, _, reason) => reason !== 'delete' && draft.discard(),
  });

  park(draft: StagedList, token: string): void {
    this.#drafts.set(shortId(draft.view.id, token), draft);
  }

  take(view: View, token: string): StagedList | undefined {
    const key = shortId(view.id, token);
    const draft = this.#drafts.get(key);
    if (draft) this.#drafts.delete(key);
    return draft;
  }
}

/** Records one response to a client's list, and never holds that client up for long. */
export class ListRecorder {
  #draft: StagedList | undefined;
  #waitedMs = 0;

  constructor(
    private readonly cache: Cache,
    private readonly key: ViewKey,
    continueToken = '',
  ) {
    const view = cache.views.open(key);
    this.#draft = continueToken ? cache.pagedLists.take(view, continueToken) : cache.draft(view);
  }

  async add(items: readonly Buffer[]): Promise<void> {
    const { store } = this.cache;
    try {
      this.#draft?.add(items);
    } catch {
      // An object with unreadable metadata is still the client's to have.
      this.abandon();
    }
    if (!this.#draft?.open || !store.crowded) return;
    const startedMs = performance.now();
    const late = (await within(PATIENCE_PER_WAIT_MS, store.room())) === TIMED_OUT;
    this.#waitedMs += performance.now() - startedMs;
    if (late || this.#waitedMs > PATIENCE_PER_LIST_MS) this.abandon();
  }

  /** The client must not see the end of the list before this resolves. */
  async finish(shell: ListMeta): Promise<void> {
    const { cache } = this;
    const draft = this.#draft;
    this.#draft = undefined;
    if (formOf(shell.kind) !== this.key.representation.form) return draft?.discard();
    if (shell.continue) return draft?.open ? cache.pagedLists.park(draft, shell.continue) : undefined;

    const view = cache.views.open(this.key);
    const older = isNewer(view.state?.resourceVersion ?? '', shell.resourceVersion);
    if (older) cache.emit('olderList');
    if (!draft?.commit(shell) && view.state?.suspended) view.amend({ suspended: undefined });
    await cache.guard.beforeSending(view, shell.resourceVersion);
  }

  /** Safe after `finish`. */
  abandon(): void {
    this.#draft?.discard();
    this.#draft = undefined;
  }
}
