import { expect } from 'vitest';
import { MAX_ABSENCES_PER_IDENTITY } from '../../../src/cache/record/absences.js';
import { expectUnavailable, FIVE } from '../../scenarios/world.js';
import { configMap, service } from '../../support/fake/objects.js';
import type { Exchange } from '../../support/fake/server.js';
import { noSuchPath, notFound } from '../../support/fake/status.js';
import {
  acrossOutage,
  brief,
  configMaps,
  ENCODINGS,
  from,
  PODS,
  STREAMING,
  services,
  take,
  versionOf,
} from './harness.js';

// These need the fake API server's controls, or a hub that holds nothing else. The rest are in test/scenarios.

// Past the largest integer that a JavaScript number holds, and about to gain a digit.
const scenario = acrossOutage({ args: ['--log-level=debug'], api: { startVersion: 99_999_999_999_999_995n } });

scenario('versions are exact, however large, and in order when they gain a digit', async ({ api, node }) => {
  const path = configMaps('versions');
  const listed = versionOf(await node.get(path));
  const watch = await node.watch(from(path, listed));
  const versions = ['a', 'b', 'c', 'd', 'e'].map(
    (name) => api.put(configMap(`versions/${name}`)).metadata.resourceVersion,
  );
  await take(watch, 5);
  expect([listed.length, versions.at(-1)]).toEqual([17, '100000000000000001']);
  return async () => {
    const list = await node.get(path);
    expect(list.object.items.map(({ metadata }) => metadata.resourceVersion)).toEqual(versions);
    expect(versionOf(list)).toBe('100000000000000001');
  };
});

scenario('what was never stored is an error, and never an empty list', async ({ node }) => async () => {
  for (const query of ['', '&resourceVersion=0', `&${STREAMING}`, '&watch=true', '&watch=true&resourceVersion=5']) {
    expectUnavailable(await node.get(PODS + query));
  }
  expectUnavailable(await node.get('/api/v1/namespaces/default/pods/any'));
});

