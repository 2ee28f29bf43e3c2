import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { codecs } from '../../../src/kube/codecs.js';
import {
  chunkings,
  decode,
  encode,
  enveloped,
  feed,
  frameOf,
  lists,
  oracle,
  outcome,
  POD_LIST,
  plain,
  reframe,
  runs,
  watches,
} from './codec-samples.js';

describe.each(Object.values(codecs))('$encoding', (codec) => {
  const { encoding } = codec;
  const itemOf = (data) =>
    encoding === 'json' ? Buffer.from(JSON.stringify({ data })) : encode('Item', { spec: Buffer.from(data) });
  const listOf = (items) =>
    encoding === 'json'
      ? Buffer.from(`{"kind":"PodList","apiVersion":"v1","items":[${items.join(',')}]}`)
      : enveloped(POD_LIST, encode('List', { items }));

  test('a list gives the same items and envelope wherever its chunks fall, and frames back to its bytes', () => {
    fc.assert(
      fc.property(lists[encoding], chunkings, ({ body, items, metadata, pretty }, sizes) => {
        const decoder = codec.listDecoder();
        const { out, shell } = feed(decoder, body, sizes);
        expect(plain(out)).toEqual(plain(items));
        expect(shell).toMatchObject({
          ...POD_LIST,
          resourceVersion: metadata.resourceVersion ?? '',
          continue: metadata.continue ?? '',
        });
        expect(plain(feed(codec.listDecoder(), shell.bytes))).toEqual({ out: [], shell: plain(shell) });
        if (!pretty) expect(plain(reframe(codec, shell, out))).toBe(plain(body));
        if (encoding === 'protobuf') return;
        const [list] = oracle(body);
        expect(out.flatMap(oracle)).toEqual(list.items);
        expect(oracle(reframe(codec, shell, out))).toEqual([list]);
        expect(plain(decoder.head())).toBe(plain(codec.frameList(shell, []).head));
      }),
      runs(200),
    );
  });

  test('a watch gives the same events, each with its own bytes, wherever its chunks fall', () => {
    fc.assert(
      fc.property(watches(encoding), chunkings, (events, sizes) => {
        const body = Buffer.concat(events.map(({ frame }) => frame));
        const { out } = feed(codec.watchDecoder(), body, sizes);
        expect(plain(out)).toEqual(plain(events));
        if (encoding === 'protobuf') return;
        expect(out.map((event) => ({ type: event.event, object: oracle(codec.wrap(event))[0] }))).toEqual(oracle(body));
      }),
      runs(200),
    );
  });

  test('an event comes out with its last byte, and is encoded as the API server encodes it', () => {
    fc.assert(
      fc.property(watches(encoding), (events) => {
        const decoder = codec.watchDecoder();
        for (const { event, type, item, frame } of events) {
          expect(decoder.push(frame.subarray(0, -1))).toEqual([]);
          expect(decoder.push(frame.subarray(-1))).toHaveLength(1);
          expect(plain(codec.watchEvent(event, { type, item }).frame)).toBe(plain(frameOf(encoding, event, item)));
        }
      }),
      runs(50),
    );
  });

  test.each([[[1]], [[3, 32_768]], [[65_536]]])('1 MB events and items come out whole from chunks of %j', (sizes) => {
    const items = [itemOf('é"\\🚀}\n'.repeat(110_000)), itemOf('small')];
    const frames = items.map((item) => frameOf(encoding, 'ADDED', item));
    const { out } = feed(codec.watchDecoder(), Buffer.concat(frames), sizes);
    expect(out.map(({ item, frame }, index) => item.equals(items[index]) && frame.equals(frames[index]))).toEqual([
      true,
      true,
    ]);
    const listed = feed(codec.listDecoder(), listOf(items), sizes).out;
    expect(listed.map((item, index) => item.equals(items[index]))).toEqual([true, true]);
  });

  test('an item within one chunk is not copied', () => {
    const body = listOf([itemOf('first')]);
    const [item] = codec.listDecoder().push(body);
    body.write('F', body.indexOf('first'));
    expect(plain(item)).toBe(plain(itemOf('First')));
  });

  test('a list that stops early at any byte is TRUNCATED', () => {
    const isSmall = ({ body }) => body.length < 2000;
    fc.assert(
      fc.property(lists[encoding].filter(isSmall), ({ body }) => {
        // After the list itself come only JSON's newline or protobuf's optional fields.
        const needed =
          encoding === 'json'
            ? body.length - 1
            : enveloped(POD_LIST, decode('Envelope', body.subarray(4)).raw, {}).length;
        const cutAt = (length) => outcome(() => feed(codec.listDecoder(), body.subarray(0, length)));
        expect(new Set(Array.from({ length: needed }, (_, length) => cutAt(length)))).toEqual(new Set(['TRUNCATED']));
        expect(cutAt(needed)).toBe('ok');
        if (needed < body.length - 1) expect(cutAt(needed + 1)).toBe('TRUNCATED');
      }),
      runs(20),
    );
  });

  test('a watch that stops anywhere but between events is TRUNCATED', () => {
    const isSmall = (events) => events.every(({ frame }) => frame.length < 600);
    fc.assert(
      fc.property(watches(encoding).filter(isSmall), (events) => {
        const body = Buffer.concat(events.map(({ frame }) => frame));
        const expected = events.flatMap(({ frame }) => ['ok', ...Array(frame.length - 1).fill('TRUNCATED')]);
        const cutAt = (length) => outcome(() => feed(codec.watchDecoder(), body.subarray(0, length)));
        expect(expected.map((_, length) => cutAt(length))).toEqual(expected);
      }),
      runs(20),
    );
  });
});

