import { expect, test } from 'vitest';
import { SilenceDetector, TICK_MS } from '../../../src/upstream/silence.js';
import { eventually } from '../../support/eventually.js';
import { useUpstream } from './harness.js';

const DEFAULTS = {
  probeAfterMs: 1000,
  idleProbeMs: 30_000,
  minPatienceMs: 2000,
  maxPatienceMs: 8000,
  maxReconnectMs: 30_000,
};

const connection = (waiters) => ({
  ...{ users: 1, waiters, multiplexes: true, traffic: { received: 0 }, closed: undefined },
  ping: () => true,
  close(why) {
    this.closed = why;
  },
});

test.each([
  { roundTripMs: 20, waiters: 1, downAfterMs: 3000 },
  { roundTripMs: 1000, waiters: 1, downAfterMs: 4000 },
  { roundTripMs: 3000, waiters: 1, downAfterMs: 9000 },
  { roundTripMs: 20, waiters: 0, downAfterMs: 32_000 },
])('with a round trip of $roundTripMs ms and $waiters waiting, silence takes $downAfterMs ms', (given) => {
  const detector = new SilenceDetector(DEFAULTS, () => {});
  detector.measured(given.roundTripMs);
  const connections = new Set([connection(given.waiters)]);
  let ms = TICK_MS;
  while (detector.tick(connections) && ms < 60_000) ms += TICK_MS;
  expect(ms).toBe(given.downAfterMs);
});

test('one connection that a NAT has forgotten is closed, and the server stays up', () => {
  const detector = new SilenceDetector(DEFAULTS, () => {});
  const [live, forgotten] = [connection(0), connection(0)];
  for (let ms = 0; ms < 6 * 60_000; ms += TICK_MS) {
    live.traffic.received++;
    expect(detector.tick(new Set([live, forgotten]))).toBe(true);
  }
  expect([live.closed, forgotten.closed]).toEqual([undefined, 'the connection went silent']);
});

test('patience follows the round trip that probes measure, up and down', async (context) => {
  const timings = { idleProbeMs: 250, minPatienceMs: 2000 };
  const { link, upstream, open } = await useUpstream(context, { timings });
  await open('/api/v1/pods?watch=true', { longRunning: true });
  const [{ silence }] = upstream.servers;
  link.slow({ rttMs: 1000 });
  await eventually(() => silence.patienceMs > 2900);
  link.slow();
  await eventually(() => silence.patienceMs === 2000);
});
