import fc from 'fast-check';

const RESOURCE = fc.constantFrom('configmaps', 'services', 'pods');
/** Picks one of however many there are when the step is taken. */
const PICK = fc.nat(9999);

const step = <A extends string, T extends Record<string, fc.Arbitrary<unknown>>>(
  weight: number,
  act: A,
  fields: T,
) => ({
  weight,
  arbitrary: fc.record({ act: fc.constant(act), pauseMs: fc.nat(40), ...fields }),
});

const WRITE = {
  resource: RESOURCE,
  pick: PICK,
  tier: fc.constantFrom('a', 'b', 'c', null),
  // Some objects span TLS records, HTTP/2 frames and the 32 KiB that Go copies at once.
  padding: fc.constantFrom(0, 0, 0, 100, 2000, 40_000),
  throughHub: fc.boolean(),
};

const STEPS = [
  step(80, 'create', WRITE),
  step(100, 'update', WRITE),
  step(50, 'delete', WRITE),
  step(120, 'list', {
    pick: PICK,
    limit: fc.constantFrom(0, 0, 2, 5),
    from: fc.constantFrom('latest', 'any', 'any', 'recent'),
    gzip: fc.boolean(),
  }),
  step(30, 'get', { pick: PICK, resource: fc.constantFrom('configmaps', 'services') }),
  step(20, 'rewatch', { pick: PICK }),
  step(6, 'relist', { pick: PICK }),
  step(6, 'bypass', { pick: PICK, awayMs: fc.nat(1000) }),
  step(5, 'outage', { mode: fc.constantFrom('refuse', 'reset', 'silent'), steps: fc.integer({ min: 5, max: 60 }) }),
  step(4, 'cut', { bytes: fc.nat(60_000) }),
  step(2, 'drop', {}),
  step(4, 'greedy', { steps: fc.integer({ min: 5, max: 30 }) }),
  step(3, 'delay', { rttMs: fc.constantFrom(0, 0, 30, 150) }),
];
const RESTART = step(3, 'restart', { how: fc.constantFrom('kill', 'kill', 'stop', 'wipe') });

// These need a disk of the test's own, and so root. On it pods change more often, since they are what is at stake.
const ON_DISK = [
  step(5, 'slow disk', { bytesPerSecond: fc.constantFrom(2e6, 5e6, 20e6) }),
  ...['create', 'update', 'delete'].map((act) => step(60, act, { ...WRITE, resource: fc.constant('pods') })),
];

/** The same seed gives the same steps. How they interleave with the hub's own work is left to the machine. */
export function stepsOf(seed: number, count: number, { restarts = true, disk = false } = {}) {
  return fc.sample(fc.oneof(...STEPS, ...(restarts ? [RESTART] : []), ...(disk ? ON_DISK : [])), {
    seed,
    numRuns: count,
    unbiased: true,
  });
}
