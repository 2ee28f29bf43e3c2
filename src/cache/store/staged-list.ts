import type { ListMeta } from '../../kube/codec.js';
import { isExplicitVersion } from '../../kube/resource-version.js';
import { objectKey } from '../../kube/scope.js';
import type { View } from './view.js';
import { describe, type Stored } from './view-rows.js';

/** The room that one identity's staged lists may take between them. */
export interface Allowance {
  /** False if there is no room for one more object, of which `bytes` have to be written. */
  take(bytes: number): boolean;
  /** Whether a whole view of this size could stay in the cache. */
  fits(bytes: number, objects: number): boolean;
  /** Notes that the list was too large to keep. */
  refused(): void;
  giveBack(): void;
}

/** A list on its way into a view. Until `commit`, the previous list is the one that is served. */
export class StagedList {
  /** Of the objects that the disk did not have already. */
  writtenBytes = 0;
  readonly #index = new Map<string, Stored>();
  #bytes = 0;

  constructor(
    readonly view: View,
    private readonly allowance: Allowance,
  ) {
    view.hold(this.#index);
  }

  get open(): boolean {
    return this.view.holds(this.#index);
  }

  /** Discards the whole list if the store or the allowance cannot take the items. */
  add(items: readonly Buffer[]): void {
    if (this.open && !(this.view.store.accepts(this.view.holder) && items.every((item) => this.#add(item))))
      this.discard();
  }

  commit(meta: ListMeta): boolean {
    // Some aggregated APIs state no version. Their lists cannot be ordered, so the latest wins.
    const resourceVersion = isExplicitVersion(meta.resourceVersion) ? meta.resourceVersion : '';
    const committed = this.open && this.view.replace(this.#index, { ...meta, resourceVersion });
    this.discard();
    return committed;
  }

  /** Safe at any time, also after `commit`. */
  discard(): void {
    this.view.release(this.#index);
    this.allowance.giveBack();
  }

  #add(item: Buffer): boolean {
    const meta = this.view.codec.meta(item);
    const key = objectKey(meta);
    this.#bytes += item.length;
    if (this.#index.has(key) || !this.allowance.fits(this.#bytes, this.#index.size + 1)) {
      this.view.evicted = true;
      this.allowance.refused();
      return false;
    }
    const stored = describe(isExplicitVersion(meta.resourceVersion) ? meta.resourceVersion : '', item);
    const written = this.view.stage(key, stored, item);
    this.#index.set(key, stored);
    if (written) this.writtenBytes += item.length;
    return this.allowance.take(written ? item.length : 0);
  }
}
