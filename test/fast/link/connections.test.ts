import { constants } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { describe, test } from 'vitest';
import { LinkError } from '../../../src/upstream/exchange.js';
import { eventually } from '../../support/eventually.js';
import type { Exchange } from '../../support/fake/server.js';
import { CONFIG_MAPS, PODS, useUpstream, WATCH } from './harness.js';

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
    ['a link that goes silent', ({ link, waitOutSilence }) => link.silent().then(waitOutSilence)],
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
    const rig = await useUpstream(context, { http1Only });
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

  test('fails with LinkError alone when it has no length and its connection is reset', async (context) => {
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
    await eventually(() => body.unreadBytes >= 64 * 1024);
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
