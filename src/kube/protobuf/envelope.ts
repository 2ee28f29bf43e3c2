// A list's envelope: everything but its items.
import type { ListMeta, TypeMeta } from '../codec.js';
import { FieldCursor, fieldHeader, findField, malformed, readBytes, replaceField, varintLength } from './fields.js';
import { child, ENVELOPE, MAGIC, METADATA, standalone, text, unwrap, withField, withType } from './object.js';

export const ITEMS = 2;
const LIST_META = { resourceVersion: 2, continue: 3, remainingItemCount: 4 } as const;

export function readListMeta(bytes: Buffer): ListMeta {
  const { type, item: list } = unwrap(bytes);
  // Any other message would pass for a list, with its second field as the one item.
  if (!type.kind.endsWith('List')) throw malformed('the body is not a list');
  const metadata = child(list, METADATA);
  const resourceVersion = text(metadata, LIST_META.resourceVersion);
  return { ...type, resourceVersion, continue: text(metadata, LIST_META.continue), bytes };
}

export function makeListMeta(listType: TypeMeta, resourceVersion: string, from?: Buffer): ListMeta {
  const { apiVersion, kind } = listType;
  const source = from ?? Buffer.concat(standalone({ type: listType, item: Buffer.alloc(0) }));
  const list = unwrap(source).item;
  let metadata = replaceField(child(list, METADATA), LIST_META.remainingItemCount);
  metadata = withField(metadata, LIST_META.resourceVersion, resourceVersion);
  // An empty string is how the API server writes that there is no next page.
  metadata = withField(metadata, LIST_META.continue, '');
  let envelope = source.subarray(MAGIC.length);
  envelope = withField(envelope, ENVELOPE.type, withType(child(envelope, ENVELOPE.type), listType));
  envelope = withField(envelope, ENVELOPE.raw, withField(list, METADATA, metadata));
  return { apiVersion, kind, resourceVersion, continue: '', bytes: Buffer.concat([MAGIC, envelope]) };
}

export const prefixLength = (itemLength: number): number => 1 + varintLength(itemLength);

export function frameList(
  { bytes }: ListMeta,
  itemLengths: Iterable<number>,
  framedBytes = 0,
): { head: Buffer; tail: Buffer } {
  const raw = findField(bytes, ENVELOPE.raw, MAGIC.length);
  if (!raw) throw malformed('the envelope holds no list');
  let length = readBytes(bytes, raw).length + framedBytes;
  for (const itemLength of itemLengths) length += prefixLength(itemLength) + itemLength;
  // Fields go in order of number, as the API server writes them.
  let split = raw.start;
  for (const cursor = new FieldCursor(bytes, raw.start, raw.end); cursor.next() && cursor.number < ITEMS; ) {
    split = cursor.end;
  }
  const header = fieldHeader(ENVELOPE.raw, length);
  return {
    head: Buffer.concat([bytes.subarray(0, raw.tagStart), header, bytes.subarray(raw.start, split)]),
    tail: bytes.subarray(split),
  };
}
