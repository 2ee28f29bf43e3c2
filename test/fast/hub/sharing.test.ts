import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, pod, service } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import {
  brief,
  ENCODINGS,
  from,
  KUBE_PROXY,
  PODS,
  QUICK,
  SLICES,
  STREAMING,
  sharedRig,
  slice,
  take,
  versionOf,
} from './harness.js';

const SERVICES = '/api/v1/services';
const ANY = `${SERVICES}?resourceVersion=0`;
const account = (name) => `system:serviceaccount:default:${name}`;
const isShared = ({ headers }) => /detail=shared/.test(headers['cache-status']);
const askedBy = (rig, name, resource = 'services') =>
  rig.api.requests((request) => request.user?.username === account(name) && request.resource === resource);
/** The hub's own lists and watches of all Services, without its small check of the cluster. */
const isFeed = (request) => request.fromHub && request.path === SERVICES;

describe('while feeds are live', () => {
  const denied = new Set();
  const rig = sharedRig({
    args: ['--review-interval', '200ms'],
    prepare({ api }) {
      const usual = api.auth.authorize;
      api.auth.authorize = (user, { verb, resource, namespace, ...rest }) =>
        usual(user, { verb, resource, namespace, ...rest }) &&
        !denied.has(`${user.username} ${verb} ${resource}`) &&
        !(user.username === account('tenant') && resource === 'services' && namespace !== 'tenant');
    },
  });
  /** Waits until the feed has brought everything that the server has. */
  const caughtUp = (client, path = ANY) =>
    eventually(async () => {
      rig.api.bookmark();
      const list = await client.get(path);
      expect([isShared(list), versionOf(list)]).toEqual([true, rig.api.resourceVersion]);
      return list;
    });

  test.each(ENCODINGS)('$encoding: each client gets its own selection from one list and one watch', async (form) => {
    const { encoding, accept } = form;
    const open = async (name, selector, extra = {}) => {
      const client = rig.asPod(`${name}-${encoding}`, { headers: { accept, ...extra.headers } });
      const list = await caughtUp(client, `${ANY}&${selector}`);
      return client.watch(from(`${SERVICES}?${selector}`, versionOf(list)));
    };
    const watches = {
      label: await open('label', 'labelSelector=app%3Dweb'),
      address: await open('address', 'fieldSelector=spec.clusterIP!%3DNone'),
      type: await open('type', 'fieldSelector=spec.type%3DLoadBalancer'),
      filter: await open('filter', '', KUBE_PROXY),
    };
    const name = `${encoding}/s`;
    rig.api.put(service(name, { spec: { clusterIP: 'None' } }));
    rig.api.patch('services', name, { metadata: { labels: { app: 'web' } } });
    rig.api.patch('services', name, { spec: { type: 'LoadBalancer', clusterIP: '10.96.0.7' } });
    const left = rig.api.patch('services', name, {
      metadata: { labels: null, annotations: { 'svc.openyurt.io/discard': 'true' } },
    });
    rig.api.remove('services', name);
    rig.api.put(service(`${encoding}/end`, { metadata: { labels: { app: 'web' } }, spec: { type: 'LoadBalancer' } }));

    const [added, modified, deleted, end] = ['ADDED s', 'MODIFIED s', 'DELETED s', 'ADDED end'];
    expect(await take(watches.label, 4)).toEqual([added, modified, deleted, end]);
    expect(await take(watches.address, 4)).toEqual([added, modified, deleted, end]);
    expect(await take(watches.type, 4)).toEqual([added, modified, deleted, end]);
    expect(await take(watches.filter, 5)).toEqual([added, modified, modified, deleted, end]);
    // As from the API server: the object as it last matched, at the version at which it left.
    expect(watches.label.events[2].object.metadata).toMatchObject({
      labels: { app: 'web' },
      resourceVersion: left.metadata.resourceVersion,
    });

    const ofForm = (request) =>
      isFeed(request) && request.headers.accept.includes('protobuf') === (encoding !== 'json');
    expect(rig.api.requests(ofForm).map(({ verb }) => verb)).toEqual(['list', 'watch']);
    expect(rig.api.requests(SERVICES)).toEqual([]);
    for (const watch of Object.values(watches)) watch.close();
  });

  test('EndpointSlices are shared too, in the encoding that the server has, and other resources are not', async () => {
    rig.api.put(slice('web', []));
    for (const name of ['slices-a', 'slices-b']) {
      const client = rig.asPod(name, { headers: { accept: ACCEPT.protobuf } });
      expect((await caughtUp(client, `${SLICES}?resourceVersion=0`)).names).toEqual(['web']);
      expect(askedBy(rig, name, 'endpointslices')).toEqual([]);
      expect(isShared(await client.get('/api/v1/configmaps?resourceVersion=0'))).toBe(false);
    }
    expect(rig.api.watches((request) => request.resource === 'endpointslices')).toHaveLength(1);
  });

  test('lists that allow it, and streaming lists, are answered locally', async () => {
    const client = rig.asPod('local');
    const list = await caughtUp(client);
    const notOlder = await client.get(`${SERVICES}?resourceVersion=101&resourceVersionMatch=NotOlderThan`);
    expect([isShared(notOlder), notOlder.names]).toEqual([true, list.names]);
    const watch = await client.watch(`${SERVICES}?${STREAMING}`);
    const events = await watch.until(({ type }) => type === 'BOOKMARK');
    expect(events.map(brief)).toEqual([...list.names.map((name) => `ADDED ${name}`), 'BOOKMARK']);
    expect(askedBy(rig, 'local')).toEqual([]);
    watch.close();
  });

  test('consistent, exact and too new reads, and unknown fields, go upstream, where lists are gzipped', async () => {
    const client = rig.asPod('strict');
    const version = versionOf(await caughtUp(client));
    const statuses = {
      'limit=500': 200,
      [`resourceVersion=${version}&resourceVersionMatch=Exact`]: 200,
      [`resourceVersion=${BigInt(version) + 50n}`]: 504,
      'resourceVersion=0&fieldSelector=spec.unheardOf%3D1': 400,
      'resourceVersion=0&labelSelector=a+in': 400,
    };
    for (const [query, status] of Object.entries(statuses)) {
      expect((await client.get(`${SERVICES}?${query}`)).status).toBe(status);
    }
    expect(askedBy(rig, 'strict').map(({ url }) => url.split('?')[1])).toEqual(Object.keys(statuses));
    const lists = rig.api.requests((request) => request.path === SERVICES && request.verb === 'list');
    expect(new Set(lists.map(({ headers }) => headers['accept-encoding']))).toEqual(new Set(['gzip']));
  });

  test('a watch resumes from the history, and from before it at the API server', async () => {
    const client = rig.asPod('resumer');
    const version = versionOf(await caughtUp(client));
    rig.api.put(service('missed'));
    rig.api.remove('services', 'missed');
    await caughtUp(client);
    const watch = await client.watch(from(SERVICES, version));
    expect([isShared(watch), await take(watch, 2)]).toEqual([true, ['ADDED missed', 'DELETED missed']]);
    const older = await client.watch(from(SERVICES, '100'));
    expect([isShared(older), brief(await older.next())]).toEqual([false, 'ADDED kubernetes']);
    for (const each of [watch, older]) each.close();
  });

  test('a caller gets from a feed only what the API server allows it', async () => {
    rig.api.put(service('tenant/own'));
    await caughtUp(rig.node);
    const tenant = rig.asPod('tenant');
    expect((await tenant.get(ANY)).status).toBe(403);
    expect((await tenant.get('/api/v1/namespaces/default/services?resourceVersion=0')).status).toBe(403);
    const own = await tenant.get('/api/v1/namespaces/tenant/services?resourceVersion=0');
    expect([isShared(own), own.names]).toEqual([true, ['own']]);

    denied.add(`${account('lister')} watch services`);
    expect(isShared(await rig.asPod('lister').get(ANY))).toBe(true);
    expect((await rig.asPod('lister').watch(from(SERVICES, '0'))).status).toBe(403);
    expect((await rig.client().get(ANY)).status).toBe(403);
    expect((await rig.client({ token: 'made-up' }).get(ANY)).status).toBe(401);
  });

  test('a watch ends when its right or its token is taken away, and others go on', async () => {
    const clients = ['demoted', 'revoked', 'bystander'].map((name) => rig.asPod(name));
    const watches = await Promise.all(clients.map((client) => client.watch(from(SERVICES, '0'))));
    expect(watches.map(isShared)).toEqual([true, true, true]);
    denied.add(`${account('demoted')} watch services`);
    rig.api.auth.revoke(clients[1].options.token);
    for (const [at, status] of [403, 401].entries()) {
      expect(await watches[at].ended).toBe('clean');
      expect((await clients[at].watch(from(SERVICES, '0'))).status).toBe(status);
    }
    rig.api.put(service('afterwards'));
    await watches[2].until((event) => brief(event) === 'ADDED afterwards');
    watches[2].close();
  });

  test('a watcher that stops reading delays nobody, and is told to list again without a gap', async () => {
    const version = versionOf(await caughtUp(rig.node));
    const [slow, quick] = await Promise.all(['slow', 'quick'].map((n) => rig.asPod(n).watch(from(SERVICES, version))));
    slow.pause();
    const versions = [];
    for (let round = 0; round < 30; round++) {
      const busy = service('busy', { metadata: { annotations: { pad: 'x'.repeat(200_000) } } });
      versions.push(rig.api.put(busy).metadata.resourceVersion);
      expect((await quick.next()).object.metadata.resourceVersion).toBe(versions.at(-1));
    }
    slow.resume();
    expect(await slow.ended).toBe('clean');
    expect(brief(slow.events.at(-1))).toBe('ERROR 410');
    const got = slow.events.slice(0, -1).map(({ object }) => object.metadata.resourceVersion);
    expect(got.length).toBeGreaterThan(0);
    expect(got).toEqual(versions.slice(0, got.length));
    expect(quick.state).toBe('open');
  });

  // Last, because it compacts the server's history.
  test('a consistent streaming list comes from the feed only if that can be proved fresh', async () => {
    const client = rig.asPod('fresh');
    const list = async (name, compact) => {
      await caughtUp(client);
      const { resourceVersion } = rig.api.put(configMap(name)).metadata;
      if (compact) rig.api.compact();
      const watch = await client.watch(`${SERVICES}?${STREAMING}`);
      const events = await watch.until(({ type }) => type === 'BOOKMARK');
      watch.close();
      expect(events.at(-1).object.metadata.resourceVersion).toBe(resourceVersion);
      return isShared(watch);
    };
    expect([await list('unrelated', false), await list('compacted', true)]).toEqual([true, false]);
  });
});

