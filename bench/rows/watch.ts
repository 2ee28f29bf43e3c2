import { setTimeout as sleep } from 'node:timers/promises';
import type { Change, Collection } from '../data/collection.js';
import { quantile } from '../report/figure.js';
import type { Row, Stage } from '../stage.js';
import { direct } from '../subjects/direct.js';
import type { Subject } from '../subjects/subject.js';

const OBJECTS = 1000;
const EVENTS_PER_SECOND = 1000;
/** Below this share of the intended rate, the machine was too busy for the figure to mean what it says. */
const LEAST_RATE = 0.9;
const BACKLOG = 5000;

async function changeSteadily(collection: Collection, seconds: number): Promise<Change[]> {
  const changes: Promise<Change>[] = [];
  const total = seconds * EVENTS_PER_SECOND;
  const start = performance.now();
  const elapsedSeconds = () => (performance.now() - start) / 1000;
  while (changes.length < total) {
    while (changes.length < Math.min(total, elapsedSeconds() * EVENTS_PER_SECOND)) changes.push(collection.change());
    await sleep(1);
  }
  const made = await Promise.all(changes);
  const rate = total / elapsedSeconds();
  if (rate < LEAST_RATE * EVENTS_PER_SECOND) throw new Error(`etcd took only ${Math.round(rate)} changes a second`);
  return made;
}

async function checkRecorded(stage: Stage, subject: Subject): Promise<void> {
  if (!subject.isHub) return;
  await subject.usage?.settle();
  await subject.listOffline(subject.client(stage.world.callers.plain), stage.world.slices, 'protobuf');
}

/**
 * Each event is timed against its own arrival on a direct watch that runs alongside, which takes the pauses of
 * etcd and the API server out. So the direct column, a second such watch, shows the noise of the method.
 */
async function addedDelay(stage: Stage): Promise<void> {
  const { slices, callers } = stage.world;
  const delay = stage.figure('1,000 events a second: delay added at p99', 'ms', { atMost: 5 });
  await stage.inTurn({}, (subject) =>
    stage.withSubject('direct', direct, false, async (reference) => {
      const measured = await subject.informer(callers.plain, slices);
      const baseline = await reference.informer(callers.plain, slices);
      await subject.usage?.settle();
      await Promise.all([measured.watch(), baseline.watch()]);

      // A sample is one second's events, after one second of warming up.
      const changes = await changeSteadily(slices, 1 + stage.samples);
      const [arrived, due] = [await measured.arrivals(changes), await baseline.arrivals(changes)];
      await checkRecorded(stage, subject);
      const added = arrived.map((time, index) => time - (due[index] ?? NaN));
      for (let first = EVENTS_PER_SECOND; first < added.length; first += EVENTS_PER_SECOND) {
        delay.add(subject, quantile(added.slice(first, first + EVENTS_PER_SECOND), 0.99));
      }
    }),
  );
}

/** The changes are made first and the watch then catches up, so the rate is not that of the writer. */
async function topRate(stage: Stage): Promise<void> {
  const { slices, callers } = stage.world;
  const rate = stage.figure('Top watch rate', 'events/s', { atLeast: 5, of: 'yurthub' }).chart();
  await stage.inTurn({ rounds: Math.min(3, stage.samples) }, async (subject) => {
    const informer = await subject.informer(callers.plain, slices);
    const changes = await slices.changeMany(BACKLOG);
    await subject.usage?.settle();
    const start = performance.now();
    await informer.watch();
    const end = (await informer.arrivals(changes)).at(-1) ?? NaN;
    await checkRecorded(stage, subject);
    rate.add(subject, (BACKLOG * 1000) / (end - start));
  });
}

export const watch: Row = async (stage) => {
  await stage.world.hold({ slices: OBJECTS });
  await addedDelay(stage);
  await topRate(stage);
};
