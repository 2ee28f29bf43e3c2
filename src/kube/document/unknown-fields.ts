import type { Encoding } from '../codec.js';
import { fields, LENGTH_DELIMITED, VARINT } from '../protobuf/fields.js';

/** Every field of one Kubernetes type. A field is written NAME=NUMBER, with the number from generated.proto. */
export interface KnownType {
  readonly numbers: ReadonlyMap<string, number>;
  /** The types of the fields that are looked into. The others are known as a whole, whatever they hold. */
  readonly inside: Readonly<Record<string, KnownType>>;
  /** A struct that Go embeds: its fields are this type's in JSON, and a message in protobuf. */
  readonly inlined?: readonly [number: number, type: KnownType];
  /** Every field is a pointer, so an empty one is a choice too, like `emptyDir: {}`. */
  readonly union?: boolean;
}

export function knownType(list: string, rest: Partial<Omit<KnownType, 'numbers'>> = {}): KnownType {
  const pairs = Array.from(list.matchAll(/(\w+)=(\d+)/g), ([, name = '', number]) => [name, Number(number)] as const);
  return { numbers: new Map(pairs), inside: {}, ...rest };
}

/** The paths of the fields that are set and not known. Protobuf has no names, so there the last step is a number. */
export function unknownFields(type: KnownType, encoding: Encoding, bytes: Buffer, path: string): string[] {
  const found = encoding === 'json' ? inJson(type, JSON.parse(bytes.toString()), path) : inProtobuf(type, bytes, path);
  return [...new Set(found)];
}

function inJson(type: KnownType, value: object | null, path: string): string[] {
  if (Array.isArray(value)) return value.flatMap((element) => inJson(type, element, path));
  return Object.entries(value ?? {}).flatMap(([name, member]) => {
    const owner = [type, type.inlined?.[1]].find((one) => one?.numbers.has(name));
    if (!owner) return member === null ? [] : `${path}.${name}`;
    const inner = owner.inside[name];
    return inner ? inJson(inner, member, `${path}.${name}`) : [];
  });
}

function inProtobuf(type: KnownType, bytes: Buffer, path: string): string[] {
  return [...fields(bytes)].flatMap(({ number, wireType, start, end }) => {
    const payload = bytes.subarray(start, end);
    if (number === type.inlined?.[0]) return inProtobuf(type.inlined[1], payload, path);
    const name = [...type.numbers].find(([, known]) => known === number)?.[0];
    // Go writes a field that is not a pointer even when nobody has set it.
    const zero = wireType === VARINT ? payload[0] === 0 : wireType === LENGTH_DELIMITED && payload.length === 0;
    if (name === undefined) return zero && !type.union ? [] : `${path}.(protobuf field ${number})`;
    const inner = type.inside[name];
    return inner ? inProtobuf(inner, payload, `${path}.${name}`) : [];
  });
}
