import { setTimeout as sleep } from 'node:timers/promises';
import { streamingList } from '../informer.js';
import type { Figure } from '../report/figure.js';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';
import type { Subject } from '../subjects/subject.js';

const OBJECTS = 2000;
const SLOW = { rttMs: 200, bitsPerSecond: 1_000_000 };
/** Both hubs have what they recorded on disk within a second. */
const COMMIT_WAIT_MS = 1200;

/** The link sets the pace, so the subjects run side by side, each on a link of its own. */
export const slowLink: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: OBJECTS });
  const listed = stage.figure('List of 2,000 at 1 Mbit/s', 'ms').headline();
  const streamed = stage.figure('Streaming list of 2,000 at 1 Mbit/s', 'ms').headline();
  const again = stage.figure('The same after a restart', 'ms');
  const streamedBytes = stage.figure('Streaming list of 2,000: link', 'kB').headline();
  const againBytes = stage.figure('The same after a restart: link', 'kB');

  const connect = async (subject: Subject) => {
    const client = subject.client(callers.plain);
    await client.expectOk('/version', 'json');
    subject.link.slow(SLOW);
    return client;
  };
  const list = async (subject: Subject) => {
    listed.add(subject, (await subject.listOnline(await connect(subject), slices, 'protobuf')).ms);
  };
  const stream = async (subject: Subject, time: Figure, bytes: Figure) => {
    const client = await connect(subject);
    const before = subject.linkBytes;
    time.add(subject, await streamingList(client, slices));
    bytes.add(subject, (subject.linkBytes - before) / 1000);
    subject.link.slow();
  };
  const streamTwice = async (subject: Subject) => {
    await stream(subject, streamed, streamedBytes);
    if (!subject.isHub) return;
    await subject.usage?.settle();
    await sleep(COMMIT_WAIT_MS);
    await subject.program.kill();
    await subject.program.start();
    await stream(subject, again, againBytes);
  };
  for (const work of [list, streamTwice]) {
    for (let round = 0; round < stage.fewSamples; round++) {
      await stage.sideBySide(['direct', ...HUBS], (name, launch) => stage.withSubject(name, launch, false, work));
    }
  }
};
