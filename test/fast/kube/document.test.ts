import fc from 'fast-check';
import protobuf from 'protobufjs';
import { describe, expect, it } from 'vitest';
import { WireError } from '../../../src/kube/codec.js';
import { Document } from '../../../src/kube/document/document.js';
import * as field from '../../../src/kube/document/fields.js';

const RUNS = { seed: 20_260_101, numRuns: 300 };

const CHILD = { text: field.string(1) };
const SCHEMA = {
  text: field.string(2),
  blob: field.bytes(3),
  count: field.int(4),
  flag: field.bool(6),
  at: field.time(7),
  texts: field.repeated(field.string(8)),
  counts: field.repeated(field.int(20)),
  labels: field.stringMap(21),
  blobs: field.bytesMap(22),
  child: field.message(23, CHILD),
  ...field.inlined(300, { embedded: field.string(2) }),
};

// The oracle. The schema above knows none of the fields that are named `unknown`.
const Sample = protobuf
  .parse(`edition = "2023";
    message Time { int64 seconds = 1; int32 nanos = 2; }
    message Child { string text = 1; string unknown = 2; }
    message Embedded { string unknown = 1; string embedded = 2; }
    message Sample {
      fixed32 unknown1 = 1; string text = 2; bytes blob = 3; int64 count = 4; uint64 unknown5 = 5; bool flag = 6;
      Time at = 7; repeated string texts = 8; double unknown9 = 9;
      repeated int64 counts = 20 [features.repeated_field_encoding = EXPANDED];
      map<string, string> labels = 21; map<string, bytes> blobs = 22; Child child = 23; Embedded inline = 300;
    }`)
  .root.lookupType('Sample');

const UNKNOWN_JSON = '"big":18446744073709551615,"odd":[1.50e+3,"\\u003c}\\"",{"text":null}]';

function toPlain(values) {
  const base64 = (bytes) => bytes.toString('base64');
  return {
    ...values,
    blob: values.blob && base64(values.blob),
    labels: values.labels && Object.fromEntries(values.labels),
    blobs: values.blobs && Object.fromEntries([...values.blobs].map(([key, bytes]) => [key, base64(bytes)])),
  };
}

function encode(encoding, values) {
  const plain = toPlain(values);
  if (encoding === 'json') return Buffer.from(`{${UNKNOWN_JSON},${JSON.stringify({ ...plain, last: 1 }).slice(1)}`);
  const object = {
    ...plain,
    at: values.at && { seconds: Date.parse(values.at) / 1000, nanos: 0 },
    inline: { unknown: 'kept', embedded: values.embedded },
    unknown1: 7,
    unknown5: '18446744073709551615',
    unknown9: 0.1,
  };
  return Buffer.from(Sample.encode(Sample.fromObject(object)).finish());
}

const text = fc.oneof(fc.string({ unit: 'binary' }), fc.string(), fc.string({ minLength: 130, maxLength: 200 }));
const blob = fc.uint8Array().map((bytes) => Buffer.from(bytes));
const mapOf = (value) =>
  fc
    .uniqueArray(text, { minLength: 1, maxLength: 3 })
    .chain((keys) => value.map((each) => new Map(keys.sort().map((key) => [`k${key}`, each]))));
const VALUES = {
  text,
  blob,
  count: fc.maxSafeInteger(),
  flag: fc.boolean(),
  at: fc.nat().map((seconds) => new Date(seconds * 1000).toISOString().replace('.000', '')),
  texts: fc.array(text, { minLength: 1, maxLength: 3 }),
  counts: fc.array(fc.maxSafeInteger(), { minLength: 1, maxLength: 3 }),
  labels: mapOf(text),
  blobs: mapOf(blob),
  embedded: text,
};
const someOf = (arbitraries) => fc.record(arbitraries, { requiredKeys: [] });
const values = someOf(VALUES);
const changes = someOf(
  Object.fromEntries(Object.entries(VALUES).map(([name, value]) => [name, fc.option(value, { nil: undefined })])),
);

describe.each(['json', 'protobuf'] as const)('a %s document', (encoding) => {
  const open = (bytes) => new Document(SCHEMA, encoding, bytes);

  it('reads what an independent encoder wrote', () => {
    const property = fc.property(values, (written) => {
      const document = open(encode(encoding, written));
      for (const name of Object.keys(VALUES)) expect(document.has(name)).toBe(name in written);
      for (const [name, value] of Object.entries(written)) expect(document.get(name)).toEqual(value);
    });
    fc.assert(property, RUNS);
  });

  it('after any edit is what that encoder would write, and leaves its input alone', () => {
    const property = fc.property(values, changes, (before, edit) => {
      const input = encode(encoding, before);
      const { bytes } = open(input).with(edit);
      const expected = encode(encoding, { ...before, ...edit });
      expect(input.equals(encode(encoding, before))).toBe(true);
      if (encoding === 'json') {
        expect(JSON.parse(bytes.toString())).toEqual(JSON.parse(expected.toString()));
        expect(bytes.toString()).toContain(UNKNOWN_JSON);
      } else expect(bytes.toString('hex')).toBe(expected.toString('hex'));
    });
    fc.assert(property, RUNS);
  });

  it('is the very same Buffer when it is given the values that it has', () => {
    const property = fc.property(values, (written) => {
      const input = encode(encoding, written);
      const same = open(input)
        .with({ text: undefined, ...written })
        .update('child', (child) => child)
        .update('texts', (texts) => [...texts]);
      expect(same.bytes).toBe(input);
    });
    fc.assert(property, RUNS);
  });

  it("keeps a nested message's unknown fields, and makes one that is absent", () => {
    const rename = (before) => open(encode(encoding, before)).update('child', (child) => child.with({ text: 'new' }));
    expect(rename({ child: { text: 'old', unknown: 'kept' } }).bytes).toEqual(
      encode(encoding, { child: { text: 'new', unknown: 'kept' } }),
    );
    expect(rename({}).get('child').get('text')).toBe('new');
  });

  it('reads absent fields as zero values', () => {
    const empty = new Document(SCHEMA, encoding);
    const names = ['text', 'count', 'flag', 'at', 'texts', 'labels', 'embedded'] as const;
    expect(names.map((name) => empty.get(name))).toEqual(['', 0, false, '', [], new Map(), '']);
  });

  it('refuses a field of another type, and bytes that are cut short', () => {
    const bytes = encode(encoding, { text: 'secret' });
    expect(() => new Document({ text: field.int(2) }, encoding, bytes).get('text')).toThrow(WireError);
    expect(() => open(bytes.subarray(0, -2)).get('text')).toThrow(WireError);
  });
});

describe('JSON as others write it', () => {
  const open = (json) => new Document(SCHEMA, 'json', Buffer.from(json));

  it('may be indented, and null is absent', () => {
    const document = open('{\n "texts" : [ "a" , "b" ] ,\r\n "child" : null , "flag" : true\n}');
    expect([document.get('texts'), document.has('child'), document.get('flag')]).toEqual([['a', 'b'], false, true]);
    const edited = document.with({ flag: undefined }).update('child', (child) => child.with({ text: 'x' }));
    expect(JSON.parse(edited.bytes.toString())).toEqual({ texts: ['a', 'b'], child: { text: 'x' } });
  });

  it("keeps the escapes of a map's other values", () => {
    const edited = open('{"labels":{"a":"\\u003c"}}').update('labels', (labels) => new Map(labels).set('b', '"'));
    expect(edited.bytes.toString()).toBe('{"labels":{"a":"\\u003c","b":"\\""}}');
  });
});
