import { crc32 } from 'node:zlib';
import type { Holder } from '../../base/budget.js';
import type { Codec } from '../../kube/codec.js';
import type { Store } from '../../storage/store.js';
import { eachInSlices } from './long-work.js';
import { type Item, Segment, segmentFor } from './segment.js';
import { type Layout, ViewIndex } from './view-index.js';
import {
  blockRow,
  encodeLogged,
  indexRow,
  LAYOUTS,
  type Logged,
  objectRow,
  type Stored,
  sameStored,
  segmentRow,
} from './view-rows.js';

const namesOf = (segments: readonly Segment[]): string => segments.map(({ name }) => name).join(' ');

/**
 * Keeps a view's rows in step with its index, all in one holder's lane. An object or a block stays on disk while the
 * index, a staged list or a snapshot refers to it.
 */
export class ViewDisk {
  #index: ViewIndex;
  #layoutSum = 0;
  readonly #held = new Set<Layout>();
  #deletions = 0;
  #restores = 0;

  constructor(
    private readonly id: string,
    private readonly store: Store,
    private readonly holder: Holder,
    private readonly codec: Codec,
    private readonly secret: boolean,
  ) {
    this.#index = new ViewIndex(codec);
  }

  get index(): ViewIndex {
    return this.#index;
  }

