import { expect, test } from 'vitest';
import { Budget, THE_NODE } from '../../../dist/base/budget.js';
import { byHand, bytesOf } from '../disk/by-hand.js';
import { NODE, shellAt, viewKey } from '../disk/open-cache.js';

test("callers share one part of a budget, and cannot touch the node's", () => {
  const budget = new Budget({ node: 10, oneCaller: 6, allCallers: 8 });
  const [a, b, node] = ['a', 'b', THE_NODE].map((holder) => budget.claim(holder));
  expect([a.grow(6), a.grow(1), b.grow(3), b.grow(2)]).toEqual([true, false, false, true]);
  expect([node.grow(10), node.grow(1)]).toEqual([true, false]);
  a.release();
  a.release();
  expect([b.grow(4), budget.claim('c').grow(3), budget.claim('c').grow(2)]).toEqual([true, false, true]);
});

test('first pages that pods abandon cost neither the node nor a modest pod its paged list', async () => {
  const { cache } = await byHand();
  const page = async (identity, name, continueToken, next) => {
    const view = cache.views.open(viewKey('configmaps', { identity }));
    const recording = cache.lists.begin(view, { reader: 'client', continueToken });
    await recording.add([bytesOf({ metadata: { name } })]);
    recording.finish({ ...shellAt(1), continue: next });
    return [...view.index.keys()];
  };
  for (const identity of [NODE.identity, 'modest']) await page(identity, 'a', '', 'next');
  for (let at = 0; at < 200; at++) await page('greedy', 'a', '', `${at}`);
  expect(await page('modest', 'b', 'next', '')).toEqual(['/a', '/b']);
  for (let at = 0; at < 200; at++) await page(`greedy ${at}`, 'a', '', 'next');
  expect(await page(NODE.identity, 'b', 'next', '')).toEqual(['/a', '/b']);
  expect([await page('greedy 0', 'b', 'next', ''), await page('greedy 199', 'b', 'next', '')]).toEqual([
    [],
    ['/a', '/b'],
  ]);
});
