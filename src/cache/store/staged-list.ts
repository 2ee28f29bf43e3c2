import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ListMeta } from '../../kube/codec.js';
import { explicitVersionOf, newest } from '../../kube/resource-version.js';
import { objectKey } from '../../kube/scope.js';
import { type Usage, usageOf } from '../usage.js';
import { LayoutReader } from './layout-reader.js';
import { ListLayout } from './list-layout.js';
import type { Item } from './segment.js';
import type { View } from './view.js';
import { describe } from './view-rows.js';

/** The room that one identity's staged lists may take between them. */
export interface Allowance {
  /** False if there is no room for this much more. */
  take(more: Usage): boolean;
  /** Whether a whole view of this size could stay in the cache. */
  fits(whole: Usage): boolean;
  /** Notes that the list was too large to keep. */
  refused(): void;
  giveBack(): void;
}

/** A list on its way into a view. Until `commit`, the previous list is the one that is served. */
export class StagedList {
  #layout: ListLayout;
  #taken: Usage = { bytes: 0, memory: 0 };
  #count = 0;
  #bytes = 0;
  #newestVersion = '';

  constructor(
    readonly view: View,
    private readonly allowance: Allowance,
  ) {
    this.#layout = new ListLayout(view.disk, view.codec);
  }

  get open(): boolean {
    return this.#layout.open;
  }

  /** Of the objects that the disk did not have already. */
  get writtenBytes(): number {
    return this.#layout.writtenBytes;
  }

  /**
   * Discards the whole list if the store or the allowance cannot take the items. Some are kept until their block is
   * full, so their memory must not be used again.
   */
  add(items: readonly Buffer[]): void {
    if (this.open && !(this.view.store.accepts(this.view.holder) && this.#add(items))) this.discard();
  }

  /**
   * Writes a long list that came out of order again, in blocks, so that its commit is short. Without room for that it
   * stays as it is. Rejects if it cannot be read back.
   * @param pace Waits for the disk.
   */
  async sort(pace: () => Promise<void>): Promise<void> {
    const { view } = this;
    const first = this.#layout;
    const unsorted = this.open && first.unsorted();
    if (!unsorted) return;
    const second = new ListLayout(view.disk, view.codec);
    const reader = new LayoutReader(view, unsorted.layout, unsorted.hasKey, view.holder);
    try {
      for await (const items of reader.read()) {
        if (!first.open || !view.store.accepts(view.holder) || !view.store.space.roomy) return;
        for (const item of items as Item[]) second.add(item);
        await nextTurn().then(pace);
      }
      if (first.open) this.#layout = second;
    } finally {
      reader.release();
      (this.#layout === second ? first : second).release();
    }
  }

  commit(meta: ListMeta): boolean {
    // Some aggregated APIs state no version. Their lists cannot be ordered, so the latest wins.
    const resourceVersion = explicitVersionOf(meta);
    const commits = this.open && !this.view.isPast(resourceVersion);
    if (commits) {
      this.view.replace({ ...this.#layout.finish(), newestVersion: this.#newestVersion }, { ...meta, resourceVersion });
    }
    this.discard();
    return commits;
  }

  /** Safe at any time, also after `commit`. */
  discard(): void {
    this.#layout.release();
    this.allowance.giveBack();
  }

  #add(items: readonly Buffer[]): boolean {
    if (items.length === 0) return true;
    const layout = this.#layout;
    this.#count += items.length;
    for (const item of items) this.#bytes += item.length;
    const usage = (): Usage => usageOf(this.#bytes, this.#count, layout.logged);
    if (!this.allowance.fits(usage()) || !items.every((item) => this.#addOne(item))) {
      this.view.evicted = true;
      this.allowance.refused();
      return false;
    }
    const before = this.#taken;
    const memory = Math.max(before.memory, usage().memory + layout.waitingBytes);
    this.#taken = { bytes: layout.writtenBytes, memory };
    return this.allowance.take({ bytes: layout.writtenBytes - before.bytes, memory: memory - before.memory });
  }

  #addOne(bytes: Buffer): boolean {
    const meta = this.view.codec.meta(bytes);
    const resourceVersion = explicitVersionOf(meta);
    this.#newestVersion = newest(resourceVersion, this.#newestVersion);
    return this.#layout.add({ key: objectKey(meta), stored: describe(resourceVersion, bytes), bytes });
  }
}
