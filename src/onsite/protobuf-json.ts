import { Document } from '../kube/document/document.js';
import { bytes, int, string } from '../kube/document/fields.js';
import { BOOL, INT } from '../kube/document/values.js';
import { fields } from '../kube/protobuf/fields.js';
import { CORE_TYPES } from './core-types.js';

interface FieldType {
  readonly name: string;
  readonly wrapper: string | undefined;
  readonly type: string;
  readonly keepsZero: boolean;
}

const MESSAGES = new Map(
  CORE_TYPES.trim()
    .split('\n')
    .map((line) => {
      const types = new Map<number, FieldType>();
      for (const [, number, name = '', wrapper, type = '', bang] of line.matchAll(
        / (\d+):(\w*):(\[\]|\{\})?(\w+)(!)?/g,
      ))
        types.set(Number(number), { name, wrapper, type, keepsZero: bang !== undefined });
      return [line.split(' ', 1)[0], types];
    }),
);

const TEXT = { text: string(1) };
const TIME = { seconds: int(1) };
const INT_OR_STRING = { isString: int(1), number: int(2), text: string(3) };
const MAP_ENTRY = { key: string(1), value: bytes(2) };

function readValue(type: string, raw: Buffer): unknown {
  switch (type) {
    case 'string':
      return raw.toString();
    case 'bool':
      return BOOL.decode('protobuf', raw);
    case 'int32':
    case 'int64':
      return INT.decode('protobuf', raw);
    case 'Quantity':
      return new Document(TEXT, 'protobuf', raw).get('text');
    case 'FieldsV1':
      return JSON.parse(new Document(TEXT, 'protobuf', raw).get('text') || '{}');
    case 'Time': {
      const seconds = new Document(TIME, 'protobuf', raw).get('seconds');
      return raw.length === 0 ? null : new Date(seconds * 1000).toISOString().replace('.000', '');
    }
    case 'IntOrString': {
      const value = new Document(INT_OR_STRING, 'protobuf', raw);
      return value.get('isString') ? value.get('text') : value.get('number');
    }
    default:
      return protobufAsJson(type, raw);
  }
}

/**
 * A message as the API server would write it in JSON, less any field that is newer than `CORE_TYPES`. kubelet's pods
 * and Node are cached as protobuf, and `kubectl get` reads only JSON.
 */
export function protobufAsJson(message: string, raw: Buffer): Record<string, unknown> {
  const json: Record<string, unknown> = {};
  for (const { number, start, end } of fields(raw)) {
    const field = MESSAGES.get(message)?.get(number);
    if (!field) continue;
    const { name, wrapper, type, keepsZero } = field;
    const payload = raw.subarray(start, end);
    if (wrapper === '{}') {
      const entry = new Document(MAP_ENTRY, 'protobuf', payload);
      json[name] = { ...(json[name] as object), [entry.get('key')]: readValue(type, entry.get('value')) };
      continue;
    }
    const value = readValue(type, payload);
    if (wrapper === '[]') json[name] = [...((json[name] as unknown[]) ?? []), value];
    else if (!name) Object.assign(json, value);
    else if (value || keepsZero || type === 'Time' || type === 'IntOrString') json[name] = value;
  }
  return json;
}
