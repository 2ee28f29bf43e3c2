import { expect } from 'vitest';
import { configMap, pod, service } from '../support/fake/objects.js';
import { configMaps, STREAMING, versionOf } from '../support/requests.js';
import { account, expectUnavailable, FIVE, ok, pages, type Scenario, setUp, setUpListed } from './world.js';

/** Lists, pages, selectors and gets. */
export function lists(scenario: Scenario, accept: string): void {
  scenario('a list is the one that came, whole whatever its limit, and marked', async (world) => {
    const { client, path, live } = await setUpListed(world, accept);
    expect([live.headers['content-type'], live.headers['cache-status']]).toEqual([accept.split(',')[0], undefined]);
    expect(live.object).toMatchObject({ kind: 'ConfigMapList', apiVersion: 'v1' });
    expect(live.object.items.map(({ kind }) => kind)).toEqual([undefined, undefined]);
    return async () => {
      for (const query of ['', '?limit=1', '?resourceVersion=0&limit=500', '?timeoutSeconds=5']) {
        const replayed = await client.get(path + query);
        expect(replayed.object).toEqual(live.object);
        expect(replayed.headers['content-type']).toBe(live.headers['content-type']);
        expect(replayed.headers['cache-status']).toMatch(/^holdfast; hit/);
        // The reboot alone waits for longer than this.
        expect(Number(replayed.headers.age)).toBeGreaterThanOrEqual(1);
      }
      expect((await client.get(`${path}?limit=1&continue=abc`)).status).toBe(410);
    };
  });

  scenario('a stored empty list is an empty list', async (world) => {
    const { client, path } = await setUp(world, [], accept);
    const check = async () => expect((await client.get(path)).names).toEqual([]);
    await check();
    return check;
  });

  scenario('pages make one view, which neither a by-name list nor a lone page replaces', async (world) => {
    const { path, client, remove } = await setUp(world, FIVE, accept);
    expect(await pages(client, path)).toEqual([['a', 'b'], ['c', 'd'], ['e']]);
    expect((await client.get(`${path}?fieldSelector=metadata.name%3Dabsent`)).names).toEqual([]);
    await remove('a');
    expect((await client.get(`${path}?limit=2`)).names).toEqual(['b', 'c']);
    // The first page goes past the hub, which then sees only the last.
    const { metadata } = await ok(world.admin.get(`${path}?limit=3`));
    expect((await client.get(`${path}?limit=3&continue=${metadata.continue}`)).names).toEqual(['e']);
    return async () => {
      const list = await client.get(`${path}?limit=2`);
      expect(list.names).toEqual(FIVE);
      expect([list.object.metadata.continue || '', list.object.metadata.remainingItemCount]).toEqual(['', undefined]);
    };
  });

  scenario('every page is of the version of the first, whatever changes in between', async (world) => {
    const { path, client, add, remove } = await setUp(world, ['a', 'b', 'c'], accept);
    const first = await client.get(`${path}?limit=2`);
    expect(first.object.metadata.remainingItemCount).toBe(1);
    await remove('c');
    await add('d');
    const second = await client.get(`${path}?limit=2&continue=${first.object.metadata.continue}`);
    expect([second.names, versionOf(second)]).toEqual([['c'], versionOf(first)]);
    return async () => {
      const list = await client.get(path);
      expect([list.names, versionOf(list)]).toEqual([['a', 'b', 'c'], versionOf(first)]);
    };
  });

  scenario('a finished paged list removes what it lacks', async (world) => {
    const { path, client, remove } = await setUp(world, FIVE, accept);
    await pages(client, path);
    await remove('c');
    await pages(client, path);
    return async () => {
      expect((await client.get(path)).names).toEqual(['a', 'b', 'd', 'e']);
      expect((await client.get(`${path}/c`)).status).toBe(404);
    };
  });

  scenario('two selectors on one resource each keep their own set', async (world) => {
    const { path, client, change } = await setUp(world, FIVE, accept);
    await change('a', { metadata: { labels: { a: '1' } } });
    await change('b', { metadata: { labels: { b: '2' } } });
    const both = () =>
      Promise.all(['a%3D1', 'b+in+(2)'].map(async (each) => (await client.get(`${path}?labelSelector=${each}`)).names));
    expect(await both()).toEqual([['a'], ['b']]);
    return async () => {
      expect(await both()).toEqual([['a'], ['b']]);
      expectUnavailable(await client.get(path));
    };
  });

  scenario('a label selector picks offline what it picks online', async (world) => {
    const { path, client, add } = await setUp(world, ['bare'], accept);
    for (const [name, n] of Object.entries({ one: '1', two: '2' })) await add(name, { metadata: { labels: { n } } });
    const picks = {
      n: ['one', 'two'],
      '!n': ['bare'],
      'n==1': ['one'],
      'n!=1': ['bare', 'two'],
      'n>1': ['two'],
      'n notin (2,3)': ['bare', 'one'],
      'n in (1,2),n!=2': ['one'],
    };
    const check = async (caller) => {
      for (const [selector, names] of Object.entries(picks)) {
        expect((await caller.get(`${path}?labelSelector=${encodeURIComponent(selector)}`)).names, selector).toEqual(
          names,
        );
      }
    };
    await check(world.admin);
    await ok(client.get(path));
    return () => check(client);
  });

  scenario('a field selector is evaluated or refused, and never ignored', async (world) => {
    const { client, namespace, base } = await setUp(world, [], accept);
    for (const [name, clusterIP] of Object.entries({ headless: 'None', plain: null })) {
      await ok(world.admin.post(`${base}/services`, service(`${namespace}/${name}`, { spec: { clusterIP } })));
    }
    for (const restartPolicy of ['Never', 'Always']) {
      const spec = { restartPolicy, nodeName: null, serviceAccountName: 'caller' };
      await ok(world.admin.post(`${base}/pods`, pod(`${namespace}/${restartPolicy.toLowerCase()}`, { spec })));
    }
    const never = `${base}/pods?fieldSelector=spec.restartPolicy%3DNever`;
    const addressed = `${base}/services?fieldSelector=spec.clusterIP!%3DNone`;
    for (const path of [`${base}/services`, `${base}/pods`]) await ok(client.get(path));
    expect((await client.get(never)).names).toEqual(['never']);
    expect((await world.admin.get(addressed)).names).toEqual(['plain']);
    return async () => {
      expect((await client.get(addressed)).names).toEqual(['plain']);
      expect((await client.get(never)).names).toEqual(['never']);
      expectUnavailable(await client.get(`${base}/pods?fieldSelector=spec.restartPolicy%3DAlways`));
    };
  });

  scenario('a malformed list is a 400, and one from the future a 504', async (world) => {
    const { client, path, version } = await setUpListed(world, accept);
    for (const query of ['labelSelector=a+in', 'fieldSelector=spec.unheardOf%3D1', 'limit=1&continue=abc']) {
      expect((await client.get(`${path}?${query}`)).object, query).toMatchObject({ code: 400, reason: 'BadRequest' });
    }
    const ahead = await client.get(`${path}?resourceVersion=${BigInt(version) + 10n ** 9n}`);
    expect([ahead.status, ahead.object.details.causes[0].reason]).toEqual([504, 'ResourceVersionTooLarge']);
    return async () => expect((await client.get(path)).names).toEqual(['a', 'b']);
  });

  scenario('a narrower list is cut from a wider view, and a wider one is refused', async (world) => {
    const { client, namespace, path } = await setUpListed(world, accept);
    const wide = (await account(world, namespace, 'wide')).client.with({ headers: { accept } });
    await ok(wide.get('/api/v1/configmaps?labelSelector=tier'));
    return async () => {
      expect((await wide.get(`${path}?labelSelector=tier`)).names).toEqual(['a', 'b']);
      expect((await client.get(`${path}?labelSelector=tier+notin+(web)`)).names).toEqual(['b']);
      expect((await client.get(`${path}?fieldSelector=metadata.name%3Da`)).names).toEqual(['a']);
      expect((await client.get(`${path}?labelSelector=none`)).names).toEqual([]);
      expectUnavailable(await client.get('/api/v1/configmaps'));
      expectUnavailable(await client.get(configMaps(`${namespace}-other`)));
    };
  });

  scenario('a list that demands another version is refused', async (world) => {
    const { client, path, old, version } = await setUpListed(world, accept);
    const newer = BigInt(version) + 1n;
    // An old state, which must not take the stored list back in time.
    const exact = await client.get(`${path}?resourceVersion=${old}&resourceVersionMatch=Exact`);
    expect([exact.names, versionOf(exact)]).toEqual([['a'], old]);
    return async () => {
      for (const query of [`${old}&resourceVersionMatch=NotOlderThan`, `${version}&resourceVersionMatch=Exact`, old]) {
        expect((await client.get(`${path}?resourceVersion=${query}`)).names).toEqual(['a', 'b']);
      }
      for (const query of [newer, `${old}&resourceVersionMatch=Exact`, `${old}&limit=5`, `${newer}&${STREAMING}`]) {
        expectUnavailable(await client.get(`${path}?resourceVersion=${query}`));
      }
    };
  });

  scenario(
    'a get is the newest copy, and 404 only where a view covers the name or the server said so',
    async (world) => {
      const { client, namespace, path, change } = await setUpListed(world, accept);
      await change('a', { data: { from: 'a get' } });
      await ok(client.get(`${path}/a`));
      await ok(client.patch(`${path}/b`, { data: { from: 'a write' } }));
      await ok(client.post(path, configMap(`${namespace}/c`)));
      const elsewhere = configMaps((await setUp(world)).namespace);
      await ok(client.get(`${elsewhere}?labelSelector=some`));
      const missing = await client.get(`${elsewhere}/missing`);
      expect([missing.status, missing.object.message]).toEqual([404, 'configmaps "missing" not found']);
      const details = expect.objectContaining({ name: 'missing', kind: 'configmaps' });
      const said = { code: 404, reason: 'NotFound', message: missing.object.message, details };
      expect(missing.object).toMatchObject(said);
      return async () => {
        expect((await client.get(`${path}/a`)).object.data).toEqual({ from: 'a get' });
        expect((await client.get(`${path}/b`)).object.data).toEqual({ from: 'a write' });
        expect((await client.get(`${path}/c`)).object).toMatchObject({ kind: 'ConfigMap', apiVersion: 'v1' });
        const absent = await client.get(`${path}/d`);
        expect([absent.status, absent.object.reason]).toEqual([404, 'NotFound']);
        expect((await client.get(`${elsewhere}/missing`)).object).toEqual(expect.objectContaining(said));
        expectUnavailable(await client.get(`${elsewhere}/never-asked`));
      };
    },
  );
}
