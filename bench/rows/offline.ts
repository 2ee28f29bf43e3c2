import { ENCODINGS, type Encoding } from '../client.js';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';

/** The direct path has no offline answer, so its column is the same list with the link up. */
export const offline: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: 10_000 });
  for (const [encoding, title] of Object.entries(ENCODINGS) as [Encoding, string][]) {
    const time = stage.figure(
      `Offline list of 10,000, ${title}: time`,
      'ms',
      { atMost: 0.4, of: 'direct' },
      { atMost: 1 / 15, of: 'yurthub' },
    );
    if (encoding === 'protobuf') time.chart();

    await stage.inTurn({ only: ['direct', 'bare-node', ...HUBS] }, async (subject) => {
      const client = subject.client(callers.plain);
      const online = async () => (await subject.listOnline(client, slices, encoding)).ms;
      await online();
      for (let sample = 0; sample < stage.samples; sample++) {
        time.add(subject, await (subject.name === 'direct' ? online() : subject.listOffline(client, slices, encoding)));
      }
    });
  }
};
