import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Holder } from '../../base/budget.js';
import { KIB } from '../../base/sizes.js';
import { resourceName } from '../../kube/scope.js';
import { StoreError } from '../../storage/store-error.js';
import { sortInSlices } from './long-work.js';
import { BLOCK_OBJECTS, type Item, type Keyed, type Segment } from './segment.js';
import type { View } from './view.js';
import type { Layout } from './view-index.js';
import { blockRow, objectRow } from './view-rows.js';

const BATCH_BYTES = 256 * KIB;
// A slice may pass over thousands of segments, and must not do so in one turn of the event loop.
const BATCH_TABLES = 32;

/** All of a block, one object in a block, or an object in a row of its own. */
type Piece =
  | { readonly segment: Segment; readonly key?: undefined }
  | (Keyed & { readonly segment?: Segment; readonly offset?: number });

export interface Block {
  readonly segment: Segment;
  readonly framed: Buffer;
}

/** The most that one reader of the view has in memory: a batch that is being read, one that is sent, and its copy. */
export function readingBytes({ bytes, index }: View): number {
  let largest = 0;
  for (const { blockBytes } of index.segments) largest = Math.max(largest, blockBytes);
  for (const logged of index.log.values()) largest = Math.max(largest, logged?.size ?? 0);
  return 3 * Math.min(bytes, BATCH_BYTES + largest);
}

/** Reads a layout's objects in key order. Their rows stay on disk until it is released. */
export class LayoutReader {
  /** @param hasKey Undefined to read every object. Blocks that the log does not touch then come whole. */
  constructor(
    private readonly view: View,
    private readonly layout: Layout,
    private readonly hasKey: ((key: string) => boolean) | undefined,
    private readonly reader: Holder,
  ) {
    view.disk.hold(layout);
  }

  /** The objects' sizes, without reading them. Blocks that come whole are left out. */
  async sizes(): Promise<number[]> {
    const sizes: number[] = [];
    let first = true;
    for (const pieces of this.#batches(await this.#loggedKeys())) {
      if (!first) await nextTurn();
      first = false;
      for (const piece of pieces) if (piece.key !== undefined) sizes.push(piece.stored.size);
    }
    return sizes;
  }

  /** Throws, and drops the view, at a row that is missing or damaged: a shorter list is never an answer. */
  async *read(): AsyncGenerator<Block | Item[]> {
    let ahead: Promise<(Block | Item[])[]> | undefined;
    for (const pieces of this.#batches(await this.#loggedKeys())) {
      const ready = await ahead;
      // The disk reads the next batch while this one is sent.
      ahead = pieces.length === 0 ? nextTurn([]) : this.#read(pieces);
      ahead.catch(() => {});
      if (ready) yield* ready;
    }
    if (ahead) yield* await ahead;
  }

  release(): void {
    this.view.disk.release(this.layout);
  }

  #loggedKeys(): Promise<string[]> {
    return sortInSlices([...this.layout.log.keys()]);
  }

  /** Undefined stands for a table that had to be parsed, or as many of the log's keys. */
  *#pieces(keys: readonly string[]): Generator<Piece | undefined> {
    const { hasKey } = this;
    const { segments, log } = this.layout;
    let next = 0;
    const logReaches = (key: string | undefined): boolean =>
      next < keys.length && (key === undefined || (keys[next] as string) <= key);
    function* loggedUpTo(last: string | undefined): Generator<Piece | undefined> {
      while (logReaches(last)) {
        const key = keys[next++] as string;
        const stored = log.get(key);
        if (stored && (!hasKey || hasKey(key))) yield { key, stored };
        if (next % BLOCK_OBJECTS === 0) yield undefined;
      }
    }
    for (const segment of segments) {
      if (!hasKey && log.get(segment.first) === undefined) {
        yield* loggedUpTo(segment.first);
        if (!logReaches(segment.last)) {
          yield { segment };
          continue;
        }
      }
      for (const { key, stored, offset } of segment.objects(this.view.codec)) {
        if (logReaches(key)) yield* loggedUpTo(key);
        if (log.get(key) === undefined && (!hasKey || hasKey(key))) yield { segment, key, stored, offset };
      }
      yield undefined;
    }
    yield* loggedUpTo(undefined);
  }

  *#batches(loggedKeys: readonly string[]): Generator<Piece[]> {
    let pieces: Piece[] = [];
    let [bytes, tables] = [0, 0];
    let latest: Segment | undefined;
    for (const piece of this.#pieces(loggedKeys)) {
      if (!piece) tables++;
      else {
        const { segment } = piece;
        const more = segment ? (segment === latest ? 0 : segment.blockBytes) : (piece as Keyed).stored.size;
        if (more > 0 && bytes >= BATCH_BYTES) {
          yield pieces;
          [pieces, bytes, tables] = [[], 0, 0];
        }
        pieces.push(piece);
        bytes += more;
        latest = segment ?? latest;
      }
      if (tables < BATCH_TABLES) continue;
      yield pieces;
      [pieces, bytes, tables] = [[], 0, 0];
    }
    if (pieces.length > 0) yield pieces;
  }

  async #read(pieces: readonly Piece[]): Promise<(Block | Item[])[]> {
    const { id, store } = this.view;
    const rows: string[] = [];
    const places = new Map<Segment | Piece, number>();
    let bytes = 0;
    for (const piece of pieces) {
      const { segment } = piece;
      if (places.has(segment ?? piece)) continue;
      const { key, stored } = piece as Keyed;
      places.set(segment ?? piece, rows.push(segment ? blockRow(id, segment) : objectRow(id, key, stored)) - 1);
      bytes += segment?.blockBytes ?? stored.size;
    }
    const values = await store.read(rows, this.reader, bytes);
    const runs: (Block | Item[])[] = [];
    for (const piece of pieces) {
      const value = values[places.get(piece.segment ?? piece) as number];
      if (value?.length !== (piece.segment?.blockBytes ?? (piece as Keyed).stored.size)) throw this.#damaged();
      if (piece.key === undefined) runs.push({ segment: piece.segment, framed: value });
      else {
        const { key, stored, offset } = piece;
        const item = {
          key,
          stored,
          bytes: offset === undefined ? value : value.subarray(offset, offset + stored.size),
        };
        const run = runs.at(-1);
        if (Array.isArray(run)) run.push(item);
        else runs.push([item]);
      }
    }
    return runs;
  }

  #damaged(): StoreError {
    const { view } = this;
    if (view.state && view.disk.holds(this.layout)) {
      view.store.reportDamage(`an object of a view of ${resourceName(view.key.scope)} is missing or damaged`);
      view.drop();
    }
    return new StoreError('DAMAGED', 'the cached list is damaged');
  }
}

/** Reads some objects at once, and so is only for a few blocks' worth. */
export async function readItems(
  view: View,
  layout: Layout,
  hasKey: (key: string) => boolean,
  reader: Holder,
): Promise<Item[]> {
  const source = new LayoutReader(view, layout, hasKey, reader);
  try {
    const runs: Item[][] = [];
    for await (const run of source.read()) runs.push(run as Item[]);
    return runs.flat();
  } finally {
    source.release();
  }
}
