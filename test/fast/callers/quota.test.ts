import { expect, test } from 'vitest';
import { THE_NODE } from '../../../src/base/budget.js';
import { COSTS, memoryShares } from '../../../src/proxy/shares/memory-shares.js';
import { Quota, Quotas } from '../../../src/proxy/shares/quota.js';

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
  expect(['a', 'b', 'c'].map(openAll)).toEqual([546, 273, 0]);
  expect(() => new Quota(quotas, 'c', COSTS.request)).toThrow('--pod-memory');
  expect(new Quota(quotas, THE_NODE, COSTS.request).admit()).toBeUndefined();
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
  // Six fit in the 8 MiB for replies, and eleven may wait in what is left of the 16 MiB for open requests.
  expect(outcomes.filter(({ status }) => status === 'fulfilled')).toHaveLength(17);
  expect(outcomes.at(-1).reason.code).toBe(429);
});
