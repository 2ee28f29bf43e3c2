import { expect } from 'vitest';
import { eventually } from '../support/eventually.js';
import { brief, from, STREAMING, take, versionOf } from '../support/requests.js';
import { expectExpired, type Scenario, setUp, setUpListed } from './world.js';

/** Watches, bookmarks, 410 and streaming lists. */
export function watches(scenario: Scenario, accept: string): void {
  scenario('a watch brings every change in order, and its view keeps the outcome', async (world) => {
    const { client, path, version, add, change, remove } = await setUpListed(world, accept);
    const missed = await add('c');
    const watch = await client.watch(from(path, version));
    const changed = await change('a', { data: { k: 'v' } });
    await remove('b');
    expect(await take(watch, 3)).toEqual(['ADDED c', 'MODIFIED a', 'DELETED b']);
    expect(watch.headers['content-type']).toBe(accept.split(',')[0].replace('protobuf', 'protobuf;stream=watch'));
    const versions = watch.events.map(({ object }) => object.metadata.resourceVersion);
    expect(versions.slice(0, 2)).toEqual([missed, changed].map(({ metadata }) => metadata.resourceVersion));
    expect(BigInt(versions[2])).toBeGreaterThan(BigInt(versions[1]));
    return async () => {
      const list = await client.get(path);
      expect([list.names, list.object.items[0].data, versionOf(list)]).toEqual([['a', 'c'], { k: 'v' }, versions[2]]);
    };
  });

  scenario('an object that leaves a selector is DELETED, as it last matched', async (world) => {
    const { client, path, add, change } = await setUp(world, ['b'], accept);
    await add('a', { metadata: { labels: { on: 'yes' } } });
    const selected = `${path}?labelSelector=on`;
    const watch = await client.watch(from(selected, versionOf(await client.get(selected))));
    const { resourceVersion } = (await change('a', { metadata: { labels: null } })).metadata;
    await change('b', { metadata: { labels: { on: 'yes' } } });
    expect(await take(watch, 2)).toEqual(['DELETED a', 'ADDED b']);
    expect(watch.events[0].object.metadata).toMatchObject({ labels: { on: 'yes' }, resourceVersion });
    return async () => expect((await client.get(selected)).names).toEqual(['b']);
  });

  scenario('a bookmark comes before a watch times out, and its client can resume from there', async (world) => {
    const { client, path, version } = await setUpListed(world, accept);
    const { resourceVersion: unrelated } = (await (await setUp(world)).add('unrelated')).metadata;
    // The API server sends it about two seconds before the end, and a busy one may miss that moment.
    const marked = await eventually(async () => {
      const watch = await client.watch(`${from(path, version)}&allowWatchBookmarks=true&timeoutSeconds=3`);
      const { type, object } = await watch.next().finally(() => watch.close());
      expect([type, object.kind]).toEqual(['BOOKMARK', 'ConfigMap']);
      expect(BigInt(object.metadata.resourceVersion)).toBeGreaterThanOrEqual(BigInt(unrelated));
      return object.metadata.resourceVersion;
    });
    return async () => {
      const resumed = await client.watch(`${from(path, marked)}&timeoutSeconds=1`);
      expect([resumed.status, await resumed.ended, resumed.events]).toEqual([200, 'clean', []]);
    };
  });

  scenario("a watch stays open from the view's version or later, and else gets 410", async (world) => {
    const { client, path, old, version } = await setUpListed(world, accept);
    return async () => {
      const held = await Promise.all([version, `${BigInt(version) + 9n}`].map((at) => client.watch(from(path, at))));
      await expectExpired(client, from(path, old));
      const timed = await client.watch(`${from(path, version)}&timeoutSeconds=1`);
      expect([timed.status, await timed.ended, timed.events]).toEqual([200, 'clean', []]);
      for (const watch of held) expect([watch.status, watch.state, watch.events]).toEqual([200, 'open', []]);
    };
  });

  scenario('a watch with no version opens with the objects, and a bookmark if asked', async (world) => {
    const { client, path, version } = await setUpListed(world, accept);
    const live = await world.admin.watch(`${path}?watch=true`, { accept });
    expect((await take(live, 2)).sort()).toEqual(['ADDED a', 'ADDED b']);
    live.close();
    return async () => {
      const queries = ['watch=true', 'watch=1&resourceVersion=0&allowWatchBookmarks=true', STREAMING];
      const opened = await Promise.all(queries.map((query) => client.watch(`${path}?${query}&timeoutSeconds=1`)));
      for (const watch of opened) expect(await watch.ended).toBe('clean');
      const added = ['ADDED a', 'ADDED b'];
      expect(opened.map(({ events }) => events.map(brief))).toEqual([added, added, [...added, 'BOOKMARK']]);
      for (const { object } of opened[2].events) expect(object).toMatchObject({ apiVersion: 'v1', kind: 'ConfigMap' });
      expect(opened[2].events[2].object.metadata).toMatchObject({
        resourceVersion: version,
        annotations: { 'k8s.io/initial-events-end': 'true' },
      });
    };
  });

  scenario('a streaming list alone fills a view, and its later events advance it', async (world) => {
    const { namespace, path, client, add, remove } = await setUp(world, ['a', 'b'], accept);
    expect((await client.get(`${path}?watch=true&sendInitialEvents=true`)).status).toBe(422);
    const watch = await client.watch(`${path}?${STREAMING}`);
    expect([(await take(watch, 2)).sort(), await take(watch, 1)]).toEqual([['ADDED a', 'ADDED b'], ['BOOKMARK']]);
    expect(watch.events[2].object.metadata.annotations).toMatchObject({ 'k8s.io/initial-events-end': 'true' });
    await remove('a');
    await add('c');
    expect(await take(watch, 2)).toEqual(['DELETED a', 'ADDED c']);
    return async () => {
      const list = await client.get(path);
      expect([list.object.kind, list.names]).toEqual(['ConfigMapList', ['b', 'c']]);
      expect(world.hub.logs).not.toContainEqual(expect.objectContaining({ msg: 'refilled a view', namespace }));
    };
  });
}
