import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { metadata } from '../kube/document/fields.js';

/** In a patch, null deletes. */
export type Strings = Readonly<Record<string, string | null>>;

export function isObjectOf(value: unknown, allows: (key: string, member: unknown) => boolean): boolean {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return false;
  return Object.entries(value).every(([key, member]) => allows(key, member));
}

export const isText = (value: unknown): boolean => value === null || typeof value === 'string';

/** A name that starts with `$` is a directive of a strategic merge patch. */
export const isAnnotationsPatch = (value: unknown): boolean =>
  isObjectOf(value, (name, text) => !name.startsWith('$') && isText(text));

export const metadataOf = (encoding: Encoding, item: Buffer) =>
  new Document({ metadata }, encoding, item).get('metadata');

/** The patch that turns one set of annotations into the other. */
export function annotationChanges(from: ReadonlyMap<string, string>, to: ReadonlyMap<string, string>): Strings {
  const changed = [...new Set([...from.keys(), ...to.keys()])].filter((key) => from.get(key) !== to.get(key));
  return Object.fromEntries(changed.map((key) => [key, to.get(key) ?? null]));
}

export function annotated(encoding: Encoding, item: Buffer, changes: Strings = {}): Buffer {
  const annotate = (given: ReadonlyMap<string, string>): Map<string, string> => {
    const annotations = new Map(given);
    for (const [key, value] of Object.entries(changes)) {
      if (value === null) annotations.delete(key);
      else annotations.set(key, value);
    }
    return annotations;
  };
  return new Document({ metadata }, encoding, item).update('metadata', (meta) => meta.update('annotations', annotate))
    .bytes;
}
