// Finds the parts of a JSON value that is whole in memory, without decoding them. Only the level being walked is
// checked: what is skipped need only have balanced brackets and closed strings. Everything throws `WireError`.
import { WireError } from '../codec.js';
import { checkDepth } from '../limits.js';

export const QUOTE = 0x22;
export const COMMA = 0x2c;
const COLON = 0x3a;
export const BACKSLASH = 0x5c;
export const NEWLINE = 0x0a;
export const OPEN_ARRAY = 0x5b;
export const CLOSE_ARRAY = 0x5d;
export const OPEN_OBJECT = 0x7b;
export const CLOSE_OBJECT = 0x7d;
const LETTER_N = 0x6e;

/** A value's bytes, with no space around them. `end` is exclusive. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** The span is the value's; the whole member begins at `keyStart`, the key's opening quote. */
export interface Member extends Span {
  readonly key: string;
  readonly keyStart: number;
}

/** The message never quotes the input, which may be a Secret. */
export function expected(what: string): WireError {
  return new WireError('MALFORMED', `malformed JSON: expected ${what}`);
}

export function isSpace(byte: number | undefined): boolean {
  return byte === 0x20 || byte === NEWLINE || byte === 0x0d || byte === 0x09;
}

export function skipSpace(bytes: Buffer, from: number): number {
  let at = from;
  while (at < bytes.length && isSpace(bytes[at])) at++;
  return at;
}

function stringEnd(bytes: Buffer, start: number): number {
  for (let at = start + 1, length = bytes.length; at < length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) return at + 1;
    if (byte === BACKSLASH) at++;
  }
  throw expected('the end of a string');
}

function containerEnd(bytes: Buffer, start: number): number {
  let depth = 0;
  for (let at = start, length = bytes.length; at < length; ) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      at = stringEnd(bytes, at);
      continue;
    }
    at++;
    if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) checkDepth(++depth);
    else if ((byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) && --depth === 0) return at;
  }
  throw expected('a closing bracket');
}

const LITERAL = /^(?:true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)$/;

function literalEnd(bytes: Buffer, start: number): number {
  let at = start;
  for (; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY || isSpace(byte)) break;
  }
  if (!LITERAL.test(bytes.toString('latin1', start, at))) throw expected('a value');
  return at;
}

/** Where the value whose first byte is at `start` ends. */
export function valueEnd(bytes: Buffer, start: number): number {
  const byte = bytes[start];
  if (byte === QUOTE) return stringEnd(bytes, start);
  return byte === OPEN_OBJECT || byte === OPEN_ARRAY ? containerEnd(bytes, start) : literalEnd(bytes, start);
}

export function isNull(bytes: Buffer, start: number): boolean {
  return bytes[start] === LETTER_N && literalEnd(bytes, start) > start;
}

function decodeString(bytes: Buffer, start: number, end: number): string {
  const text = bytes.toString('utf8', start + 1, end - 1);
  if (!text.includes('\\')) return text;
  try {
    return JSON.parse(`"${text}"`) as string;
  } catch {
    throw expected('a valid escape');
  }
}

/** The string at `start`. `null` reads as the empty string, as it does in Go. */
export function readString(bytes: Buffer, start: number): string {
  if (bytes[start] === QUOTE) return decodeString(bytes, start, stringEnd(bytes, start));
  if (isNull(bytes, start)) return '';
  throw expected('a string');
}

/** Steps through an object's members. A value is scanned only when `end` or the next member is asked for. */
export class MemberCursor implements Member {
  keyStart = -1;
  start = -1;
  private keyEnd = -1;
  private knownEnd = -1;

  constructor(
    private readonly bytes: Buffer,
    private readonly objectStart = 0,
  ) {}

  get key(): string {
    return decodeString(this.bytes, this.keyStart, this.keyEnd);
  }

  get end(): number {
    if (this.knownEnd < 0) this.knownEnd = valueEnd(this.bytes, this.start);
    return this.knownEnd;
  }

  /** `key === name` for an ASCII name, without making a string. */
  is(name: string): boolean {
    const { bytes } = this;
    for (let index = 0, at = this.keyStart + 1; ; index++, at++) {
      const byte = bytes[at];
      if (byte === BACKSLASH) return this.key === name;
      if (byte === QUOTE) return index === name.length;
      if (index === name.length || byte !== name.charCodeAt(index)) return false;
    }
  }

  next(): boolean {
    const { bytes } = this;
    const first = this.start < 0;
    let at = skipSpace(bytes, first ? this.objectStart : this.end);
    if (!first && bytes[at] === CLOSE_OBJECT) return false;
    if (bytes[at] !== (first ? OPEN_OBJECT : COMMA)) throw expected(first ? 'an object' : 'a comma');
    at = skipSpace(bytes, at + 1);
    if (first && bytes[at] === CLOSE_OBJECT) return false;
    if (bytes[at] !== QUOTE) throw expected('a key');
    this.keyStart = at;
    this.keyEnd = stringEnd(bytes, at);
    at = skipSpace(bytes, this.keyEnd);
    if (bytes[at] !== COLON) throw expected('a colon');
    this.start = skipSpace(bytes, at + 1);
    this.knownEnd = -1;
    return true;
  }
}

/** The members of the object at `objectStart`, in order. */
export function* members(bytes: Buffer, objectStart = 0): Generator<Member> {
  for (const cursor = new MemberCursor(bytes, objectStart); cursor.next(); ) {
    yield { key: cursor.key, keyStart: cursor.keyStart, start: cursor.start, end: cursor.end };
  }
}

/** The elements of the array at `arrayStart`, in order. */
export function* elements(bytes: Buffer, arrayStart = 0): Generator<Span> {
  let at = skipSpace(bytes, arrayStart);
  if (bytes[at] !== OPEN_ARRAY) throw expected('an array');
  at = skipSpace(bytes, at + 1);
  if (bytes[at] === CLOSE_ARRAY) return;
  for (;;) {
    const end = valueEnd(bytes, at);
    yield { start: at, end };
    at = skipSpace(bytes, end);
    if (bytes[at] === CLOSE_ARRAY) return;
    if (bytes[at] !== COMMA) throw expected('a comma');
    at = skipSpace(bytes, at + 1);
  }
}

/** The first member of this ASCII name. Nothing after its key has been scanned yet. */
export function findMember(bytes: Buffer, name: string, objectStart = 0): Member | undefined {
  for (const cursor = new MemberCursor(bytes, objectStart); cursor.next(); ) {
    if (cursor.is(name)) return cursor;
  }
  return undefined;
}

/** Where the value at this path of keys starts; undefined if it, or a step to it, is absent or null. */
export function findValue(bytes: Buffer, path: readonly string[], objectStart = 0): number | undefined {
  let at = objectStart;
  for (const name of path) {
    const member = findMember(bytes, name, at);
    if (!member || isNull(bytes, member.start)) return undefined;
    at = member.start;
  }
  return at;
}

/** The value with no space outside its strings: the same buffer, if it had none. */
export function compact(bytes: Buffer): Buffer {
  let out: Buffer | undefined;
  let written = 0;
  let from = 0;
  for (let at = 0; at < bytes.length; ) {
    if (bytes[at] === QUOTE) at = stringEnd(bytes, at);
    else if (!isSpace(bytes[at])) at++;
    else {
      out ??= Buffer.allocUnsafe(bytes.length);
      written += bytes.copy(out, written, from, at);
      at = skipSpace(bytes, at);
      from = at;
    }
  }
  return out ? out.subarray(0, written + bytes.copy(out, written, from)) : bytes;
}
