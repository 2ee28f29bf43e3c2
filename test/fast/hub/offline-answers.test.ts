import { expect } from 'vitest';
import { ACCEPT } from '../../support/client.js';
import { configMap, pod, service } from '../../support/fake/objects.js';
import { acrossOutage, brief, configMaps, ENCODINGS, from, PODS, STREAMING, take, versionOf } from './harness.js';

// Past the largest integer that a JavaScript number holds, and about to gain a digit.
const scenario = acrossOutage({ api: { startVersion: 99_999_999_999_999_995n } });

const labelled = (name, labels) => configMap(name, { metadata: { labels } });

function expectUnavailable(reply) {
  expect([reply.status, reply.object.kind, reply.object.code]).toEqual([503, 'Status', 503]);
  expect(reply.object.message).toContain('cannot reach the API server');
  expect(reply.headers['retry-after']).toBeUndefined();
}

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
  /** Lists the objects a and b in a namespace of their own, as an identity of its own. */
  const warm = async (rig, name) => {
    const namespace = `${name}-${encoding}`;
    const client = rig.asPod(namespace, { headers: { accept } });
    const old = rig.api.put(labelled(`${namespace}/a`, { tier: 'web' })).metadata.resourceVersion;
    rig.api.put(labelled(`${namespace}/b`, { tier: 'db' }));
    const path = configMaps(namespace);
    const live = await client.get(path);
    return { client, namespace, path, live, old, version: versionOf(live) };
  };

  scenario(`${encoding}: a list is the one that came, whole whatever its limit, and marked`, async (rig) => {
    const { client, path, live } = await warm(rig, 'list');
    expect(live.headers['cache-status']).toBeUndefined();
    return async () => {
      for (const query of ['', '?limit=1', '?resourceVersion=0&limit=500', '?timeoutSeconds=5']) {
        const replayed = await client.get(path + query);
        expect(replayed.object).toEqual(live.object);
        expect(replayed.headers['content-type']).toBe(live.headers['content-type']);
        expect(replayed.headers['cache-status']).toMatch(/^holdfast; hit/);
        expect(Number(replayed.headers.age)).toBeGreaterThanOrEqual(1);
      }
      expect((await client.get(`${path}?limit=1&continue=abc`)).status).toBe(410);
    };
  });

  scenario(`${encoding}: a stored empty list is an empty list`, async ({ node }) => {
    const path = configMaps(`empty-${encoding}`);
    await node.get(path, { accept });
    return async () => expect((await node.get(path, { accept })).names).toEqual([]);
  });

  scenario(`${encoding}: a narrower list is cut from a wider view, and a wider one is refused`, async (rig) => {
    const { client, namespace, path } = await warm(rig, 'narrow');
    const wide = rig.asPod(`wide-${encoding}`, { headers: { accept } });
    await wide.get('/api/v1/configmaps');
    return async () => {
      expect((await wide.get(path)).names).toEqual(['a', 'b']);
      expect((await client.get(`${path}?labelSelector=tier+notin+(web)`)).names).toEqual(['b']);
      expect((await client.get(`${path}?fieldSelector=metadata.name%3Da`)).names).toEqual(['a']);
      expect((await client.get(`${path}?labelSelector=none`)).names).toEqual([]);
      expectUnavailable(await client.get('/api/v1/configmaps'));
      expectUnavailable(await client.get(configMaps(`${namespace}-other`)));
    };
  });

  scenario(`${encoding}: a list that demands another version is refused`, async (rig) => {
    const { client, path, old, version } = await warm(rig, 'demand');
    const newer = BigInt(version) + 1n;
    return async () => {
      for (const query of [`${old}&resourceVersionMatch=NotOlderThan`, `${version}&resourceVersionMatch=Exact`, old]) {
        expect((await client.get(`${path}?resourceVersion=${query}`)).names).toEqual(['a', 'b']);
      }
      for (const query of [newer, `${old}&resourceVersionMatch=Exact`, `${old}&limit=5`, `${newer}&${STREAMING}`]) {
        expectUnavailable(await client.get(`${path}?resourceVersion=${query}`));
      }
    };
  });

  scenario(`${encoding}: a get is the newest copy, and 404 only where a view covers the name`, async (rig) => {
    const { client, namespace, path } = await warm(rig, 'get');
    rig.api.patch('configmaps', `${namespace}/a`, { data: { from: 'a get' } });
    await client.get(`${path}/a`);
    await client.patch(`${path}/b`, { data: { from: 'a write' } });
    await client.post(path, configMap('c'));
    const elsewhere = configMaps(`${namespace}-other`);
    await client.get(`${elsewhere}?labelSelector=some`);
    expect((await client.get(`${elsewhere}/missing`)).status).toBe(404);
    return async () => {
      expect((await client.get(`${path}/a`)).object.data).toEqual({ from: 'a get' });
      expect((await client.get(`${path}/b`)).object.data).toEqual({ from: 'a write' });
      expect((await client.get(`${path}/c`)).object).toMatchObject({ kind: 'ConfigMap', apiVersion: 'v1' });
      const absent = await client.get(`${path}/d`);
      expect([absent.status, absent.object.reason]).toEqual([404, 'NotFound']);
      expectUnavailable(await client.get(`${elsewhere}/missing`));
    };
  });

  scenario(`${encoding}: an object that was deleted, or got a 404, does not come back`, async (rig) => {
    const { client, namespace, path } = await warm(rig, 'gone');
    await client.get(`${path}/a`);
    await client.delete(`${path}/a`);
    rig.api.remove('configmaps', `${namespace}/b`);
    await client.get(`${path}/b`);
    return async () => {
      for (const name of ['a', 'b']) expect((await client.get(`${path}/${name}`)).status).toBeOneOf([404, 503]);
    };
  });

  scenario(`${encoding}: a watch stays open from the view's version or later, and else gets 410`, async (rig) => {
    const { client, path, old, version } = await warm(rig, 'resume');
    return async () => {
      const startedMs = performance.now();
      const held = await Promise.all(
        [version, `${BigInt(version) + 9n}`].map((at) => client.watch(`${from(path, at)}&timeoutSeconds=1`)),
      );
      const behind = await client.watch(from(path, old));
      expect([await behind.ended, behind.events.map(brief)]).toEqual(['clean', ['ERROR 410']]);
      for (const watch of held) expect([watch.status, await watch.ended, watch.events]).toEqual([200, 'clean', []]);
      expect(performance.now() - startedMs).toBeGreaterThan(950);
    };
  });

  scenario(`${encoding}: a watch with no version opens with the objects, and a bookmark if asked`, async (rig) => {
    const { client, path, version } = await warm(rig, 'open');
    return async () => {
      const queries = ['watch=true', 'watch=1&resourceVersion=0&allowWatchBookmarks=true', STREAMING];
      const watches = await Promise.all(queries.map((query) => client.watch(`${path}?${query}&timeoutSeconds=1`)));
      for (const watch of watches) expect(await watch.ended).toBe('clean');
      const added = ['ADDED a', 'ADDED b'];
      expect(watches.map(({ events }) => events.map(brief))).toEqual([added, added, [...added, 'BOOKMARK']]);
      for (const { object } of watches[2].events) expect(object).toMatchObject({ apiVersion: 'v1', kind: 'ConfigMap' });
      expect(watches[2].events[2].object.metadata).toMatchObject({
        resourceVersion: version,
        annotations: { 'k8s.io/initial-events-end': 'true' },
      });
    };
  });

  scenario(`${encoding}: a field selector is evaluated or refused, and never ignored`, async (rig) => {
    const namespace = `fields-${encoding}`;
    const client = rig.asPod(namespace, { headers: { accept } });
    rig.api.put(service(`${namespace}/headless`, { spec: { clusterIP: 'None' } }));
    rig.api.put(service(`${namespace}/plain`));
    rig.api.put(pod(`${namespace}/never`, { spec: { restartPolicy: 'Never' } }));
    rig.api.put(pod(`${namespace}/always`, { spec: { restartPolicy: 'Always' } }));
    const base = `/api/v1/namespaces/${namespace}`;
    const never = `${base}/pods?fieldSelector=spec.restartPolicy%3DNever`;
    for (const path of [`${base}/services`, `${base}/pods`]) await client.get(path);
    expect((await client.get(never)).names).toEqual(['never']);
    return async () => {
      expect((await client.get(`${base}/services?fieldSelector=spec.clusterIP!%3DNone`)).names).toEqual(['plain']);
      expect((await client.get(never)).names).toEqual(['never']);
      expectUnavailable(await client.get(`${base}/pods?fieldSelector=spec.restartPolicy%3DAlways`));
    };
  });
}

