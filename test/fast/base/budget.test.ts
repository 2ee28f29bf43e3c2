import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Budget, THE_NODE } from '../../../dist/base/budget.js';
import { Turns } from '../../../dist/proxy/shares/turns.js';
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

test('callers that wait take turns, and the node waits for none of them', async () => {
  const budget = new Budget({ node: 1, oneCaller: 1, allCallers: 1 });
  const served = [];
  const work = async (holder) => {
    const claim = budget.claim(holder);
    await claim.wait(1);
    served.push(holder);
    await new Promise(setImmediate);
    claim.release();
  };
  await Promise.all(['a', 'a', 'a', 'a', 'b', THE_NODE, THE_NODE].map(work));
  expect(served).toEqual(['a', THE_NODE, THE_NODE, 'a', 'b', 'a', 'a']);
});

test('work that grows as it goes always ends, and at most one piece of it is beyond the limits', async () => {
  const piece = fc.record({ holder: fc.constantFrom('a', 'b', 'c'), steps: fc.array(fc.nat(12), { minLength: 1 }) });
  const property = fc.asyncProperty(fc.array(piece, { maxLength: 20 }), async (pieces) => {
    const budget = new Budget({ node: 0, oneCaller: 10, allCallers: 16 });
    const held = new Map();
    const work = async ({ holder, steps }) => {
      const claim = budget.claim(holder);
      for (const amount of steps) {
        await claim.wait(amount + 1);
        held.set(claim, (held.get(claim) ?? 0) + amount + 1);
        const amounts = [...held.values()];
        expect(amounts.reduce((sum, one) => sum + one) - Math.max(...amounts)).toBeLessThanOrEqual(16);
      }
      held.delete(claim);
      claim.release();
    };
    await Promise.all(pieces.map(work));
    expect(budget.heldByCallers).toBe(0);
  });
  await fc.assert(property, { seed: 1 });
});

test('a wait that is given up lets the next one through', async () => {
  const budget = new Budget({ node: 0, oneCaller: 4, allCallers: 4 });
  const [first, second, third] = ['a', 'a', 'a'].map((holder) => budget.claim(holder));
  first.grow(3);
  const [large, small] = [second.wait(2), third.wait(1)];
  second.release();
  await expect(large).rejects.toThrow('given up');
  await small;
  expect(budget.heldBy('a')).toBe(4);
});

test('each turn of the event loop does a little of what callers ask, and all that the node asks', async () => {
  const turns = new Turns();
  let done = 0;
  for (let at = 0; at < 10; at++) void Promise.resolve(turns.take('greedy', 2 ** 20)).then(() => done++);
  expect(turns.take(THE_NODE, 2 ** 30)).toBeUndefined();
  const seen = [];
  for (let turn = 0; turn < 3; turn++) {
    await new Promise(setImmediate);
    seen.push(done);
  }
  expect(seen).toEqual([2, 3, 4]);
});

test("one caller's many small requests do not keep another's handshake from its turn", async () => {
  const turns = new Turns();
  let [served, shaken] = [0, false];
  const loop = async () => {
    for (; !shaken && served < 1000; served++) await turns.take('greedy', 32 * 1024);
  };
  const loops = Array.from({ length: 20 }, loop);
  await turns.take('kubelet', 64 * 1024);
  shaken = true;
  expect(served).toBeLessThan(10);
  await Promise.all(loops);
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
