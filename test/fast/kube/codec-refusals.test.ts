import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { codecs, readLabels, readStatus } from '../../../src/kube/codecs.js';
import { MAX_ENVELOPE_BYTES, MAX_ITEM_BYTES, MAX_JSON_DEPTH } from '../../../src/kube/limits.js';
import {
  chunkings,
  encode,
  enveloped,
  feed,
  items,
  lists,
  mutated,
  oracle,
  outcome,
  POD,
  POD_LIST,
  plain,
  reframe,
  runs,
  verdict,
  watches,
} from './codec-samples.js';

const { json, protobuf } = codecs;
const hex = (digits) => Buffer.from(digits.replaceAll(' ', ''), 'hex');
const pushing = (decoder, body) => outcome(() => decoder.push(Buffer.from(body)));
const feeding = (decoder, body, sizes?) => outcome(() => feed(decoder, Buffer.from(body), sizes));

describe.each(Object.values(codecs))('damaged $encoding', (codec) => {
  const { encoding } = codec;

  test('a list is refused or read alike, wherever its chunks fall', () => {
    fc.assert(
      fc.property(mutated(lists[encoding].map(({ body }) => body)), chunkings, (body, sizes) => {
        const { code, out, shell } = verdict(codec.listDecoder(), body);
        expect(plain(verdict(codec.listDecoder(), body, sizes))).toEqual(plain({ code, out, shell }));
        if (code !== 'ok') return;
        expect(plain(feed(codec.listDecoder(), reframe(codec, shell, out)).out)).toEqual(plain(out));
        if (encoding === 'json') expect(JSON.parse(`${shell.bytes}`).kind).toBe(shell.kind);
      }),
      runs(500),
    );
  });

  test('a watch is refused or read alike, wherever its chunks fall', () => {
    const streams = watches(encoding).map((events) => Buffer.concat(events.map(({ frame }) => frame)));
    fc.assert(
      fc.property(mutated(streams), chunkings, (body, sizes) => {
        const whole = verdict(codec.watchDecoder(), body);
        expect(plain(verdict(codec.watchDecoder(), body, sizes))).toEqual(plain(whole));
        if (whole.code !== 'ok') return;
        const frames = Buffer.concat(whole.out.map(({ frame }) => frame));
        expect(plain(frames).trimEnd()).toBe(plain(body).trimEnd());
      }),
      runs(500),
    );
  });

  test('an object raises nothing but a WireError', () => {
    const either = items[encoding].chain(({ item }) => fc.constantFrom(item, codec.wrap({ type: POD, item })));
    const uses = [
      codec.meta,
      codec.unwrap,
      (item) => codec.watchEvent('ADDED', { type: POD, item }),
      (item) => codec.withResourceVersion(item, '1'),
      (item) => codec.frameList(codec.makeListMeta(POD_LIST, '1', item), []),
      (item) => readLabels(encoding, item),
      (item) => readStatus(encoding, item),
    ];
    fc.assert(
      fc.property(mutated(either), (item) => {
        for (const use of uses) expect(() => outcome(() => use(item))).not.toThrow();
      }),
      runs(500),
    );
  });

  test('a single object that stops early at any byte is TRUNCATED', () => {
    const body = codec.wrap(codec.bookmark(POD, '1', true));
    const needed = body.length - (encoding === 'json' ? 1 : 4);
    const cuts = Array.from({ length: needed }, (_, length) => outcome(() => codec.unwrap(body.subarray(0, length))));
    expect(new Set(cuts)).toEqual(new Set(['TRUNCATED']));
  });

  test('a Status or a login page never passes for a list', () => {
    expect(feeding(codec.listDecoder(), codec.wrap(codec.errorEvent(500, 'InternalError', 'no')))).toBe('MALFORMED');
    expect(pushing(codec.listDecoder(), '<html>')).toBe('MALFORMED');
  });

  test('a decoder that has refused a chunk refuses the rest', () => {
    const decoder = codec.listDecoder();
    expect(pushing(decoder, '<')).toBe('MALFORMED');
    expect(pushing(decoder, codec.makeListMeta(POD_LIST, '1').bytes)).toBe('MALFORMED');
    expect(outcome(() => decoder.end())).toBe('MALFORMED');
  });
});

test('a damaged JSON list that is still a valid list is read as stream-json reads it', () => {
  fc.assert(
    fc.property(mutated(lists.json.map(({ body }) => body)), (body) => {
      let list: { kind?: string; items?: unknown[] };
      try {
        list = JSON.parse(`${body}`);
      } catch {
        return fc.pre(false);
      }
      fc.pre(
        list.kind === 'PodList' &&
          Array.isArray(list.items) &&
          list.items.every((item) => item?.constructor === Object),
      );
      expect(feed(json.listDecoder(), body).out.flatMap(oracle)).toEqual(oracle(body)[0].items);
    }),
    runs(100),
  );
});

