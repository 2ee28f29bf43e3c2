import { constants } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, test } from 'vitest';
import { LinkError } from '../../../src/upstream/exchange.js';
import { eventually } from '../../support/eventually.js';
import type { Exchange } from '../../support/fake/server.js';
import { CONFIG_MAPS, PODS, useUpstream } from './harness.js';

const WATCH = `${PODS}&watch=true`;

describe.concurrent('a body that is cut', () => {
  const reset = (code) => (_, exchange) => {
    // Closing a stream in the usual way would first end its body.
    const { stream } = exchange.response;
    stream.end = () => stream;
    stream.close(code);
  };
  const cuts = [
    ['a reset connection', ({ link }) => link.dropConnections()],
    ['a closed connection', ({ api }) => api.listener.dropConnections()],
    ['a link that goes silent', ({ link }) => link.silent()],
    ['an aborted response', (_, exchange) => exchange.abort()],
  ];
  const cutsOfHttp2 = [
    ['RST_STREAM with CANCEL', reset(constants.NGHTTP2_CANCEL)],
    ['RST_STREAM with NO_ERROR', reset(constants.NGHTTP2_NO_ERROR)],
    ['GOAWAY and a close', (_, exchange) => exchange.response.stream.session.destroy()],
  ];
  test.for([
    ...[...cuts, ...cutsOfHttp2].map(([how, cut]) => ({ how, cut, http1Only: false })),
    ...cuts.map(([how, cut]) => ({ how, cut, http1Only: true })),
  ])('by $how never ends cleanly (HTTP/1.1 $http1Only)', async ({ cut, http1Only }, context) => {
    const rig = await useUpstream(context, { http1Only, timings: { minPatienceMs: 4000, maxPatienceMs: 4000 } });
    let exchange: Exchange;
    rig.api.intercept('/text', (taken) => {
      exchange = taken;
      exchange.begin(200, { 'content-type': 'text/plain' });
      exchange.response.write('the first half');
    });
    const chunks = (await rig.open('/text')).body[Symbol.asyncIterator]();
    context.expect(String((await chunks.next()).value)).toBe('the first half');
    await cut(rig, exchange);
    await context.expect(chunks.next()).rejects.toBeInstanceOf(LinkError);
  });

  test.for([204, 200])('is not one that has nothing in it (%i)', async (status, context) => {
    const { api, send } = await useUpstream(context);
    api.intercept('/text', ({ response }) => response.stream.respond({ ':status': status }, { endStream: true }));
    context.expect(await send('/text')).toEqual({ status, text: '' });
  });

  test('fails, and throws nothing else, where only the close of the connection would have ended it', async (context) => {
    const { api, link, open } = await useUpstream(context, { http1Only: true });
    api.intercept('/text', ({ response }) => response.socket.write('HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhalf'));
    const { body } = await open('/text');
    link.dropConnections();
    await context.expect(buffer(body)).rejects.toBeInstanceOf(LinkError);
  });

  test('fails also for a reader that had paused', async (context) => {
    const { api, link, open } = await useUpstream(context);
    api.intercept('/text', (exchange) => exchange.sendBytes(200, Buffer.alloc(4 << 20)));
    const { body } = await open('/text');
    await eventually(() => body.readableLength >= body.readableHighWaterMark);
    link.dropConnections();
    await context.expect(buffer(body)).rejects.toBeInstanceOf(LinkError);
  });
});

test.concurrent('after GOAWAY, what is under way finishes and the rest takes a new connection', async (context) => {
  const { api, upstream, send, create } = await useUpstream(context);
  let answer: () => void;
  api.intercept(
    CONFIG_MAPS,
    (exchange, proceed) => {
      const { session } = exchange.response.stream;
      session.goaway();
      // The answer to a PING shows that the GOAWAY before it has arrived.
      setImmediate(() => session.ping(() => (answer = proceed)));
    },
    { times: 1 },
  );
  const write = create('a').catch((error) => error);
  await eventually(() => answer !== undefined);
  context.expect((await create('b')).status).toBe(201);
  answer();
  context.expect(await write).toMatchObject({ status: 201 });
  context.expect((await send(PODS)).status).toBe(200);
  context.expect(api.requests().map(({ connection }) => connection)).toEqual([1, 2, 2]);
  context.expect(upstream.online).toBe(true);
});

