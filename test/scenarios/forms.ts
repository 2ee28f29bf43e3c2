import { expect } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { from, STREAMING, take, versionOf } from '../support/requests.js';
import {
  account,
  define,
  expectExpired,
  expectUnavailable,
  FIVE,
  ok,
  pages,
  refilled,
  type Scenario,
  setUp,
} from './world.js';

/** Metadata, Tables, custom resources and discovery. */
export function forms(scenario: Scenario): void {
  scenario('one URL keeps each of its forms apart', async (world) => {
    const { client, path, add } = await setUp(world);
    await add('a', { data: { k: 'v' } });
    const plain = world.client({ token: client.options.token });
    // The Table is last, because a newer list would put it out of date.
    const accepts = [ACCEPT.json, ACCEPT.protobuf, ACCEPT.metadataList, undefined, '*/*', ACCEPT.table];
    const answers = async () => {
      const replies = [];
      for (const accept of accepts) replies.push(await plain.get(path, { accept }));
      // On a shared cluster, other tests move the list's version on between two requests.
      return replies.map(({ headers, object }) => ({ type: headers['content-type'], ...object, metadata: undefined }));
    };
    const live = await answers();
    const list = 'ConfigMapList';
    expect(live.map(({ kind }) => kind)).toEqual([list, list, 'PartialObjectMetadataList', list, list, 'Table']);
    expect((await world.admin.get(path, { accept: 'text/html' })).status).toBe(406);
    return async () => expect(await answers()).toEqual(live);
  });

  scenario('a metadata-only watch advances its own view, which never stands in for whole objects', async (world) => {
    const { client, path, add } = await setUp(world);
    const listed = versionOf(await client.get(path, { accept: ACCEPT.metadataList }));
    const watch = await client.watch(from(path, listed), { accept: ACCEPT.metadata });
    const { metadata } = await add('a', { data: { k: 'v' } });
    const partial = { kind: 'PartialObjectMetadata', apiVersion: 'meta.k8s.io/v1', metadata };
    expect((await watch.next()).object).toEqual(partial);
    return async () => {
      expect((await client.get(path, { accept: ACCEPT.metadataList })).names).toEqual(['a']);
      expect((await client.get(`${path}/a`, { accept: ACCEPT.metadata })).object).toEqual(partial);
      for (const each of [path, `${path}/a`]) expectUnavailable(await client.get(each));
    };
  });

  scenario('a Table that is out of date, or in pages, gives way to plain objects', async (world) => {
    const [stale, paged] = [await setUp(world), await setUp(world, FIVE)];
    const table = { accept: ACCEPT.table };
    await ok(stale.client.get(stale.path, table));
    await stale.add('new');
    await ok(stale.client.get(stale.path));
    expect((await paged.client.get(`${paged.path}?limit=2`, table)).object.rows).toHaveLength(2);
    await refilled(world, paged.namespace);
    return async () => {
      expect((await stale.client.get(stale.path, table)).names).toEqual(['new']);
      expect((await paged.client.get(`${paged.path}?limit=2`, table)).names).toEqual(FIVE);
    };
  });

  scenario(
    'custom resources are kept with nothing configured, and a watch from before their history gets 410',
    async (world) => {
      const { client: caller, namespace } = await setUp(world, [], ACCEPT.protobuf);
      const client = caller.with({ headers: { 'user-agent': 'Go-http-client/2.0' } });
      const group = `${namespace}.example.com`;
      const apiVersion = `${group}/v1`;
      await define(world, group, 'Widget');
      const [path, inNamespace] = [
        `/apis/${apiVersion}/widgets`,
        `/apis/${apiVersion}/namespaces/${namespace}/widgets`,
      ];
      const add = (name) => {
        const spec = { items: [{ metadata: { name: 'not this' } }] };
        return ok(world.admin.post(inNamespace, { apiVersion, kind: 'Widget', metadata: { name }, spec }));
      };
      for (const name of ['a', 'b']) await add(name);
      const { resourceVersion } = (await add('c')).metadata;
      // The server's history of a resource begins with its definition, so this 410 needs no compaction.
      await expectExpired(client, from(path, '1'));
      expect(await pages(client, path)).toEqual([['a', 'b'], ['c']]);
      const watch = await client.watch(from(path, resourceVersion));
      const added = await add('d');
      expect([(await watch.next()).object, watch.headers['content-type']]).toEqual([added, 'application/json']);
      return async () => {
        const list = await client.get(path);
        expect([list.object.kind, list.object.apiVersion]).toEqual(['WidgetList', apiVersion]);
        expect(list.names).toEqual(['a', 'b', 'c', 'd']);
        expect((await client.get(`${inNamespace}/d`)).object).toEqual(added);
        const streamed = await client.watch(`${path}?${STREAMING}`);
        expect(await take(streamed, 5)).toEqual(['ADDED a', 'ADDED b', 'ADDED c', 'ADDED d', 'BOOKMARK']);
        expect(streamed.events[3].object).toEqual(added);
      };
    },
  );

  scenario('version and discovery answer as they did, each in the form asked for', async ({ node }) => {
    const paths = ['/version', '/api', '/api/v1', '/apis', '/apis/discovery.k8s.io/v1', '/apis/absent.example/v1'];
    const asked = [...paths.map((path) => [`${path}?timeout=32s`, ACCEPT.json]), ['/apis', ACCEPT.aggregatedDiscovery]];
    const answers = () =>
      Promise.all(
        asked.map(async ([path, accept]) => {
          const { status, headers, text } = await node.get(path, { accept });
          return { status, type: headers['content-type'], text };
        }),
      );
    const live = await answers();
    expect(live.map(({ status }) => status)).toEqual([200, 200, 200, 200, 200, 404, 200]);
    expect(live[5]).toMatchObject({ type: 'text/plain; charset=utf-8', text: '404 page not found\n' });
    expect(live[6].type).toContain('as=APIGroupDiscoveryList');
    return async () => {
      expect(await answers()).toEqual(live);
      expectUnavailable(await node.get('/apis/apps/v1'));
    };
  });

  scenario('schemas and signing keys answer as they did, and health checks do not', async (world) => {
    const { client, namespace } = await setUp(world, [], '*/*');
    const other = (await account(world, namespace, 'other')).client;
    const schema = (await ok(client.get('/openapi/v3'))).paths.version.serverRelativeURL;
    const paths = [schema, '/openid/v1/jwks', '/.well-known/openid-configuration'];
    const answers = () => Promise.all(paths.map((path) => ok(client.get(path))));
    const live = await answers();
    const health = ['/readyz', '/healthz', '/livez'];
    for (const path of health) expect((await client.get(path)).status).toBe(200);
    // The document crosses the link again only for a caller that the hub has no copy for.
    const headers = { 'if-none-match': (await client.get(schema)).headers.etag };
    expect([(await client.get(schema, { headers })).status, (await other.get(schema, { headers })).status]).toEqual([
      304, 200,
    ]);
    return async () => {
      expect(await answers()).toEqual(live);
      for (const path of health) expectUnavailable(await client.get(path));
      expectUnavailable(await other.get('/openid/v1/jwks'));
    };
  });
}
