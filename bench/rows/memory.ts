import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../test/support/eventually.js';
import type { Row } from '../stage.js';
import { FLOORS, HUBS } from '../subjects/program.js';

const IDLE_MS = 2000;
/** A little less than 10,000 Services take when they are gzipped. */
const SERVICES_LIST_BYTES = 500_000;
const PEAK_TARGETS = [{ atMost: 160 }, { atMost: 1, of: 'yurthub' }] as const;

export const memory: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: 10_000 });
  const idle = stage.figure('Resident memory, idle', 'MiB', { atMost: 1, of: 'yurthub' }).chart();
  const following = stage.figure('Resident memory, 10,000 Services', 'MiB', { atMost: 0.6, of: 'yurthub' }).chart();
  const recorded = stage.figure('Peak memory, 10,000 recorded', 'MiB', ...PEAK_TARGETS);
  const shared = stage.figure('Peak memory, 10,000 shared', 'MiB', ...PEAK_TARGETS);

  await stage.atOnce({ only: [...FLOORS, ...HUBS] }, async (subject) => {
    const client = subject.client(callers.plain);
    await client.expectOk('/version', 'json');
    await sleep(IDLE_MS);
    idle.add(subject, subject.usage?.residentMiB);
    // It keeps the whole list in memory.
    if (subject.name === 'bare-node') return;

    await subject.listOnline(client, slices, 'json');
    if (subject.isHub) await subject.listOffline(client, slices, 'json');
    recorded.add(subject, subject.usage?.peakResidentMiB);
  });

  await stage.atOnce({ sharing: true, only: HUBS }, async (subject) => {
    for (let client = 0; client < 3; client++) await (await subject.informer(callers.plain, slices)).watch();
    await subject.usage?.settle();
    shared.add(subject, subject.usage?.peakResidentMiB);
  });

  // Both hubs follow Services for their filters, with no client.
  await stage.world.hold({ services: 10_000 });
  await stage.atOnce({ sharing: true, only: HUBS }, async (subject) => {
    await eventually(() => subject.linkBytes > SERVICES_LIST_BYTES, { what: 'the hub to list Services' });
    await subject.usage?.settle();
    await sleep(IDLE_MS);
    following.add(subject, subject.usage?.residentMiB);
  });
};
