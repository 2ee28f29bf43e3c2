import { type Holder, THE_NODE } from '../../base/budget.js';
import type { ListMeta } from '../../kube/codec.js';
import type { Slice } from '../../kube/scope.js';
import { StoreError } from '../../storage/store-error.js';
import type { FrozenLog } from './frozen-log.js';
import { type Block, LayoutReader, readItems } from './layout-reader.js';
import { type Segment, segmentFor } from './segment.js';
import type { View } from './view.js';
import type { Layout } from './view-index.js';
import type { Logged, ViewState } from './view-rows.js';

export const WHOLE: Slice = { hasKey: () => true, everyKey: true };

/** Some of a list's items. */
export interface Run {
  /** Cut out of `framed` only when they are asked for. */
  readonly items: Buffer[];
  /** The same items as they stand in the middle of a list, where the disk has them so. */
  readonly framed?: Buffer;
}

/** A view, or a slice of it, as it is now, however it changes while being read. It must be released. */
export class Snapshot {
  readonly state: ViewState;
  readonly #source: LayoutReader;
  readonly #log: FrozenLog;
  readonly #framedBytes: number | undefined;

  /** @param reader Whose turn at the disk the reads take. */
  constructor(
    private readonly view: View,
    private readonly slice: Slice = WHOLE,
    reader: Holder = THE_NODE,
  ) {
    if (!view.state) throw new StoreError('UNAVAILABLE', 'the view is gone');
    this.state = view.state;
    const { index } = view;
    const { onlyKey, hasKey, everyKey } = slice;
    this.#log = index.freezeLog();
    const layout = onlyKey ? layoutOf(view, [onlyKey]) : { segments: index.segments, log: this.#log };
    const wanted = onlyKey ? (key: string) => key === onlyKey && hasKey(key) : everyKey ? undefined : hasKey;
    this.#source = new LayoutReader(view, layout, wanted, reader);
    this.#framedBytes = wanted ? undefined : index.framedBytes;
  }

  get meta(): ListMeta {
    const { listType, resourceVersion, envelope } = this.state;
    return this.view.codec.makeListMeta(listType, resourceVersion, Buffer.from(envelope, 'base64'));
  }

  /** What comes before the first item, where that is known without reading the items. */
  async head(): Promise<Buffer | undefined> {
    const { codec } = this.view;
    if (codec.encoding === 'json') return codec.frameList(this.meta, []).head;
    if (this.slice.hasItem) return undefined;
    const sizes = this.#framedBytes === undefined ? await this.#source.sizes() : [];
    return codec.frameList(this.meta, sizes, this.#framedBytes).head;
  }

  /** In key order, as the API server lists. Throws, and drops the view, at an object that is missing or damaged. */
  async *runs(): AsyncGenerator<Run> {
    const { hasItem } = this.slice;
    for await (const read of this.#source.read()) {
      const run = Array.isArray(read) ? { items: read.map(({ bytes }) => bytes) } : this.#runOf(read);
      yield hasItem ? { items: run.items.filter(hasItem) } : run;
    }
  }

  async *batches(): AsyncGenerator<Buffer[]> {
    for await (const { items } of this.runs()) yield items;
  }

  release(): void {
    this.#source.release();
    this.#log.release();
  }

  #runOf({ segment, framed }: Block): Run {
    const { codec } = this.view;
    let items: Buffer[] | undefined;
    return {
      framed,
      get items() {
        items ??= segment.objects(codec).map(({ offset, stored }) => framed.subarray(offset, offset + stored.size));
        return items;
      },
    };
  }
}

/** The part of the view's layout that holds these keys. */
function layoutOf({ index }: View, keys: readonly string[]): Layout {
  const segments = new Set<Segment>();
  const log = new Map<string, Logged>();
  for (const key of keys.toSorted()) {
    const logged = index.log.get(key);
    const segment = logged === undefined && segmentFor(index.segments, key);
    if (segment) segments.add(segment);
    else if (logged !== undefined) log.set(key, logged);
  }
  return { segments: [...segments], log };
}

/** The named objects as they are now, by key. If one of them is damaged, the view is dropped and there are none. */
export async function readObjects(view: View, keys: readonly string[]): Promise<Map<string, Buffer | undefined>> {
  const wanted = new Set(keys);
  try {
    const items = await readItems(view, layoutOf(view, keys), (key) => wanted.has(key), THE_NODE);
    return new Map(items.map(({ key, bytes }) => [key, bytes]));
  } catch (error) {
    if (error instanceof StoreError && error.code === 'DAMAGED') return new Map();
    throw error;
  }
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
