import { expect } from 'vitest';
import { ACCEPT } from '../../support/client.js';
import { configMap, service } from '../../support/fake/objects.js';
import type { Exchange } from '../../support/fake/server.js';
import { acrossOutage, brief, configMaps, ENCODINGS, from, STREAMING, services, take, versionOf } from './harness.js';

const scenario = acrossOutage({ args: ['--log-level=debug'] });
const FIVE = ['a', 'b', 'c', 'd', 'e'];

/** The names on each page. */
async function pages(client, path, { stopAfter = Infinity } = {}) {
  const all = [];
  for (let next = ''; all.length < stopAfter; ) {
    const page = await client.get(`${path}?limit=2${next && `&continue=${next}`}`);
    all.push(page.names);
    next = page.object.metadata.continue;
    if (!next) break;
  }
  return all;
}

for (const { encoding, accept } of ENCODINGS) {
  const setUp = (rig, name, names = FIVE) => {
    const namespace = `${name}-${encoding}`;
    for (const each of names) rig.api.put(configMap(`${namespace}/${each}`));
    return { namespace, path: configMaps(namespace), client: rig.node.with({ headers: { accept } }) };
  };

  scenario(`${encoding}: pages make one view, which neither a by-name list nor a lone page replaces`, async (rig) => {
    const { namespace, path, client } = setUp(rig, 'paged');
    expect(await pages(client, path)).toEqual([['a', 'b'], ['c', 'd'], ['e']]);
    await client.get(`${path}?fieldSelector=metadata.name%3Dabsent`);
    rig.api.remove('configmaps', `${namespace}/a`);
    await pages(client, path, { stopAfter: 1 });
    // Another caller's token, so that the hub sees a last page and not the ones before it.
    const { metadata } = (await rig.asPod('pager').get(`${path}?limit=3`)).object;
    expect((await client.get(`${path}?limit=3&continue=${metadata.continue}`)).names).toEqual(['e']);
    return async () => {
      const list = await client.get(`${path}?limit=2`);
      expect(list.names).toEqual(FIVE);
      expect([list.object.metadata.continue || '', list.object.metadata.remainingItemCount]).toEqual(['', undefined]);
    };
  });

  scenario(`${encoding}: a finished paged list removes what it lacks`, async (rig) => {
    const { namespace, path, client } = setUp(rig, 'repaged');
    await pages(client, path);
    rig.api.remove('configmaps', `${namespace}/c`);
    await pages(client, path);
    return async () => {
      expect((await client.get(path)).names).toEqual(['a', 'b', 'd', 'e']);
      expect((await client.get(`${path}/c`)).status).toBe(404);
    };
  });

  scenario(`${encoding}: two selectors on one resource each keep their own set`, async (rig) => {
    const { namespace, path, client } = setUp(rig, 'selectors');
    rig.api.patch('configmaps', `${namespace}/a`, { metadata: { labels: { a: '1' } } });
    rig.api.patch('configmaps', `${namespace}/b`, { metadata: { labels: { b: '2' } } });
    const both = () =>
      Promise.all(['a%3D1', 'b+in+(2)'].map(async (each) => (await client.get(`${path}?labelSelector=${each}`)).names));
    await both();
    return async () => {
      expect(await both()).toEqual([['a'], ['b']]);
      expect((await client.get(path)).status).toBe(503);
    };
  });

  scenario(`${encoding}: a streaming list alone fills a view, and its later events advance it`, async (rig) => {
    const { namespace, path, client } = setUp(rig, 'streaming', ['a', 'b']);
    const watch = await client.watch(`${path}?${STREAMING}`);
    rig.api.remove('configmaps', `${namespace}/a`);
    rig.api.put(configMap(`${namespace}/c`));
    expect(await take(watch, 5)).toEqual(['ADDED a', 'ADDED b', 'BOOKMARK', 'DELETED a', 'ADDED c']);
    expect(rig.api.requests((request) => request.namespace === namespace)).toHaveLength(1);
    return async () => {
      const list = await client.get(path);
      expect([list.object.kind, list.names]).toEqual(['ConfigMapList', ['b', 'c']]);
    };
  });

  scenario(`${encoding}: a streaming list that stops before its bookmark replaces nothing`, async (rig) => {
    const { namespace, path, client } = setUp(rig, 'stopped');
    await client.get(path);
    const first = rig.api.patch('configmaps', `${namespace}/a`, { data: { k: 'new' } });
    for (const ending of ['clean', 'aborted']) {
      let exchange: Exchange;
      const begin = (taken) => {
        exchange = taken;
        exchange.beginWatch('ConfigMap')({ type: 'ADDED', object: first });
      };
      rig.api.intercept(path, begin, { times: 1 });
      const watch = await client.watch(`${path}?${STREAMING}`);
      await watch.next();
      if (ending === 'clean') exchange.response.end();
      else exchange.abort();
      expect(await watch.ended).toBe(ending);
    }
    return async () => expect((await client.get(path)).names).toEqual(FIVE);
  });

  scenario(`${encoding}: a bookmark advances the view's version`, async (rig) => {
    const { path, client } = setUp(rig, 'bookmark');
    const listed = versionOf(await client.get(path));
    const watch = await client.watch(`${from(path, listed)}&allowWatchBookmarks=true`);
    const { resourceVersion } = rig.api.put(configMap('unrelated')).metadata;
    rig.api.bookmark();
    expect(brief(await watch.next())).toBe('BOOKMARK');
    const restore = rig.api.intercept(path, (exchange) => exchange.fail(503));
    expect(versionOf(await client.get(path))).toBe(resourceVersion);
    restore();
    // The bookmark need not have reached the disk, but the client that saw it must still be able to resume.
    return async () => {
      const resumed = await client.watch(`${from(path, resourceVersion)}&timeoutSeconds=1`);
      expect([await resumed.ended, resumed.events]).toEqual(['clean', []]);
    };
  });
}

