import { membersOf } from '../kube/json/merge-patch.js';
import { OPEN_OBJECT } from '../kube/json/scan.js';

/**
 * The fields that a JSON merge patch sets or deletes, in a fixed order. Each is a path of quoted keys. The path of
 * an empty object ends in a dot, because merging it keeps what a plain value or null would replace.
 */
export function fieldsOf(patch: Buffer, path = '', depth = 0): string[] {
  if (patch[0] !== OPEN_OBJECT) return [path];
  const members = [...membersOf(patch, depth)];
  if (members.length === 0) return [`${path}.`];
  return members.flatMap(([key, value]) => fieldsOf(value, `${path}.${JSON.stringify(key)}`, depth + 1)).sort();
}

/** Whether one write sets a field that the other sets too, or that lies inside one that the other sets. */
export function overlap(some: readonly string[], others: readonly string[]): boolean {
  return some.some((one) => others.some((other) => one.startsWith(other) || other.startsWith(one)));
}
