import { quantile } from '../report/figure.js';
import type { Row, Stage } from '../stage.js';
import { direct } from '../subjects/direct.js';
import type { Subject } from '../subjects/subject.js';

const OBJECTS = 1000;
const EVENTS_PER_SECOND = 1000;
const BACKLOG = 5000;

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
  // A busy machine may not keep the pace, and the delay then means less than it says.
  const made = stage.figure('1,000 events a second: pace kept', 'events/s', { atLeast: 950 });
  const delay = stage
    .figure('1,000 events a second: delay added at p99', 'ms', { atMost: 1, of: 'kubectl-proxy' })
    .headline();
  await stage.inTurn({}, (subject) =>
    stage.withSubject('direct', direct, false, async (reference) => {
      const measured = await subject.informer(callers.plain, slices);
      const baseline = await reference.informer(callers.plain, slices);
      await subject.usage?.settle();
      await Promise.all([measured.watch(), baseline.watch()]);

      // A sample is one second's events, after one second of warming up.
      const start = performance.now();
      const changes = await slices.change((1 + stage.samples) * EVENTS_PER_SECOND, EVENTS_PER_SECOND);
      made.add(subject, (changes.length * 1000) / (performance.now() - start));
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
  const rate = stage.figure('Top watch rate', 'events/s', { atLeast: 0.5, of: 'direct' }).chart();
  await stage.inTurn({ rounds: stage.fewSamples }, async (subject) => {
    const informer = await subject.informer(callers.plain, slices);
    const changes = await slices.change(BACKLOG);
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