test('a feed resumes from its stored version, and rights are remembered offline', async () => {
  const rig = await useRig({ args: QUICK });
  const usual = rig.api.auth.authorize;
  rig.api.auth.authorize = (user, asked) =>
    usual(user, asked) && !(user.username === account('stranger') && asked.resource === 'services');
  const [client, stranger] = ['client', 'stranger'].map((n) => rig.asPod(n, { headers: { accept: ACCEPT.protobuf } }));
  rig.api.put(service('old'));
  await eventually(async () => expect((await client.get(ANY)).names).toEqual(['kubernetes', 'old']));
  const listed = versionOf(await client.get(ANY));
  expect((await stranger.get(ANY)).status).toBe(403);
  const feedVerbs = () => rig.api.requests(isFeed).map(({ verb }) => verb);

  await rig.offline();
  rig.api.put(service('during-outage'));
  await rig.online();
  const resumed = await client.watch(from(SERVICES, listed));
  expect([isShared(resumed), brief(await resumed.next())]).toEqual([true, 'ADDED during-outage']);

  await rig.offline();
  expect(await resumed.ended).toBe('clean');
  const missed = await client.watch(from(SERVICES, listed));
  expect(brief(await missed.next())).toBe('ADDED during-outage');
  await rig.reboot();
  const replayed = await client.get(ANY);
  expect(replayed.names).toEqual(['during-outage', 'kubernetes', 'old']);
  expect((await stranger.get(ANY)).status).toBe(503);

  rig.api.remove('services', 'old');
  await rig.online();
  const again = await client.watch(from(SERVICES, versionOf(replayed)));
  expect([isShared(again), brief(await again.next())]).toEqual([true, 'DELETED old']);
  expect(feedVerbs().filter((verb) => verb === 'list')).toHaveLength(1);
  expect(askedBy(rig, 'client')).toEqual([]);

  // Where the server has forgotten that version, the feed lists, and no watcher skips the gap.
  await rig.offline();
  const before = rig.api.resourceVersion;
  rig.api.remove('services', 'during-outage');
  rig.api.put(configMap('unrelated'));
  rig.api.compact();
  await rig.online();
  await eventually(async () => expect((await client.get(ANY)).names).toEqual(['kubernetes']));
  expect(brief(await (await client.watch(from(SERVICES, before))).next())).toBe('ERROR 410');
});

