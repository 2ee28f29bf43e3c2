import type { Encoding } from '../codec.js';
import { JsonRecord } from './json-record.js';
import { ProtobufRecord } from './protobuf-record.js';
import type { Place, RawRecord } from './record.js';

/** A field of a schema. fields.ts makes them. */
export interface Field<T> extends Omit<Place, 'name'> {
  /** Its name in JSON, if the schema calls it something else. */
  readonly spelling?: string;
  present(record: RawRecord, place: Place): boolean;
  read(record: RawRecord, place: Place, encoding: Encoding): T;
  /** The record's new bytes, or undefined if it already holds this value. */
  write(record: RawRecord, place: Place, encoding: Encoding, value: T): Buffer | undefined;
}

/** The fields that some code uses, under their JSON names. The rest need no description. */
export type Schema = Readonly<Record<string, Field<unknown>>>;

type ValueOf<F> = F extends Field<infer T> ? T : never;

/** `undefined` removes a field. */
export type Changes<S extends Schema> = { readonly [K in keyof S]?: ValueOf<S[K]> | undefined };

const EMPTY = { json: Buffer.from('{}'), protobuf: Buffer.alloc(0) };

/**
 * An immutable, typed view of an encoded object. One level is scanned at a time, on first use.
 * Methods throw on bytes that are malformed or do not fit the schema.
 */
export class Document<S extends Schema> {
  #record: RawRecord | undefined;

  constructor(
    private readonly schema: S,
    readonly encoding: Encoding,
    readonly bytes: Buffer = EMPTY[encoding],
  ) {}

  /** The fields of its schema. */
  get names(): string[] {
    return Object.keys(this.schema);
  }

  /** As in Go, an absent field reads as its zero value, and an absent message as an empty one. */
  get<K extends keyof S & string>(name: K): ValueOf<S[K]> {
    const [field, place] = this.#find(name);
    return field.read(this.#scan(), place, this.encoding) as ValueOf<S[K]>;
  }

  /**
   * Meaningful for fields that are pointers, lists or maps in Go. Protobuf writes the others even when they are
   * zero, and JSON mostly does not.
   */
  has(name: keyof S & string): boolean {
    const [field, place] = this.#find(name);
    return field.present(this.#scan(), place);
  }

  /** Every field of the schema as plain data, which is the same for both encodings. */
  plain(): Record<string, unknown> {
    const plainValue = (value: unknown): unknown => {
      if (value instanceof Document) return value.plain();
      return Array.isArray(value) ? value.map(plainValue) : value;
    };
    return Object.fromEntries(this.names.map((name) => [name, plainValue(this.get(name))]));
  }

  /** A changed copy, or this very document if nothing differs. */
  with(changes: Changes<S>): Document<S> {
    let result: Document<S> = this;
    for (const [name, value] of Object.entries(changes)) result = result.#set(name, value);
    return result;
  }

  /** Replaces one field by a function of its value. */
  update<K extends keyof S & string>(name: K, change: (value: ValueOf<S[K]>) => ValueOf<S[K]>): Document<S> {
    return this.#set(name, change(this.get(name)));
  }

  #set(name: string, value: unknown): Document<S> {
    const [field, place] = this.#find(name);
    const record = this.#scan();
    if (value === undefined && !field.present(record, place)) return this;
    const bytes =
      value === undefined ? record.withOne(place, undefined) : field.write(record, place, this.encoding, value);
    return bytes ? new Document(this.schema, this.encoding, bytes) : this;
  }

  #find(name: string): [Field<unknown>, Place] {
    const field = this.schema[name];
    if (!field) throw new TypeError(`the schema has no field "${name}"`);
    return [field, { name: field.spelling ?? name, number: field.number, within: field.within, varint: field.varint }];
  }

  #scan(): RawRecord {
    this.#record ??= this.encoding === 'json' ? new JsonRecord(this.bytes) : new ProtobufRecord(this.bytes);
    return this.#record;
  }
}
