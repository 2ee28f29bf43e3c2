import {
  bytesField,
  expectType,
  type Field,
  fields,
  LENGTH_DELIMITED,
  replaceField,
  VARINT,
  varintField,
} from '../protobuf/fields.js';
import { MAP_ENTRY } from '../protobuf/object.js';
import type { Place, RawRecord } from './record.js';

const NOTHING = Buffer.alloc(0);

function wholeField({ number, varint }: Place, value: Buffer): Buffer {
  if (!varint) return bytesField(number, value);
  const tag = varintField(number, 0).subarray(0, -1);
  return Buffer.concat([tag, value]);
}

/** Kubernetes' messages are proto2: repeated numbers are not packed, and a map is a repeated key and value. */
export class ProtobufRecord implements RawRecord {
  readonly #fields: readonly Field[];

  constructor(private readonly bytes: Buffer) {
    this.#fields = [...fields(bytes)];
  }

  one(place: Place): Buffer | undefined {
    return this.list(place).at(-1);
  }

  list({ within, number, varint }: Place): Buffer[] {
    const holder = within.reduce<ProtobufRecord>((outer, step) => outer.#inner(step), this);
    return holder.#payloads(number, varint ? VARINT : LENGTH_DELIMITED);
  }

  map(place: Place): Map<string, Buffer> {
    const entries = this.list(place).map((entry) => new ProtobufRecord(entry));
    return new Map(entries.map((entry) => [entry.#last(MAP_ENTRY.key).toString(), entry.#last(MAP_ENTRY.value)]));
  }

  withOne(place: Place, value: Buffer | undefined): Buffer {
    return this.withList(place, value ? [value] : []);
  }

  withList(place: Place, values: readonly Buffer[]): Buffer {
    const [outer, ...within] = place.within;
    if (outer === undefined) {
      return replaceField(this.bytes, place.number, Buffer.concat(values.map((value) => wholeField(place, value))));
    }
    return replaceField(
      this.bytes,
      outer,
      bytesField(outer, this.#inner(outer).withList({ ...place, within }, values)),
    );
  }

  withMap(place: Place, entries: ReadonlyMap<string, Buffer>): Buffer {
    const entry = ([key, value]: [string, Buffer]) =>
      Buffer.concat([bytesField(MAP_ENTRY.key, key), bytesField(MAP_ENTRY.value, value)]);
    return this.withList(place, [...entries].map(entry));
  }

  #payloads(number: number, wireType: number): Buffer[] {
    const found = this.#fields.filter((field) => field.number === number);
    for (const field of found) expectType(field, wireType);
    return found.map(({ start, end }) => this.bytes.subarray(start, end));
  }

  #last(number: number): Buffer {
    return this.#payloads(number, LENGTH_DELIMITED).at(-1) ?? NOTHING;
  }

  #inner(number: number): ProtobufRecord {
    return new ProtobufRecord(this.#last(number));
  }
}
