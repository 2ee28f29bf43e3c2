import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { expect, onTestFinished, test, vi } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { PODS, useUpstream } from './harness.js';

/** One server, with `Math.random()` fixed at `random`: 0 gives the shortest gaps and 1 the longest. */
async function useOutages(context, random: number) {
  const rig = await useUpstream(context);
  const { clock, link, upstream, send } = rig;
  const fixed = vi.spyOn(Math, 'random').mockReturnValue(random);
  // The link learns of a connection only after some I/O. Node reports it at once.
  let dials = 0;
  const count = () => dials++;
  subscribe('net.client.socket', count);
  onTestFinished(() => {
    fixed.mockRestore();
    unsubscribe('net.client.socket', count);
  });
  const breakLink = async () => {
    await link.reset();
    await eventually(() => send(PODS).catch(() => !upstream.online));
  };
  const nextGap = () => {
    const before = dials;
    return clock.advanceUntil(() => dials > before);
  };
  return { ...rig, breakLink, nextGap, dials: () => dials };
}

const about = (gaps: number[]) => gaps.map((ms) => expect.closeTo(ms, -1));

test.for([
  { random: 1, gaps: [250, 500, 1000, 2000, 3000, 3000] },
  { random: 0, gaps: [175, 350, 700, 1400, 2100, 2100] },
])('attempts leave gaps of $gaps ms at jitter $random, however many requests come', async (given, context) => {
  const { breakLink, nextGap, send, dials } = await useOutages(context, given.random);
  await breakLink();
  const before = dials();
  const gaps = [];
  for (const _ of given.gaps) {
    for (let n = 0; n < 20; n++) await expect(send(PODS)).rejects.toMatchObject({ sent: false });
    gaps.push(nextGap());
  }
  expect(gaps).toEqual(about(given.gaps));
  expect(dials() - before).toBe(gaps.length);
});

test('the link is back within 3 s of the end of a short outage', async (context) => {
  const { breakLink, nextGap, link, clock, upstream } = await useOutages(context, 1);
  await breakLink();
  // This is the worst moment: the gaps have stopped growing, and an attempt has just failed.
  for (let attempt = 0; attempt < 6; attempt++) {
    const accepted = link.connections.length;
    nextGap();
    await eventually(() => link.connections.length > accepted);
  }
  await link.up();
  expect(upstream.online).toBe(false);
  clock.advance(3000);
  await eventually(() => upstream.online);
});

test('a link that dies whenever it is used is backed off from too, until it has been up for 30 s', async (context) => {
  const { breakLink, nextGap, link, clock, upstream, send } = await useOutages(context, 1);
  const flap = async () => {
    await breakLink();
    await link.up();
    const gap = nextGap();
    await eventually(() => upstream.online);
    return gap;
  };
  expect([await flap(), await flap(), await flap(), await flap()]).toEqual(about([250, 1000, 3000, 3000]));
  for (const _ of [1, 2]) {
    clock.advance(16_000);
    await send(PODS);
  }
  expect([await flap()]).toEqual(about([250]));
});
