import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { expect } from 'vitest';
import { ACCEPT, type Client } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { createCa } from '../support/pki.js';
import { account, define, expectUnavailable, ok, type Scenario, setUp, type World } from './world.js';

const API_SERVICES = '/apis/apiregistration.k8s.io/v1/apiservices';
const SERVED = [200, 200, 200, 200];
const UNKNOWN = [503, 503, 503, 503];

const gone = ({ admin }: World, path: string) =>
  eventually(async () => expect((await admin.get(path)).status).toBe(404));

/** A Widget, which two callers have read in every form and in each of these versions. */
async function setUpWidgets(world: World, names = ['v1'], scope = 'Namespaced') {
  const { client, namespace } = await setUp(world);
  const other = (await account(world, namespace, 'other')).client;
  const group = `${namespace}.example.com`;
  const definition = await define(world, group, 'Widget', names, scope);
  const widgets = (version = 'v1') =>
    `/apis/${group}/${version}${scope === 'Namespaced' ? `/namespaces/${namespace}` : ''}/widgets`;
  const statuses = async (caller: Client, version = 'v1') => {
    const found = [];
    // The Table is last, because a newer list would put it out of date.
    for (const accept of [ACCEPT.json, ACCEPT.table]) {
      for (const path of [widgets(version), `${widgets(version)}/${version}`])
        found.push((await caller.get(path, { accept })).status);
    }
    return found;
  };
  for (const name of names) {
    await ok(world.admin.post(widgets(name), { apiVersion: `${group}/${name}`, kind: 'Widget', metadata: { name } }));
  }
  for (const name of names) for (const caller of [client, other]) expect(await statuses(caller, name)).toEqual(SERVED);
  return { client, other, namespace, group, definition, widgets, statuses };
}

