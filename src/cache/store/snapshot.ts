import { type Holder, THE_NODE } from '../../base/budget.js';
import type { ListMeta } from '../../kube/codec.js';
import { resourceName, type Slice } from '../../kube/scope.js';
import { StoreError } from '../../storage/store-error.js';
import type { View } from './view.js';
import { objectRow, type Stored, type ViewState } from './view-rows.js';

const BATCH_BYTES = 256 * 1024;

export const WHOLE: Slice = { hasKey: () => true };

/** A view, or a slice of it, as it is now, however it changes while being read. It must be released. */
export class Snapshot {
  readonly state: ViewState;
  readonly #index = new Map<string, Stored>();

  /** @param reader Whose turn at the disk the reads take. */
  constructor(
    private readonly view: View,
    private readonly slice: Slice = WHOLE,
    private readonly reader: Holder = THE_NODE,
  ) {
    if (!view.state) throw new StoreError('UNAVAILABLE', 'the view is gone');
    this.state = view.state;
    // In key order, as the API server lists.
    for (const key of slice.onlyKey ? [slice.onlyKey] : [...view.index.keys()].sort()) {
      const stored = view.index.get(key);
      if (stored && slice.hasKey(key)) this.#index.set(key, stored);
    }
    view.hold(this.#index);
  }

  get meta(): ListMeta {
    const { listType, resourceVersion, envelope } = this.state;
    return this.view.codec.makeListMeta(listType, resourceVersion, Buffer.from(envelope, 'base64'));
  }

  /** The items' lengths, where they are known without reading the items. */
  get lengths(): number[] | undefined {
    return this.slice.hasItem ? undefined : Array.from(this.#index.values(), (stored) => stored.size);
  }

  /** Throws, and drops the view, at an object that is missing or damaged: a shorter list is never an answer. */
  async *batches(): AsyncGenerator<Buffer[]> {
    const { hasItem } = this.slice;
    let ahead: Promise<Buffer[]> | undefined;
    for (const rows of this.#rows()) {
      const ready = await ahead;
      // The disk reads the next batch while this one is sent.
      ahead = this.#read(rows);
      ahead.catch(() => {});
      if (ready) yield hasItem ? ready.filter(hasItem) : ready;
    }
    const last = await ahead;
    if (last) yield hasItem ? last.filter(hasItem) : last;
  }

  release(): void {
    this.view.release(this.#index);
  }

  *#rows(): Generator<string[]> {
    let rows: string[] = [];
    let bytes = 0;
    for (const [key, stored] of this.#index) {
      rows.push(objectRow(this.view.id, key, stored));
      bytes += stored.size;
      if (bytes < BATCH_BYTES) continue;
      yield rows;
      rows = [];
      bytes = 0;
    }
    if (rows.length) yield rows;
  }

  async #read(rows: string[]): Promise<Buffer[]> {
    const { view } = this;
    const items = await view.store.read(rows, this.reader);
    if (items.every((item) => item !== undefined)) return items;
    if (view.holds(this.#index)) dropDamaged(view);
    throw new StoreError('DAMAGED', 'the cached list is damaged');
  }
}

function dropDamaged(view: View): void {
  if (!view.state) return;
  view.store.reportDamage(`an object of a view of ${resourceName(view.key.scope)} is missing or damaged`);
  view.drop();
}

/** The named objects as they are now, by key. If one of them is damaged, the view is dropped. */
export async function readObjects(view: View, keys: readonly string[]): Promise<Map<string, Buffer | undefined>> {
  const rows = new Map<string, string>();
  for (const key of keys) {
    const stored = view.index.get(key);
    if (stored) rows.set(key, objectRow(view.id, key, stored));
  }
  const items = rows.size === 0 ? [] : await view.store.read([...rows.values()]);
  if (items.includes(undefined)) dropDamaged(view);
  return new Map(Array.from(rows.keys(), (key, at) => [key, items[at]]));
}

/** Reads a view, or a slice of it, once. */
export async function* readView(view: View, slice?: Slice, reader?: Holder): AsyncGenerator<Buffer[]> {
  const snapshot = new Snapshot(view, slice, reader);
  try {
    yield* snapshot.batches();
  } finally {
    snapshot.release();
  }
}

export async function readObject(view: View, key: string, reader?: Holder): Promise<Buffer | undefined> {
  for await (const [item] of readView(view, { ...WHOLE, onlyKey: key }, reader)) return item;
  return undefined;
}
