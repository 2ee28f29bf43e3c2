import type { Codec } from '../../kube/codec.js';
import { FrozenLog } from './frozen-log.js';
import { isLarge, type Segment, segmentFor } from './segment.js';
import { type Logged, type Stored, sumOf } from './view-rows.js';

/** Where some objects are on disk. */
export interface Layout {
  /** In key order, and no two overlap. */
  readonly segments: readonly Segment[];
  /** It overrides the segments. `keys` may give some for which `get` has nothing. */
  readonly log: { get(key: string): Logged | undefined; keys(): Iterable<string> };
}

/** What the rest of the hub may ask about a view's objects without reading them. */
export type Index = Readonly<Omit<ViewIndex, 'setLogged' | 'setSegments'>>;

/** A view's layout, and its totals. */
export class ViewIndex implements Layout {
  size = 0;
  bytes = 0;
  /** What the objects take in the middle of a list. */
  framedBytes = 0;
  /** Of the objects in blocks that the log has overridden. */
  staleBytes = 0;
  /** The part of the log that folding would remove. */
  foldable = 0;
  logDigest = 0;
  #segments: readonly Segment[] = [];
  readonly #log: Map<string, Logged>;
  readonly #frozen = new Set<FrozenLog>();

  constructor(
    private readonly codec: Codec,
    segments: readonly Segment[] = [],
    log = new Map<string, Logged>(),
  ) {
    this.#log = log;
    this.setSegments(segments);
    for (const [key, logged] of log) {
      this.#countOverridden(key, 1);
      this.#countLogged(key, logged, 1);
    }
  }

  get segments(): readonly Segment[] {
    return this.#segments;
  }

  get log(): ReadonlyMap<string, Logged> {
    return this.#log;
  }

  /** It must be released. */
  freezeLog(): FrozenLog {
    const frozen: FrozenLog = new FrozenLog(this.#log, () => this.#frozen.delete(frozen));
    this.#frozen.add(frozen);
    return frozen;
  }

  get(key: string): Stored | undefined {
    const logged = this.#log.get(key);
    return logged === undefined ? this.inSegments(key) : (logged ?? undefined);
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  inSegments(key: string): Stored | undefined {
    return segmentFor(this.#segments, key)?.get(key);
  }

  /** In no particular order. */
  *entries(): Generator<[string, Stored]> {
    for (const [key, logged] of this.#log) if (logged) yield [key, logged];
    for (const segment of this.#segments) {
      for (const { key, stored } of segment.objects(this.codec)) if (!this.#log.has(key)) yield [key, stored];
    }
  }

  *keys(): Generator<string> {
    for (const [key] of this.entries()) yield key;
  }

  /** @param logged Undefined takes the key out of the log. */
  setLogged(key: string, logged: Logged | undefined): void {
    const before = this.#log.get(key);
    for (const frozen of this.#frozen) frozen.changing(key, logged);
    // An object that keeps changing costs no search of its segment.
    if ((before === undefined) !== (logged === undefined)) this.#countOverridden(key, before === undefined ? 1 : -1);
    if (before !== undefined) this.#countLogged(key, before, -1);
    if (logged === undefined) this.#log.delete(key);
    else {
      this.#log.set(key, logged);
      this.#countLogged(key, logged, 1);
    }
  }

  /** The log must have no key of a segment that comes or goes. */
  setSegments(segments: readonly Segment[]): void {
    for (const segment of this.#segments) this.#countSegment(segment, -1);
    for (const segment of segments) this.#countSegment(segment, 1);
    this.#segments = segments;
  }

  #countSegment({ count, bytes, blockBytes }: Segment, sign: number): void {
    this.size += sign * count;
    this.bytes += sign * bytes;
    this.framedBytes += sign * blockBytes;
  }

  #countOverridden(key: string, sign: number): void {
    const overridden = this.inSegments(key);
    if (!overridden) return;
    this.#countObject(overridden, -sign);
    this.staleBytes += sign * overridden.size;
  }

  #countLogged(key: string, logged: Logged, sign: number): void {
    if (logged) this.#countObject(logged, sign);
    if (!logged || !isLarge(logged)) this.foldable += sign;
    this.logDigest = (this.logDigest + sign * sumOf(key, logged)) | 0;
  }

  #countObject({ size }: Stored, sign: number): void {
    this.size += sign;
    this.bytes += sign * size;
    this.framedBytes += sign * (this.codec.itemPrefixLength(size) + size);
  }
}