describe('MALFORMED', () => {
  test.each([
    '{}',
    '[]',
    '{"items":[]}',
    '{"kind":"Table","rows":[{}]}',
    '{"kind":"PodList","items":{}}',
    '{"kind":"PodList","items":[1]}',
    '{"kind":"PodList","items":[{},]}',
    '{"kind":"PodList","items":[,{}]}',
    '{"kind":"PodList","items":[{}{}]}',
    '{"kind":"PodList","items":[{"a":[}]]}',
    '{"kind":"PodList","items":[],"items":[{}]}',
    '{"kind":"PodList","items":[{}],"items":null}',
    '{"kind":"PodList","items":[],"a":{"b":tru}}',
    '{"kind":"PodList" "items":[]}',
    '{"kind":"PodList","items":[]}{}',
  ])('the JSON list %s', (body) => {
    expect(feeding(json.listDecoder(), body)).toBe('MALFORMED');
  });

  test.each([
    '{"type":"ADDED"}',
    '{"type":"ADDED","object":null}',
    '{"type":"OTHER","object":{}}',
    '{"object":{}}',
    'ok',
  ])('the JSON event %s', (line) => {
    expect(feeding(json.watchDecoder(), `${line}\n`)).toBe('MALFORMED');
  });

  test.each([
    ['an item that overruns it', enveloped(POD_LIST, hex('12 05 00'))],
    ['an item that is a number', enveloped(POD_LIST, hex('10 01'))],
    ['field number 0', enveloped(POD_LIST, hex('02 00'))],
    ['a group', enveloped(POD_LIST, hex('1b'))],
    ['an endless length', enveloped(POD_LIST, hex(`12 ${'80'.repeat(11)}`))],
    ['a second list', Buffer.concat([enveloped(POD_LIST, hex('')), hex('12 00')])],
  ])('a protobuf list with %s', (_, body) => {
    expect(feeding(protobuf.listDecoder(), body, [1])).toBe('MALFORMED');
  });

  test('a whole protobuf frame that holds no whole event', () => {
    expect(feeding(protobuf.watchDecoder(), hex('00000000'))).toBe('MALFORMED');
    const event = encode('Event', { type: 'ADDED', object: { raw: Buffer.from('k8s\0') } });
    expect(feeding(protobuf.watchDecoder(), Buffer.concat([Buffer.from([0, 0, 0, event.length]), event]))).toBe(
      'MALFORMED',
    );
  });
});

describe('TOO_LARGE', () => {
  const FOUR_GB = 'ff ff ff ff 0f';

  test('a declared 4 GB is refused from its length alone', () => {
    expect(pushing(protobuf.watchDecoder(), hex('ffffffff'))).toBe('TOO_LARGE');
    for (const start of [`12 ${FOUR_GB}`, `0a ${FOUR_GB}`, `12 7f 12 ${FOUR_GB}`, '12 7f 12 80 80 80 80 10']) {
      expect(pushing(protobuf.listDecoder(), hex(`6b387300 ${start}`))).toBe('TOO_LARGE');
    }
  });

  test('an item of the limit passes, and one byte more does not', () => {
    const jsonList = (size) => `{"kind":"PodList","items":[{"a":"${'x'.repeat(size - 8)}"}]}`;
    const protobufList = (size) => enveloped(POD_LIST, encode('List', { items: [Buffer.alloc(size)] }));
    for (const [codec, list] of [
      [json, jsonList],
      [protobuf, protobufList],
    ]) {
      expect(feeding(codec.listDecoder(), list(MAX_ITEM_BYTES), [65_536])).toBe('ok');
      expect(feeding(codec.listDecoder(), list(MAX_ITEM_BYTES + 1))).toBe('TOO_LARGE');
    }
  });

  test('JSON that never ends is refused at the limit', () => {
    expect(pushing(json.listDecoder(), `{"items":[{"a":"${'x'.repeat(MAX_ITEM_BYTES)}`)).toBe('TOO_LARGE');
    expect(pushing(json.listDecoder(), `{"a":"${'x'.repeat(MAX_ENVELOPE_BYTES)}`)).toBe('TOO_LARGE');
    expect(pushing(json.watchDecoder(), `{"a":"${'x'.repeat(MAX_ITEM_BYTES)}`)).toBe('TOO_LARGE');
  });

  test('an object nested as deep as Go allows passes in a list, alone and in an event; a deeper one does not', () => {
    const nested = (depth) => `{"a":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}}`;
    for (const [depth, expected] of [
      [MAX_JSON_DEPTH, 'ok'],
      [MAX_JSON_DEPTH + 1, 'TOO_LARGE'],
    ]) {
      expect(feeding(json.listDecoder(), `{"kind":"PodList","items":[${nested(depth)}]}`)).toBe(expected);
      expect(outcome(() => json.unwrap(Buffer.from(nested(depth))))).toBe(expected);
      expect(feeding(json.watchDecoder(), `{"type":"ADDED","object":${nested(depth)}}\n`)).toBe(expected);
    }
  });
});
