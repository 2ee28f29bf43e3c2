import { isDeepStrictEqual } from 'node:util';
import { WireError } from '../codec.js';
import { members, OPEN_OBJECT } from './scan.js';

// JSON merge patches (RFC 7386) on raw bytes, so that numbers that JavaScript cannot hold stay as they are.
// Each level is scanned again for the one below, so depth is what bounds the work.
const MAX_DEPTH = 64;
const NULL = Buffer.from('null');

type Members = Map<string, Buffer>;

const isObject = (value: Buffer | undefined): value is Buffer => value?.[0] === OPEN_OBJECT;

/** Anything but an object has none. */
export function membersOf(value: Buffer | undefined, depth = 0): Members {
  if (depth > MAX_DEPTH) throw new WireError('TOO_LARGE', `the patch is nested deeper than ${MAX_DEPTH} levels`);
  if (!isObject(value)) return new Map();
  return new Map(Array.from(members(value), ({ key, start, end }) => [key, value.subarray(start, end)]));
}

export function objectOf(all: Iterable<readonly [string, Buffer]>): Buffer {
  return Buffer.from(`{${Array.from(all, ([key, value]) => `${JSON.stringify(key)}:${value}`)}}`);
}

function merge(target: Buffer | undefined, patch: Buffer, keepsNulls: boolean, depth: number): Buffer {
  if (!isObject(patch)) return patch;
  const result = membersOf(target, depth);
  for (const [key, value] of membersOf(patch)) {
    if (value.equals(NULL) && !keepsNulls) result.delete(key);
    else result.set(key, merge(result.get(key), value, keepsNulls, depth + 1));
  }
  return objectOf(result);
}

export const applyPatch = (target: Buffer, patch: Buffer): Buffer => merge(target, patch, false, 0);

/** The patch that turns `before` into `after`. */
export function patchBetween(before: Buffer | undefined, after: Buffer, depth = 0): Buffer {
  if (!isObject(before) || !isObject(after)) return after;
  const [old, now] = [membersOf(before, depth), membersOf(after)];
  const patch: Members = new Map();
  for (const key of old.keys()) if (!now.has(key)) patch.set(key, NULL);
  for (const [key, value] of now) {
    const was = old.get(key);
    // Go writes a struct's members in one order and a custom resource's in another.
    const same = was && isDeepStrictEqual(JSON.parse(was.toString()), JSON.parse(value.toString()));
    if (!same) patch.set(key, patchBetween(was, value, depth + 1));
  }
  return objectOf(patch);
}

/** One patch that does to `target` what the two do in turn. It also sets what happens to have its value already. */
export function joinPatches(target: Buffer, first: Buffer, second: Buffer): Buffer {
  // The difference adds the deletions that are lost when `first` removes an object and `second` makes it again.
  const difference = patchBetween(target, applyPatch(applyPatch(target, first), second));
  return merge(merge(first, second, true, 0), difference, true, 0);
}
