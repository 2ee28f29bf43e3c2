import { readdir, readFile, readlink, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Hub } from '../../support/hub.js';
import { startCluster } from '../../support/real/cluster.js';
import { Model } from './model.js';
import { stepsOf } from './steps.js';

// The model test's steps on one hub that is never restarted. It fails if memory, sockets or disk keep growing.

const MINUTES = Number(process.env.HOLDFAST_SOAK_MINUTES ?? 10);
const STEPS_PER_SAMPLE = 50;
const PERIODS = 10;
const MIB = 1024 * 1024;
// LevelDB's log fills and empties in cycles of 4 MiB, and leaves tables that wait to be compacted.
const ALLOWED_GROWTH = { 'memory MiB': 20, sockets: 5, 'disk MiB': 10 };

async function sample({ pid, rootDir }: Hub): Promise<typeof ALLOWED_GROWTH> {
  const status = await readFile(`/proc/${pid}/status`, 'utf8');
  const descriptors = await readdir(`/proc/${pid}/fd`);
  // Either can go between the listing and the look.
  const targets = await Promise.all(descriptors.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => '')));
  const sizeOf = async (file: string) => (await stat(join(rootDir, file)).catch(() => undefined))?.size ?? 0;
  const sizes = await Promise.all((await readdir(rootDir, { recursive: true })).map(sizeOf));
  return {
    'memory MiB': Number(/VmRSS:\s*(\d+)/.exec(status)?.[1]) / 1024,
    sockets: targets.filter((target) => target.startsWith('socket:')).length,
    'disk MiB': sizes.reduce((sum, size) => sum + size, 0) / MIB,
  };
}

const medians = (samples: (typeof ALLOWED_GROWTH)[]) =>
  Object.fromEntries(
    Object.keys(ALLOWED_GROWTH).map((name) => {
      const values = samples.map((one) => one[name]).sort((a, b) => a - b);
      return [name, Math.round(values[values.length >> 1] * 10) / 10];
    }),
  );

const cluster = await startCluster({ args: ['--etcd-compaction-interval=0'] });
const model = await Model.start(cluster);
try {
  let seed = Number(process.env.HOLDFAST_MODEL_SEED ?? 1);
  const startedMs = performance.now();
  const periods = [];
  for (let period = 1; period <= PERIODS; period++) {
    const samples = [];
    do {
      await model.take(stepsOf(seed++, STEPS_PER_SAMPLE, { restarts: false }));
      samples.push(await sample(model.edge.hub));
    } while (performance.now() - startedMs < (MINUTES * 60_000 * period) / PERIODS);
    periods.push(samples);
    console.log(`${period} of ${PERIODS}`, medians(samples));
  }
  await model.converge();
  console.log(model.counts);

  // The heap and the store take the first periods to reach their working size.
  const [early, late] = [medians(periods.slice(3, 6).flat()), medians(periods.slice(-3).flat())];
  for (const [name, allowed] of Object.entries(ALLOWED_GROWTH)) {
    const flat = late[name] - early[name] <= allowed;
    console.log(`${name}: ${early[name]} in periods 4-6, ${late[name]} in 8-10: ${flat ? 'flat' : 'GROWING'}`);
    if (!flat) process.exitCode = 1;
  }
} finally {
  await model.close();
  await cluster.stop();
}
