// Single objects: the envelope around them, and the metadata that every type lays out alike.
import { type ObjectMeta, type TypedItem, type TypeMeta, WireError } from '../codec.js';
import {
  bytesField,
  expectType,
  FieldCursor,
  fieldHeader,
  findField,
  LENGTH_DELIMITED,
  malformed,
  readBytes,
  readString,
  replaceField,
} from './fields.js';

export const MAGIC = Buffer.from('k8s\0');
export const ENVELOPE = { type: 1, raw: 2, contentEncoding: 3, contentType: 4 } as const;
const TYPE = { apiVersion: 1, kind: 2 } as const;
export const METADATA = 1;
export const OBJECT_META = { name: 1, namespace: 3, resourceVersion: 6, labels: 11, annotations: 12 } as const;
export const MAP_ENTRY = { key: 1, value: 2 } as const;

const NOTHING = Buffer.alloc(0);
/** The API server always writes these two, empty. */
const ENVELOPE_END = Buffer.concat([bytesField(ENVELOPE.contentEncoding, ''), bytesField(ENVELOPE.contentType, '')]);

/** A message's bytes or message field; empty if absent. */
export function child(message: Buffer, number: number): Buffer {
  const field = findField(message, number);
  return field ? readBytes(message, field) : NOTHING;
}

export function text(message: Buffer, number: number): string {
  const field = findField(message, number);
  return field ? readString(message, field) : '';
}

export function children(message: Buffer, number: number): Buffer[] {
  const found: Buffer[] = [];
  for (const cursor = new FieldCursor(message); cursor.next(); ) {
    if (cursor.number === number) found.push(readBytes(message, cursor));
  }
  return found;
}

export function withField(message: Buffer, number: number, payload: Buffer | string): Buffer {
  return replaceField(message, number, bytesField(number, payload));
}

export function withType(typeMeta: Buffer, type: TypeMeta): Buffer {
  return withField(withField(typeMeta, TYPE.apiVersion, type.apiVersion), TYPE.kind, type.kind);
}

/** Checks bytes that should be the magic number's, from `offset` in it. */
export function checkMagic(bytes: Buffer, offset = 0): void {
  if (!bytes.equals(MAGIC.subarray(offset, offset + bytes.length))) throw malformed('the body does not start with k8s');
}

export function unwrap(body: Buffer): TypedItem {
  checkMagic(body.subarray(0, MAGIC.length));
  let typeMeta: Buffer = NOTHING;
  let item: Buffer | undefined;
  let whole = true;
  for (const cursor = new FieldCursor(body, MAGIC.length); cursor.end < body.length; ) {
    whole = cursor.nextHeader() && cursor.end <= body.length;
    if (!whole) break;
    if (cursor.number === ENVELOPE.type) typeMeta = readBytes(body, cursor);
    else if (cursor.number === ENVELOPE.raw) item = readBytes(body, cursor);
  }
  if (!whole || !item) throw new WireError('TRUNCATED', 'the body stopped before the end of its object');
  return { type: { apiVersion: text(typeMeta, TYPE.apiVersion), kind: text(typeMeta, TYPE.kind) }, item };
}

/** The pieces of the object as it stands alone, for the caller to join along with its own. */
export function standalone({ type, item }: TypedItem): Buffer[] {
  const typeMeta = Buffer.concat([bytesField(TYPE.apiVersion, type.apiVersion), bytesField(TYPE.kind, type.kind)]);
  return [MAGIC, bytesField(ENVELOPE.type, typeMeta), fieldHeader(ENVELOPE.raw, item.length), item, ENVELOPE_END];
}

export function meta(item: Buffer): ObjectMeta {
  let namespace: string | undefined;
  let name: string | undefined;
  let resourceVersion: string | undefined;
  const metadata = findField(item, METADATA);
  if (metadata) expectType(metadata, LENGTH_DELIMITED);
  const cursor = new FieldCursor(item, metadata?.start, metadata?.end ?? 0);
  while ((namespace === undefined || name === undefined || resourceVersion === undefined) && cursor.next()) {
    if (cursor.number === OBJECT_META.name) name = readString(item, cursor);
    else if (cursor.number === OBJECT_META.namespace) namespace = readString(item, cursor);
    else if (cursor.number === OBJECT_META.resourceVersion) resourceVersion = readString(item, cursor);
  }
  return { namespace: namespace ?? '', name: name ?? '', resourceVersion: resourceVersion ?? '' };
}

export function metadataMap(item: Buffer, name: 'labels' | 'annotations'): Map<string, string> {
  const entries = children(child(item, METADATA), OBJECT_META[name]);
  return new Map(entries.map((entry) => [text(entry, MAP_ENTRY.key), text(entry, MAP_ENTRY.value)]));
}

export function withResourceVersion(item: Buffer, resourceVersion: string): Buffer {
  return withField(item, METADATA, withField(child(item, METADATA), OBJECT_META.resourceVersion, resourceVersion));
}
