// Generated replies for the codec tests. They are written by JSON.stringify and protobufjs, never by the codecs.
import fc from 'fast-check';
import protobuf from 'protobufjs';
import { Assembler } from 'stream-json/core/assembler.js';
import { jsonParser } from 'stream-json/core/parser.js';
import { WireError } from '../../../src/kube/codec.js';

/** HOLDFAST_FUZZ_RUNS lengthens every property, and HOLDFAST_TEST_SEED gives it other inputs. */
export const runs = (usual) => ({
  seed: Number(process.env.HOLDFAST_TEST_SEED ?? 1),
  numRuns: Math.max(usual, Number(process.env.HOLDFAST_FUZZ_RUNS ?? 0)),
});

/**
 * The values in a JSON stream, as stream-json reads them. Throws if it is not valid. Node 24.16's JSON.parse can take
 * a key that has an escape for an earlier object's key that has a backslash.
 */
export function oracle(bytes) {
  const parse = jsonParser({ jsonStreaming: true, streamValues: false });
  const assembler = new Assembler();
  const values = [];
  for (const input of [bytes.toString(), Symbol.for('object-stream.none')]) {
    for (const token of parse(input).values ?? []) {
      assembler.consume(token);
      if (assembler.done) values.push(assembler.current);
    }
  }
  return values;
}

const { root: schema } = protobuf.parse(`syntax = "proto2";
  message TypeMeta { optional string apiVersion = 1; optional string kind = 2; }
  message Envelope {
    optional TypeMeta type = 1; optional bytes raw = 2; optional string contentEncoding = 3;
    optional string contentType = 4; optional bytes future = 900;
  }
  message Entry { optional string key = 1; optional string value = 2; }
  message Owner { optional string kind = 1; optional string name = 3; }
  message ObjectMeta {
    optional string name = 1; optional string namespace = 3; optional string resourceVersion = 6;
    optional int64 generation = 7; repeated Entry labels = 11; repeated Entry annotations = 12;
    repeated Owner ownerReferences = 13;
  }
  message Item { optional ObjectMeta metadata = 1; optional bytes spec = 2; optional fixed64 future = 900; }
  message ListMeta {
    optional string selfLink = 1; optional string resourceVersion = 2; optional string continue = 3;
    optional int64 remainingItemCount = 4; optional string future = 900;
  }
  message List {
    optional ListMeta metadata = 1; repeated bytes items = 2; optional int64 count = 3; optional fixed32 future = 900;
  }
  message BareEnvelope { optional bytes raw = 2; }
  message BareList { repeated bytes items = 2; }
  message Raw { optional bytes raw = 1; }
  message Event { optional string type = 1; optional Raw object = 2; }
  message Cause { optional string reason = 1; optional string message = 2; }
  message Details { optional string name = 1; repeated Cause causes = 4; }
  message Status {
    optional string status = 2; optional string message = 3; optional string reason = 4;
    optional Details details = 5; optional int32 code = 6;
  }`);

export const encode = (name, value) => Buffer.from(schema.lookupType(name).encode(value).finish());
export const decode = (name, bytes) => schema.lookupType(name).toObject(schema.lookupType(name).decode(bytes));
export const enveloped = (type, raw, rest = { contentEncoding: '', contentType: '' }) =>
  Buffer.concat([Buffer.from('k8s\0'), encode('Envelope', { type, raw, ...rest })]);

export const POD = { apiVersion: 'v1', kind: 'Pod' };
export const POD_LIST = { apiVersion: 'v1', kind: 'PodList' };

const TRAPS = ['"', '\\', '\\"', '}', '{', ']', '[', ',', ':', ' ', '\n', '\0', 'é', '日本', '🚀', '"items":[', 'a'];
const KEYS = ['name', 'namespace', 'resourceVersion', 'metadata', 'items', 'kind', 'continue', 'object', 'type'];
export const text = fc.string({ unit: fc.constantFrom(...TRAPS), maxLength: 6 });
const key = fc.oneof(fc.constantFrom(...KEYS), text);
const map = (value) => fc.dictionary(key, value, { maxKeys: 3, noNullPrototype: true });
const { value: anyJson } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    text,
    fc.constantFrom(null, true, false, 0, -1.5, 1e21),
    fc.array(tie('value'), { maxLength: 3 }),
    map(tie('value')),
  ),
}));

const shuffled = (records) =>
  records.chain((record) => {
    const entries = Object.entries(record);
    return fc.shuffledSubarray(entries, { minLength: entries.length }).map(Object.fromEntries);
  });
const some = (model) => fc.record(model, { requiredKeys: [], noNullPrototype: true });
const version = fc.bigInt({ min: 0n, max: 2n ** 64n }).map(String);

const metadata = shuffled(
  some({
    name: text,
    namespace: text,
    resourceVersion: version,
    labels: map(text),
    annotations: map(text),
    ownerReferences: fc.array(fc.record({ kind: text, name: text }), { maxLength: 2 }),
  }),
);
const label = fc.oneof({ weight: 4, arbitrary: fc.constantFrom('web', 'a.b-c', 'x'.repeat(250)) }, text);
/** In the API server's own order. */
const usualMetadata = fc.record(
  { name: label, generateName: label, namespace: label, uid: label, resourceVersion: version },
  { requiredKeys: ['name', 'uid', 'resourceVersion'], noNullPrototype: true },
);
const objects = fc.oneof(
  { weight: 3, arbitrary: shuffled(some({ metadata, spec: anyJson, data: map(anyJson) })) },
  fc.record({ metadata: usualMetadata, spec: anyJson }, { noNullPrototype: true }),
);
const entries = (record = {}) => Object.entries(record).map(([key, value]) => ({ key, value }));

