import { finished } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client } from '../client.js';
import { quantile } from '../report/figure.js';
import type { Row } from '../stage.js';
import { timeSmallGet } from './get.js';

const WARM_UP_REQUESTS = 500;
const GAP_MS = 10;
const BASELINE_MS = 2000;
/** Longer than Holdfast's group commit. */
const QUIET_DISK_MS = 1500;

/** They are sent on time whether or not the earlier ones have been answered, so a stall counts for all its length. */
async function getsUntil(client: Client, done: () => boolean): Promise<{ atMs: number; ms: number }[]> {
  const gets = [];
  for (let turn = 0; !done(); turn++) {
    const atMs = performance.now();
    const get = timeSmallGet(client, turn).then((ms) => ({ atMs, ms }));
    get.catch(() => {});
    gets.push(get);
    await sleep(GAP_MS);
  }
  return Promise.all(gets);
}

const p99 = (gets: { ms: number }[]) =>
  quantile(
    gets.map(({ ms }) => ms),
    0.99,
  );

/** The direct column is what the API server itself adds while it makes the list. */
export const busy: Row = async (stage) => {
  const { slices, callers } = stage.world;
  await stage.world.hold({ slices: 100_000 });
  const added = stage.figure('Small GET beside a list of 100,000: added at p99', 'ms', { atMost: 20 }).headline();

  await stage.inTurn({ rounds: stage.fewSamples, only: ['direct', 'holdfast'] }, async (subject) => {
    const [getter, lister] = [subject.client(callers.plain), subject.client(callers.plain)];
    await lister.expectOk('/version', 'json');
    for (let turn = 0; turn < WARM_UP_REQUESTS; turn++) await timeSmallGet(getter, turn);
    const baselineEndsMs = performance.now() + BASELINE_MS;
    const alone = await getsUntil(getter, () => performance.now() > baselineEndsMs);

    // The list is not inflated, which would hold up the client that times the GETs.
    const list = lister.open(slices.listPath, 'protobuf', { raw: true }).then(({ body }) => finished(body.resume()));
    let busyUntilMs = Number.POSITIVE_INFINITY;
    let written = subject.usage?.writtenBytes;
    const isRecorded = () => {
      const before = written;
      written = subject.usage?.writtenBytes;
      if (written !== before) busyUntilMs = Math.max(busyUntilMs, performance.now());
      return performance.now() > busyUntilMs + QUIET_DISK_MS;
    };
    const listed = list.finally(() => {
      busyUntilMs = performance.now();
    });
    const [beside] = await Promise.all([getsUntil(getter, isRecorded), listed]);
    if (subject.isHub) await subject.listOffline(lister, slices, 'protobuf');
    added.add(subject, p99(beside.filter(({ atMs }) => atMs < busyUntilMs)) - p99(alone));
  });
};