/** A server of metrics behind an APIService. It answers each URL under its namespace with what `answers` has for it. */
async function setUpMetrics(world: World) {
  const { client, namespace, base } = await setUp(world);
  const apiVersion = `${namespace}.metrics.example.com/v1`;
  const path = `/apis/${apiVersion}/namespaces/${namespace}`;
  const answers = new Map<string, object>();
  const discovery = { kind: 'APIResourceList', apiVersion: 'v1', groupVersion: apiVersion, resources: [] };
  const server = createServer(await (await createCa()).server(), ({ url }, response) => {
    const answer = url === `/apis/${apiVersion}` ? discovery : answers.get(url.slice(path.length));
    response.writeHead(answer ? 200 : 404, { 'content-type': answer ? 'application/json' : 'text/plain' });
    response.end(answer ? JSON.stringify(answer) : '404 page not found\n');
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const external = { type: 'ExternalName', externalName: '127.0.0.1' };
  await ok(world.admin.post(`${base}/services`, { metadata: { name: 'metrics' }, spec: external }));
  const [group, version] = apiVersion.split('/');
  const service = { namespace, name: 'metrics', port: (server.address() as AddressInfo).port };
  const spec = { group, version, service, insecureSkipTLSVerify: true, groupPriorityMinimum: 1, versionPriority: 1 };
  await ok(world.admin.post(API_SERVICES, { metadata: { name: `${version}.${group}` }, spec }));

  /** Has the server give this answer, and reads it through the hub. */
  const warm = async (suffix: string, items: object[], metadata = {}) => {
    const list = { kind: 'MetricList', apiVersion, metadata, items };
    answers.set(suffix, list);
    await eventually(() => ok(world.admin.get(path + suffix)));
    expect(await ok(client.get(path + suffix))).toEqual(list);
  };
  // Discovery would fail for every other test if the APIService outlived its server.
  const remove = async () => {
    await ok(world.admin.delete(`${API_SERVICES}/${version}.${group}`));
    await gone(world, `${path}/load`);
    server.close().closeAllConnections();
  };
  return { client, namespace, path, warm, remove };
}

/** Custom resources and aggregated APIs that go away, or do not follow the usual rules. */
export function extensions(scenario: Scenario): void {
  scenario("one caller's 404 for a deleted definition ends every caller's copies", async (world) => {
    const { client, other, definition, widgets, statuses } = await setUpWidgets(world);
    await ok(world.admin.delete(definition.path));
    await gone(world, widgets());
    expect((await client.get(widgets())).status).toBe(404);
    return async () => {
      expect([await statuses(client), await statuses(other)]).toEqual([[404, 503, 404, 503], UNKNOWN]);
      const watches = await Promise.all([client, other].map((caller) => caller.watch(`${widgets()}?watch=true`)));
      expect(watches.map(({ status }) => status)).toEqual([404, 503]);
    };
  });

  scenario('a 404 for a version that is no longer served ends the copies of that version alone', async (world) => {
    const { client, other, group, definition, widgets, statuses } = await setUpWidgets(world, ['v1', 'v2', 'v3']);
    const versions = definition.versions.map((one) => ({ ...one, served: one.storage }));
    await ok(world.admin.patch(definition.path, { spec: { versions } }));
    for (const path of [`${widgets('v2')}/v2`, `/apis/${group}/v3`]) {
      await gone(world, path);
      expect((await client.get(path)).status).toBe(404);
    }
    return async () => {
      const found = await Promise.all(versions.map(({ name }) => statuses(other, name)));
      expect(found).toEqual([SERVED, UNKNOWN, UNKNOWN]);
    };
  });

  scenario('a 404 for one object ends nothing else, even in a form that the hub cannot read', async (world) => {
    const { client, other, widgets, statuses } = await setUpWidgets(world);
    expect((await client.get(`${widgets()}/missing`, { accept: 'application/yaml' })).status).toBe(404);
    return async () => expect(await statuses(other)).toEqual(SERVED);
  });

  scenario('a 404 for a namespace that the resource cannot have ends nothing, and a deletion does', async (world) => {
    const [kept, deleted] = await Promise.all([1, 2].map(() => setUpWidgets(world, ['v1'], 'Cluster')));
    for (const suffix of ['', '/v1']) {
      const mistaken = `/apis/${kept.group}/v1/namespaces/${kept.namespace}/widgets${suffix}`;
      expect((await kept.client.get(mistaken)).status).toBe(404);
    }
    await ok(deleted.client.delete(deleted.definition.path));
    return async () => {
      expect([await kept.statuses(kept.other), await deleted.statuses(deleted.other)]).toEqual([SERVED, UNKNOWN]);
    };
  });

  scenario('a list of an aggregated API is its whole last answer, or 503', async (world) => {
    const { client, path, warm, remove } = await setUpMetrics(world);
    const nameless = [{ metricName: 'queue', metricLabels: { app: 'web' }, value: '7' }];
    const named = (...names) => names.map((name, value) => ({ metadata: { name }, value }));
    await warm('/nameless', nameless);
    await warm('/versioned', nameless, { resourceVersion: '7' });
    await warm('/selected?labelSelector=app', nameless);
    await warm('/repeating', named('a'));
    await warm('/repeating', named('a', 'b', 'a'));
    await warm('/load', named('a'));
    await warm('/load', named('b', 'c'));
    await warm('/load/one', nameless);
    await remove();
    return async () => {
      for (const suffix of ['/nameless', '/versioned', '/selected?labelSelector=app', '/load/one'])
        expect((await ok(client.get(path + suffix))).items, suffix).toEqual(nameless);
      expect((await client.get(`${path}/load`)).names).toEqual(['b', 'c']);
      const narrower = ['/nameless', '/versioned', '/load', '/load/one'].map((one) => `${one}?labelSelector=app%3Dweb`);
      for (const suffix of [...narrower, '/repeating', '/nameless/queue', '/load/other'])
        expectUnavailable(await client.get(path + suffix));
    };
  });

  scenario("a 404 for a removed APIService ends every caller's copies", async (world) => {
    const { client, namespace, path, warm, remove } = await setUpMetrics(world);
    const other = (await account(world, namespace, 'other')).client;
    await warm('/load', [{ metadata: { name: 'a' } }]);
    await ok(other.get(`${path}/load`));
    await remove();
    expect((await client.get(`${path}/load`)).status).toBe(404);
    return async () => {
      expect((await client.get(`${path}/load`)).status).toBe(404);
      expectUnavailable(await other.get(`${path}/load`));
    };
  });
}
