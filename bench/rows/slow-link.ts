import { setTimeout as sleep } from 'node:timers/promises';
import type { Collection } from '../data/collection.js';
import { streamingList } from '../informer.js';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';
import type { Subject } from '../subjects/subject.js';

const OBJECTS = 2000;
const SLOW = { rttMs: 200, bitsPerSecond: 1_000_000 };
/** Both hubs have what they recorded on disk within a second. */
const COMMIT_WAIT_MS = 1200;

/** The link sets the pace, so the subjects run side by side, each on a link of its own. */
export const slowLink: Row = async (stage) => {
  const { slices, services, callers } = stage.world;
  await stage.world.hold({ slices: OBJECTS, services: OBJECTS });
  const listed = stage.figure('List of 2,000 at 1 Mbit/s', 'ms').headline();
  const figures = (label: string) => ({
    time: stage.figure(`${label}, at 1 Mbit/s`, 'ms'),
    bytes: stage.figure(`${label}: link`, 'kB'),
  });
  const ofServices = figures('Streaming list of 2,000 Services');
  const ofSlices = figures('Streaming list of 2,000 slices');
  const again = figures('The same after a restart');
  ofServices.time.headline();

  const connect = async (subject: Subject) => {
    const client = subject.client(callers.plain);
    await client.expectOk('/version', 'json');
    subject.link.slow(SLOW);
    return client;
  };
  const list = async (subject: Subject) => {
    listed.add(subject, (await subject.listOnline(await connect(subject), slices, 'protobuf')).ms);
  };
  const stream = async (subject: Subject, collection: Collection, { time, bytes }: typeof again) => {
    const client = await connect(subject);
    const before = subject.linkBytes;
    time.add(subject, await streamingList(client, collection));
    bytes.add(subject, (subject.linkBytes - before) / 1000);
    subject.link.slow();
  };
  const streams = async (subject: Subject) => {
    await stream(subject, services, ofServices);
    await stream(subject, slices, ofSlices);
    if (!subject.isHub) return;
    await subject.usage?.settle();
    await sleep(COMMIT_WAIT_MS);
    await subject.program.kill();
    await subject.program.start();
    await stream(subject, slices, again);
  };
  for (const work of [list, streams]) await stage.atOnce({ only: ['direct', ...HUBS] }, work);
};
