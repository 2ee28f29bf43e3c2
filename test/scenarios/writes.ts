import { expect } from 'vitest';
import { configMap, pod } from '../support/fake/objects.js';
import { from, take, versionOf } from '../support/requests.js';
import { account, expectUnavailable, ok, type Scenario, setUp, setUpListed } from './world.js';

/** Deletes, and those that leave the object where it is. */
export function deletes(scenario: Scenario, accept: string): void {
  const options = (fields) => ({
    headers: { 'content-type': accept.split(',')[0] },
    body: { apiVersion: 'v1', kind: 'DeleteOptions', ...fields },
  });

  scenario('an object that was deleted, or got a 404, does not come back', async (world) => {
    const { client, path, remove } = await setUpListed(world, accept);
    const { uid } = (await ok(client.get(`${path}/a`))).metadata;
    expect((await client.delete(`${path}/a`, options({ preconditions: { uid: 'another' } }))).status).toBe(409);
    const details = { name: 'a', kind: 'configmaps', uid };
    expect(await ok(client.delete(`${path}/a`))).toMatchObject({ kind: 'Status', status: 'Success', details });
    await remove('b');
    expect([(await client.get(`${path}/b`)).status, (await client.delete(`${path}/b`)).status]).toEqual([404, 404]);
    return async () => {
      for (const name of ['a', 'b']) expect((await client.get(`${path}/${name}`)).status).toBeOneOf([404, 503]);
    };
  });

  scenario(
    'a 404 is repeated to the caller that got it, until anything shows that the object exists',
    async (world) => {
      const { client, namespace, path, add, remove } = await setUp(world, ['removed'], accept);
      const other = (await account(world, namespace, 'other')).client;
      const only = (name) => `${path}?fieldSelector=metadata.name%3D${name}`;
      const watch = await other.watch(from(only('watched'), versionOf(await other.get(only('watched')))));
      await ok(client.get(`${path}/removed`));
      await remove('removed');
      const later = ['got', 'listed', 'got-by-other', 'watched', 'conflicted'];
      for (const name of ['none', 'removed', 'created', ...later]) {
        expect((await client.get(`${path}/${name}`)).status).toBe(404);
      }
      const noSuchVersion = `/api/v2/namespaces/${namespace}/configmaps/none`;
      expect((await client.get(noSuchVersion)).status).toBe(404);

      for (const name of later) await add(name);
      await ok(client.post(path, configMap(`${namespace}/created`)));
      await ok(client.get(`${path}/got`));
      await ok(client.get(only('listed')));
      await ok(other.get(`${path}/got-by-other`));
      expect(await take(watch, 1)).toEqual(['ADDED watched']);
      expect((await client.post(path, configMap(`${namespace}/conflicted`))).status).toBe(409);
      return async () => {
        const expected = { none: 404, removed: 404, created: 200, got: 200, listed: 200 };
        for (const [name, status] of Object.entries(expected)) {
          expect([name, (await client.get(`${path}/${name}`)).status]).toEqual([name, status]);
        }
        for (const name of ['got-by-other', 'watched', 'conflicted'])
          expectUnavailable(await client.get(`${path}/${name}`));
        expectUnavailable(await other.get(`${path}/none`));
        expectUnavailable(await client.get(noSuchVersion));
      };
    },
  );

  scenario('a delete that is a dry run succeeds and changes nothing', async (world) => {
    const { client, path, version, add } = await setUpListed(world, accept);
    const watch = await client.watch(from(path, version));
    const success = { kind: 'Status', status: 'Success' };
    expect(await ok(client.delete(`${path}/a?dryRun=All`))).toMatchObject(success);
    // kubectl asks in the body.
    expect(await ok(client.delete(`${path}/b`, options({ dryRun: ['All'] })))).toMatchObject(success);
    await add('c');
    expect(await take(watch, 1)).toEqual(['ADDED c']);
    return async () => expect((await client.get(path)).names).toEqual(['a', 'b', 'c']);
  });

  scenario('an object that outlives a delete or a 404 can still be read offline', async (world) => {
    const { client, namespace, path, add } = await setUp(world, ['dry', 'other-version'], accept);
    await add('held', { metadata: { finalizers: ['example.com/hold'] } });
    await ok(client.get(path));
    await ok(client.delete(`${path}/dry`, options({ dryRun: ['All'] })));
    await ok(client.delete(`${path}/held`));
    expect((await client.get(`/api/v2/namespaces/${namespace}/configmaps/other-version`)).status).toBe(404);
    return async () => {
      for (const name of ['dry', 'other-version']) await ok(client.get(`${path}/${name}`));
      expect((await ok(client.get(`${path}/held`))).metadata.deletionTimestamp).toEqual(expect.any(String));
    };
  });

  scenario('a finalizer holds a delete up until it is removed', async (world) => {
    const { client, path, add, change } = await setUp(world, [], accept);
    for (const name of ['held', 'released']) await add(name, { metadata: { finalizers: ['example.com/hold'] } });
    const watch = await client.watch(from(path, versionOf(await client.get(path))));
    const marked = { deletionTimestamp: expect.any(String), deletionGracePeriodSeconds: 0 };
    for (const name of ['held', 'held', 'released']) {
      expect(await ok(client.delete(`${path}/${name}`))).toMatchObject({ kind: 'ConfigMap', metadata: marked });
    }
    await change('released', { metadata: { finalizers: null } });
    expect(await take(watch, 3)).toEqual(['MODIFIED held', 'MODIFIED released', 'DELETED released']);
    return async () =>
      expect((await client.get(path)).object.items).toMatchObject([{ metadata: { name: 'held', ...marked } }]);
  });

  scenario('a pod on a node stays until it is deleted with no grace period', async (world) => {
    const { client, namespace, base } = await setUp(world, [], accept);
    const path = `${base}/pods`;
    const spec = { nodeName: 'elsewhere', serviceAccountName: 'caller' };
    for (const name of ['stopped', 'stopping']) await ok(world.admin.post(path, pod(`${namespace}/${name}`, { spec })));
    const watch = await client.watch(from(path, versionOf(await client.get(path))));
    const grace = (seconds) => ({ kind: 'Pod', metadata: { deletionGracePeriodSeconds: seconds } });
    for (const name of ['stopping', 'stopped'])
      expect(await ok(client.delete(`${path}/${name}`))).toMatchObject(grace(30));
    expect(await ok(client.delete(`${path}/stopped`, options({ gracePeriodSeconds: 0 })))).toMatchObject(grace(0));
    expect(await take(watch, 4)).toEqual([
      'MODIFIED stopping',
      'MODIFIED stopped',
      'MODIFIED stopped',
      'DELETED stopped',
    ]);
    return async () => expect((await client.get(path)).names).toEqual(['stopping']);
  });
}