scenario('one URL keeps each of its forms apart', async ({ api, node }) => {
  api.put(configMap('forms/a', { data: { k: 'v' } }));
  const path = configMaps('forms');
  const forms = [ACCEPT.json, ACCEPT.protobuf, ACCEPT.metadataList, ACCEPT.table, undefined, '*/*'];
  const answers = async () => {
    const replies = [];
    for (const accept of forms) replies.push(await node.get(path, { accept }));
    return replies.map(({ headers, object }) => ({ type: headers['content-type'], object }));
  };
  const live = await answers();
  const list = 'ConfigMapList';
  expect(live.map(({ object }) => object.kind)).toEqual([list, list, 'PartialObjectMetadataList', 'Table', list, list]);
  return async () => expect(await answers()).toEqual(live);
});

scenario('a metadata-only watch advances its own view, which never stands in for whole objects', async (rig) => {
  const path = configMaps('partial');
  const listed = versionOf(await rig.node.get(path, { accept: ACCEPT.metadataList }));
  const watch = await rig.node.watch(from(path, listed), { accept: ACCEPT.metadata });
  rig.api.put(configMap('partial/a', { data: { k: 'v' } }));
  expect((await watch.next()).object.kind).toBe('PartialObjectMetadata');
  return async () => {
    expect((await rig.node.get(path, { accept: ACCEPT.metadataList })).names).toEqual(['a']);
    const one = await rig.node.get(`${path}/a`, { accept: ACCEPT.metadata });
    expect(one.object.kind).toBe('PartialObjectMetadata');
    for (const each of [path, `${path}/a`]) expect((await rig.node.get(each)).status).toBe(503);
  };
});

scenario('a Table that is out of date, or in pages, gives way to plain objects', async ({ api, hub, node }) => {
  const [stale, paged] = [configMaps('stale-table'), configMaps('paged-table')];
  await node.get(stale, { accept: ACCEPT.table });
  api.put(configMap('stale-table/new'));
  await node.get(stale);
  for (const name of FIVE) api.put(configMap(`paged-table/${name}`));
  expect((await node.get(`${paged}?limit=2`, { accept: ACCEPT.table })).object.rows).toHaveLength(2);
  await hub.logged({ msg: 'refilled a view', namespace: 'paged-table' });
  return async () => {
    expect((await node.get(stale, { accept: ACCEPT.table })).names).toEqual(['new']);
    expect((await node.get(`${paged}?limit=2`, { accept: ACCEPT.table })).names).toEqual(FIVE);
  };
});

