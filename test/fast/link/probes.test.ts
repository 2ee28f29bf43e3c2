import { buffer } from 'node:stream/consumers';
import { describe, test, vi } from 'vitest';
import { TICK_MS } from '../../../src/upstream/silence.js';
import { eventually } from '../../support/eventually.js';
import { PODS, TIMINGS, useUpstream, WATCH } from './harness.js';

/** A PING or its answer, in a TLS record. */
const PING_BYTES = 39;
/** Silence is counted from the first tick after the last bytes. */
const IDLE_PERIOD_MS = TICK_MS + TIMINGS.idleProbeMs;

/** Advances the clock by a tick, and waits for the answer to any PING that this sends on the only connection. */
async function tick({ clock, upstream }): Promise<'pinged' | 'quiet'> {
  const [server] = upstream.servers;
  const before = server.traffic;
  clock.advance(TICK_MS);
  // Node writes HTTP/2 frames in the next turn of the event loop.
  await new Promise(setImmediate);
  if (server.traffic.sent === before.sent) return 'quiet';
  await eventually(() => server.traffic.received > before.received, { intervalMs: 1 });
  return 'pinged';
}

/** The times, from now, at which PINGs are sent in the next `ms`. */
async function pingTimes(rig, ms: number): Promise<number[]> {
  const times = [];
  for (let at = TICK_MS; at <= ms; at += TICK_MS) if ((await tick(rig)) === 'pinged') times.push(at);
  return times;
}

describe.concurrent('a request that waits', () => {
  const holdList = async ({ api, send }) => {
    let proceed: () => void;
    api.intercept(PODS, (_, go) => (proceed = go));
    const list = send(PODS);
    await eventually(() => proceed !== undefined);
    return async () => {
      proceed();
      return (await list).status;
    };
  };

  test('causes one PING a second', async (context) => {
    const rig = await useUpstream(context);
    const answer = await holdList(rig);
    context.expect(await pingTimes(rig, 4500)).toEqual([1000, 2000, 3000, 4000]);
    context.expect(await answer()).toBe(200);
  });

  test('causes one health check a second over HTTP/1.1', async (context) => {
    const rig = await useUpstream(context, { http1Only: true });
    const [server] = rig.upstream.servers;
    const answer = await holdList(rig);
    const send = vi.spyOn(server, 'send');
    const checks = [];
    for (let at = TICK_MS; at <= 4500; at += TICK_MS) {
      rig.clock.advance(TICK_MS);
      for (const { value } of send.mock.results) {
        const { body } = await value;
        await eventually(() => !body.open);
        await new Promise(setImmediate);
      }
      checks.push(...send.mock.calls.map(([{ url }]) => [at, url]));
      send.mockClear();
      await new Promise(setImmediate);
    }
    context.expect(checks).toEqual([1000, 2000, 3000, 4000].map((at) => [at, '/livez']));
    context.expect(await answer()).toBe(200);
  });

  test.for([false, true])('fails after 3 s on a link that is silent (HTTP/1.1 %s)', async (http1Only, context) => {
    const { link, clock, upstream, send } = await useUpstream(context, { http1Only });
    await link.silent();
    const list = send(PODS).catch((error) => error);
    await new Promise(setImmediate);
    context.expect(clock.advanceUntil(() => !upstream.online)).toBe(3000);
    context.expect((await list).message).toBe('no answer for 2.0 s');
    // The clock stands still, so a later request can only fail by not waiting at all.
    await context.expect(send(PODS)).rejects.toMatchObject({ sent: false });
  });
});

