import { type Holder, THE_NODE } from '../../base/budget.js';
import type { Codec, ListMeta, TypeMeta } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { isNewer, newest } from '../../kube/resource-version.js';
import { scopeText } from '../../kube/scope.js';
import type { Store } from '../../storage/store.js';
import { holderOf } from '../owner.js';
import { type Change, History } from './history.js';
import type { UseClock } from './use-clock.js';
import { ViewDisk } from './view-disk.js';
import { type Index, ViewIndex } from './view-index.js';
import { decodeState, describe, encodeState, HEADERS, type Header, type ViewKey, type ViewState } from './view-rows.js';

/** The keys that a view had and its new list lacks. They are found only as they are asked for. */
export interface Removed extends Iterable<string> {
  has(key: string): boolean;
}

/** A list whose objects are on disk. */
export interface WrittenList {
  readonly index: ViewIndex;
  readonly removed: Removed;
  /** Of any of its objects. */
  readonly newestVersion: string;
}

export type ViewEvent =
  | { readonly type: 'advanced'; readonly changes: readonly Change[] }
  | { readonly type: 'replaced'; readonly removed: Removed }
  /** `restored` comes when the store has opened with this view in it, which may be long after the hub's start. */
  | { readonly type: 'amended' | 'dropped' | 'restored' };

/**
 * One complete collection as one identity saw it. The index is in memory and changes synchronously, together with
 * the store's queue; the objects are on disk. Callers ask `store.accepts` before they add anything.
 */
export class View {
  /** Undefined until a list has been committed. */
  state: ViewState | undefined;
  /** By the `UseClock`. */
  used = 0;
  /** It was evicted or is too large, so only a client's own list may fill it again. */
  evicted = false;
  readonly holder: Holder;
  /** For the other files of this folder, which alone know the layout on disk. */
  readonly disk: ViewDisk;
  readonly #listeners = new Set<(event: ViewEvent) => void>();
  #retained = 0;
  #history: History | undefined;
  #keepsHistory = false;
  #unsaved = false;

  constructor(
    readonly id: string,
    readonly key: ViewKey,
    readonly store: Store,
    private readonly clock: UseClock,
    private readonly observe: (view: View, event: ViewEvent) => void,
  ) {
    this.holder = holderOf(key.identity);
    this.disk = new ViewDisk(id, store, this.holder, this.codec, key.scope.resource === 'secrets');
  }

  get codec(): Codec {
    return codecs[this.key.representation.encoding];
  }

  get index(): Index {
    return this.disk.index;
  }

  get bytes(): number {
    return this.index.bytes;
  }

  get itemType(): TypeMeta {
    const { apiVersion = '', kind = '' } = this.state?.listType ?? {};
    return { apiVersion, kind: kind.replace(/List$/, '') };
  }

  /** Whether a watch, a feed or a projection is following it. */
  get followed(): boolean {
    return this.#listeners.size > 0;
  }

  get unused(): boolean {
    return !this.state && !this.followed && this.#retained === 0 && !this.disk.inUse;
  }