test('the flag chooses what is shared, and clients go upstream themselves where the node may not list', async () => {
  const rig = await useRig({ args: [...QUICK, '--shared-resources', 'configmaps,endpointslices.discovery.k8s.io'] });
  const usual = rig.api.auth.authorize;
  rig.api.auth.authorize = (user, asked) =>
    usual(user, asked) && !(user.username === 'system:node:n1' && asked.resource === 'endpointslices');
  rig.api.put(slice('web', []));
  const client = rig.asPod('client');
  expect(isShared(await client.get('/api/v1/configmaps?resourceVersion=0'))).toBe(true);
  expect(isShared(await client.get(ANY))).toBe(false);
  const slices = await client.get(`${SLICES}?resourceVersion=0`);
  expect([isShared(slices), slices.names]).toEqual([false, ['web']]);
  const watch = await client.watch(from(SLICES, versionOf(slices)));
  rig.api.put(slice('db', []));
  expect(brief(await watch.next())).toBe('ADDED db');
  await rig.offline();
  const replayed = await client.get(SLICES);
  expect(replayed.names).toEqual(['db', 'web']);
  rig.api.remove('endpointslices', 'db');
  await rig.online();
  expect(brief(await (await client.watch(from(SLICES, versionOf(replayed)))).next())).toBe('DELETED db');
});

test("kubelet's pod list is never a feed's, nor cut from a wider list that may be behind it", async () => {
  const rig = await useRig({ args: ['--shared-resources', 'pods'], prepare: ({ api }) => api.put(pod('a')) });
  const kubelets = `${PODS}&resourceVersion=0`;
  await eventually(async () => isShared(await rig.node.get('/api/v1/pods?resourceVersion=0')));
  await rig.node.get('/api/v1/pods');
  const live = await rig.node.get(kubelets);
  expect.soft([live.names, isShared(live)]).toEqual([['a'], false]);
  await rig.offline();
  // As after a pod that kubelet was sent and the disk did not take.
  await rig.reboot({ whileDown: () => rm(join(rig.hub.rootDir, 'pods-intact')) });
  expect((await rig.node.get('/api/v1/pods')).names).toEqual(['a']);
  expect((await rig.node.get(kubelets)).status).toBe(503);
});
