import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../test/support/eventually.js';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';

/** Both hubs have what they recorded on disk within a second. */
const COMMIT_WAIT_MS = 1200;

/** From the spawn, after SIGKILL and with no link, to the last byte of the whole list. The page cache is warm. */
export const start: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: 10_000 });
  const time = stage.figure('Start to an offline list of 10,000', 'ms', { atMost: 0.12, of: 'yurthub' }).chart();

  await stage.inTurn({ only: HUBS }, async (subject) => {
    await subject.listOnline(subject.client(callers.plain), slices, 'protobuf');
    await sleep(COMMIT_WAIT_MS);
    await subject.link.refuse();
    for (let sample = 0; sample < stage.fewSamples; sample++) {
      await subject.program.kill();
      const client = subject.client(callers.plain);
      const list = async () => ({ reply: await client.expectOk(slices.listPath, 'protobuf'), at: performance.now() });
      const spawnedAt = performance.now();
      const [{ reply, at }] = await Promise.all([
        eventually(list, { timeoutMs: 60_000, intervalMs: 10, what: 'an offline list' }),
        subject.program.start(),
      ]);
      slices.checkList(reply);
      time.add(subject, at - spawnedAt);
    }
  });
};
