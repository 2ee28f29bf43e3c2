import type { Encoding } from '../codec.js';
import { Document, type Field, type Schema } from './document.js';
import { BOOL, BYTES, INT, messageType, STRING, type ValueType } from './values.js';

// The words that schemas are written in. Each takes the field's number in Kubernetes' generated.proto.

interface SingleField<T> extends Field<T> {
  readonly type: ValueType<T>;
}

/** The bytes that were there if they hold this value, so that an escape or a number's spelling is not redone. */
function encodeOrKeep<T>(type: ValueType<T>, encoding: Encoding, value: T, old: Buffer | undefined): Buffer {
  return old && type.equal(type.decode(encoding, old), value) ? old : type.encode(encoding, value);
}

function single<T>(number: number, type: ValueType<T>): SingleField<T> {
  return {
    number,
    type,
    within: [],
    varint: type.varint,
    present: (record, place) => record.one(place) !== undefined,
    read(record, place, encoding) {
      const raw = record.one(place);
      return raw ? type.decode(encoding, raw) : type.zero(encoding);
    },
    write(record, place, encoding, value) {
      const old = record.one(place);
      const raw = encodeOrKeep(type, encoding, value, old);
      return raw === old ? undefined : record.withOne(place, raw);
    },
  };
}

export const string = (number: number): SingleField<string> => single(number, STRING);
export const bytes = (number: number): SingleField<Buffer> => single(number, BYTES);
export const int = (number: number): SingleField<number> => single(number, INT);
export const bool = (number: number): SingleField<boolean> => single(number, BOOL);

export function message<S extends Schema>(number: number, schema: S): SingleField<Document<S>> {
  const field = single(number, messageType(schema));
  return {
    ...field,
    write(record, place, encoding, value) {
      // An absent message that is read and put back untouched stays absent.
      const untouched = value.bytes === field.type.zero(encoding).bytes && !field.present(record, place);
      return untouched ? undefined : field.write(record, place, encoding, value);
    },
  };
}

const TIMESTAMP = { seconds: int(1), nanos: int(2) };

const TIME: ValueType<string> = {
  ...STRING,
  decode(encoding, raw) {
    if (encoding === 'json') return STRING.decode(encoding, raw);
    if (raw.length === 0) return '';
    const seconds = new Document(TIMESTAMP, encoding, raw).get('seconds');
    return new Date(seconds * 1000).toISOString().replace('.000', '');
  },
  encode(encoding, value) {
    if (value === '') return Buffer.from(encoding === 'json' ? 'null' : '');
    const seconds = Math.floor(Date.parse(value) / 1000);
    if (Number.isNaN(seconds)) throw new RangeError('a time must be written as in RFC 3339');
    if (encoding === 'json') return STRING.encode(encoding, value);
    return new Document(TIMESTAMP, encoding).with({ seconds, nanos: 0 }).bytes;
  },
};

/** metav1.Time, as RFC 3339 text in whole seconds. The empty string is no time. */
export const time = (number: number): SingleField<string> => single(number, TIME);

const MICRO_TIME: ValueType<string> = {
  ...STRING,
  decode(encoding, raw) {
    const whole = TIME.decode(encoding, raw);
    if (encoding === 'json' || whole === '') return whole;
    const micros = Math.floor(new Document(TIMESTAMP, encoding, raw).get('nanos') / 1000);
    return whole.replace('Z', `.${`${micros}`.padStart(6, '0')}Z`);
  },
  encode(encoding, value) {
    const whole = TIME.encode(encoding, value);
    if (encoding === 'json' || value === '') return whole;
    const micros = Number((/\.(\d{1,6})/.exec(value)?.[1] ?? '').padEnd(6, '0'));
    return new Document(TIMESTAMP, encoding, whole).with({ nanos: micros * 1000 }).bytes;
  },
};

/** metav1.MicroTime, as RFC 3339 text with six decimals. */
export const microTime = (number: number): SingleField<string> => single(number, MICRO_TIME);

/** Lets one name stand for a field that two versions of an API spell differently. */
export const spelled = <F extends Field<unknown>>(spelling: string, field: F): F => ({ ...field, spelling });

export function repeated<T>({ number, type }: SingleField<T>): Field<readonly T[]> {
  return {
    number,
    within: [],
    varint: type.varint,
    present: (record, place) => record.list(place).length > 0,
    read: (record, place, encoding) => record.list(place).map((raw) => type.decode(encoding, raw)),
    write(record, place, encoding, values) {
      const old = record.list(place);
      const raws = values.map((value, index) => encodeOrKeep(type, encoding, value, old[index]));
      const same = raws.length === old.length && raws.every((raw, index) => raw === old[index]);
      return same ? undefined : record.withList(place, raws);
    },
  };
}

function map<T>(number: number, type: ValueType<T>): Field<ReadonlyMap<string, T>> {
  return {
    number,
    within: [],
    varint: false,
    present: (record, place) => record.map(place).size > 0,
    read: (record, place, encoding) =>
      new Map([...record.map(place)].map(([key, raw]) => [key, type.decode(encoding, raw)])),
    write(record, place, encoding, values) {
      const old = record.map(place);
      const raws = [...values].map(([key, value]) => [key, encodeOrKeep(type, encoding, value, old.get(key))] as const);
      const same = raws.length === old.size && raws.every(([key, raw]) => raw === old.get(key));
      return same ? undefined : record.withMap(place, new Map(raws));
    },
  };
}

export const stringMap = (number: number): Field<ReadonlyMap<string, string>> => map(number, STRING);
export const bytesMap = (number: number): Field<ReadonlyMap<string, Buffer>> => map(number, BYTES);

const UNREAD: ValueType<Buffer> = { ...BYTES, decode: (_encoding, raw) => raw, encode: (_encoding, raw) => raw };

/** A map whose values are carried as they are encoded. */
export const opaqueMap = (number: number): Field<ReadonlyMap<string, Buffer>> => map(number, UNREAD);

/** The keys of a map whose values are not read, such as quantities. It cannot be written. */
export const keys = (number: number): Field<readonly string[]> => ({
  ...map(number, BYTES),
  read: (record, place) => [...record.map(place).keys()],
  write() {
    throw new TypeError('the keys of a map cannot be written without its values');
  },
});

const QUANTITY_MESSAGE = { text: string(1) };

const QUANTITY: ValueType<string> = {
  ...STRING,
  decode: (encoding, raw) =>
    encoding === 'json' ? STRING.decode(encoding, raw) : new Document(QUANTITY_MESSAGE, encoding, raw).get('text'),
  encode: (encoding, text) =>
    encoding === 'json' ? STRING.encode(encoding, text) : new Document(QUANTITY_MESSAGE, encoding).with({ text }).bytes,
};

/** A ResourceList, with each quantity as its text. */
export const quantityMap = (number: number): Field<ReadonlyMap<string, string>> => map(number, QUANTITY);

/** A struct that Go embeds: its fields are the parent's in JSON, and a message in protobuf. Spread the result. */
export function inlined<S extends Schema>(number: number, schema: S): S {
  const fields = Object.entries(schema).map(([name, field]) => [name, { ...field, within: [number, ...field.within] }]);
  return Object.fromEntries(fields) as S;
}

/** The `metadata` field, which is alike in every type. */
export const metadata = message(1, {
  name: string(1),
  namespace: string(3),
  uid: string(5),
  resourceVersion: string(6),
  labels: stringMap(11),
  annotations: stringMap(12),
});
