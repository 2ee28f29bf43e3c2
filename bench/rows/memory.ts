import { setTimeout as sleep } from 'node:timers/promises';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';

const IDLE_MS = 2000;
const PEAK_TARGETS = [{ atMost: 160 }, { atMost: 1, of: 'yurthub' }] as const;

export const memory: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: 10_000 });
  const idle = stage.figure('Resident memory, idle', 'MiB', { atMost: 90 }).chart();
  const recorded = stage.figure('Peak memory, 10,000 recorded', 'MiB', ...PEAK_TARGETS).chart();
  const shared = stage.figure('Peak memory, 10,000 shared', 'MiB', ...PEAK_TARGETS).chart();
  const rounds = Math.min(3, stage.samples);

  await stage.inTurn({ rounds, only: ['kubectl-proxy', ...HUBS] }, async (subject) => {
    const client = subject.client(callers.plain);
    await client.expectOk('/version', 'json');
    await sleep(IDLE_MS);
    idle.add(subject, subject.usage?.residentMiB);

    await subject.listOnline(client, slices, 'json');
    if (subject.isHub) await subject.listOffline(client, slices, 'json');
    recorded.add(subject, subject.usage?.peakResidentMiB);
  });

  await stage.inTurn({ rounds, sharing: true, only: HUBS }, async (subject) => {
    for (let client = 0; client < 3; client++) await (await subject.informer(callers.plain, slices)).watch();
    await subject.usage?.settle();
    shared.add(subject, subject.usage?.peakResidentMiB);
  });
};