scenario('writes are refused, large ones too, and change nothing', async ({ api, node }) => {
  const path = configMaps('writes');
  api.put(configMap('writes/a', { data: { k: 'v' } }));
  await node.get(path);
  return async () => {
    for (const client of [node, node.with({ http1: true })]) {
      expectUnavailable(await client.post(path, configMap('b', { data: { k: 'x'.repeat(1_000_000) } })));
      expectUnavailable(await client.post(path, configMap('b')));
      expectUnavailable(await client.put(`${path}/a`, configMap('a')));
      expectUnavailable(await client.patch(`${path}/a`, { data: null }));
      expectUnavailable(await client.delete(`${path}/a`));
      expectUnavailable(await client.delete(path));
    }
    expect((await node.get(path)).object.items.map(({ data }) => data)).toEqual([{ k: 'v' }]);
  };
});

scenario('version and discovery answer as they did, each in the form asked for', async ({ node }) => {
  const asked = [
    ...['/version', '/api', '/api/v1', '/apis', '/apis/discovery.k8s.io/v1', '/apis/absent.example/v1'].map((path) => [
      `${path}?timeout=32s`,
      ACCEPT.json,
    ]),
    ['/apis', ACCEPT.aggregatedDiscovery],
  ];
  const answers = () =>
    Promise.all(
      asked.map(async ([path, accept]) => {
        const { status, headers, text } = await node.get(path, { accept });
        return { status, type: headers['content-type'], text };
      }),
    );
  const live = await answers();
  expect(live.map(({ status }) => status)).toEqual([200, 200, 200, 200, 200, 404, 200]);
  expect(live[6].type).toContain('as=APIGroupDiscoveryList');
  return async () => {
    expect(await answers()).toEqual(live);
    expectUnavailable(await node.get('/apis/apps/v1'));
  };
});