scenario('a watch of a Table passes row by row', async ({ api, node }) => {
  const watch = await node.watch(from(configMaps('rows'), api.resourceVersion), { accept: ACCEPT.table });
  api.put(configMap('rows/a'));
  expect((await watch.next()).object.rows[0].cells[0]).toBe('a');
  return async () => expect(await watch.ended).not.toBe('open');
});

scenario('CBOR is negotiated down where the client takes something else, and else passes', async ({ api, node }) => {
  const cbor = Buffer.from([0xd9, 0xd9, 0xf7, 0xa0]);
  api.intercept('/cbor', (exchange, proceed) =>
    exchange.request.headers.accept?.startsWith('application/cbor')
      ? exchange.sendBytes(200, cbor, { 'content-type': 'application/cbor' })
      : proceed(),
  );
  api.put(configMap('cbor/a'));
  const either = { accept: 'application/cbor,application/json;q=0.9' };
  const only = { accept: 'application/cbor' };
  expect((await node.get(configMaps('cbor'), either)).names).toEqual(['a']);
  expect((await node.get(configMaps('cbor'), only)).raw).toEqual(cbor);
  return async () => {
    expect((await node.get(configMaps('cbor'), either)).names).toEqual(['a']);
    expect((await node.get(configMaps('cbor'), only)).status).toBe(503);
  };
});

scenario('custom resources are kept with nothing configured, for any client', async (rig) => {
  const widget = (name) => ({
    apiVersion: 'example.com/v1',
    kind: 'Widget',
    metadata: { name, namespace: 'shop' },
    spec: { items: [{ metadata: { name: 'not this' } }] },
  });
  for (const name of ['a', 'b', 'c']) rig.api.put(widget(name));
  const client = rig.asPod('agent', { headers: { 'user-agent': 'Go-http-client/2.0', accept: ACCEPT.protobuf } });
  const path = '/apis/example.com/v1/widgets';
  await pages(client, path);
  const watch = await client.watch(from(path, rig.api.resourceVersion));
  const added = rig.api.put(widget('d'));
  await watch.next();
  return async () => {
    const list = await client.get(path);
    expect([list.object.kind, list.object.apiVersion]).toEqual(['WidgetList', 'example.com/v1']);
    expect(list.names).toEqual(['a', 'b', 'c', 'd']);
    expect((await client.get('/apis/example.com/v1/namespaces/shop/widgets/d')).object).toEqual(added);
    const streamed = await client.watch(`${path}?${STREAMING}`);
    expect(await take(streamed, 5)).toEqual(['ADDED a', 'ADDED b', 'ADDED c', 'ADDED d', 'BOOKMARK']);
    expect(streamed.events[3].object).toEqual(added);
  };
});

scenario('a DNS server learns of a new namespace and its Service at once, and keeps both', async (rig) => {
  const dns = rig.asPod('dns', { headers: { 'user-agent': 'coredns/1.12' } });
  const paths = ['/api/v1/namespaces', '/api/v1/services'];
  const watches = [];
  for (const path of paths)
    watches.push(await dns.watch(from(path, versionOf(await dns.get(`${path}?resourceVersion=0`)))));
  rig.api.put({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'later' } });
  rig.api.put(service('later/web'));
  for (const [at, name] of ['later', 'web'].entries()) expect(brief(await watches[at].next())).toBe(`ADDED ${name}`);
  return async () => {
    expect((await dns.get(paths[0])).names).toEqual(['later']);
    expect((await dns.get(services('later'))).names).toEqual(['web']);
  };
});

scenario('events, leases and dry runs are not kept', async ({ api, node }) => {
  const lease = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1';
  api.put({
    apiVersion: 'coordination.k8s.io/v1',
    kind: 'Lease',
    metadata: { name: 'n1', namespace: 'kube-node-lease' },
  });
  for (const path of [lease, '/api/v1/events']) expect((await node.get(path)).status).toBe(200);
  api.put(configMap('dry/a'));
  expect((await node.patch(`${configMaps('dry')}/a?dryRun=All`, { data: { k: 'v' } })).status).toBe(200);
  return async () => {
    for (const path of [lease, '/api/v1/events', `${configMaps('dry')}/a`]) {
      expect((await node.get(path)).status).toBe(503);
    }
  };
});
