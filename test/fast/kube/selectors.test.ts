import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseFieldSelector, parseLabelSelector, satisfies } from '../../../src/kube/selectors.js';
import { runs } from './codec-samples.js';

const spell = (requirements) => requirements?.map(({ text }) => text).join(',');
const soup = (...pieces) => fc.string({ unit: fc.constantFrom(...pieces), maxLength: 7 });

describe('label selectors', () => {
  test.each([
    ['', ''],
    [' \t', ''],
    ['b==2, a = 1,b in (2)', 'a=1,b=2'],
    ['a notin (x)', 'a!=x'],
    ['a in(z, y,z)', 'a in (y,z)'],
    ['a=,b!=', 'a=,b!='],
    ['a in ()', 'a='],
    ['a in (x,)', 'a in (,x)'],
    ['a notin (x,,y)', 'a notin (,x,y)'],
    ['a in (x,,,)', 'a in (,x)'],
    ['in in (in,notin),notin', 'in in (in,notin),notin'],
    ['! example.com/A_b.c,d', '!example.com/A_b.c,d'],
    ['a>007,b<9223372036854775807', 'a>7,b<9223372036854775807'],
    [`${'k'.repeat(63)}=${'v'.repeat(63)}`, `${'k'.repeat(63)}=${'v'.repeat(63)}`],
  ])('%j is spelt %j', (text, canonical) => {
    expect(spell(parseLabelSelector(text))).toBe(canonical);
  });

  test.each([
    ...[',', 'a,', ',a', 'a,,b', '!', '!!a', '!a=b', 'a b', 'a=b c', 'a===b', 'a=b=c', 'a=(b)', '=b'],
    ...['a in', 'a in b', 'a in (b', 'a in (b c)', 'a in (b))', 'a in ((b))', 'a in (b,,)', 'a in (=)', 'a IN (b)'],
    ...['a>', 'a>b', 'a>-1', 'a>+1', 'a>1.5', 'a>=1', 'a>9223372036854775808'],
    ...['-a', 'a=b-', 'a=b/c', 'a/b/c', '/a', 'a/', 'A.com/a', 'a..b/c', 'é', 'a=é', 'a\vb'],
    ...['k'.repeat(64), `a=${'v'.repeat(64)}`, `${'p'.repeat(254)}/a`],
  ])('%j is refused', (text) => {
    expect(parseLabelSelector(text)).toBeUndefined();
  });

  const VALUES = [undefined, '', 'x', 'y', '5', '+6', '-6', '9007199254740993', '9223372036854775808'];
  test.each([
    ['a=x', ['x']],
    ['a=', ['']],
    ['a in (x,y)', ['x', 'y']],
    ['a notin (,x,5)', [undefined, 'y', '+6', '-6', '9007199254740993', '9223372036854775808']],
    ['a', VALUES.slice(1)],
    ['!a', [undefined]],
    ['a>5', ['+6', '9007199254740993']],
    ['a>9007199254740992', ['9007199254740993']],
    ['a<5', ['-6']],
  ])('%j selects %j', (text, selected) => {
    const [requirement] = parseLabelSelector(text);
    expect(VALUES.filter((value) => satisfies(requirement, value))).toEqual(selected);
  });
});

describe('field selectors', () => {
  test.each([
    ['', ''],
    [',=,', ''],
    ['spec.nodeName==n,metadata.name!=a,,spec.nodeName=n', 'metadata.name!=a,spec.nodeName=n'],
    ['spec.nodeName=', 'spec.nodeName='],
    ['a = b', 'a = b'],
  ])('%j is spelt %j', (text, canonical) => {
    expect(spell(parseFieldSelector(text))).toBe(canonical);
  });

  test('values are unescaped', () => {
    expect(parseFieldSelector(String.raw`a!=b\,c\=d\\,e=é!`)).toEqual([
      { key: 'a', operator: 'notin', values: ['b,c=d\\'], text: String.raw`a!=b\,c\=d\\` },
      { key: 'e', operator: 'in', values: ['é!'], text: 'e=é!' },
    ]);
  });

  test.each(['a', '!a', ' ', '=b', 'a in (b)', 'a>1', 'a=b=c', 'a===b', 'a!==b', 'a=b,c', 'a=\\b', 'a=b\\'])(
    '%j is refused',
    (text) => {
      expect(parseFieldSelector(text)).toBeUndefined();
    },
  );
});

describe.each([
  [
    'label',
    parseLabelSelector,
    soup('a', 'b', '07', ' in (', ' notin (', 'in', ')', ',', '=', '!', '>', ' ', '/', '\0'),
  ],
  ['field', parseFieldSelector, soup('a', 'b', '=', '=', '!', ',', '\\', ' ', '\n', 'é')],
])('%s selectors of any text', (_, parse, texts) => {
  test('parse again from their canonical spelling, unchanged', () => {
    fc.assert(
      fc.property(texts, (text) => {
        const requirements = parse(text);
        fc.pre(requirements?.length > 0);
        expect(parse(spell(requirements))).toEqual(requirements);
      }),
      runs(500),
    );
  });

  test('join by commas, in any order, into all their requirements', () => {
    const selectors = texts.map(parse).filter((requirements) => requirements?.length > 0);
    fc.assert(
      fc.property(selectors, selectors, (first, second) => {
        const joined = parse(spell([...first, ...second]));
        expect(new Set(joined.map(({ text }) => text))).toEqual(new Set([...first, ...second].map(({ text }) => text)));
        expect(parse(spell([...second, ...first, ...second]))).toEqual(joined);
      }),
      runs(200),
    );
  });
});