for (const { encoding, accept } of ENCODINGS) {
  const setUp = (rig, name) => {
    const namespace = `${name}-${encoding}`;
    for (const each of FIVE) rig.api.put(configMap(`${namespace}/${each}`));
    return { namespace, path: configMaps(namespace), client: rig.node.with({ headers: { accept } }) };
  };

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

scenario('a later consistent read clears a tombstone, and one from a watch cache does not', async ({ api, node }) => {
  const reads = { get: '/a', list: '', 'cached-get': '/a?resourceVersion=0', 'cached-list': '?resourceVersion=0' };
  for (const [namespace, suffix] of Object.entries(reads)) {
    const path = configMaps(namespace);
    api.put(configMap(`${namespace}/a`));
    await node.get(path);
    api.intercept(`${path}/a`, (exchange) => exchange.fail(404), { times: 1 });
    expect([(await node.get(`${path}/a`)).status, (await node.get(path + suffix)).status]).toEqual([404, 200]);
  }
  return async () => {
    const replies = await Promise.all(Object.keys(reads).map((namespace) => node.get(`${configMaps(namespace)}/a`)));
    expect(replies.map(({ status }) => status)).toEqual([200, 200, 503, 503]);
  };
});

scenario('a 404 is not repeated if it may be older than the object, or is for a CSINode', async ({ api, node }) => {
  const path = configMaps('overtaken');
  const arrived = new Promise<Exchange>((resolve) => api.intercept(`${path}/slow`, resolve, { times: 1 }));
  const slow = node.get(`${path}/slow`);
  const held = await arrived;
  for (const name of ['slow', 'lagging']) await node.post(path, configMap(`overtaken/${name}`));
  held.fail(notFound('configmaps', 'slow'));
  api.intercept(`${path}/lagging`, (exchange) => exchange.fail(notFound('configmaps', 'lagging')), { times: 1 });
  const csiNode = '/apis/storage.k8s.io/v1/csinodes/n1';
  const replies = [await slow, await node.get(`${path}/lagging?resourceVersion=0`), await node.get(csiNode)];
  for (const { object } of replies) expect(object.message).toMatch(/"(slow|lagging|n1)" not found/);
  return async () => {
    for (const each of [`${path}/slow`, `${path}/lagging`, csiNode]) expectUnavailable(await node.get(each));
  };
});

scenario('a caller keeps only the 404s that it used last, and takes none from another', async ({ node, asPod }) => {
  const path = configMaps('many');
  const greedy = asPod('greedy');
  await node.get(`${path}/kept`);
  for (const name of ['again', 'oldest', 'again']) await greedy.get(`${path}/${name}`);
  for (let n = 1; n < MAX_ABSENCES_PER_IDENTITY; n++) await greedy.get(`${path}/${n}`);
  return async () => {
    const replies = [node.get(`${path}/kept`), greedy.get(`${path}/again`), greedy.get(`${path}/oldest`)];
    expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([404, 404, 503]);
  };
});

scenario("a list's 404 never hides a core view, and ends when anyone lists that API", async ({ api, node, asPod }) => {
  const [held, installed] = [configMaps('held'), '/apis/node.k8s.io/v1/runtimeclasses'];
  api.put(configMap('held/a'));
  await node.get(held);
  for (const path of [held, installed]) {
    api.intercept(path, (exchange) => exchange.fail(404), { times: 1 });
    expect((await node.get(path)).status).toBe(404);
  }
  expect((await asPod('lister').get(installed)).status).toBe(200);
  return async () => {
    expect((await node.get(held)).names).toEqual(['a']);
    expectUnavailable(await node.get(installed));
  };
});

scenario('a 404 for its API does not take away what a boot needs', async ({ api, node }) => {
  const path = '/apis/storage.k8s.io/v1/csidrivers';
  await node.get(path);
  api.intercept(path, (exchange) => exchange.fail(noSuchPath()), { times: 1 });
  expect((await node.get(path)).status).toBe(404);
  return async () => expect((await node.get(path)).names).toEqual([]);
});

// No release of Kubernetes that the tests run drops anything yet, so the fake is made to.
scenario('objects without their managedFields never stand in for whole ones', async ({ api, hub, node }) => {
  const managedFields = [{ manager: 'test' }];
  const [trimmed, unknown] = [{ accept: 'application/json;drop=metadata.managedFields' }, { accept: '*/*;drop=data' }];
  api.intercept(
    ({ headers }) => headers.accept?.includes('drop='),
    (exchange, proceed) => {
      const { name, namespace, verb } = exchange.request;
      const { metadata, ...rest } = api.get('configmaps', `${namespace}/a`);
      const item = { ...rest, metadata: { ...metadata, managedFields: undefined } };
      const list = { kind: 'ConfigMapList', apiVersion: 'v1', metadata: { resourceVersion: api.resourceVersion } };
      if (verb === 'watch') proceed();
      else exchange.send(200, name ? item : { ...list, items: [item] });
    },
  );
  const [both, only, watched] = ['both', 'only', 'watched'].map((name) => {
    api.put(configMap(`trimmed-${name}/a`, { metadata: { managedFields } }));
    return configMaps(`trimmed-${name}`);
  });
  await node.get(both);
  for (const path of [both, `${both}/a`, only, `${only}/a`])
    for (const asked of [trimmed, unknown]) await node.get(path, asked);
  await node.watch(from(watched, api.resourceVersion), trimmed);
  await hub.logged({ msg: 'refilled a view', namespace: 'trimmed-watched' });
  return async () => {
    const fieldsIn = async (path, asked?) => {
      const { object } = await node.get(path, asked);
      return (object.items?.[0] ?? object).metadata.managedFields;
    };
    expect([await fieldsIn(both), await fieldsIn(`${both}/a`)]).toEqual([managedFields, managedFields]);
    for (const path of [only, `${only}/a`, watched]) {
      expect((await node.get(path, trimmed)).status).toBe(200);
      expect(await fieldsIn(path, trimmed)).toBeUndefined();
      expectUnavailable(await node.get(path));
    }
    expectUnavailable(await node.get(both, unknown));
  };
});

scenario('a watch with no version outlasts its stream, and ends in 410 if it may lack objects', async (rig) => {
  const { api, hub, node } = rig;
  const open = async (namespace, sent, query = '') => {
    const objects = ['a', 'b'].map((name) => api.put(configMap(`${namespace}/${name}`)));
    const path = configMaps(namespace);
    const taken = new Promise<Exchange>((resolve) => api.intercept(path, resolve, { times: 1 }));
    const opening = node.watch(`${path}?watch=true&timeoutSeconds=1${query}`);
    const exchange = await taken;
    const send = exchange.beginWatch('ConfigMap');
    for (const [at, type] of sent.entries()) send({ type, object: objects[at] });
    const watch = await opening;
    await take(watch, sent.length);
    if (!query) await hub.logged({ msg: 'refilled a view', namespace });
    // Half of an event is never sent on.
    exchange.response.write('{"type":"ADD', () => exchange.abort());
    return [await watch.ended, ...watch.events.slice(sent.length).map(brief)];
  };
  const endings = await Promise.all([
    open('all-sent', ['ADDED', 'ADDED']),
    open('half-sent', ['ADDED']),
    open('bypassed', ['ADDED'], '&later=1'),
    open('changed', ['ADDED', 'MODIFIED'], '&later=1'),
  ]);
  expect(endings).toEqual([['clean'], ['clean', 'ERROR 410'], ['clean', 'ERROR 410'], ['clean']]);
  return undefined;
});

scenario('a watch that the hub cannot take apart is relayed as it came', async ({ api, node }) => {
  const odd = '{"type":"ADDED","object":{}}\n{"type":"LATER","object":{}}\n[1';
  api.intercept('/odd/', (exchange) => exchange.sendBytes(200, odd));
  expect((await node.get('/api/v1/namespaces/odd/events?watch=true')).text).toBe(odd);
  return undefined;
});