describe.concurrent('an idle link', () => {
  test('costs under 1 MB a day, and its quiet watch is left alone', async (context) => {
    const rig = await useUpstream(context);
    const { api, link, upstream } = rig;
    const { body } = await rig.open(WATCH, { longRunning: true });
    await rig.settled();
    const [requests, before] = [api.log.length, link.bytes.toServer + link.bytes.toClient];
    const tenProbesMs = 10 * IDLE_PERIOD_MS;
    const pings = (await pingTimes(rig, tenProbesMs)).length;
    const payload = link.bytes.toServer + link.bytes.toClient - before;
    context.expect([pings, payload]).toEqual([10, 10 * 2 * PING_BYTES]);
    // A probe is a PING, its answer and that one's ACK, each with 72 bytes of IPv6 and TCP headers and timestamps.
    context.expect(((payload + pings * 3 * 72) * 86_400_000) / tenProbesMs).toBeLessThan(1_000_000);
    context.expect([api.log.length, link.connections.length, api.openConnections]).toEqual([requests, 1, 1]);
    context.expect([body.open, upstream.online]).toEqual([true, true]);
  });

  test('is found to be silent with nothing waiting, and recovery takes a new socket', async (context) => {
    const { api, link, clock, upstream, open, send, allUp } = await useUpstream(context);
    const { body } = await open(WATCH, { longRunning: true });
    await link.silent();
    context.expect(clock.advanceUntil(() => !upstream.online)).toBe(IDLE_PERIOD_MS + TIMINGS.minPatienceMs);
    await context.expect(buffer(body)).rejects.toThrow('no answer for 2.0 s');
    await link.up();
    await allUp();
    await send(PODS);
    context.expect(api.requests().at(-1).connection).toBeGreaterThan(1);
  });
});

describe.concurrent('a health check that gets no answer', () => {
  const useHeldCheck = async (context) => {
    const rig = await useUpstream(context);
    let held = false;
    rig.api.intercept(
      ({ path }) => path === '/livez',
      () => (held = true),
    );
    rig.upstream.servers[0].check();
    await eventually(() => held);
    return rig;
  };

  test('fails after 20 s, though the server answers PINGs', async (context) => {
    const rig = await useHeldCheck(context);
    await pingTimes(rig, 20_000 - TICK_MS);
    context.expect(rig.upstream.online).toBe(true);
    rig.clock.advance(TICK_MS);
    context.expect(rig.upstream.offlineReason).toBe('the server has not answered its health check in 20 s');
  });

  test('is waited for as long as a download that it may be queued behind keeps coming', async (context) => {
    const rig = await useHeldCheck(context);
    rig.api.intercept('/text', (exchange) => exchange.sendBytes(200, 'x'.repeat(2000)));
    for (let second = 0; second < 60; second++) {
      await rig.send('/text');
      await pingTimes(rig, 1000);
    }
    await pingTimes(rig, 20_000 - TICK_MS);
    context.expect(rig.upstream.online).toBe(true);
    rig.clock.advance(TICK_MS);
    context.expect(rig.upstream.offlineReason).toContain('health check');
  });
});

describe.concurrent('the round trip', () => {
  test('is measured by PINGs, and patience follows it up and down', async (context) => {
    const rig = await useUpstream(context, { timings: { idleProbeMs: TICK_MS } });
    const { link, clock, upstream } = rig;
    const [{ silence }] = upstream.servers;
    await rig.open(WATCH, { longRunning: true });
    await link.silent();
    // The second tick sends a PING.
    clock.advance(2 * TICK_MS);
    clock.advance(1000);
    await link.up({ resume: true });
    await eventually(() => silence.patienceMs === 3000);
    await pingTimes(rig, 2 * TICK_MS);
    await eventually(() => silence.patienceMs === 2000);
  });

  test('is first taken from the TLS handshake, even where TCP is accepted nearby', async (context) => {
    const prepare = async ({ link, clock, upstream }) => {
      await link.silent();
      upstream.start();
      await eventually(() => upstream.servers[0].traffic.sent > 0 && link.connections.length > 0);
      // The connection's own side may report that it is connected one turn after the link has accepted it.
      await new Promise(setImmediate);
      clock.advance(1000);
      await link.up({ resume: true });
    };
    const { upstream } = await useUpstream(context, { prepare });
    context.expect(upstream.servers[0].silence.patienceMs).toBe(3000);
  });
});
