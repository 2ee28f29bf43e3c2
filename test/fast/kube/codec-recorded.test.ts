import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { codecs, readAnnotations, readLabels, readStatus } from '../../../src/kube/codecs.js';
import { feed, oracle, plain, reframe } from './codec-samples.js';

const RECORDED = join(import.meta.dirname, '../../fixtures/recorded');
const CHUNKINGS = [[1], [7, 300], [1_000_000]];

describe.each(['1.16', '1.34'])('replies of a real %s API server', (version) => {
  const files = readdirSync(join(RECORDED, version));
  const named = (pattern) => {
    const found = files.filter((file) => pattern.test(file));
    if (found.length === 0) throw new Error(`No reply of ${version} is named like ${pattern}`);
    return found;
  };
  const read = (file) => readFileSync(join(RECORDED, version, file));
  const codecOf = (file) => (file.endsWith('.pb') ? codecs.protobuf : codecs.json);
  const list = (file, sizes?) => feed(codecOf(file).listDecoder(), read(file), sizes);
  const watch = (file, sizes?) => feed(codecOf(file).watchDecoder(), read(file), sizes).out;
  const twin = (file) => oracle(read(file.replace('.pb', '.json')));

  function expectMetadata(codec, item, { metadata }) {
    const { namespace = '', name = '', resourceVersion, labels = {}, annotations = {} } = metadata;
    expect(codec.meta(item)).toEqual({ namespace, name, resourceVersion });
    expect(Object.fromEntries(readLabels(codec.encoding, item))).toEqual(labels);
    expect(Object.fromEntries(readAnnotations(codec.encoding, item))).toEqual(annotations);
  }

  test.each(named(/^[a-z]+-list(?!-pretty)/))(
    '%s is read as stream-json reads it, and frames back to its bytes',
    (file) => {
      const codec = codecOf(file);
      const [{ kind, apiVersion, metadata, items }] = twin(file);
      for (const sizes of CHUNKINGS) {
        const { out, shell } = list(file, sizes);
        const { resourceVersion } = metadata;
        expect(shell).toMatchObject({ kind, apiVersion, resourceVersion, continue: metadata.continue ?? '' });
        expect(out).toHaveLength(items.length);
        for (const [index, item] of out.entries()) expectMetadata(codec, item, items[index]);
        expect(plain(reframe(codec, shell, out))).toBe(plain(read(file)));
        if (!shell.continue)
          expect(plain(codec.makeListMeta(shell, resourceVersion, shell.bytes))).toEqual(plain(shell));
      }
    },
  );

  test.each(['json', 'pb'])('pages in %s join into the bytes of the whole list', (extension) => {
    const codec = codecOf(`.${extension}`);
    const pages = [1, 2].map((page) => list(`service-list-page-${page}.${extension}`));
    const { shell } = pages[0];
    const whole = reframe(
      codec,
      codec.makeListMeta(shell, shell.resourceVersion, shell.bytes),
      pages.flatMap(({ out }) => out),
    );
    expect(plain(whole)).toBe(plain(read(`service-list.${extension}`)));
  });

  test('a pretty-printed list has the same items as a compact one', () => {
    expect(plain(list('service-list-pretty.json', [5]).out)).toEqual(plain(list('service-list.json').out));
  });

  test.each(named(/-get\./))('%s unwraps to the bytes in its list, and wraps back', (file) => {
    const codec = codecOf(file);
    const object = codec.unwrap(read(file));
    const [{ kind, apiVersion }] = twin(file);
    expect(object.type).toEqual({ kind, apiVersion });
    expect(plain(list(file.replace('-get', '-list')).out)).toContain(plain(object.item));
    expect(plain(codec.wrap(object))).toBe(plain(read(file)));
  });

  test.each(named(/-watch|-streaming-list/))('%s gives events that encode back to its bytes', (file) => {
    const codec = codecOf(file);
    for (const sizes of CHUNKINGS) {
      const events = watch(file, sizes);
      expect(plain(Buffer.concat(events.map(({ frame }) => frame)))).toBe(plain(read(file)));
      expect(plain(events.map((event) => codec.watchEvent(event.event, event)))).toEqual(plain(events));
    }
  });

  test.each(named(/^service-watch\./))('%s has the changes that were made', (file) => {
    const changes = watch(file).filter(({ event }) => event !== 'BOOKMARK');
    const expected = twin(file).filter(({ type }) => type !== 'BOOKMARK');
    expect(changes.map(({ event }) => event)).toEqual(['ADDED', 'MODIFIED', 'DELETED']);
    for (const [index, { item }] of changes.entries()) expectMetadata(codecOf(file), item, expected[index].object);
  });

  test.each(['json', 'pb'])('Statuses in %s are read, alone and in an event', (extension) => {
    const codec = codecOf(`.${extension}`);
    expect(readStatus(codec.encoding, codec.unwrap(read(`status-404.${extension}`)).item)).toEqual({
      code: 404,
      reason: 'NotFound',
      message: 'services "absent" not found',
      causes: [],
    });
    const [{ item }] = watch(`service-watch-410.${extension}`);
    expect(readStatus(codec.encoding, item)).toMatchObject({
      code: 410,
      reason: version === '1.16' ? 'Gone' : 'Expired',
    });
  });

  // 1.16 answers a streaming list with plain ADDED events, of the state that the lists were recorded in.
  test.each(version === '1.16' ? ['json', 'pb'] : [])(
    'a watch in %s has the same item bytes as a list',
    (extension) => {
      const watched = watch(`service-streaming-list-unsupported.${extension}`).filter(({ event }) => event === 'ADDED');
      expect(plain(watched.map(({ item }) => item)).sort()).toEqual(
        plain(list(`service-list.${extension}`).out).sort(),
      );
    },
  );

  test.each(version === '1.16' ? [] : named(/^service-streaming-list\./))(
    '%s ends its initial events at the bookmark',
    (file) => {
      expect(watch(file).slice(0, 4).map(codecOf(file).endsInitialEvents)).toEqual([false, false, false, true]);
    },
  );
});
