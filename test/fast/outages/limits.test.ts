import { EventEmitter } from 'node:events';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { parseRequest } from '../../../src/kube/request.js';
import { EventCourier } from '../../../src/outbox/events/courier.js';
import { EventLog } from '../../../src/outbox/events/event-log.js';
import { NODE_WRITER } from '../../../src/outbox/events/rows.js';
import { WrittenEvent } from '../../../src/outbox/events/written-event.js';
import { Announcer } from '../../../src/outbox/outages/announcer.js';
import { OutageHistory } from '../../../src/outbox/outages/history.js';
import { coreEvent, newEvent } from '../../support/events.js';

const [MINUTE, DAY] = [60_000, 86_400_000];
const podWriter = (identity) => ({ identity, podUid: identity });

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A hub's parts on a disk that is a map. Another start with the same map is as after a power cut. */
async function start({ disk = new Map(), bootId = 'first', online = false } = {}) {
  // Clearing the timers also resets the date.
  const nowMs = Date.now();
  vi.clearAllTimers().setSystemTime(nowMs);
  const clients = [];
  const store = {
    attach: (client) => clients.push(client),
    putJson: vi.fn((key, value) => disk.set(key, JSON.stringify(value))),
    delete: (key) => disk.delete(key),
    nodeFlushed: async () => true,
    async scan(prefix, visit) {
      for (const [key, text] of disk) if (key.startsWith(prefix)) visit(key.slice(prefix.length), text);
    },
  };
  const requests = [];
  const upstream = Object.assign(new EventEmitter(), {
    ...{ online, confirmed: online, offlineReason: 'no answer', status: 201 },
    async open(_, { body }) {
      requests.push(JSON.parse(body));
      return { status: upstream.status, headers: {}, body: (async function* () {})() };
    },
  });
  const events = new EventLog(store);
  const history = new OutageHistory({ store, upstream, events, bootId });
  const announcer = new Announcer(history, { name: 'n1' });
  const announcement = () => announcer.due();
  const courier = new EventCourier({ events, upstream, intervalMs: 5000, announcement, sameCluster: async () => true });
  history.on('ended', () => courier.wake());
  for (const client of clients) await client.load();

  function link(up) {
    upstream.online = upstream.confirmed = up;
    for (const name of up ? ['reconnect', 'online'] : ['offline']) upstream.emit(name);
  }
  function write(writer, object) {
    const group = object.regarding ? 'events.k8s.io' : '';
    const event = WrittenEvent.read(group, 'json', Buffer.from(JSON.stringify(object)), 'default');
    return events.create(writer, writer.identity && 'Bearer t', event, history.currentId);
  }
  const flood = async (writer, count, fields = {}) => {
    for (let at = 0; at < count; at++) await write(writer, coreEvent(`${writer.identity || 'node'}-${at}`, fields));
  };
  const names = (prefix) => events.rows.map(({ name }) => name).filter((name) => name.startsWith(prefix));
  return { disk, store, upstream, requests, events, history, link, write, flood, names };
}

test("the oldest are dropped and counted, and a noisy pod pushes out neither kubelet's Events nor a quiet pod's", async () => {
  const { events, history, write, flood, names } = await start();
  await flood(NODE_WRITER, 1002);
  await flood(podWriter('quiet'), 3);
  await flood(podWriter('noisy'), 1000);
  expect([names('node').length, names('node')[0]]).toEqual([1000, 'node-2']);
  expect([names('quiet').length, names('noisy').length, names('noisy')[0]]).toEqual([3, 497, 'noisy-503']);
  expect(history.reports[0].events).toEqual({ waiting: 1500, delivered: 0, dropped: { overflow: 505 } });

  // It has now used up its writes to the disk, and gets one more in ten seconds.
  expect(await write(podWriter('noisy'), coreEvent('more'))).toBeUndefined();
  vi.advanceTimersByTime(10_000);
  expect(await write(podWriter('noisy'), coreEvent('more', { message: 'x'.repeat(9000) }))).toBeDefined();
  expect(events.fates.overflow).toBe(515);
});

test('a flood of repeats is one Event, and is written to the disk once a minute', async () => {
  const { disk, store, flood } = await start();
  await flood(podWriter('noisy'), 2000, { message: 'same' });
  const writes = () => store.putJson.mock.calls.filter(([key]) => key.startsWith('event/')).length;
  expect(writes()).toBe(500);
  vi.advanceTimersByTime(MINUTE);
  expect(writes()).toBe(501);
  expect((await start({ disk })).events.list()).toMatchObject([{ count: 2000 }]);
});

test('an Event of events.k8s.io is merged into a series, and is listed in the form of core/v1', async () => {
  const { events, write } = await start();
  const lastObservedTime = '2021-03-04T07:00:00.000001Z';
  await write(NODE_WRITER, newEvent('a', { note: 'same' }));
  await write(NODE_WRITER, newEvent('b', { note: 'same', eventTime: lastObservedTime }));
  const { regarding, eventTime } = newEvent('a');
  expect(events.list()).toMatchObject([
    {
      ...{ apiVersion: 'v1', metadata: { name: 'a' }, involvedObject: regarding, message: 'same', eventTime },
      ...{ reportingComponent: 'test', series: { count: 2, lastObservedTime } },
    },
  ]);
});

