import { createHash } from 'node:crypto';
import { SHORT_ID_LENGTH } from '../../base/short-id.js';
import { KIB } from '../../base/sizes.js';
import type { Codec } from '../../kube/codec.js';
import type { Stored } from './view-rows.js';

// A get of one object reads its whole block, and folding one change writes it again.
export const BLOCK_OBJECTS = 64;
export const BLOCK_BYTES = 64 * KIB;

/** Such an object would fill a block, so it always has a row of its own. */
export const isLarge = ({ size }: Stored): boolean => size > BLOCK_BYTES / 2;

export interface Keyed {
  readonly key: string;
  readonly stored: Stored;
}

export interface Item extends Keyed {
  readonly bytes: Buffer;
}

export interface Placed extends Keyed {
  /** Where the object starts in its block. */
  readonly offset: number;
}

type Summary = [first: string, last: string, count: number, bytes: number, blockBytes: number];
type Line = [key: string, resourceVersion: string, sum: number, size: number];

// JSON has no newline inside a string, so a line can be found without parsing those before it.
const LINE_END = ',\n';

/**
 * A run of a view's objects in key order, which never changes. Its block holds them as they stand in the middle of a
 * list. Its table says what they are, and stays text in memory: that takes a third of the room, and no time to load.
 */
export class Segment {
  readonly first: string;
  readonly last: string;
  readonly count: number;
  /** Of the objects alone. */
  readonly bytes: number;
  readonly blockBytes: number;

  /** @param name A hash of `table`, which is a JSON array of a summary and then a line for each object. */
  constructor(
    readonly name: string,
    readonly table: string,
  ) {
    const summary = JSON.parse(table.slice(1, table.indexOf(LINE_END))) as Summary;
    [this.first, this.last, this.count, this.bytes, this.blockBytes] = summary;
  }

  /** @param objects At least one, in key order. */
  static of(objects: readonly Keyed[], codec: Codec): Segment {
    let [bytes, prefixes] = [0, 0];
    const lines = objects.map(({ key, stored: { resourceVersion, sum, size } }) => {
      bytes += size;
      prefixes += codec.itemPrefixLength(size);
      return JSON.stringify([key, resourceVersion, sum, size] satisfies Line);
    });
    const summary = [objects[0]?.key, objects.at(-1)?.key, objects.length, bytes, bytes + prefixes];
    const table = `[${JSON.stringify(summary)}${LINE_END}${lines.join(LINE_END)}]`;
    return new Segment(createHash('sha256').update(table).digest('base64url').slice(0, SHORT_ID_LENGTH), table);
  }

  get(key: string): Stored | undefined {
    const start = key < this.first || key > this.last ? -1 : this.table.indexOf(`\n[${JSON.stringify(key)},`);
    if (start < 0) return undefined;
    // The last line has no end of its own, and -1 then leaves out the table's closing bracket.
    const line = this.table.slice(start, this.table.indexOf(LINE_END, start));
    const [, resourceVersion, sum, size] = JSON.parse(line) as Line;
    return { resourceVersion, sum, size };
  }

  objects(codec: Codec): Placed[] {
    let end = 0;
    return (JSON.parse(this.table) as Line[]).slice(1).map(([key, resourceVersion, sum, size]) => {
      end += codec.itemPrefixLength(size) + size;
      return { key, stored: { resourceVersion, sum, size }, offset: end - size };
    });
  }
}

/** Collects objects, in key order, into blocks. */
export class BlockCutter {
  bytes = 0;
  #items: Item[] = [];

  constructor(private readonly full: (items: Item[]) => void) {}

  add(item: Item): void {
    if (this.#items.length === BLOCK_OBJECTS || this.bytes + item.stored.size > BLOCK_BYTES) this.full(this.takeRest());
    this.#items.push(item);
    this.bytes += item.stored.size;
  }

  takeRest(): Item[] {
    const items = this.#items;
    this.#items = [];
    this.bytes = 0;
    return items;
  }
}

/** The place of the segment whose range has this key. A range ends where the next segment starts. 0 if there is none. */
export function rangeOf(segments: readonly Segment[], key: string): number {
  let [low, high] = [0, segments.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if ((segments[middle] as Segment).first <= key) low = middle;
    else high = middle - 1;
  }
  return low;
}

export const segmentFor = (segments: readonly Segment[], key: string): Segment | undefined =>
  segments[rangeOf(segments, key)];
