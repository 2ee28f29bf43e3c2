// Single objects: their type, their metadata, and the two forms that they take.
import { type ObjectMeta, type TypedItem, type TypeMeta, WireError } from '../codec.js';
import { ObjectScanner } from './object-scanner.js';
import { COMMA, compact, expected, findValue, MemberCursor, readString, skipSpace, valueEnd } from './scan.js';

const OPEN = Buffer.from('{');
const METADATA = ['metadata'];

export function quoted(text: string): Buffer {
  return Buffer.from(JSON.stringify(text));
}

function splice(bytes: Buffer, start: number, end: number, ...parts: Buffer[]): Buffer {
  return Buffer.concat([bytes.subarray(0, start), ...parts, bytes.subarray(end)]);
}

/** The object with this member replaced where it stands, added at the end or, with no value, removed. */
export function setMember(object: Buffer, name: string, value?: Buffer): Buffer {
  const cursor = new MemberCursor(object);
  let previousEnd: number | undefined;
  for (; cursor.next(); previousEnd = cursor.end) {
    if (!cursor.is(name)) continue;
    const { keyStart, start, end } = cursor;
    if (value) return splice(object, start, end, value);
    if (previousEnd !== undefined) return splice(object, previousEnd, end);
    return splice(object, keyStart, cursor.next() ? cursor.keyStart : end);
  }
  if (!value) return object;
  const at = previousEnd ?? skipSpace(object, 0) + 1;
  return splice(object, at, at, Buffer.from(`${previousEnd === undefined ? '' : ','}"${name}":`), value);
}

export function editMetadata(object: Buffer, edit: (metadata: Buffer) => Buffer): Buffer {
  const start = findValue(object, METADATA);
  const metadata = start === undefined ? Buffer.from('{}') : object.subarray(start, valueEnd(object, start));
  return setMember(object, 'metadata', edit(metadata));
}

export function withResourceVersion(item: Buffer, resourceVersion: string): Buffer {
  return editMetadata(item, (metadata) => setMember(metadata, 'resourceVersion', quoted(resourceVersion)));
}

// How the API server opens an object of a built-in, namespaced type. Matching that is cheaper than walking it.
const USUAL_OPENING =
  /^\{"metadata":\{"name":"([\w.:-]*)",(?:"generateName":"[\w.:-]*",)?"namespace":"([\w-]*)","uid":"[\w-]*","resourceVersion":"(\d*)"/;
const OPENING_BYTES = 320;

export function meta(item: Buffer): ObjectMeta {
  const usual = USUAL_OPENING.exec(item.toString('latin1', 0, OPENING_BYTES));
  if (usual) return { namespace: usual[2] ?? '', name: usual[1] ?? '', resourceVersion: usual[3] ?? '' };
  let namespace: string | undefined;
  let name: string | undefined;
  let resourceVersion: string | undefined;
  const start = findValue(item, METADATA);
  if (start !== undefined) {
    const cursor = new MemberCursor(item, start);
    while ((namespace === undefined || name === undefined || resourceVersion === undefined) && cursor.next()) {
      if (cursor.is('name')) name = readString(item, cursor.start);
      else if (cursor.is('namespace')) namespace = readString(item, cursor.start);
      else if (cursor.is('resourceVersion')) resourceVersion = readString(item, cursor.start);
    }
  }
  return { namespace: namespace ?? '', name: name ?? '', resourceVersion: resourceVersion ?? '' };
}

export function metadataMap(item: Buffer, name: 'labels' | 'annotations'): Map<string, string> {
  const map = new Map<string, string>();
  const start = findValue(item, ['metadata', name]);
  if (start === undefined) return map;
  for (const cursor = new MemberCursor(item, start); cursor.next(); ) {
    map.set(cursor.key, readString(item, cursor.start));
  }
  return map;
}

function ownType(object: Buffer): Partial<TypeMeta> {
  let kind: string | undefined;
  let apiVersion: string | undefined;
  const cursor = new MemberCursor(object);
  while ((kind === undefined || apiVersion === undefined) && cursor.next()) {
    if (cursor.is('kind')) kind = readString(object, cursor.start);
    else if (cursor.is('apiVersion')) apiVersion = readString(object, cursor.start);
  }
  return { kind, apiVersion };
}

/**
 * A compact object as a list would hold it. Built-in types open with `kind` and `apiVersion` and lose both in a list.
 * Custom resources, whose keys are sorted, and PartialObjectMetadata keep them.
 */
export function toItem(object: Buffer): TypedItem {
  const { kind = '', apiVersion = '' } = ownType(object);
  const type = { apiVersion, kind };
  const cursor = new MemberCursor(object);
  const opensWithType = cursor.next() && cursor.is('kind') && cursor.next() && cursor.is('apiVersion');
  if (!opensWithType || kind === 'PartialObjectMetadata') return { type, item: object };
  const rest = object[cursor.end] === COMMA ? cursor.end + 1 : cursor.end;
  return { type, item: Buffer.concat([OPEN, object.subarray(rest)]) };
}

/** The pieces of the object as it stands alone, for the caller to join along with its own. */
export function standalone({ type, item }: TypedItem): Buffer[] {
  const own = ownType(item);
  const added = (['kind', 'apiVersion'] as const)
    .filter((name) => own[name] === undefined && type[name])
    .map((name) => `"${name}":${JSON.stringify(type[name])}`);
  if (added.length === 0) return [item];
  const comma = new MemberCursor(item).next() ? ',' : '';
  return [Buffer.from(`{${added.join(',')}${comma}`), item.subarray(skipSpace(item, 0) + 1)];
}

export function unwrap(body: Buffer): TypedItem {
  const start = skipSpace(body, 0);
  const scanner = new ObjectScanner();
  const end = start < body.length ? scanner.scan(body, start) : -1;
  if (end < 0) throw new WireError('TRUNCATED', 'the body stopped before the end of its object');
  if (skipSpace(body, end) < body.length) throw expected('nothing after the object');
  const object = body.subarray(start, end);
  return toItem(scanner.spaced ? compact(object) : object);
}
