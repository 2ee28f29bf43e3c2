import fc from 'fast-check';
import { expect, onTestFailed, onTestFinished, test } from 'vitest';
import { Model } from '../cluster/model/model.js';
import { stepsOf } from '../cluster/model/steps.js';
import { startCluster } from '../support/real/cluster.js';
import { scratchDisk } from '../support/scratch-disk.js';

const SEED = Number(process.env.HOLDFAST_MODEL_SEED ?? 1);
const CUTS = Number(process.env.HOLDFAST_MODEL_CUTS ?? 3);
const ROUND = fc.record({
  steps: fc.integer({ min: 5, max: 40 }),
  bytesPerSecond: fc.constantFrom(2e6, 5e6),
  afterMs: fc.oneof(fc.nat(50), fc.nat(1000)),
});

test(`with a greedy pod and a slow disk, ${CUTS} power cuts each leave a node that boots offline with every pod`, {
  timeout: 420_000 + CUTS * 30_000,
}, async () => {
  // These end in the reverse order, so the hub goes before its disk.
  const cluster = await startCluster({ args: ['--etcd-compaction-interval=0'] });
  onTestFinished(() => cluster.stop());
  const disk = await scratchDisk('ext4', 512);
  onTestFinished(() => disk.close());
  const model = await Model.start(cluster, { disk, megabytes: 12 });
  onTestFinished(() => model.close());
  onTestFailed(() => console.error(model.counts, model.edge.hub.output.split('\n').slice(-20).join('\n')));

  const rounds = fc.sample(ROUND, { seed: SEED, numRuns: CUTS, unbiased: true });
  for (const [at, { steps, bytesPerSecond, afterMs }] of rounds.entries()) {
    // The link stays up until each cut, so that the greedy pod's lists keep coming.
    const random = stepsOf(SEED * 1000 + at, steps, { restarts: false, disk: true }).filter(
      ({ act }) => act !== 'outage',
    );
    await model.take([
      { act: 'slow disk', bytesPerSecond, pauseMs: 0 },
      { act: 'greedy', steps: 100, pauseMs: 0 },
      ...random,
      { act: 'power cut', afterMs, pauseMs: 0 },
    ]);
  }

  if (process.env.HOLDFAST_MODEL_CUTS) console.log(model.counts);
  expect(model.counts['power cut']).toBe(CUTS);
  expect(model.counts['pods booted']).toBeGreaterThan(0);
  // A few cuts may all come before any pod has started.
  expect(model.counts['tokens booted']).toBeGreaterThanOrEqual(Math.floor(CUTS / 10));
  expect(model.edge.hub.logs.filter(({ level }) => level === 'error')).toEqual([]);
});