describe('JSON lists', () => {
  const { json } = codecs;

  test.each([
    ['{"kind":"PodList","items":null,"metadata":{}}', '{"kind":"PodList","items":[{},{}],"metadata":{}}'],
    ['{"kind":"PodList","metadata":{"items":[1]}}\n', '{"kind":"PodList","metadata":{"items":[1]},"items":[{},{}]}\n'],
  ])('%s is an empty list that can be filled', (body, filled) => {
    const decoder = json.listDecoder();
    const { out, shell } = feed(decoder, Buffer.from(body), [1]);
    expect([out, decoder.head()]).toEqual([[], undefined]);
    expect(`${reframe(json, shell, [Buffer.from('{}'), Buffer.from('{}')])}`).toBe(filled);
  });

  test('numbers and escapes keep their spelling, in the envelope too', () => {
    const body = '{"n":[1.0,9007199254740993],"\\u0069tems":[{"n":1E+2,"s":"\\u003c\\/"}],"kind":"Widgets","z":-0}';
    const { out, shell } = feed(json.listDecoder(), Buffer.from(body), [1]);
    expect(plain(out)).toEqual(['{"n":1E+2,"s":"\\u003c\\/"}']);
    expect(`${reframe(json, shell, out)}`).toBe(body);
  });

  test('the head is known as soon as its bracket arrives', () => {
    const decoder = json.listDecoder();
    decoder.push(Buffer.from('{"apiVersion":"v1","items": '));
    expect(decoder.head()).toBeUndefined();
    decoder.push(Buffer.from('[{"a"'));
    expect(`${decoder.head()}`).toBe('{"apiVersion":"v1","items": [');
  });
});

test('JSON events with CRLF, blank lines or nothing between them lose no byte', () => {
  const event = '{"object":{},"type":"ADDED"}';
  const frames = [`${event} \r\n`, `\n${event}`, `${event}\n`];
  for (const sizes of [[1], [1000]]) {
    const { out } = feed(codecs.json.watchDecoder(), Buffer.from(frames.join('')), sizes);
    expect(out.map(({ frame }) => `${frame}`)).toEqual(frames);
  }
});