test('with no word from kubelet they wait a minute, then go one in five seconds, and slower after a 429', async () => {
  const { upstream, requests, events, link, flood } = await start();
  await flood(podWriter('pod'), 100);
  await flood(NODE_WRITER, 300);
  link(true);
  await vi.advanceTimersByTimeAsync(MINUTE - 1);
  expect(requests).toEqual([]);
  await vi.advanceTimersByTimeAsync(20 * MINUTE);
  expect(requests.slice(0, 2)).toMatchObject([{ reason: 'OutageEnded' }, { metadata: { name: 'node-0' } }]);
  // 240 are expected, and their jitter has a standard deviation of 4.5.
  expect(Math.abs(requests.length - 240)).toBeLessThan(35);

  const [before, waiting] = [requests.length, events.size];
  upstream.status = 429;
  await vi.advanceTimersByTimeAsync(20 * MINUTE);
  expect(requests.length - before).toBeLessThan(12);
  expect(events.size).toBe(waiting);
  upstream.status = 201;
  await vi.advanceTimersByTimeAsync(40 * MINUTE);
  expect([events.size, vi.getTimerCount()]).toEqual([0, 0]);
});

test('a link that flaps for hours is one outage, whose one Event is seldom written', async () => {
  const { requests, history, link } = await start({ online: true });
  for (let cut = 0; cut < 100; cut++) {
    link(false);
    await vi.advanceTimersByTimeAsync(10_000);
    link(true);
    await vi.advanceTimersByTimeAsync(80_000);
  }
  await vi.advanceTimersByTimeAsync(10 * MINUTE);
  expect(history.reports).toMatchObject([{ cuts: 100, durationMs: 1_000_000 }]);
  expect(new Set(requests.map(({ metadata }) => metadata.name)).size).toBe(1);
  // Four, and then one in five minutes.
  expect(requests.length).toBeLessThanOrEqual(4 + 160 / 5);
  expect(requests.at(-1).count).toBe(100);

  for (let outage = 0; outage < 25; outage++) {
    for (const up of [false, true]) link(up);
    await vi.advanceTimersByTimeAsync(6 * MINUTE);
  }
  expect(history.reports.map(({ id }) => id)).toEqual(Array.from({ length: 20 }, (_, at) => 26 - at));
});

test.each([
  ['ahead', 400 * DAY, "400d by the node's clock (the hub ran for 10m)"],
  ['back', -400 * DAY, 'for 10m from'],
])('an outage outlasts power cuts, and a clock that jumps %s', async (_, jumpMs, said) => {
  const first = await start({ online: true });
  const { disk } = first;
  const second = await start({ disk, bootId: 'second' });
  await second.flood(NODE_WRITER, 1);
  second.history.unanswered(parseRequest('GET', '/api/v1/pods', {}), true, 'never-seen');
  vi.advanceTimersByTime(5 * MINUTE);
  vi.setSystemTime(Date.now() + jumpMs);
  expect(second.history.reports).toMatchObject([{ reboots: 1, durationMs: 5 * MINUTE }]);

  // A restart of the hub alone is no reboot.
  await start({ disk, bootId: 'second' });
  const third = await start({ disk, bootId: 'third' });
  vi.advanceTimersByTime(4 * MINUTE);
  third.upstream.offlineReason = 'expired';
  vi.advanceTimersByTime(MINUTE);
  third.link(true);
  await vi.advanceTimersByTimeAsync(2 * MINUTE);
  expect(third.history.reports).toMatchObject([{ reboots: 2, unanswered: { count: 1 }, events: { delivered: 1 } }]);
  expect(third.requests[0].message).toContain(said);
  expect(third.requests[0].message).toContain('no answer; later, expired. 2 reboots');
});

test("a pod's requests of many kinds do not hide kubelet's, and a container that is replaced counts as restarted", async () => {
  const { history } = await start();
  for (let at = 0; at < 60; at++) {
    history.unanswered(parseRequest('GET', `/api/v1/kind${at}`, {}), false, 'never-seen');
    const status = (restartCount, containerID) => ({ containerStatuses: [{ name: 'a', restartCount, containerID }] });
    history.podChanged('default', `pod-${at}`, status(7, 'old'), status(0, 'new'));
  }
  history.unanswered(parseRequest('GET', '/api/v1/pods', {}), true, 'never-seen');
  const [{ unanswered, restarted }] = history.reports;
  expect([unanswered.count, unanswered.kinds.length, unanswered.kinds.at(-1).resource]).toEqual([61, 13, 'pods']);
  expect([restarted.restarts, restarted.pods.length]).toEqual([60, 50]);
});
