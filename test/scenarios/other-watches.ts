import { once } from 'node:events';
import { expect } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { from, take, versionOf } from '../support/requests.js';
import { watchOverWebSocket } from '../support/websocket.js';
import { account, expectUnavailable, ok, refilled, type Scenario, setUp, setUpListed } from './world.js';

/** Watches that state no version, and watches over a WebSocket. */
export function otherWatches(scenario: Scenario, accept: string): void {
  for (const query of ['watch=true', 'watch=true&resourceVersion=0']) {
    scenario(`${query} keeps the cache as new as its watcher, over a list that was out of date`, async (world) => {
      const { client, namespace, path, add, change, remove } = await setUp(world, ['a', 'b', 'missed'], accept);
      await ok(client.get(path));
      await remove('missed');
      await eventually(async () => expect((await world.admin.get(`${path}?resourceVersion=0`)).names).toHaveLength(2));
      const watch = await client.watch(`${path}?${query}`);
      expect((await take(watch, 2)).sort()).toEqual(['ADDED a', 'ADDED b']);
      await refilled(world, namespace);
      for (const k of ['v2', 'v3']) await change('a', { data: { k } });
      await remove('b');
      await add('c');
      expect(await take(watch, 4)).toEqual(['MODIFIED a', 'MODIFIED a', 'DELETED b', 'ADDED c']);
      return async () => {
        const list = await client.get(path);
        expect([list.names, list.object.items[0].data]).toEqual([['a', 'c'], { k: 'v3' }]);
        expect(
          world.hub.logs.filter((line) => line.msg === 'refilled a view' && line.namespace === namespace),
        ).toHaveLength(1);
      };
    });
  }

  scenario('a watch over a WebSocket is recorded, and served offline to its caller alone', async (world) => {
    const { client, namespace, path, version, add, remove } = await setUpListed(world, accept);
    const stranger = (await account(world, namespace, 'stranger', [])).client;
    const live = await watchOverWebSocket(client, from(path, version));
    await add('c');
    await remove('a');
    expect(await live.first(2)).toEqual(['ADDED c', 'DELETED a']);
    expect(live.messages[0].binary).toBe(accept === ACCEPT.protobuf);
    const refused = await watchOverWebSocket(stranger, `${path}?watch=true`);
    expect([refused.status, JSON.parse(refused.body).reason]).toEqual([403, 'Forbidden']);
    const broken = `base64url.bearer.authorization.k8s.io.${Buffer.from('two\r\nlines').toString('base64url')}`;
    const unknown = await watchOverWebSocket(client.with({ token: undefined }), `${path}?watch=true`, [broken, 'x']);
    expect(unknown.status).toBe(401);
    return async () => {
      expect(await live.closed).toBe(1000);
      expect((await client.get(path)).names).toEqual(['b', 'c']);
      // As a browser sends its token.
      const bearer = `base64url.bearer.authorization.k8s.io.${Buffer.from(client.options.token).toString('base64url')}`;
      const browser = client.with({ token: undefined });
      const replayed = await watchOverWebSocket(browser, `${path}?watch=true`, [bearer, 'base64.binary.k8s.io']);
      expect(await replayed.first(2)).toEqual(['ADDED b', 'ADDED c']);
      expect([replayed.socket.protocol, replayed.headers['cache-status']]).toEqual([
        'base64.binary.k8s.io',
        'holdfast; hit; detail=offline',
      ]);
      replayed.socket.ping();
      await once(replayed.socket, 'pong');
      replayed.socket.close();
      for (const other of [stranger, browser])
        expect((await watchOverWebSocket(other, `${path}?watch=true`)).status).toBe(503);
    };
  });
}

/** Watches whose events the hub does not record. */
export function relayedWatches(scenario: Scenario): void {
  const table = { accept: ACCEPT.table };

  scenario('a watch of a Table passes row by row, and what it showed is not undone offline', async (world) => {
    const { client, namespace, path, add, remove } = await setUp(world, ['old']);
    const watch = await client.watch(from(path, versionOf(await client.get(path, table))), table);
    await remove('old');
    await add('new');
    for (const expected of ['DELETED old', 'ADDED new']) {
      const { type, object } = await watch.next();
      expect([object.kind, `${type} ${object.rows.map(({ cells }) => cells[0])}`]).toEqual(['Table', expected]);
    }
    await refilled(world, namespace);
    return async () => expect((await client.get(path, table)).names).toEqual(['new']);
  });

  scenario('offline, a watch can go on from a Table that is up to date', async (world) => {
    const { client, path } = await setUp(world, ['a']);
    const version = versionOf(await client.get(path, table));
    return async () => {
      const watch = await client.watch(`${from(path, version)}&timeoutSeconds=1`, table);
      expect([watch.status, await watch.ended, watch.events]).toEqual([200, 'clean', []]);
      expectUnavailable((await client.watch(from(path, '2'), table)).refusal);
    };
  });

  scenario('a watch that bypasses the cache ends cleanly when the link fails', async (world) => {
    const { client, path, version, add } = await setUpListed(world, ACCEPT.protobuf);
    const watch = await client.watch(`${from(path, version)}&fromALaterRelease=1`);
    await add('c');
    expect(await take(watch, 1)).toEqual(['ADDED c']);
    return async () => expect([await watch.ended, watch.events.length]).toEqual(['clean', 1]);
  });
}
