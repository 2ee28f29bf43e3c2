// Work on a whole view, in slices that leave the event loop free after a few milliseconds.
import { setImmediate as nextTurn } from 'node:timers/promises';

const SORTED_AT_ONCE = 2048;
const STEPS_AT_ONCE = 512;

/** A merge sort. It may reorder `keys`. */
export async function sortInSlices(keys: string[]): Promise<string[]> {
  if (keys.length <= SORTED_AT_ONCE) return keys.sort();
  const half = keys.length >> 1;
  const [left, right] = [await sortInSlices(keys.slice(0, half)), await sortInSlices(keys.slice(half))];
  for (let at = 0, l = 0, r = 0; at < keys.length; at++) {
    if (at % SORTED_AT_ONCE === 0) await nextTurn();
    const [a, b] = [left[l], right[r]];
    keys[at] = (a !== undefined && (b === undefined || a <= b) ? left[l++] : right[r++]) as string;
  }
  return keys;
}

/**
 * The first slice is done before this returns, and that is all of them in most views.
 * @param pause What else to wait for between slices.
 */
export async function eachInSlices<T>(all: Iterable<T>, step: (one: T) => void, pause?: () => unknown): Promise<void> {
  let count = 0;
  for (const one of all) {
    step(one);
    if (++count % STEPS_AT_ONCE === 0) await nextTurn().then(pause);
  }
}
