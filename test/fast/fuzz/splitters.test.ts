import fc from 'fast-check';
import { expect } from 'vitest';
import { codecs } from '../../../src/kube/codecs.js';
import { chunkings, decode, lists, mutated, oracle, outcome, plain, verdict } from '../kube/codec-samples.js';
import { fuzz } from './fuzz.js';

const { json, protobuf } = codecs;
const INPUTS = 300;
const ESCAPE_IN_KEY = /\\.[^"]*"\s*:/;
const KEYS = ['namespace', 'name', 'resourceVersion'];

/** Lists as they were written, and with a few bytes changed. */
function bodies(encoding) {
  const whole = lists[encoding].map(({ body }) => body);
  return fc.oneof(
    { weight: 1, arbitrary: whole.map((body) => ({ body, harmed: false })) },
    { weight: 3, arbitrary: mutated(whole).map((body) => ({ body, harmed: true })) },
  );
}

function attempt(read) {
  try {
    return read();
  } catch {
    return undefined;
  }
}

const metaOf = ({ metadata }) => Object.fromEntries(KEYS.map((key) => [key, metadata?.[key] ?? '']));
const isText = (value) => value === undefined || value === null || typeof value === 'string';
const isObject = (value) => value?.constructor === Object;
const hasTexts = (value, keys) => isObject(value) && keys.every((key) => isText(value[key]));
/** JSON.parse keeps the last of two equal keys, and so cannot say what was meant. No API server writes them. */
const keysIn = (text) => text.replace(/"(?:[^"\\]|\\.)*"/gs, '').split(':').length;
const hasNoTwins = (bytes, value) => keysIn(`${bytes}`) === keysIn(JSON.stringify(value));

fuzz('the JSON splitter agrees with JSON.parse', 1, (seed) => {
  const property = fc.property(bodies('json'), chunkings, ({ body, harmed }, sizes) => {
    const { code, out, shell } = verdict(json.listDecoder(), body, sizes);
    // JSON.parse always says what is valid, but see `oracle` for why it does not read keys that have escapes.
    const parse = (bytes) => (ESCAPE_IN_KEY.test(`${body}`) ? oracle(bytes)[0] : JSON.parse(bytes));
    const list = attempt(() => JSON.parse(body)) === undefined ? undefined : parse(body);
    if (!harmed) expect(code).toBe('ok');
    if (list === undefined) {
      // It leaves an item's grammar to whoever reads the item, and compacting one may join two numbers into one.
      const faultInItem =
        code === 'ok' && (/\s/.test(`${body}`.trim()) || out.some((item) => !attempt(() => JSON.parse(item))));
      return void expect(code !== 'ok' || faultInItem).toBe(true);
    }
    if (!hasNoTwins(body, list)) return;
    const isList =
      hasTexts(list, ['kind', 'apiVersion']) &&
      list.kind?.endsWith('List') &&
      hasTexts(list.metadata ?? {}, ['resourceVersion', 'continue']) &&
      Array.isArray(list.items) &&
      list.items.every(isObject);
    if (isList) expect(code).toBe('ok');
    if (code !== 'ok') return;
    const items = list.items ?? [];
    expect(out.map(parse)).toEqual(items);
    expect(parse(shell.bytes)).toEqual({ ...list, items: list.items && [] });
    expect(shell.resourceVersion).toBe(list.metadata?.resourceVersion ?? '');
    for (const [at, item] of items.entries()) {
      if (hasTexts(item.metadata ?? {}, KEYS)) expect(json.meta(out[at])).toEqual(metaOf(item));
    }
  });
  fc.assert(property, { seed, numRuns: INPUTS });
});

fuzz('the protobuf splitter agrees with protobufjs', 1, (seed) => {
  const property = fc.property(bodies('protobuf'), chunkings, ({ body, harmed }, sizes) => {
    const { code, out, shell } = verdict(protobuf.listDecoder(), body, sizes);
    if (!harmed) expect(code).toBe('ok');
    // It refuses more than protobufjs does: groups, a second list, and a known field of the wrong type.
    if (code !== 'ok') return;
    // These leave the other fields unread, as the splitter does.
    const { raw } = decode('BareEnvelope', body.subarray(4));
    const { items = [] } = decode('BareList', raw);
    expect(plain(out)).toEqual(plain(items.map((item) => Buffer.from(item))));
    if (!harmed) expect(shell.resourceVersion).toBe(decode('List', raw).metadata.resourceVersion ?? '');
    for (const item of out) {
      if (harmed) outcome(() => protobuf.meta(item));
      else expect(protobuf.meta(item)).toEqual(metaOf(decode('Item', item)));
    }
  });
  fc.assert(property, { seed, numRuns: INPUTS });
});
