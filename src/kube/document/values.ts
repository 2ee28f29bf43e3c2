import protobuf from 'protobufjs/minimal.js';
import { type Encoding, WireError } from '../codec.js';
import { Document, type Schema } from './document.js';

/** How one value is encoded. In protobuf that is what follows the tag and the length. */
export interface ValueType<T> {
  readonly varint: boolean;
  zero(encoding: Encoding): T;
  decode(encoding: Encoding, raw: Buffer): T;
  encode(encoding: Encoding, value: T): Buffer;
  equal(a: T, b: T): boolean;
}

interface JsonTypes {
  string: string;
  number: number;
  boolean: boolean;
}

function fromJson<K extends keyof JsonTypes>(type: K, raw: Buffer): JsonTypes[K] {
  let value: unknown;
  try {
    value = JSON.parse(raw.toString());
  } catch {
    // Reported below: the parser's own message would quote the value, which may be a secret.
  }
  if (typeof value !== type) throw new WireError('MALFORMED', `a JSON field is not the ${type} that it should be`);
  return value as JsonTypes[K];
}

const toJson = (value: string | number | boolean): Buffer => Buffer.from(JSON.stringify(value));

export const STRING: ValueType<string> = {
  varint: false,
  zero: () => '',
  decode: (encoding, raw) => (encoding === 'json' ? fromJson('string', raw) : raw.toString()),
  encode: (encoding, value) => (encoding === 'json' ? toJson(value) : Buffer.from(value)),
  equal: Object.is,
};

export const BYTES: ValueType<Buffer> = {
  varint: false,
  zero: () => Buffer.alloc(0),
  decode: (encoding, raw) => (encoding === 'json' ? Buffer.from(fromJson('string', raw), 'base64') : raw),
  encode: (encoding, value) => (encoding === 'json' ? toJson(value.toString('base64')) : value),
  equal: (a, b) => a.equals(b),
};

/** int32 and int64, which are encoded alike. Reading is exact up to 2^53; unedited numbers keep their bytes. */
export const INT: ValueType<number> = {
  varint: true,
  zero: () => 0,
  decode: (encoding, raw) =>
    encoding === 'json' ? fromJson('number', raw) : Number(protobuf.Reader.create(raw).int64().toString()),
  encode: (encoding, value) =>
    encoding === 'json' ? toJson(value) : Buffer.from(protobuf.Writer.create().int64(value).finish()),
  equal: Object.is,
};

export const BOOL: ValueType<boolean> = {
  varint: true,
  zero: () => false,
  decode: (encoding, raw) => (encoding === 'json' ? fromJson('boolean', raw) : protobuf.Reader.create(raw).bool()),
  encode: (encoding, value) => (encoding === 'json' ? toJson(value) : Buffer.of(Number(value))),
  equal: Object.is,
};

export function messageType<S extends Schema>(schema: S): ValueType<Document<S>> {
  return {
    varint: false,
    zero: (encoding) => new Document(schema, encoding),
    decode: (encoding, raw) => new Document(schema, encoding, raw),
    encode(encoding, value) {
      if (value.encoding !== encoding) throw new TypeError(`a ${value.encoding} value cannot go into ${encoding}`);
      return value.bytes;
    },
    equal: (a, b) => a.encoding === b.encoding && a.bytes.equals(b.bytes),
  };
}
