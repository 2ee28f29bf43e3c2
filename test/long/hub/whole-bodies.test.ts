import type { ServerResponse } from 'node:http';
import { describe, expect, test } from 'vitest';
import {
  acrossOutage,
  brief,
  ENCODINGS,
  from,
  KUBE_PROXY,
  services,
  sharedRig,
  take,
  versionOf,
} from '../../fast/hub/harness.js';
import { service } from '../../support/fake/objects.js';

const DISCARD = { 'svc.openyurt.io/discard': 'true' };
// Longer than the address that it replaces, so that kubelet's lists grow. kube-proxy's shrink.
const POD_ADDRESS = '127.100.100.100';
const options = { args: ['--pod-address', POD_ADDRESS, '--shared-resources', ''], api: { gzipAboveBytes: 0 } };

const padded = (name, bytes, { hidden = false, labels = {} } = {}) =>
  service(name, {
    metadata: { labels, annotations: { pad: 'é€'.repeat(bytes / 5), ...(hidden && DISCARD) } },
    spec: { type: 'LoadBalancer' },
  });

describe('filtered lists decode whole, online and offline, with and without gzip', () => {
  const scenario = acrossOutage(options);
  const sizes = [
    { size: '1KB', count: 2, bytes: 100 },
    { size: '33KB', count: 10, bytes: 3000 },
    { size: '5MB', count: 50, bytes: 100_000 },
  ];
  for (const { size, count, bytes } of sizes) {
    scenario(size, async (rig) => {
      const names = Array.from({ length: count }, (_, at) => `s${size.toLowerCase()}-${100 + at}`);
      for (const [at, name] of names.entries()) {
        rig.api.put(padded(name, bytes, { hidden: at % 2 === 1, labels: { size } }));
      }
      const others = sizes.map((each) => each.size).filter((each) => each !== size);
      const path = `${services('default')}?labelSelector=size+notin+(${others})`;
      const proxy = rig.asPod('kube-proxy', { ...KUBE_PROXY, http1: true });
      const check = async () => {
        for (const { accept } of ENCODINGS) {
          for (const gzip of [false, true]) {
            const grown = await rig.node.get(path, { accept, gzip });
            const [api, ...rest] = grown.object.items;
            expect([api.spec.clusterIP, api.spec.ports[0].port]).toEqual([POD_ADDRESS, rig.hub.port]);
            expect(rest.map(({ metadata }) => [metadata.name, Buffer.byteLength(metadata.annotations.pad)])).toEqual(
              names.map((name) => [name, bytes]),
            );
            const shrunk = await proxy.get(path, { accept, gzip });
            expect(shrunk.names).toEqual(['kubernetes', ...names.filter((_, at) => at % 2 === 0)]);
            if (!gzip) for (const { headers } of [grown, shrunk]) expect(headers['content-encoding']).toBeUndefined();
          }
        }
      };
      await check();
      return check;
    });
  }

  for (const { encoding, accept } of ENCODINGS) {
    scenario(`${encoding}: a 1 MB event passes a filter, and is applied to a list that came gzipped`, async (rig) => {
      const namespace = `event-${encoding}`;
      const path = services(namespace);
      const proxy = rig.asPod(namespace, { headers: { ...KUBE_PROXY.headers, accept } });
      rig.api.put(padded(`${namespace}/big`, 5));
      const watch = await proxy.watch(from(path, versionOf(await proxy.get(path, { gzip: true }))));
      rig.api.put(padded(`${namespace}/hidden`, 1_000_000, { hidden: true }));
      const { pad } = rig.api.put(padded(`${namespace}/big`, 1_000_000)).metadata.annotations;
      rig.api.put(padded(`${namespace}/small`, 5));
      expect(await take(watch, 2)).toEqual(['MODIFIED big', 'ADDED small']);
      expect(watch.events[0].object.metadata.annotations.pad === pad).toBe(true);
      return async () => {
        for (const gzip of [false, true]) {
          const list = await proxy.get(path, { gzip });
          expect(list.names).toEqual(['big', 'small']);
          expect(list.object.items[0].metadata.annotations.pad === pad).toBe(true);
        }
      };
    });
  }
});

describe('on a live link', () => {
  const rig = sharedRig(options);

  test.each(ENCODINGS)('$encoding: an unfiltered list is the same bytes as the server sent', async ({ accept }) => {
    rig.api.put(padded('bytes/a', 200_000));
    const client = rig.asPod('plain');
    const direct = client.with({ url: rig.api.url, ca: rig.api.ca.cert });
    for (const gzip of [false, true]) {
      const [sent, got] = await Promise.all([direct, client].map((c) => c.get(services('bytes'), { accept, gzip })));
      expect([got.raw.equals(sent.raw), got.headers['content-encoding']]).toEqual([true, gzip ? 'gzip' : undefined]);
    }
  });

  test('the start of a JSON list reaches the client before the server has sent its end', async () => {
    const item = JSON.stringify(service('early/first'));
    for (const client of [rig.asPod('plain'), rig.asPod('kube-proxy', KUBE_PROXY)]) {
      let response: ServerResponse;
      const begin = (exchange) => {
        exchange.begin(200, { 'content-type': 'application/json' });
        response = exchange.response;
        response.write(
          `{"kind":"ServiceList","apiVersion":"v1","metadata":{"resourceVersion":"101"},"items":[${item},`,
        );
      };
      rig.api.intercept('/early/', begin, { times: 1 });
      let text = '';
      for await (const chunk of (await client.open(services('early'))).body) {
        text += chunk;
        if (text.includes('"first"') && !response.writableEnded) response.end(`${item.replace('first', 'last')}]}`);
      }
      expect(JSON.parse(text).items.map(({ metadata }) => metadata.name)).toEqual(['first', 'last']);
    }
  });

  test.each(ENCODINGS)('$encoding: bookmarks and errors pass a filter unchanged', async ({ encoding, accept }) => {
    const path = `${from(services(`marks-${encoding}`), rig.api.resourceVersion)}&allowWatchBookmarks=true`;
    const proxy = rig.asPod('kube-proxy', KUBE_PROXY);
    const direct = proxy.with({ url: rig.api.url, ca: rig.api.ca.cert });
    const watches = await Promise.all([direct, proxy].map((client) => client.watch(path, { accept })));
    rig.api.bookmark();
    for (const watch of rig.api.watches(`/marks-${encoding}/`)) watch.fail();
    for (const watch of watches) expect(await watch.ended).toBe('clean');
    expect(watches[1].events.map(brief)).toEqual(['BOOKMARK', 'ERROR 410']);
    expect(watches[1].events).toEqual(watches[0].events);
  });
});