/** Creates, updates and patches. */
export function writes(scenario: Scenario): void {
  scenario('a write that conflicts is refused, and one to the status leaves the spec alone', async (world) => {
    const { client, namespace, base, path, add, change } = await setUp(world);
    const stale = await add('a');
    await change('a', { data: { k: 'v' } });
    const reasons = [await client.post(path, configMap(`${namespace}/a`)), await client.put(`${path}/a`, stale)];
    expect(reasons.map(({ status, object }) => `${status} ${object.reason}`)).toEqual([
      '409 AlreadyExists',
      '409 Conflict',
    ]);

    const spec = { nodeName: null, serviceAccountName: 'caller' };
    await ok(client.post(`${base}/pods`, pod(`${namespace}/p`, { spec })));
    const patch = { metadata: { labels: { k: 'v' } }, spec: { activeDeadlineSeconds: 5 }, status: { message: 'new' } };
    const patched = await ok(client.patch(`${base}/pods/p/status`, patch));
    expect([patched.metadata.labels, patched.spec.activeDeadlineSeconds, patched.status.message]).toEqual([
      { k: 'v' },
      undefined,
      'new',
    ]);
    expect((await ok(client.patch(`${base}/pods/p`, { status: { message: 'ignored' } }))).status.message).toBe('new');
    return async () => expect((await client.get(`${base}/pods/p`)).object.status.message).toBe('new');
  });

  scenario('offline, writes are refused, large ones too, and change nothing', async (world) => {
    const { client: caller, path, add } = await setUp(world);
    await add('a', { data: { k: 'v' } });
    await ok(caller.get(path));
    return async () => {
      for (const client of [caller, world.node, world.node.with({ http1: true })]) {
        expectUnavailable(await client.post(path, configMap('b', { data: { k: 'x'.repeat(1_000_000) } })));
        expectUnavailable(await client.post(path, configMap('b')));
        expectUnavailable(await client.put(`${path}/a`, configMap('a')));
        expectUnavailable(await client.patch(`${path}/a`, { data: null }));
        expectUnavailable(await client.delete(`${path}/a`));
        expectUnavailable(await client.delete(path));
      }
      expect((await caller.get(path)).object.items.map(({ data }) => data)).toEqual([{ k: 'v' }]);
    };
  });

  scenario('offline, a create gets 409 if its caller was told that the object exists', async (world) => {
    const { client, namespace, path, remove } = await setUp(world, ['taken', 'removed', 'unseen']);
    const other = (await account(world, namespace, 'other')).client;
    const create = (name, caller = client) => caller.post(path, configMap(`${namespace}/${name}`));
    await ok(create('made'));
    const { reason, message } = (await create('taken')).object;
    expect([reason, (await create('removed')).status]).toEqual(['AlreadyExists', 409]);
    await remove('removed');
    expect((await client.get(`${path}/removed`)).status).toBe(404);
    return async () => {
      const said = { code: 409, reason, message, details: { name: 'taken', kind: 'configmaps' } };
      expect((await create('taken')).object).toMatchObject(said);
      expect((await create('made')).status).toBe(409);
      for (const name of ['removed', 'unseen', 'new']) expectUnavailable(await create(name));
      expectUnavailable(await create('taken', other));
      expectUnavailable(await client.get(`${path}/taken`));
    };
  });

  scenario('the 404 for a list of an API that is not installed answers only such lists and watches', async (world) => {
    const { client, namespace } = await setUp(world);
    const other = (await account(world, namespace, 'other')).client;
    const path = '/apis/not-installed.example.com/v1/things';
    for (const each of [path, `${path}/one`]) expect((await client.get(each)).status).toBe(404);
    return async () => {
      for (const each of [path, `${path}?watch=true`]) expect((await client.get(each)).status).toBe(404);
      for (const each of [`${path}/one`, path.replace('v1', 'v2')]) expectUnavailable(await client.get(each));
      expectUnavailable(await other.get(path));
    };
  });

  scenario('events, leases and dry runs are not kept', async (world) => {
    const { client, namespace, base, path } = await setUp(world, ['a']);
    const leases = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
    await ok(world.admin.post(leases, { metadata: { name: 'l' } }));
    const unkept = [`${leases}/l`, `${base}/events`];
    for (const each of unkept) await ok(client.get(each));
    expect((await ok(client.patch(`${path}/a?dryRun=All`, { data: { k: 'v' } }))).data).toEqual({ k: 'v' });
    expect((await ok(world.admin.get(`${path}/a`))).data).toBeUndefined();
    return async () => {
      for (const each of [...unkept, `${path}/a`]) expectUnavailable(await client.get(each));
    };
  });
}
