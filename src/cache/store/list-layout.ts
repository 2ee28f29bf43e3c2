import type { Codec } from '../../kube/codec.js';
import {
  BLOCK_BYTES,
  BLOCK_OBJECTS,
  BlockCutter,
  type Item,
  isLarge,
  rangeOf,
  type Segment,
  segmentFor,
} from './segment.js';
import type { WrittenList } from './view.js';
import type { ViewDisk } from './view-disk.js';
import { type Layout, ViewIndex } from './view-index.js';
import { type Logged, type Stored, sameStored } from './view-rows.js';

// A segment stays, and its changes are logged, if no more than this part of it has changed.
const CHANGED_PART = 1 / 4;
// A log's rows are all written in the list's one commit.
const MAX_LOGGED = 1024;
// Fewer objects than this are not worth a block. Most views have only one.
const MIN_BLOCK_OBJECTS = 8;
// Until this many objects have come in key order, one that was passed over may yet come.
const ORDERED_AFTER = 16;

const byFirstKey = (a: Segment, b: Segment): number => (a.first < b.first ? -1 : 1);

/** The objects that have come for the range of one old segment. */
interface Range {
  readonly at: number;
  readonly segment: Segment | undefined;
  readonly unseen: Map<string, Stored>;
  /** Undefined once it is settled that the segment goes. */
  waiting: Item[] | undefined;
  waitingBytes: number;
  /** Those of `waiting` that the segment lacks. */
  readonly changed: Item[];
}

/**
 * Writes a list's objects as they come, and as few as it can. It keeps each of the view's segments that has changed
 * little, and cuts the rest into new ones. An API server lists in key order. From the first object that is out of
 * order, whatever has changed goes to the log, and `StagedList` sorts the list if that is much.
 */
export class ListLayout {
  writtenBytes = 0;
  readonly #old: Layout;
  readonly #new = { segments: [] as Segment[], log: new Map<string, Logged>() };
  /** For each old segment that the list has come to, its objects that the list has not had. */
  readonly #unseen = new Map<Segment, Map<string, Stored>>();
  readonly #replaced = new Set<Segment | undefined>();
  readonly #cutter = new BlockCutter((items) => this.#putSegment(items));
  #range: Range | undefined;
  #lastKey = '';
  #inOrder = 0;
  #newlyLogged = 0;
  #ordered = true;