describe.concurrent('a write whose stream is reset before any answer', () => {
  test.for([
    { code: 'NGHTTP2_REFUSED_STREAM', times: 3, outcome: { status: 201 }, sends: 4 },
    { code: 'NGHTTP2_REFUSED_STREAM', times: 100, outcome: { sent: false }, sends: 16 },
    { code: 'NGHTTP2_INTERNAL_ERROR', times: 1, outcome: { sent: true }, sends: 1 },
  ])('$times times with $code is sent $sends times', async ({ code, times, outcome, sends }, context) => {
    const { api, create } = await useUpstream(context);
    api.intercept(CONFIG_MAPS, ({ response }) => response.stream.close(constants[code]), { times });
    context.expect(await create('a').catch((error) => error)).toMatchObject(outcome);
    context.expect(api.requests()).toHaveLength(sends);
  });
});

test.concurrent('more watches than a connection allows all open, and hold up no other request', async (context) => {
  const { api, open, create } = await useUpstream(context);
  const watches = await Promise.all(Array.from({ length: 250 }, () => open(WATCH, { longRunning: true })));
  context.expect((await create('a')).status).toBe(201);
  context.expect([api.watches().length, api.openConnections]).toEqual([250, 3]);
  for (const { body } of watches) body.destroy();
  await eventually(() => api.watches().length === 0);
});

// The HTTP/2 library in Node 24 drops a whole connection after 1,000 frames for streams that it has reset.
test.concurrent('cancelling streams with many frames on their way spares the rest of the connection', async (context) => {
  const { api, link, open, send } = await useUpstream(context);
  const responses = [];
  api.intercept('/log', (exchange) => {
    exchange.begin(200, { 'content-type': 'text/plain' });
    exchange.response.write('a line\n');
    responses.push(exchange.response);
  });
  const watch = await open(WATCH, { longRunning: true });
  const logs = await Promise.all(Array.from({ length: 90 }, () => open('/log', { longRunning: true })));
  const [{ socket }] = api.listener.connections.values();
  await eventually(() => logs.every(({ body }) => body.readableLength > 0));
  link.slow({ rttMs: 1000 });
  for (let line = 0; line < 20; line++) {
    await Promise.all(responses.map((response) => new Promise((written) => response.write('a line\n', written))));
  }
  for (const { body } of logs) body.destroy();
  await eventually(() => api.requests('/log').every((request) => !request.open));
  link.slow();
  context.expect((await send(PODS)).status).toBe(200);
  context.expect([watch.body.destroyed, socket.destroyed]).toEqual([false, false]);
});

