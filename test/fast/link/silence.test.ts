import { expect, test } from 'vitest';
import { SilenceDetector, TICK_MS } from '../../../src/upstream/silence.js';
import { TIMINGS } from './harness.js';

const connection = (waiters) => ({
  ...{ users: 1, waiters, established: true, multiplexes: true, traffic: { received: 0 }, closed: undefined },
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
  const detector = new SilenceDetector(TIMINGS, () => {});
  detector.measured(given.roundTripMs);
  const connections = new Set([connection(given.waiters)]);
  let ms = TICK_MS;
  while (detector.tick(connections) && ms < 60_000) ms += TICK_MS;
  expect(ms).toBe(given.downAfterMs);
});

test('one connection that a NAT has forgotten is closed, and the server stays up', () => {
  const detector = new SilenceDetector(TIMINGS, () => {});
  const [live, forgotten] = [connection(0), connection(0)];
  for (let ms = 0; ms < 6 * 60_000; ms += TICK_MS) {
    live.traffic.received++;
    expect(detector.tick(new Set([live, forgotten]))).toBe(true);
  }
  expect([live.closed, forgotten.closed]).toEqual([undefined, 'the connection went silent']);
});

test('a slow resolver is no outage while an open connection answers its pings', () => {
  const detector = new SilenceDetector(TIMINGS, () => {});
  detector.measured(20);
  const open = { ...connection(0), ping: () => ++open.traffic.received > 0 };
  const connections = new Set([open, { ...connection(1), established: false }]);
  for (let ms = 0; ms < 15_000; ms += TICK_MS) expect(detector.tick(connections)).toBe(true);
});

test('with no open connection, a new one gets as long as the resolver took before', () => {
  const detector = new SilenceDetector(TIMINGS, () => {});
  detector.measured(20);
  detector.dialled(5000);
  const connections = new Set([{ ...connection(1), established: false }]);
  let ms = TICK_MS;
  while (detector.tick(connections) && ms < 60_000) ms += TICK_MS;
  expect(ms).toBe(8000);
});

test("a connection whose requests end between two ticks, as a Lease's do, is kept, and an unused one is closed", () => {
  const detector = new SilenceDetector(TIMINGS, () => {});
  const [leases, unused] = [0, 1].map(() => ({ ...connection(0), users: 0 }));
  for (let ms = 0; ms < 3 * 60_000; ms += TICK_MS) {
    if (ms % 10_000 === 0) leases.traffic.received++;
    detector.tick(new Set([leases, unused]));
  }
  expect([leases.closed, unused.closed]).toEqual([undefined, 'unused']);
});
