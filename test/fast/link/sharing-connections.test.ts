import { describe, test } from 'vitest';
import { wholeResource } from '../../../src/kube/scope.js';
import { ListWatch } from '../../../src/upstream/list-watch.js';
import { TICK_MS } from '../../../src/upstream/silence.js';
import { AS_NODE } from '../../../src/upstream/upstream.js';
import { eventually } from '../../support/eventually.js';
import { PODS, TIMINGS, useUpstream, WATCH } from './harness.js';

const LEASE = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1?timeout=10s';
const SERVICES = {
  scope: wholeResource({ group: '', version: 'v1', resource: 'services' }),
  representation: { encoding: 'json', form: 'full' },
};

describe.concurrent('what a request may wait behind', () => {
  test.for(['node', 'caller'])('a Lease of the %s is renewed while all lists are stuck', async (lane, context) => {
    const { api, link, upstream, open, send } = await useUpstream(context);
    const authorization = lane === 'caller' ? `Bearer ${api.auth.addToken('leader')}` : undefined;
    const as = { lane, headers: { authorization } };
    api.intercept(
      ({ verb }) => verb === 'list',
      () => {},
    );
    api.intercept('/leases/', (exchange) => exchange.sendBytes(200, 'renewed'));
    const own = new ListWatch(upstream, { lane, authorization }, SERVICES).list().next();
    for (const list of [own, open(PODS, as)]) list.catch(() => {});
    const lists = await eventually(
      () => api.log.filter(({ verb }) => verb === 'list').length === 2 && api.log.slice(-2),
    );
    context.expect(lists[0].connection).not.toBe(lists[1].connection);
    // The connections that are open now carry nothing more, and the clock that would give them up stands still.
    await link.silent();
    await link.up();
    context.expect((await send(LEASE, { ...as, method: 'PUT', body: Buffer.from('{}') })).text).toBe('renewed');
  });

  test('a quiet connection is pinged while another is busy', async (context) => {
    const { link, clock, upstream, send, settled } = await useUpstream(context);
    await new ListWatch(upstream, AS_NODE, SERVICES).watch('100', 600, new AbortController().signal);
    await settled();
    const quiet = link.connections[1].bytes;
    const before = quiet.toClient;
    for (let third = 0; third < 3; third++) {
      await send(PODS);
      clock.advance(TIMINGS.idleProbeMs / 3 + TICK_MS);
    }
    await eventually(() => quiet.toClient > before);
  });
});

describe.concurrent("the server's limit on streams", () => {
  const watch = ({ open }, count) =>
    Promise.all(Array.from({ length: count }, () => open(WATCH, { longRunning: true })));

  test.for([1, 4])('of %i holds up no write, on a connection that is new or old', async (maxStreams, context) => {
    const rig = await useUpstream(context, { maxStreams });
    await watch(rig, 2 * maxStreams);
    context.expect((await rig.create('a')).status).toBe(201);
    await watch(rig, 2 * maxStreams);
    context.expect((await rig.create('b')).status).toBe(201);
    context.expect([rig.api.watches().length, rig.api.openConnections]).toEqual([4 * maxStreams, 5]);
  });

  test('is learnt before a burst is sent', async (context) => {
    let watches: Promise<unknown>;
    const prepare = async ({ upstream }) => {
      const open = (url, more) => upstream.send({ lane: 'node', method: 'GET', url, headers: {}, ...more });
      watches = watch({ open }, 7);
    };
    const { api } = await useUpstream(context, { maxStreams: 2, prepare });
    await watches;
    context.expect(api.requests(WATCH)).toHaveLength(7);
  });

  test('is followed when it falls', async (context) => {
    const rig = await useUpstream(context);
    await watch(rig, 3);
    rig.api.intercept('/version', ({ response }, proceed) =>
      response.stream.session.settings({ maxConcurrentStreams: 3 }, proceed),
    );
    await rig.send('/version');
    context.expect((await rig.create('a')).status).toBe(201);
  });

  test('is learnt even if the first request cannot be sent', async (context) => {
    const { api, send } = await useUpstream(context);
    const as = (name) => ({ lane: 'caller', headers: { [name]: `Bearer ${api.auth.addToken('app')}` } });
    const [bad, good] = await Promise.allSettled([send(PODS, as('not a name')), send(PODS, as('authorization'))]);
    context.expect([bad.status, good.value.status]).toEqual(['rejected', 200]);
  });
});

test.concurrent('a connection that cannot be made leaves the open ones alone', async (context) => {
  const { api, link, upstream, open, send } = await useUpstream(context);
  const { body } = await open(WATCH, { longRunning: true });
  link.mode = 'reset';
  await context.expect(send(PODS, { lane: 'caller' })).rejects.toMatchObject({ sent: false });
  await eventually(() => api.log.filter(({ path }) => path === '/livez').length > 1);
  context.expect([(await send(PODS)).status, body.open, upstream.online]).toEqual([200, true, true]);
});
