import { expect, test } from 'vitest';
import { type Installer, planTurn } from '../../../src/fleet/turns.js';

/** Each word is a pod: its node and phase, then `!` if the node is not Ready, `x` if it is being deleted, or `old`. */
function plan(words: string) {
  const pods = words.split(' ').map((word) => {
    const [node, phase, mark] = word.split(':');
    const generation = mark === 'old' ? 1 : 2;
    return { node, phase, terminating: mark === 'x', away: mark === '!', generation, revision: `${generation}` };
  });
  const isReady = (name: string) => !pods.some(({ node, away }) => node === name && away);
  const { next, stopped } = planTurn(pods as unknown as Installer[], isReady, 2);
  return stopped ? `stopped at ${stopped.node}` : (next?.node ?? 'nobody');
}

test.each([
  ['b:waiting a:waiting', 'a'],
  ['a:waiting:! b:starting c:waiting:x d:waiting', 'd'],
  ['a:installing b:waiting', 'nobody'],
  ['a:done b:installing c:waiting', 'c'],
  ['a:done b:installing c:installing d:waiting', 'nobody'],
  ['a:done b:failed c:waiting', 'stopped at b'],
  ['a:done b:installing:! c:waiting', 'stopped at b'],
  ['a:done:! b:waiting', 'b'],
  // The pods of an earlier release are being deleted.
  ['a:failed:x b:waiting', 'b'],
  ['a:done:x b:installing c:waiting', 'nobody'],
  ['a:done b:installing:x c:installing d:waiting', 'nobody'],
  ['a:done b:installing:x b:waiting', 'nobody'],
  // Or have yet to be.
  ['a:done:old b:installing c:waiting', 'nobody'],
  ['a:waiting:old b:failed:old c:waiting', 'c'],
])('with %s, two at a time: %s', (pods, expected) => {
  expect(plan(pods)).toBe(expected);
});
