import { describe, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { CONFIG_MAPS, PODS, useUpstream } from './harness.js';

const counts = (apis, filter) => apis.map((api) => api.requests(filter).length);

describe.concurrent('several servers', () => {
  test('rr takes turns, and goes round a dead server until it is back', async (context) => {
    const { apis, links, upstream, send, allUp } = await useUpstream(context, { servers: 3, lbMode: 'rr' });
    const sixReads = async () => {
      const before = counts(apis);
      for (let n = 0; n < 6; n++) context.expect((await send(PODS)).status).toBe(200);
      return counts(apis).map((count, at) => count - before[at]);
    };
    context.expect(await sixReads()).toEqual([2, 2, 2]);
    await links[1].refuse();
    const [first, , third] = await sixReads();
    context.expect(first + third).toBe(6);
    await eventually(() => upstream.servers[1].health.state === 'down');
    context.expect(await sixReads()).toEqual([3, 0, 3]);
    await links[1].up();
    await allUp();
    context.expect(await sixReads()).toEqual([2, 2, 2]);
  });

  test.for(['refuse', 'reset', 'silent'])('priority leaves the first only while it is %s', async (mode, context) => {
    const rig = await useUpstream(context, { servers: 2, lbMode: 'priority' });
    const { apis, links, upstream, send } = rig;
    let outages = 0;
    upstream.on('offline', () => outages++);
    await Promise.all([send(PODS), send(PODS)]);
    context.expect(counts(apis)).toEqual([2, 0]);
    await links[0].set(mode);
    const read = send(PODS);
    if (mode === 'silent') await rig.waitOutSilence();
    context.expect((await read).status).toBe(200);
    context.expect(counts(apis)).toEqual([2, 1]);
    await eventually(() => upstream.servers[0].health.state === 'down');
    await links[0].up();
    await rig.allUp();
    await send(PODS);
    context.expect([counts(apis), outages]).toEqual([[3, 1], 0]);
  });

  test('a read is tried twice and no more', async (context) => {
    const { apis, send } = await useUpstream(context, { servers: 3, lbMode: 'priority' });
    for (const api of apis) api.intercept(PODS, (exchange) => exchange.fail(503));
    context.expect((await send(PODS)).status).toBe(503);
    context.expect(counts(apis)).toEqual([1, 1, 0]);
  });

  test('a write that cannot have arrived goes to the next server', async (context) => {
    const { apis, links, send } = await useUpstream(context, { servers: 2, lbMode: 'priority' });
    await links[0].refuse();
    // The callers' lane has no connection yet.
    const headers = { authorization: `Bearer ${apis[1].auth.addToken('writer')}`, 'content-type': 'application/json' };
    const body = Buffer.from('{"metadata":{"name":"a"}}');
    context.expect((await send(CONFIG_MAPS, { lane: 'caller', method: 'POST', headers, body })).status).toBe(201);
    context.expect(counts(apis)).toEqual([0, 1]);
  });
});

describe.concurrent('a server that asks for a retry', () => {
  const DRAINING = 'The apiserver is shutting down, please try again later.\n';
  const refuse = (api, status, text) =>
    api.intercept(CONFIG_MAPS, (exchange) => exchange.sendBytes(status, text, { 'retry-after': '5' }));

  test('because it is shutting down is left for 5 s, and the write goes on to one that is not', async (context) => {
    const { apis, clock, create } = await useUpstream(context, { servers: 3, lbMode: 'priority' });
    const end = refuse(apis[0], 429, DRAINING);
    refuse(apis[1], 503, '{"kind":"Status","message":"apiserver is shutting down","code":503}');
    context.expect([(await create('a')).status, (await create('b')).status]).toEqual([201, 201]);
    context.expect(counts(apis)).toEqual([1, 1, 2]);
    end();
    clock.advance(5000);
    await create('c');
    context.expect(counts(apis)).toEqual([2, 1, 2]);
  });

  test.for([
    ['because all are shutting down', DRAINING, [1, 1]],
    ['because it is overloaded', 'Too many requests, please try again later.\n', [1, 0]],
  ])('%s has its answer passed on', async ([, text, sends], context) => {
    const { apis, create } = await useUpstream(context, { servers: 2, lbMode: 'priority' });
    for (const api of apis) refuse(api, 429, text);
    context.expect([await create('a'), counts(apis)]).toEqual([{ status: 429, text }, sends]);
  });
});

describe.concurrent.each([false, true])('a write is never sent twice (HTTP/1.1 %s)', (http1Only) => {
  const failures = {
    'the connection is reset': ({ link }) => link.dropConnections(),
    'the server closes it': ({ api }) => api.listener.dropConnections(),
    'the link goes silent': ({ link, waitOutSilence }) => link.silent().then(waitOutSilence),
    'the request is aborted': (_, exchange) => exchange.abort(),
    'the answer is 503': (_, exchange) => exchange.fail(503),
    ...(!http1Only && { 'the server goes away': (_, exchange) => exchange.response.stream.session.destroy() }),
  };
  test.for(Object.keys(failures))('when %s', async (failure, context) => {
    const rig = await useUpstream(context, { servers: 2, lbMode: 'priority', http1Only });
    const held = [];
    const release = rig.api.intercept(CONFIG_MAPS, (exchange) => held.push(exchange));
    const writes = ['a', 'b', 'c'].map((name) => rig.create(name).catch((error) => error));
    await eventually(() => held.length === 3);
    release();
    const victims = failure.includes('goes away') ? held.slice(0, 1) : held;
    await Promise.all(victims.map((exchange) => failures[failure](rig, exchange)));
    for (const outcome of await Promise.all(writes)) context.expect(outcome.sent ?? outcome.status === 503).toBe(true);
    await rig.link.up();
    await rig.allUp();
    await rig.send(PODS);
    context.expect(counts(rig.apis, CONFIG_MAPS)).toEqual([3, 0]);
  });
});
