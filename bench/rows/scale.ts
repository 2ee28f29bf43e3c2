import type { Figure, Target } from '../report/figure.js';
import type { Row } from '../stage.js';

type Figures = Record<'online' | 'offline' | 'memory', Figure>;

/** The targets compare Holdfast with itself. The direct path shows how the API server grows. */
export const scale: Row = async (stage) => {
  const { slices, callers } = stage.world;
  const measure = async (size: number, smaller?: Figures): Promise<Figures> => {
    const growth = (atMost: number, figure?: Figure): Target[] =>
      figure ? [{ atMost, of: 'holdfast', in: { figure, called: 'that with 10,000' } }] : [];
    const label = `Growth, ${size.toLocaleString('en')} objects`;
    const online = stage.figure(`${label}: recorded list`, 'ms', ...growth(11, smaller?.online));
    const offline = stage.figure(`${label}: offline list`, 'ms', ...growth(11, smaller?.offline));
    const memory = stage.figure(`${label}: peak memory`, 'MiB', ...growth(1.3, smaller?.memory));
    if (smaller) memory.headline();

    await stage.world.hold({ slices: size });
    await stage.inTurn({ rounds: stage.fewSamples, only: ['direct', 'holdfast'] }, async (subject) => {
      const client = subject.client(callers.plain);
      await client.expectOk('/version', 'json');
      online.add(subject, (await subject.listOnline(client, slices, 'protobuf')).ms);
      if (subject.isHub) offline.add(subject, await subject.listOffline(client, slices, 'protobuf'));
      memory.add(subject, subject.usage?.peakResidentMiB);
    });
    return { online, offline, memory };
  };
  await measure(100_000, await measure(10_000));
};
