import type { Holder } from '../../base/budget.js';
import type { Codec, ListMeta, TypeMeta } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { isNewer, newest } from '../../kube/resource-version.js';
import { scopeText } from '../../kube/scope.js';
import type { Store } from '../../storage/store.js';
import { holderOf } from '../owner.js';
import { type Change, History } from './history.js';
import type { UseClock } from './use-clock.js';
import {
  decodeState,
  describe,
  encodeState,
  encodeStored,
  HEADERS,
  type Header,
  indexRow,
  objectRow,
  type Stored,
  sameStored,
  type ViewKey,
  type ViewState,
} from './view-rows.js';

export type Index = ReadonlyMap<string, Stored>;

export type ViewEvent =
  | { readonly type: 'advanced'; readonly changes: readonly Change[] }
  | { readonly type: 'replaced'; readonly removed: readonly string[] }
  /** `restored` comes when the store has opened with this view in it, which may be long after the hub's start. */
  | { readonly type: 'amended' | 'dropped' | 'restored' };

/**
 * One complete collection as one identity saw it. The index is in memory and changes synchronously, together with
 * the store's queue; the objects are on disk. Callers ask `store.accepts` before they add anything.
 */
export class View {
  /** Undefined until a list has been committed. */
  state: ViewState | undefined;
  bytes = 0;
  /** By the `UseClock`. */
  used = 0;
  /** It was evicted or is too large, so only a client's own list may fill it again. */
  evicted = false;
  readonly holder: Holder;
  readonly #listeners = new Set<(event: ViewEvent) => void>();
  #retained = 0;
  #index = new Map<string, Stored>();
  #digest = 0;
  #history: History | undefined;
  #keepsHistory = false;
  #unsaved = false;
  // Staged lists and snapshots. An object stays on disk while any of them, or the index, refers to it.
  readonly #holders = new Set<Index>();

  constructor(
    readonly id: string,
    readonly key: ViewKey,
    /** For the other files of this folder, which alone know the layout on disk. */
    readonly store: Store,
    private readonly clock: UseClock,
    private readonly observe: (view: View, event: ViewEvent) => void,
  ) {
    this.holder = holderOf(key.identity);
  }

  get codec(): Codec {
    return codecs[this.key.representation.encoding];
  }

  get index(): Index {
    return this.#index;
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
    return !this.state && !this.followed && this.#retained === 0 && this.#holders.size === 0;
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
  restore(header: Header, index: Map<string, Stored>): boolean {
    this.#index = index;
    for (const stored of index.values()) this.#count(stored, 1);
    this.state = decodeState(header.state);
    this.used = header.used;
    this.clock.resumeAfter(header.used);
    if (index.size === header.count && this.#digest === header.digest) return true;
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
      const stored = change.event === 'DELETED' ? undefined : describe(change.resourceVersion, change.item);
      if (stored) this.stage(change.key, stored, change.item);
      const old = this.#index.get(change.key);
      if (stored) this.#index.set(change.key, stored);
      else this.#index.delete(change.key);
      this.#switchRow(change.key, old, stored);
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

  /** Writes an object that a holder is about to refer to. False if the disk has it already. */
  stage(key: string, stored: Stored, item: Buffer): boolean {
    if (this.refersTo(key, stored)) return false;
    this.store.put(objectRow(this.id, key, stored), item, this.key.scope.resource === 'secrets', this.holder);
    return true;
  }

  /** Makes a staged list the view, in one commit. False if the view is newer already. */
  replace(index: Map<string, Stored>, meta: ListMeta): boolean {
    const before = this.state?.beforeRestore ? undefined : this.state;
    const resourceVersion = meta.resourceVersion;
    if (before && isNewer(before.resourceVersion, resourceVersion)) return false;
    const old = this.#index;
    const removed = [...old.keys()].filter((key) => !index.has(key));
    let changedAt = removed.length ? resourceVersion : (before?.changedAt ?? '');
    let differs = removed.length > 0;
    this.#holders.delete(index);
    this.#index = index;
    for (const key of removed) this.#switchRow(key, old.get(key), undefined);
    for (const [key, stored] of index) {
      if (sameStored(old.get(key), stored)) continue;
      this.#switchRow(key, old.get(key), stored);
      changedAt = newest(changedAt, stored.resourceVersion);
      differs = true;
    }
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
    // A client that polls must not wear the disk with a list that has not changed.
    if (differs || before?.resourceVersion !== resourceVersion || before.forbidden) this.save();
    this.#emit({ type: 'replaced', removed });
    return true;
  }

  amend(change: Pick<ViewState, 'forbidden' | 'beforeRestore'>): void {
    if (!this.state) return;
    this.state = { ...this.state, ...change };
    this.#unsaved = true;
    this.save();
    this.#emit({ type: 'amended' });
  }

  drop(): void {
    if (!this.state) return;
    const old = this.#index;
    this.#index = new Map();
    for (const [key, stored] of old) this.#switchRow(key, stored, undefined);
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
    this.#holders.clear();
    this.#index = new Map();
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
    const totals = { count: this.#index.size, digest: this.#digest, used: this.used };
    const state = encodeState(this.state);
    const header: Header = { identity, scope: scopeText(scope), representation, state, ...totals };
    this.store.putJson(HEADERS + this.id, header, false, this.holder);
  }

  hold(index: Index): void {
    this.#holders.add(index);
  }

  holds(index: Index): boolean {
    return this.#holders.has(index);
  }

  release(index: Index): void {
    if (!this.#holders.delete(index)) return;
    for (const [key, stored] of index) this.#deleteUnlessReferred(key, stored);
  }

  refersTo(key: string, stored: Stored): boolean {
    if (sameStored(this.#index.get(key), stored)) return true;
    for (const holder of this.#holders) if (sameStored(holder.get(key), stored)) return true;
    return false;
  }

  /** Brings the rows on disk into line with a change that has already been made to the index in memory. */
  #switchRow(key: string, old: Stored | undefined, stored: Stored | undefined): void {
    if (stored) {
      this.#count(stored, 1);
      this.store.put(indexRow(this.id, key), encodeStored(stored), false, this.holder);
    } else if (old) this.store.delete(indexRow(this.id, key), this.holder);
    if (!old) return;
    this.#count(old, -1);
    this.#deleteUnlessReferred(key, old);
  }

  #count(stored: Stored, sign: 1 | -1): void {
    this.bytes += sign * stored.size;
    this.#digest = (this.#digest + sign * stored.sum) | 0;
  }

  #deleteUnlessReferred(key: string, stored: Stored): void {
    if (!this.refersTo(key, stored)) this.store.delete(objectRow(this.id, key, stored), this.holder);
  }

  #empty(): void {
    this.state = undefined;
    this.#history = undefined;
    this.bytes = 0;
    this.#digest = 0;
    this.#emit({ type: 'dropped' });
  }

  #emit(event: ViewEvent): void {
    this.observe(this, event);
    for (const listener of [...this.#listeners]) listener(event);
  }
}