/** Sizes on either side of those at which a length takes another byte. */
const padding = fc.oneof(
  { weight: 8, arbitrary: fc.integer({ min: 0, max: 140 }) },
  { weight: 1, arbitrary: fc.integer({ min: 16_300, max: 16_400 }) },
);

/** `item` is the bytes that a list holds of `object`. */
export const items = {
  json: objects.map((object) => ({ object, item: Buffer.from(JSON.stringify(object)) })),
  protobuf: fc.tuple(objects, fc.option(padding)).map(([object, size]) => {
    const given = object.metadata;
    const metadata = given && { ...given, labels: entries(given.labels), annotations: entries(given.annotations) };
    const rest = size === null ? {} : { spec: Buffer.alloc(size, 0x92), future: size };
    return { object, item: encode('Item', { metadata, ...rest }) };
  }),
};

const listMeta = some({ resourceVersion: version, continue: text, remainingItemCount: fc.nat(), future: text });
const someItems = (encoding) => fc.array(items[encoding], { maxLength: 4 });

export const lists = {
  json: fc
    .tuple(listMeta, someItems('json'), anyJson, fc.constantFrom('', '', '  ', '\t'))
    .chain(([metadata, held, future, indent]) =>
      shuffled(fc.constant({ ...POD_LIST, metadata, items: held.map(({ object }) => object), future })).map((list) => ({
        body: Buffer.from(`${JSON.stringify(list, null, indent)}\n`),
        items: held.map(({ item }) => item),
        metadata,
        pretty: indent !== '',
      })),
    ),
  protobuf: fc
    .tuple(
      listMeta,
      someItems('protobuf'),
      some({ count: fc.integer(), future: fc.nat() }),
      some({ contentEncoding: fc.constant(''), contentType: fc.constant(''), future: fc.uint8Array() }),
    )
    .map(([metadata, held, listRest, envelopeRest]) => {
      const items = held.map(({ item }) => item);
      const raw = encode('List', { metadata, items, ...listRest });
      return { body: enveloped(POD_LIST, raw, envelopeRest), items, metadata, pretty: false };
    }),
};

export function frameOf(encoding, event, item, indent = '') {
  if (encoding === 'json') {
    const object = { kind: POD.kind, apiVersion: POD.apiVersion, ...oracle(item)[0] };
    return Buffer.from(`${JSON.stringify({ type: event, object }, null, indent)}\n`);
  }
  const message = encode('Event', { type: event, object: { raw: enveloped(POD, item) } });
  const prefix = Buffer.alloc(4);
  prefix.writeUInt32BE(message.length);
  return Buffer.concat([prefix, message]);
}

export const watches = (encoding) =>
  fc.array(
    fc
      .tuple(fc.constantFrom('ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK'), items[encoding], fc.constantFrom('', ' '))
      .map(([event, { item }, indent]) => ({ event, type: POD, item, frame: frameOf(encoding, event, item, indent) })),
    { minLength: 1, maxLength: 4 },
  );

/** Chunk sizes, used in turn. Empty chunks are among them. */
export const chunkings = fc
  .tuple(fc.array(fc.oneof(fc.nat(5), fc.nat(300)), { maxLength: 6 }), fc.constantFrom(1, 2, 7, 100_000))
  .map(([sizes, last]) => [...sizes, last]);

/** Pushes `body` in chunks of these sizes, and ends it. */
export function feed(decoder, body, sizes = [body.length]) {
  const out = [];
  for (let at = 0, turn = 0; at < body.length; turn++) {
    const size = sizes[turn % sizes.length];
    out.push(...decoder.push(body.subarray(at, at + size)));
    at += size;
  }
  return { out, shell: decoder.end() };
}

export function reframe(codec, shell, items) {
  const lengths = items.map((item) => item.length);
  const { head, tail } = codec.frameList(shell, lengths);
  return Buffer.concat([head, ...items.flatMap((item, index) => [codec.itemPrefix(index, item.length), item]), tail]);
}

/** The code of the WireError that `act` throws, or 'ok'. Any other error fails the test. */
export function outcome(act) {
  try {
    act();
    return 'ok';
  } catch (error) {
    if (error instanceof WireError) return error.code;
    throw error;
  }
}

/** Buffers as strings, which compare far faster and show better in a failure. */
export function plain(value) {
  if (Buffer.isBuffer(value)) return value.toString('latin1');
  if (Array.isArray(value)) return value.map(plain);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, plain(member)]));
}

const bytes = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from('{}[]",:\\ \n'), 0, 0x0a, 0x12, 0x80, 0xff));
const edits = fc.array(fc.tuple(fc.nat(), fc.nat(2), fc.array(bytes, { maxLength: 2 })), {
  minLength: 1,
  maxLength: 3,
});
export const mutated = (bodies) =>
  fc.tuple(bodies, fc.noBias(edits)).map(([original, changes]) =>
    changes.reduce((body, [place, removed, added]) => {
      const at = place % (body.length + 1);
      return Buffer.concat([body.subarray(0, at), Buffer.from(added), body.subarray(at + removed)]);
    }, original),
  );

/** What a decoder makes of a body: its output, or the code of its refusal. */
export function verdict(decoder, body, sizes?) {
  let result: ReturnType<typeof feed> | undefined;
  const code = outcome(() => {
    result = feed(decoder, body, sizes);
  });
  return { code, ...result };
}
