import { setTimeout as sleep } from 'node:timers/promises';
import { Kubelet } from '../kubelet.js';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';
import type { Subject } from '../subjects/subject.js';

const OBJECTS = 1000;
/** Longer than Holdfast's group commit, so that no two actions share a write. */
const COMMIT_WAIT_MS = 1200;
/** A write takes one page or several, as it falls, and is multiplied by hundreds. */
const REPEATS = 3;
/** Four pages, for the list's new version. A dozen of the objects would not fit. */
const RELIST_ALLOWANCE_KB = 16.384;

async function bytesWritten({ usage }: Subject, action: () => Promise<unknown>): Promise<number> {
  const before = usage?.writtenBytes ?? NaN;
  await action();
  await sleep(COMMIT_WAIT_MS);
  await usage?.settle();
  return (usage?.writtenBytes ?? NaN) - before;
}

export const disk: Row = async (stage) => {
  const { world } = stage;
  await world.hold({ slices: OBJECTS });
  const first = stage.figure('First list of 1,000: written', 'kB');
  const relist = stage.figure('Unchanged relist of 1,000: written', 'kB', { atMost: RELIST_ALLOWANCE_KB });
  const day = stage.figure("A day of kubelet's steady state: written", 'MB', { atMost: 0.5, of: 'yurthub' }).chart();

  await stage.inTurn({ only: HUBS }, async (subject) => {
    const client = subject.client(world.callers.plain);
    const list = () => subject.listOnline(client, world.slices, 'protobuf');
    const firstBytes = await bytesWritten(subject, list);
    if (firstBytes === 0) throw new Error('No write was counted for a first list. Set TMPDIR to a folder on a disk.');
    first.add(subject, firstBytes / 1000);
    relist.add(subject, (await bytesWritten(subject, list)) / 1000);
  });

  await Kubelet.createObjects(world.cluster);
  await stage.inTurn({ only: HUBS, sharing: true }, async (subject) => {
    const kubelet = new Kubelet(subject.client(world.callers.kubelet), world.cluster);
    await bytesWritten(subject, () => kubelet.boot());
    for (let round = 0; round < stage.fewSamples; round++) {
      let total = 0;
      for (let repeat = 0; repeat < REPEATS; repeat++) {
        for (const { perDay, act } of kubelet.routine) total += perDay * (await bytesWritten(subject, act));
      }
      day.add(subject, total / REPEATS / 1e6);
    }
  });
  await Kubelet.removePods(world.cluster);
};