  /** Of the log and the list of segments. The view's header must be saved whenever it changes. */
  get digest(): number {
    return (this.#index.logDigest + this.#layoutSum) | 0;
  }

  /** Also while rows are being deleted, which a new view with the same id would otherwise lose. */
  get inUse(): boolean {
    return this.#held.size > 0 || this.#deletions > 0;
  }

  /** Takes what the disk has already, and forgets all else. */
  restore(index: ViewIndex): void {
    this.#restores++;
    this.#held.clear();
    this.#index = index;
    this.#layoutSum = crc32(namesOf(index.segments));
  }

  hold(layout: Layout): void {
    this.#held.add(layout);
  }

  holds(layout: Layout): boolean {
    return this.#held.has(layout);
  }

  release(layout: Layout): void {
    if (this.#held.delete(layout)) this.#deleteUnused(layout);
  }

  hasObject(key: string, stored: Stored): boolean {
    if (sameStored(this.#index.log.get(key), stored)) return true;
    for (const { log } of this.#held) if (sameStored(log.get(key), stored)) return true;
    return false;
  }

  findSegment({ first, name }: Pick<Segment, 'first' | 'name'>): Segment | undefined {
    const current = segmentFor(this.#index.segments, first);
    if (current?.name === name) return current;
    for (const { segments } of this.#held) {
      const segment = segmentFor(segments, first);
      if (segment?.name === name) return segment;
    }
    return undefined;
  }

  /** Writes an object that a layout is about to refer to. Returns the bytes written: none if the disk has it already. */
  putObject({ key, stored, bytes }: Item): number {
    if (this.hasObject(key, stored)) return 0;
    this.store.put(objectRow(this.id, key, stored), bytes, this.secret, this.holder);
    return bytes.length;
  }

  /** The same for a block. */
  putSegment(items: readonly Item[]): { segment: Segment; written: number } {
    const segment = Segment.of(items, this.codec);
    const known = this.findSegment(segment);
    if (known) return { segment: known, written: 0 };
    const parts: Buffer[] = [];
    for (const { bytes } of items) parts.push(this.codec.itemPrefix(1, bytes.length), bytes);
    this.store.put(blockRow(this.id, segment), parts, this.secret, this.holder);
    this.store.put(segmentRow(this.id, segment), Buffer.from(segment.table), false, this.holder);
    return { segment, written: segment.bytes };
  }

  /** Logs one change. With no item, it is a deletion. */
  change(key: string, item: Item | undefined): void {
    if (item) this.putObject(item);
    const before = this.#index.log.get(key);
    const logged = item?.stored ?? (this.#index.inSegments(key) ? null : undefined);
    this.#index.setLogged(key, logged);
    this.#logRow(key, before, logged);
    if (before) this.#deleteObjectIfUnused(key, before);
  }

  /** Switches to an index whose objects and blocks have been written. Returns whether that changed any row. */
  replace(index: ViewIndex): boolean {
    const old = this.#index;
    this.#index = index;
    let differs = this.#layoutRow(old.segments);
    for (const [key, logged] of index.log) differs = this.#logRow(key, old.log.get(key), logged) || differs;
    for (const [key, before] of old.log) if (!index.log.has(key)) differs = this.#logRow(key, before, undefined);
    this.#deleteUnused(old);
    return differs;
  }

  /**
   * Puts new segments in the place of `count` segments from `at`. They hold `folded`: objects as they are now, among
   * them all those of the old segments that the log does not override.
   */
  fold(at: number, count: number, segments: readonly Segment[], folded: ReadonlySet<string>): void {
    const index = this.#index;
    const all = index.segments;
    const old = { segments: all.slice(at, at + count), log: new Map<string, Logged>() };
    const oldKeys = old.segments.flatMap((segment) => segment.objects(this.codec).map(({ key }) => key));
    for (const key of [...oldKeys, ...folded]) {
      const logged = index.log.get(key);
      if (logged === undefined) continue;
      old.log.set(key, logged);
      index.setLogged(key, undefined);
    }
    index.setSegments([...all.slice(0, at), ...segments, ...all.slice(at + count)]);
    for (const [key, logged] of old.log) {
      if (logged && !folded.has(key)) index.setLogged(key, logged);
      else this.#logRow(key, logged, undefined);
    }
    this.#layoutRow(all);
    this.#deleteUnused(old);
  }

  #logRow(key: string, before: Logged | undefined, logged: Logged | undefined): boolean {
    if (before === logged || (logged && sameStored(before, logged))) return false;
    if (logged === undefined) this.store.delete(indexRow(this.id, key), this.holder);
    else this.store.put(indexRow(this.id, key), encodeLogged(logged), false, this.holder);
    return true;
  }

  #layoutRow(before: readonly Segment[]): boolean {
    const { segments } = this.#index;
    if (segments.length === before.length && segments.every(({ name }, at) => name === before[at]?.name)) return false;
    const names = Buffer.from(namesOf(segments));
    this.#layoutSum = crc32(names);
    if (segments.length === 0) this.store.delete(LAYOUTS + this.id, this.holder);
    else this.store.put(LAYOUTS + this.id, names, false, this.holder);
    return true;
  }

  /** What a kill or a reload leaves undone here, the next sweep deletes. */
  #deleteUnused({ segments, log }: Layout): void {
    const room = (): Promise<void> => this.store.room(this.holder);
    const restores = this.#restores;
    // A store that is being loaded again has rows in use that no index shows yet.
    const givenUp = (): boolean => restores !== this.#restores;
    const deleteObject = (key: string): void => {
      const logged = log.get(key);
      if (logged && !givenUp()) this.#deleteObjectIfUnused(key, logged);
    };
    const deleteSegment = (segment: Segment): void => {
      if (givenUp() || this.findSegment(segment)) return;
      this.store.delete(blockRow(this.id, segment), this.holder);
      this.store.delete(segmentRow(this.id, segment), this.holder);
    };
    const unused = segments === this.#index.segments ? [] : segments;
    this.#deletions++;
    const deleted = [eachInSlices(log.keys(), deleteObject, room), eachInSlices(unused, deleteSegment, room)];
    this.store.finishBeforeClose(Promise.all(deleted).then(() => this.#deletions--));
  }

  #deleteObjectIfUnused(key: string, stored: Stored): void {
    if (!this.hasObject(key, stored)) this.store.delete(objectRow(this.id, key, stored), this.holder);
  }
}
