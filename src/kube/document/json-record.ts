import { elements, isNull, type Member, members } from '../json/scan.js';
import type { Place, RawRecord } from './record.js';

function join(open: string, parts: readonly Buffer[], close: string): Buffer {
  const comma = Buffer.from(',');
  const separated = parts.flatMap((part, index) => (index === 0 ? [part] : [comma, part]));
  return Buffer.concat([Buffer.from(open), ...separated, Buffer.from(close)]);
}

const member = (key: string, value: Buffer): Buffer => Buffer.concat([Buffer.from(`${JSON.stringify(key)}:`), value]);

/** A member that is `null` counts as absent, as it does in Go. */
export class JsonRecord implements RawRecord {
  readonly #members: readonly Member[];

  constructor(private readonly bytes: Buffer) {
    this.#members = [...members(bytes)];
  }

  one({ name }: Place): Buffer | undefined {
    const found = this.#members.findLast(({ key }) => key === name);
    return found && !isNull(this.bytes, found.start) ? this.bytes.subarray(found.start, found.end) : undefined;
  }

  list(place: Place): Buffer[] {
    const array = this.one(place);
    return array ? [...elements(array)].map(({ start, end }) => array.subarray(start, end)) : [];
  }

  map(place: Place): Map<string, Buffer> {
    const object = this.one(place);
    if (!object) return new Map();
    return new Map([...members(object)].map(({ key, start, end }) => [key, object.subarray(start, end)]));
  }

  withOne({ name }: Place, value: Buffer | undefined): Buffer {
    const { bytes } = this;
    const found = this.#members.findLast(({ key }) => key === name);
    if (found && value) return Buffer.concat([bytes.subarray(0, found.start), value, bytes.subarray(found.end)]);
    const others = this.#members
      .filter(({ key }) => key !== name)
      .map((each) => bytes.subarray(each.keyStart, each.end));
    return join('{', value ? [...others, member(name, value)] : others, '}');
  }

  withList(place: Place, values: readonly Buffer[]): Buffer {
    return this.withOne(place, join('[', values, ']'));
  }

  withMap(place: Place, entries: ReadonlyMap<string, Buffer>): Buffer {
    const parts = [...entries].map(([key, value]) => member(key, value));
    return this.withOne(place, join('{', parts, '}'));
  }
}