  /** Calls `listener` after each change, until the returned function is called. */
  follow(listener: (event: ViewEvent) => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Keeps this object in `Views` even while it is empty, until the returned function is called. */
  retain(): () => void {
    let held = true;
    this.#retained++;
    return () => {
      if (held) this.#retained--;
      held = false;
    };
  }

  /** Whether it holds every change up to `version`. */
  reaches(resourceVersion: string): boolean {
    return (
      this.state !== undefined && !this.state.beforeRestore && !isNewer(resourceVersion, this.state.resourceVersion)
    );
  }

  /** False, and the view is dropped, if the rows on disk are not the ones that the header counted. */
  restore(header: Header, index: ViewIndex): boolean {
    this.disk.restore(index);
    this.state = decodeState(header.state);
    this.used = header.used;
    this.clock.resumeAfter(header.used);
    if (index.size === header.count && this.disk.digest === header.digest) return true;
    this.drop();
    return false;
  }

  announceRestored(): void {
    this.#emit({ type: 'restored' });
  }

  keepHistory(): void {
    this.#keepsHistory = true;
  }

  /** Undefined if some change after `version` is no longer held. */
  changesAfter(resourceVersion: string): readonly Change[] | undefined {
    if (!this.state) return undefined;
    if (!isNewer(this.state.quietSince, resourceVersion)) return [];
    return this.#history?.covers(resourceVersion) ? this.#history.after(resourceVersion) : undefined;
  }

  /** Takes a watch's changes, which must follow on from a version that the view `reaches`. */
  advance(all: readonly Change[], resourceVersion: string): void {
    const state = this.state;
    if (!state) return;
    const changes = all.filter((change) => isNewer(change.resourceVersion, state.resourceVersion));
    const changedAt = changes.at(-1)?.resourceVersion;
    for (const change of changes) {
      const { key, item: bytes } = change;
      const stored = change.event === 'DELETED' ? undefined : describe(change.resourceVersion, bytes);
      this.disk.change(key, stored && { key, stored, bytes });
      if (this.#keepsHistory) this.#history ??= new History(state.quietSince);
      this.#history?.add(change);
    }
    const progress = { resourceVersion: newest(resourceVersion, state.resourceVersion), confirmedAtMs: Date.now() };
    this.state = { ...state, ...progress, ...(changedAt && { changedAt, quietSince: changedAt }) };
    // A bookmark alone is not worth a write to an SD card.
    this.#unsaved = true;
    if (changedAt) this.save();
    this.#emit({ type: 'advanced', changes });
  }

  /** Whether it is newer than a list of this version. */
  isPast(resourceVersion: string): boolean {
    return this.reaches('') && isNewer(this.state?.resourceVersion ?? '', resourceVersion);
  }

  /** Makes a staged list the view, in one commit. */
  replace({ index, removed, newestVersion }: WrittenList, meta: ListMeta): void {
    const before = this.state?.beforeRestore ? undefined : this.state;
    const resourceVersion = meta.resourceVersion;
    const [someRemoved] = removed;
    const changedAt = newest(someRemoved ? resourceVersion : (before?.changedAt ?? ''), newestVersion);
    const differs = this.disk.replace(index);
    // Even an unchanged list may hide an object that came and went, which a watcher may have seen half of.
    const quietSince = before?.resourceVersion === resourceVersion ? before.quietSince : resourceVersion;
    this.#history = undefined;
    this.evicted = false;
    this.state = {
      listType: { apiVersion: meta.apiVersion, kind: meta.kind },
      envelope: meta.bytes.toString('base64'),
      resourceVersion,
      quietSince,
      changedAt,
      confirmedAtMs: Date.now(),
    };
    this.touch();
    // A client that polls must not wear the disk with a list that has not changed. A caller's new version
    // waits as a bookmark does.
    const movedOn = this.holder === THE_NODE && before?.resourceVersion !== resourceVersion;
    if (differs || !before || before.forbidden || movedOn) this.save();
    this.#emit({ type: 'replaced', removed });
  }

  amend(change: Pick<ViewState, 'forbidden' | 'beforeRestore'>): void {
    if (!this.state) return;
    this.state = { ...this.state, ...change };
    this.saveNow();
    this.#emit({ type: 'amended' });
  }

  drop(): void {
    if (!this.state) return;
    this.disk.replace(new ViewIndex(this.codec));
    this.store.delete(HEADERS + this.id, this.holder);
    this.#empty();
  }

  /** Drops it for good: a watch that is still open does not cause a refill. */
  evict(): void {
    this.evicted = true;
    this.drop();
  }

  /** The store has been emptied under it, so no staged list or snapshot is worth anything. */
  forget(): void {
    this.disk.restore(new ViewIndex(this.codec));
    if (this.state) this.#empty();
  }

  touch(): void {
    this.used = this.clock.tick();
    this.#unsaved = true;
  }

  save(): void {
    if (!this.state || !this.#unsaved) return;
    this.#unsaved = false;
    const { identity, scope, representation } = this.key;
    const totals = { count: this.index.size, digest: this.disk.digest, used: this.used };
    const state = encodeState(this.state);
    const header: Header = { identity, scope: scopeText(scope), representation, state, ...totals };
    this.store.putJson(HEADERS + this.id, header, false, this.holder);
  }

  saveNow(): void {
    this.#unsaved = true;
    this.save();
  }

  #empty(): void {
    this.state = undefined;
    this.#history = undefined;
    this.#emit({ type: 'dropped' });
  }

  #emit(event: ViewEvent): void {
    this.observe(this, event);
    for (const listener of [...this.#listeners]) listener(event);
  }
}
