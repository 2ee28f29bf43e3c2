import { expect, test } from 'vitest';
import { STRANGERS, THE_NODE } from '../../../src/base/budget.js';
import { COSTS, memoryShares } from '../../../src/proxy/shares/memory-shares.js';
import { Quota, Quotas } from '../../../src/proxy/shares/quota.js';
import { eventually } from '../../support/eventually.js';

const MIB = 2 ** 20;
const SHARES = memoryShares(64 * MIB);

test('no number of callers uses up the share of the node, and one cannot use up that of the others', () => {
  const quotas = new Quotas(SHARES);
  const openAll = (holder) => {
    for (let count = 0; ; count++) {
      if (!quotas.open.hasRoom(holder, COSTS.request)) return count;
      new Quota(quotas, holder, COSTS.request);
    }
  };
  expect(['a', STRANGERS, 'b', 'c'].map(openAll)).toEqual([602, 120, 121, 0]);
  expect(() => new Quota(quotas, 'c', COSTS.request)).toThrow('--pod-memory');
  expect(new Quota(quotas, THE_NODE, COSTS.request).admit()).toBeUndefined();
});

test('slow requests leave room for a stream and a Lease of their own caller, and for other callers', async () => {
  const quotas = new Quotas(SHARES);
  const admitted = [];
  const all = ['a', STRANGERS].flatMap((holder) => Array.from({ length: 40 }, () => new Quota(quotas, holder, 0)));
  for (const quota of all) Promise.resolve(quota.admit()).then(() => admitted.push(quota), Object);
  await eventually(() => admitted.length === 28 + 12);
  // Someone else is beyond the shares, and reads slowly.
  await new Quota(quotas, 'b', 0).hold(64 * MIB);
  await Promise.all([admitted[0].pass(MIB), new Quota(quotas, 'a', 0).admit(true), new Quota(quotas, 'c', 0).admit()]);
  expect(admitted).toHaveLength(28 + 12);
  for (const quota of all) quota.release();
});

test('150 replies of 2 MiB all end, and are never held all at once', async () => {
  const quotas = new Quotas(SHARES);
  let [held, most] = [0, 0];
  const get = async () => {
    const quota = new Quota(quotas, 'greedy', COSTS.request);
    await quota.admit();
    for (let part = 0; part < 4; part++) {
      await quota.hold(MIB / 2);
      held += MIB / 2;
      most = Math.max(most, held);
    }
    held -= 2 * MIB;
    quota.release();
  };
  await Promise.all(Array.from({ length: 150 }, get));
  expect(most).toBeLessThanOrEqual(SHARES.replies.oneCaller + 2 * MIB);
  expect([quotas.replies.heldByCallers, quotas.open.heldByCallers]).toEqual([0, 0]);
});

test('of 400 watches that get a large event at once, some go on, some wait, and the rest are ended', async () => {
  const quotas = new Quotas(SHARES);
  const watches = Array.from({ length: 400 }, () => new Quota(quotas, 'greedy', COSTS.request));
  for (const quota of watches) quota.rest();
  const send = async (quota) => {
    await quota.hold(MIB);
    quota.rest();
  };
  const outcomes = await Promise.allSettled(watches.map(send));
  // Six fit in the 8 MiB for replies, and 17 may wait in what is left of the 20 MiB for open requests.
  expect(outcomes.filter(({ status }) => status === 'fulfilled')).toHaveLength(23);
  expect(outcomes.at(-1).reason.code).toBe(429);
});