describe.concurrent('probes', () => {
  test.for([false, true])('bytes under TLS count as life (HTTP/1.1 %s)', async (http1Only, context) => {
    const timings = { probeAfterMs: 250, minPatienceMs: 2500, maxPatienceMs: 2500 };
    const { api, link, upstream, send } = await useUpstream(context, { http1Only, timings });
    const offline = [];
    upstream.on('offline', () => offline.push(upstream.offlineReason));
    api.intercept('/text', (exchange) => exchange.sendBytes(200, 'x'.repeat(16_000)));
    // One TLS record takes 5 s, so for that long nothing can be decrypted and no PING is answered.
    link.slow({ bitsPerSecond: 25_000 });
    context.expect((await send('/text')).text).toHaveLength(16_000);
    context.expect(offline).toEqual([]);
    await eventually(() => context.expect(upstream.servers[0].traffic.received).toBe(link.bytes.toClient));
  });

  test.for([false, true])('a request that waits causes one a second (HTTP/1.1 %s)', async (http1Only, context) => {
    const { api, link, send } = await useUpstream(context, { http1Only });
    let answer: () => void;
    api.intercept(PODS, (_, proceed) => (answer = proceed));
    const list = send(PODS);
    await eventually(() => answer !== undefined);
    const [before, startedMs] = [link.bytes.toServer, performance.now()];
    const probes = () =>
      http1Only ? api.requests(({ path }) => path === '/livez').length - 1 : (link.bytes.toServer - before) / 39;
    await eventually(() => probes() >= 4);
    context.expect(performance.now() - startedMs).toBeGreaterThan(2500);
    answer();
    context.expect((await list).status).toBe(200);
  });

  test('of an idle link cost under 1 MB a day', async (context) => {
    const { api, link, open } = await useUpstream(context, { timings: { idleProbeMs: 500 } });
    await open(WATCH, { longRunning: true });
    const [{ socket }] = api.listener.connections.values();
    api.intercept('/session', (exchange) => {
      exchange.response.stream.session.on('ping', () => atProbe.push(link.bytes.toServer + link.bytes.toClient));
      exchange.sendBytes(200, '');
    });
    const atProbe = [];
    await buffer((await open('/session')).body);
    const requests = api.log.length;
    await eventually(() => atProbe.length >= 10);
    const payload = (atProbe[9] - atProbe[1]) / 8;
    // A PING, its answer and that one's ACK, each with IPv6 and TCP headers and timestamps.
    const perDay = ((payload + 3 * 72) * 86_400) / 30;
    context.expect(payload).toBe(78);
    context.expect(perDay).toBeLessThan(1_000_000);
    context.expect([api.log.length, link.connections.length, socket.destroyed]).toEqual([requests, 1, false]);
  });

  test('find a silent link with nothing waiting, and recovery takes a new socket', async (context) => {
    const timings = { idleProbeMs: 500, minPatienceMs: 3000, maxPatienceMs: 3000 };
    const { api, link, upstream, open, send, allUp } = await useUpstream(context, { timings });
    const { body } = await open(WATCH, { longRunning: true });
    // Longer than every timing: a quiet watch on a good link is left alone.
    await sleep(4500);
    context.expect([body.destroyed, upstream.online]).toEqual([false, true]);
    await link.silent();
    await context.expect(buffer(body)).rejects.toThrow('no answer for 3.0 s');
    await link.up();
    await allUp();
    await send(PODS);
    context.expect(api.requests().at(-1).connection).toBeGreaterThan(1);
  });
});

describe.concurrent('reconnecting', () => {
  test('leaves growing gaps, which differ between nodes, however many requests come', async (context) => {
    const rigs = await Promise.all([1, 2, 3].map(() => useUpstream(context)));
    const gapsOf = async ({ link, upstream, send }) => {
      await link.reset();
      await eventually(() => send(PODS).catch(() => !upstream.online));
      const first = link.connections.length;
      await eventually(() => send(PODS).catch(() => link.connections.length >= first + 5));
      const times = link.connections.slice(first).map(({ openedAt }) => openedAt);
      return times.slice(1).map((time, at) => time - times[at]);
    };
    const all = await Promise.all(rigs.map(gapsOf));
    // From 70% to 100% of 0.5, 1, 2 and 3 s. A busy machine moves single attempts, so only sums are judged.
    for (const [a, b, c, d] of all) {
      context.expect(a + b + c + d).toBeGreaterThan(4000);
      context.expect(c + d).toBeGreaterThan(a + b);
    }
    const spreads = [0, 1, 2, 3].map((at) => Math.max(...all.map((gaps) => Math.abs(gaps[at] - all[0][at]))));
    context.expect(Math.max(...spreads)).toBeGreaterThan(25);
  });

  test('succeeds within 5 s of the end of a short outage', async (context) => {
    const { link, upstream, send } = await useUpstream(context);
    await link.reset();
    await eventually(() => send(PODS).catch(() => !upstream.online));
    // The worst moment: the gaps have stopped growing, and an attempt has just failed.
    const first = link.connections.length;
    await eventually(() => link.connections.length >= first + 5);
    await link.up();
    const mendedMs = performance.now();
    await eventually(() => upstream.online);
    context.expect(performance.now() - mendedMs).toBeLessThan(5000);
  });

  test('to a link that dies whenever it is used backs off too', async (context) => {
    const { link, upstream, send } = await useUpstream(context);
    const times = [];
    const flap = async () => {
      times.push(performance.now());
      await link.reset();
      await send(PODS).catch(() => {});
    };
    upstream.on('online', flap).on('offline', () => link.up());
    await flap();
    await eventually(() => times.length >= 5);
    upstream.removeAllListeners();
    context.expect(times[4] - times[3]).toBeGreaterThan(1300);
  });
});
