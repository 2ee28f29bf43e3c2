// Reads and writes protobuf fields with no schema. Everything throws `WireError`.
import protobuf from 'protobufjs/minimal.js';
import { WireError } from '../codec.js';

export const VARINT = 0;
const FIXED64 = 1;
export const LENGTH_DELIMITED = 2;
const FIXED32 = 5;
export const MAX_VARINT_BYTES = 10;
const MAX_TAG = 2 ** 32 - 1;

/** `start` to `end` is the payload, after any length. `tagStart` to `end` is the whole field. */
export interface Field {
  readonly number: number;
  readonly wireType: number;
  readonly tagStart: number;
  readonly start: number;
  readonly end: number;
}

export function malformed(problem: string): WireError {
  return new WireError('MALFORMED', `malformed protobuf: ${problem}`);
}

/**
 * Steps through a message's fields without allocating. protobufjs's reader is not used for tags and lengths, since it
 * wraps them at 32 bits and cannot tell a header that has yet to arrive from a broken one.
 */
export class FieldCursor implements Field {
  number = 0;
  wireType = 0;
  tagStart = 0;
  start = 0;
  end: number;

  constructor(
    private readonly bytes: Buffer,
    from = 0,
    private readonly limit = bytes.length,
  ) {
    this.end = from;
  }

  next(): boolean {
    if (this.end >= this.limit) return false;
    if (!this.nextHeader() || this.end > this.limit) throw malformed('a field runs past the end of its message');
    return true;
  }

  /** For streams: reads a tag and length, whose payload may lie past the limit. False if they are incomplete. */
  nextHeader(): boolean {
    this.tagStart = this.end;
    const tag = this.varint();
    if (tag < 0) return false;
    if (tag < 8 || tag > MAX_TAG) throw malformed('a field number is out of range');
    this.number = tag >>> 3;
    this.wireType = tag & 7;
    this.start = this.end;
    if (this.wireType === LENGTH_DELIMITED) {
      const length = this.varint();
      if (length < 0) return false;
      this.start = this.end;
      this.end += length;
    } else if (this.wireType === VARINT) return this.varint() >= 0;
    else if (this.wireType === FIXED64) this.end += 8;
    else if (this.wireType === FIXED32) this.end += 4;
    else throw malformed(`wire type ${this.wireType} is not one that Kubernetes uses`);
    return true;
  }

  private varint(): number {
    let value = 0;
    for (let count = 0, scale = 1; count < MAX_VARINT_BYTES; count++, scale *= 128) {
      if (this.end >= this.limit) return -1;
      const byte = this.bytes[this.end++] ?? 0;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
    throw malformed('a number is longer than ten bytes');
  }
}

/** The fields of the message that lies from `start` to `end`, in order. */
export function* fields(bytes: Buffer, start = 0, end = bytes.length): Generator<Field> {
  for (const at = new FieldCursor(bytes, start, end); at.next(); ) {
    yield { number: at.number, wireType: at.wireType, tagStart: at.tagStart, start: at.start, end: at.end };
  }
}

/** The first field of this number. Kubernetes writes a field that is not repeated only once. */
export function findField(bytes: Buffer, number: number, start = 0, end = bytes.length): Field | undefined {
  for (const cursor = new FieldCursor(bytes, start, end); cursor.next(); ) {
    if (cursor.number === number) return cursor;
  }
  return undefined;
}

export function expectType(field: Field, wireType: number): void {
  if (field.wireType !== wireType) throw malformed(`field ${field.number} has wire type ${field.wireType}`);
}

/** A bytes or message field's payload, sharing memory with `bytes`. */
export function readBytes(bytes: Buffer, field: Field): Buffer {
  expectType(field, LENGTH_DELIMITED);
  return bytes.subarray(field.start, field.end);
}

export function readString(bytes: Buffer, field: Field): string {
  expectType(field, LENGTH_DELIMITED);
  return bytes.toString('utf8', field.start, field.end);
}

/** An int32, an enum, or a bool as 0 or 1. */
export function readInt32(bytes: Buffer, field: Field): number {
  expectType(field, VARINT);
  return protobuf.Reader.create(bytes.subarray(field.start, field.end)).int32();
}

export function varintLength(value: number): number {
  let length = 1;
  for (let rest = value; rest >= 0x80; rest >>>= 7) length++;
  return length;
}

function writeVarint(bytes: Buffer, from: number, value: number): number {
  let at = from;
  let rest = value;
  for (; rest >= 0x80; rest >>>= 7) bytes[at++] = (rest & 0x7f) | 0x80;
  bytes[at] = rest;
  return at + 1;
}

/** The tag and length that go before a payload of this many bytes. Every item needs one, so it makes no writer. */
export function fieldHeader(number: number, length: number): Buffer {
  const tag = number * 8 + LENGTH_DELIMITED;
  const header = Buffer.allocUnsafe(varintLength(tag) + varintLength(length));
  writeVarint(header, writeVarint(header, 0, tag), length);
  return header;
}

/** A whole string, bytes or message field. */
export function bytesField(number: number, payload: Buffer | string): Buffer {
  const bytes = typeof payload === 'string' ? Buffer.from(payload) : payload;
  return Buffer.concat([fieldHeader(number, bytes.length), bytes]);
}

/** A whole int32, int64, enum or bool field. */
export function varintField(number: number, value: number): Buffer {
  const writer = protobuf.Writer.create().uint32(number * 8 + VARINT);
  return Buffer.from(writer.int64(value).finish());
}

/**
 * The message with every field of this number replaced by `replacement`: whole fields, or nothing to remove them.
 * A new field goes where Kubernetes would write it, in order of number.
 */
export function replaceField(message: Buffer, number: number, replacement: Buffer = Buffer.alloc(0)): Buffer {
  const parts: Buffer[] = [];
  let placed = false;
  let from = 0;
  for (const cursor = new FieldCursor(message); cursor.next(); ) {
    if (cursor.number < number || (cursor.number > number && placed)) continue;
    parts.push(message.subarray(from, cursor.tagStart));
    if (!placed) parts.push(replacement);
    placed = true;
    from = cursor.number === number ? cursor.end : cursor.tagStart;
  }
  parts.push(message.subarray(from));
  if (!placed) parts.push(replacement);
  return Buffer.concat(parts);
}
