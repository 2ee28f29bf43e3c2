import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { codecs, readAnnotations, readLabels, readStatus } from '../../../src/kube/codecs.js';
import {
  decode,
  encode,
  feed,
  items,
  lists,
  oracle,
  POD,
  POD_LIST,
  plain,
  reframe,
  runs,
  text,
} from './codec-samples.js';

describe.each(Object.values(codecs))('$encoding', (codec) => {
  const { encoding } = codec;
  const read = (name, bytes) => (encoding === 'json' ? oracle(bytes)[0] : decode(name, bytes));
  const readList = (body) => read('List', encoding === 'json' ? body : decode('Envelope', body.subarray(4)).raw);
  const overTheWire = (event) => feed(codec.watchDecoder(), event.frame).out[0];

  test("metadata is the object's own, whatever else has the same keys", () => {
    fc.assert(
      fc.property(items[encoding], ({ object, item }) => {
        const {
          namespace = '',
          name = '',
          resourceVersion = '',
          labels = {},
          annotations = {},
        } = object.metadata ?? {};
        expect(codec.meta(item)).toEqual({ namespace, name, resourceVersion });
        expect(Object.fromEntries(readLabels(encoding, item))).toEqual(labels);
        expect(Object.fromEntries(readAnnotations(encoding, item))).toEqual(annotations);
      }),
      runs(300),
    );
  });

  test('an item wrapped and unwrapped is unchanged', () => {
    fc.assert(
      fc.property(items[encoding], ({ item }) => {
        expect(plain(codec.unwrap(codec.wrap({ type: POD, item })))).toEqual(plain({ type: POD, item }));
      }),
      runs(100),
    );
  });

  test('a new resourceVersion changes nothing else', () => {
    fc.assert(
      fc.property(items[encoding], text, ({ object, item }, resourceVersion) => {
        const before = read('Item', item);
        const changed = codec.withResourceVersion(item, resourceVersion);
        expect(plain(read('Item', changed))).toEqual(
          plain({ ...before, metadata: { ...before.metadata, resourceVersion } }),
        );
        const original = object.metadata?.resourceVersion;
        if (original !== undefined) expect(plain(codec.withResourceVersion(changed, original))).toBe(plain(item));
      }),
      runs(100),
    );
  });

  test("a complete list made from a page's shell loses the paging and keeps the rest", () => {
    fc.assert(
      fc.property(lists[encoding], ({ body }) => {
        const { out, shell: page } = feed(codec.listDecoder(), body);
        const shell = codec.makeListMeta(POD_LIST, '18446744073709551615', page.bytes);
        const whole = reframe(codec, shell, out);
        expect(plain(feed(codec.listDecoder(), whole).shell)).toEqual(plain(shell));
        const [before, after] = [readList(body), readList(whole)];
        const metadata = { resourceVersion: '18446744073709551615', future: before.metadata.future };
        expect(after.metadata.continue ?? '').toBe('');
        delete after.metadata.continue;
        expect(plain(after)).toEqual(plain({ ...before, metadata }));
      }),
      runs(100),
    );
  });

  test('a shell made from nothing is an empty list', () => {
    const { out, shell } = feed(codec.listDecoder(), codec.makeListMeta(POD_LIST, '7').bytes);
    expect({ out, ...shell }).toMatchObject({ out: [], ...POD_LIST, resourceVersion: '7', continue: '' });
  });

  test.each([true, false])('a bookmark says whether it ends the initial events: %s', (ends) => {
    const bookmark = overTheWire(codec.bookmark(POD, '42', ends));
    expect(bookmark).toMatchObject({ event: 'BOOKMARK', type: POD });
    expect(codec.meta(bookmark.item).resourceVersion).toBe('42');
    expect(codec.endsInitialEvents(bookmark)).toBe(ends);
    expect(codec.endsInitialEvents(codec.watchEvent('ADDED', bookmark))).toBe(false);
  });

  test('an error event carries a failure Status', () => {
    const error = overTheWire(codec.errorEvent(410, 'Expired', 'too "old"\né'));
    expect(error).toMatchObject({ event: 'ERROR', type: { apiVersion: 'v1', kind: 'Status' } });
    expect(read('Status', error.item)).toMatchObject({
      status: 'Failure',
      code: 410,
      reason: 'Expired',
      message: 'too "old"\né',
    });
  });

  test("a Status gives its causes' reasons", () => {
    const causes = [{ reason: 'ResourceVersionTooLarge', message: 'Too large' }, { message: 'no reason' }];
    const status = { message: 'wait', reason: 'Timeout', details: { causes }, code: 504 };
    const item = encoding === 'json' ? Buffer.from(JSON.stringify(status)) : encode('Status', status);
    expect(readStatus(encoding, item)).toEqual({
      code: 504,
      reason: 'Timeout',
      message: 'wait',
      causes: ['ResourceVersionTooLarge', ''],
    });
  });
});

describe('JSON objects', () => {
  const { json } = codecs;

  test('metadata is read no further than its three fields', () => {
    const item = Buffer.from('{"metadata":{"name":"a","namespace":"b","resourceVersion":"1", not JSON');
    expect(json.meta(item)).toEqual({ name: 'a', namespace: 'b', resourceVersion: '1' });
  });

  test('escaped keys are the keys that they spell, and null is absent', () => {
    const item = Buffer.from(
      '{"m\\u0065tadata":{"nam":"x","names":"x","nam\\u0065":"\\u00e9","namespace":null,"labels":null}}',
    );
    expect(json.meta(item)).toEqual({ name: 'é', namespace: '', resourceVersion: '' });
    expect(readLabels('json', item).size).toBe(0);
  });

  test.each([
    ['{"kind":"Pod","apiVersion":"v1","n":1.0}', '{"n":1.0}'],
    ['{"kind":"Pod","apiVersion":"v1"}', '{}'],
    ['{"apiVersion":"a/v1","data":{"kind":"x"},"kind":"Widget"}', undefined],
    ['{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{}}', undefined],
    ['{"kind":"APIVersions","versions":["v1"]}', undefined],
    ['{"major":"1"}', undefined],
  ])('%s unwraps as a list would hold it, and wraps back', (body, item = body) => {
    const { kind = '', apiVersion = '' } = JSON.parse(body);
    const object = json.unwrap(Buffer.from(body));
    expect(plain(object)).toEqual({ type: { kind, apiVersion }, item });
    expect(`${json.wrap(object)}`).toBe(`${body}\n`);
  });

  test('a pretty-printed object unwraps compact, and makes an event of one line', () => {
    const pretty = Buffer.from('{\n  "kind": "Pod",\n  "apiVersion": "v1",\n  "a b": [ "c \\n d" ]\n}\n');
    expect(`${json.unwrap(pretty).item}`).toBe('{"a b":["c \\n d"]}');
    expect(`${json.watchEvent('ADDED', { type: POD, item: pretty }).frame}`).toBe(
      '{"type":"ADDED","object":{"kind":"Pod","apiVersion":"v1","a b":["c \\n d"]}}\n',
    );
  });
});
