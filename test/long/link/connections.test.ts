import { test } from 'vitest';
import { PODS, useUpstream, WATCH } from '../../fast/link/harness.js';
import { eventually } from '../../support/eventually.js';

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
  await eventually(() => logs.every(({ body }) => body.unreadBytes > 0));
  link.slow({ rttMs: 1000 });
  for (let line = 0; line < 20; line++) {
    await Promise.all(responses.map((response) => new Promise((written) => response.write('a line\n', written))));
  }
  for (const { body } of logs) body.destroy();
  await eventually(() => api.requests('/log').every((request) => !request.open));
  link.slow();
  context.expect((await send(PODS)).status).toBe(200);
  context.expect([watch.body.open, socket.destroyed]).toEqual([true, false]);
});

test.concurrent.for([false, true])(
  'part of a TLS record is a sign of life (HTTP/1.1 %s)',
  async (http1Only, context) => {
    const timings = { probeAfterMs: 250, minPatienceMs: 2500, maxPatienceMs: 2500 };
    const { api, link, upstream, send } = await useUpstream(context, { http1Only, timings, realTime: true });
    const offline = [];
    upstream.on('offline', () => offline.push(upstream.offlineReason));
    api.intercept('/text', (exchange) => exchange.sendBytes(200, 'x'.repeat(16_000)));
    // One TLS record takes 5 s, so for that long nothing can be decrypted and no PING is answered.
    link.slow({ bitsPerSecond: 25_000 });
    context.expect((await send('/text')).text).toHaveLength(16_000);
    context.expect(offline).toEqual([]);
    await eventually(() => context.expect(upstream.servers[0].traffic.received).toBe(link.bytes.toClient));
  },
);
