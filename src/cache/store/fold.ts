import { KIB } from '../../base/sizes.js';
import { readItems } from './layout-reader.js';
import { eachInSlices, sortInSlices } from './long-work.js';
import { BLOCK_BYTES, BLOCK_OBJECTS, BlockCutter, type Item, isLarge, rangeOf, type Segment } from './segment.js';
import type { View } from './view.js';
import type { Index } from './view-index.js';
import { type Logged, sameStored } from './view-rows.js';

// The longer a log may grow, the more changes each block takes in when it is written again. But a log's entry takes
// more memory than a segment's, and every snapshot copies the log.
const LOG = { part: 1 / 4, least: 32, most: 2048 };
// Of the view's bytes: how much the old copies in its blocks may add.
const STALE_PART = 1 / 3;
// Folding waits for the disk after this much, which is the most that it puts in front of another write.
const STEP_BYTES = 256 * KIB;
const STEP_OBJECTS = 4 * BLOCK_OBJECTS;
// It is in no hurry, so it reads as a caller does.
const FOLD = 'fold';

/** @param share Of the limits. */
export function needsFolding({ size, bytes, foldable, staleBytes }: Index, share = 1): boolean {
  const longest = Math.min(LOG.most, Math.max(LOG.least, size * LOG.part));
  return foldable > longest * share || staleBytes > bytes * STALE_PART * share;
}

const isSmall = (segment: Segment | undefined): boolean =>
  segment !== undefined && segment.count < BLOCK_OBJECTS / 2 && segment.bytes < BLOCK_BYTES / 2;

/**
 * Moves a view's log into its segments, until it is well within its limits. Each step is one commit that changes
 * nothing that a client can see, so it may stop anywhere. A view of format 1 is all log, and this is its migration.
 */
export async function fold(view: View): Promise<void> {
  const { index, store, holder } = view;
  const mayGoOn = (): boolean => view.index === index && store.accepts(holder) && store.space.roomy;
  let written = 0;
  for (const unsorted of await busiestFirst(index)) {
    if (!needsFolding(index, 1 / 2)) return;
    const keys = await sortInSlices(unsorted);
    for (let from = 0; from < keys.length; ) {
      if (!mayGoOn()) return;
      const step = planStep(index, keys, from);
      from = step.next;
      const items = await readItems(view, step, () => true, FOLD);
      if (!mayGoOn()) return;
      written += applyStep(view, step, items);
      if (written < STEP_BYTES) continue;
      written = 0;
      await store.progress(holder);
    }
  }
}

/** The log's keys, by the segment that they belong to. */
async function busiestFirst(index: Index): Promise<string[][]> {
  const byRange = new Map<number, string[]>();
  await eachInSlices([...index.log.keys()], (key) => {
    const logged = index.log.get(key);
    if (logged && isLarge(logged) && !index.inSegments(key)) return;
    const at = rangeOf(index.segments, key);
    if (!byRange.get(at)?.push(key)) byRange.set(at, [key]);
  });
  return [...byRange.values()].sort((a, b) => b.length - a.length);
}

interface Step {
  /** Where `segments` start among the view's. */
  readonly at: number;
  readonly segments: readonly Segment[];
  readonly log: ReadonlyMap<string, Logged>;
  /** The first of the keys that is left for the next step. */
  readonly next: number;
}

function planStep({ segments, log: all }: Index, keys: readonly string[], from: number): Step {
  const range = rangeOf(segments, keys[from] as string);
  const log = new Map<string, Logged>();
  let next = from;
  for (let bytes = 0; next < keys.length && next - from < STEP_OBJECTS && bytes < STEP_BYTES; next++) {
    const key = keys[next] as string;
    if (rangeOf(segments, key) !== range) break;
    const logged = all.get(key);
    if (!logged || isLarge(logged)) continue;
    log.set(key, logged);
    bytes += logged.size;
  }
  // Small neighbours are taken in, or deletions would leave ever more segments with ever less in them.
  const at = isSmall(segments[range - 1]) ? range - 1 : range;
  return { at, segments: segments.slice(at, range + (isSmall(segments[range + 1]) ? 2 : 1)), log, next };
}

/** Returns the bytes written. */
function applyStep(view: View, { at, segments: old }: Step, items: readonly Item[]): number {
  const { index, disk } = view;
  const segments: Segment[] = [];
  let bytes = 0;
  const put = (block: readonly Item[]): void => {
    const { segment, written } = disk.putSegment(block);
    segments.push(segment);
    bytes += written;
  };
  // An object that has changed since it was read stays in the log, and one that was deleted must not come back.
  const current = items.filter(({ key, stored }) => sameStored(index.get(key), stored));
  const cutter = new BlockCutter(put);
  for (const item of current) cutter.add(item);
  if (current.length > 0) put(cutter.takeRest());
  disk.fold(at, old.length, segments, new Set(current.map(({ key }) => key)));
  view.saveNow();
  return bytes;
}
