import { type Caller, ENCODINGS, type Encoding } from '../client.js';
import type { Collection } from '../data/collection.js';
import type { Target } from '../report/figure.js';
import type { Row, Stage } from '../stage.js';

interface ListWork {
  label: string;
  collection: Collection;
  caller: Caller;
  timeTargets: Target[];
  checkHubsList?: (body: Buffer) => void;
}

/** Every sample is a new process's first list, as at a node's boot, so every object is written. */
async function recordedList(stage: Stage, work: ListWork): Promise<void> {
  const { collection, caller, timeTargets, checkHubsList } = work;
  for (const [encoding, title] of Object.entries(ENCODINGS) as [Encoding, string][]) {
    const label = `${work.label}, ${title}`;
    const time = stage.figure(`${label}: time`, 'ms', ...timeTargets);
    const cpu = stage.figure(`${label}: CPU`, 'ms', { atMost: 0.1, of: 'yurthub' });
    if (encoding === 'protobuf' && !checkHubsList) for (const figure of [time, cpu]) figure.chart();
    else if (encoding === 'protobuf') time.headline();

    await stage.inTurn({ rounds: stage.samples }, async (subject) => {
      const client = subject.client(caller);
      await client.expectOk('/version', 'json');
      const { reply, ms, cpuMs } = await subject.listOnline(client, collection, encoding);
      if (subject.isHub) {
        checkHubsList?.(reply.body);
        await subject.listOffline(client, collection, encoding);
      }
      time.add(subject, ms);
      cpu.add(subject, cpuMs);
    });
  }
}

export const list: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: 10_000 });
  await recordedList(stage, {
    label: 'List of 10,000',
    collection: slices,
    caller: callers.plain,
    timeTargets: [
      { atMost: 1.2, of: 'direct' },
      { atMost: 1, of: 'yurthub' },
    ],
  });
};

/** The `kubernetes` Service is the only one with an address, and both encodings hold that as text. */
function checkMasterService(body: Buffer): void {
  if (body.includes('10.96.0.1') || !body.includes('127.0.0.')) throw new Error('The masterservice filter did not run');
}

export const filtered: Row = async (stage) => {
  const { services, callers } = stage.world;
  await stage.world.hold({ services: 10_000 });
  await recordedList(stage, {
    label: 'Filtered list of 10,000',
    collection: services,
    caller: callers.kubelet,
    timeTargets: [{ atMost: 1.5, of: 'direct' }],
    checkHubsList: checkMasterService,
  });
};