  constructor(
    private readonly disk: ViewDisk,
    private readonly codec: Codec,
  ) {
    this.#old = { segments: disk.index.segments, log: new Map() };
    disk.hold(this.#old);
    disk.hold(this.#new);
  }

  get open(): boolean {
    return this.disk.holds(this.#new);
  }

  get logged(): number {
    return this.#new.log.size;
  }

  /** Of objects that are in memory until their block is full. At most three blocks' worth. */
  get waitingBytes(): number {
    return this.#cutter.bytes + (this.#range?.waitingBytes ?? 0);
  }

  /** False if the list has had this key before. */
  add(item: Item): boolean {
    const { key } = item;
    if (this.#ordered && key <= this.#lastKey) {
      this.#ordered = false;
      this.#leaveRange(false);
      this.#endBlock();
    }
    if (!this.#ordered) return this.#addOutOfOrder(item);
    this.#lastKey = key;
    this.#inOrder++;
    const range = this.#rangeFor(key);
    const old = range.unseen.get(key);
    if (old) range.unseen.delete(key);
    if (isLarge(item.stored)) this.#log(item);
    else if (!range.waiting) this.#cutter.add(item);
    else {
      if (!sameStored(old, item.stored)) range.changed.push(item);
      range.waitingBytes += item.stored.size;
      if (range.waiting.push(item) > 2 * BLOCK_OBJECTS || range.waitingBytes > 2 * BLOCK_BYTES) this.#replace(range);
    }
    return true;
  }

  /** Where the list's objects are, if it came out of order and its commit would write too long a log. */
  unsorted(): { layout: Layout; hasKey(key: string): boolean } | undefined {
    if (this.#ordered) return undefined;
    const { segments, log } = this.#new;
    const kept = this.#kept();
    if (kept.reduce((rows, [, unseen]) => rows + unseen.size, log.size) <= MAX_LOGGED) return undefined;
    return {
      layout: { segments: [...segments, ...kept.map(([segment]) => segment)].sort(byFirstKey), log },
      hasKey: (key) => !this.#unseen.get(segmentFor(this.#old.segments, key) as Segment)?.has(key),
    };
  }

  /** The view must take the index at once. */
  finish(): Pick<WrittenList, 'index' | 'removed'> {
    this.#leaveRange(true);
    this.#endBlock();
    const { log } = this.#new;
    // The view holds them from now on.
    const segments = this.#new.segments.splice(0);
    for (const [segment, unseen] of this.#kept()) {
      segments.push(segment);
      for (const key of unseen.keys()) log.set(key, null);
    }
    const [before, index] = [this.disk.index, new ViewIndex(this.codec, segments.sort(byFirstKey), log)];
    const has = (key: string): boolean => before.has(key) && !index.has(key);
    return { index, removed: { has, [Symbol.iterator]: () => this.#removed(before, index) } };
  }

  release(): void {
    this.#range = undefined;
    this.#cutter.takeRest();
    this.disk.release(this.#new);
    this.disk.release(this.#old);
  }

  /** The old segments that stay, each with its objects that the list has not had. */
  #kept(): [Segment, Map<string, Stored>][] {
    return [...this.#unseen].filter(([segment, { size }]) => !this.#replaced.has(segment) && size < segment.count);
  }

  /** The view may have changed since the list began. Only segments that the list has not met are gone through. */
  *#removed(before: ViewIndex, index: ViewIndex): Generator<string> {
    for (const [key, logged] of before.log) if (logged && !index.has(key)) yield key;
    for (const segment of before.segments) {
      const unseen = this.#unseen.get(segment);
      if (!unseen && segmentFor(index.segments, segment.first) === segment) continue;
      for (const key of unseen?.keys() ?? segment.objects(this.codec).map(({ key }) => key)) {
        if (!before.log.has(key) && !index.has(key)) yield key;
      }
    }
  }

  #rangeFor(key: string): Range {
    const { segments } = this.#old;
    const range = this.#range;
    const next = range && segments[range.at + 1];
    if (range && (!next || key < next.first)) return range;
    this.#leaveRange(this.#inOrder > ORDERED_AFTER);
    const at = rangeOf(segments, key);
    // A block must not span a segment that was passed over, which is kept after all if the list is out of order.
    if (range && at !== range.at + 1) this.#endBlock();
    const segment = segments[at];
    this.#range = { at, segment, unseen: this.#unseenIn(segment), waiting: [], waitingBytes: 0, changed: [] };
    return this.#range;
  }

  #unseenIn(segment: Segment | undefined): Map<string, Stored> {
    let unseen = segment && this.#unseen.get(segment);
    if (unseen) return unseen;
    unseen = new Map();
    for (const { key, stored } of segment?.objects(this.codec) ?? []) unseen.set(key, stored);
    if (segment) this.#unseen.set(segment, unseen);
    return unseen;
  }

  /** @param complete Whether an object that has not come can be taken for deleted. */
  #leaveRange(complete: boolean): void {
    const range = this.#range;
    this.#range = undefined;
    if (!range?.waiting) return;
    const { disk } = this;
    const deleted = complete ? [...range.unseen.keys()].filter((key) => disk.index.log.get(key) !== null) : [];
    const news =
      deleted.length + range.changed.filter(({ key, stored }) => !sameStored(disk.index.log.get(key), stored)).length;
    const few = news <= Math.max(range.segment?.count ?? 0, range.waiting.length) * CHANGED_PART;
    if (news > 0 && !(few && this.#mayLog(news))) this.#replace(range);
    else {
      this.#endBlock();
      for (const item of range.changed) this.#log(item);
    }
  }

  #mayLog(rows: number): boolean {
    if (this.#newlyLogged + rows > MAX_LOGGED) return false;
    this.#newlyLogged += rows;
    return true;
  }

  #replace(range: Range): void {
    this.#replaced.add(range.segment);
    for (const item of range.waiting ?? []) this.#cutter.add(item);
    range.waiting = undefined;
    range.waitingBytes = range.changed.length = 0;
  }

  #endBlock(): void {
    const rest = this.#cutter.takeRest();
    if (rest.length < MIN_BLOCK_OBJECTS && this.#mayLog(rest.length)) for (const item of rest) this.#log(item);
    else this.#putSegment(rest);
  }

  #addOutOfOrder(item: Item): boolean {
    const { key, stored } = item;
    if (this.#new.log.has(key) || segmentFor(this.#new.segments, key)?.get(key)) return false;
    const segment = segmentFor(this.#old.segments, key);
    const unseen = this.#unseenIn(segment);
    const old = unseen.get(key);
    if (!unseen.delete(key) && segment?.get(key)) return false;
    if (this.#replaced.has(segment) || !sameStored(old, stored)) this.#log(item);
    return true;
  }

  #log(item: Item): void {
    this.writtenBytes += this.disk.putObject(item);
    this.#new.log.set(item.key, item.stored);
  }

  #putSegment(items: readonly Item[]): void {
    const { segment, written } = this.disk.putSegment(items);
    this.writtenBytes += written;
    this.#new.segments.push(segment);
  }
}
