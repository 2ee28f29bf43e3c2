import { expect } from 'vitest';
import type { Scenario as ScenarioOf } from '../support/across-outage.js';
import { ACCEPT, type Client, type ClientOptions, type Reply } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { configMap, type Json } from '../support/fake/objects.js';
import type { Hub } from '../support/hub.js';
import type { PolicyRule } from '../support/real/cluster-client.js';
import { configMaps } from '../support/requests.js';

/** A hub in front of an API server. A scenario cannot tell whether that server is the fake or a real one. */
export interface World {
  /** Goes straight to the API server, and may do anything. */
  admin: Client;
  /** Started with `--log-level=debug`. */
  hub: Hub;
  /** Calls the hub as kubelet does. */
  node: Client;
  nodeName: string;
  /** A client of the hub, with no credential unless one is given. */
  client(options: Partial<ClientOptions>): Client;
  /** Gives a user rights across the cluster. */
  grant(user: string, rules: PolicyRule[]): Promise<void>;
  offline(): Promise<void>;
  reboot(): Promise<void>;
  close(): Promise<void>;
}

export type Scenario = ScenarioOf<World>;

export const FIVE = ['a', 'b', 'c', 'd', 'e'];
const EVERYTHING = [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }];

/** The object in a reply, which must be a success. */
export async function ok(request: Promise<Reply>): Promise<Json> {
  const reply = await request;
  expect(reply.status, reply.text).toBeOneOf([200, 201]);
  return reply.object;
}

/** The hub's answer when it is offline and holds nothing that would do. */
export function expectUnavailable(reply: Reply): void {
  expect([reply.status, reply.object.kind, reply.object.code]).toEqual([503, 'Status', 503]);
  expect(reply.object.message).toContain('cannot reach the API server');
  expect(reply.headers['retry-after']).toBeUndefined();
}

/** A watch from too long ago is accepted, and then ends with a 410 as its only event. */
export async function expectExpired(client: Client, url: string): Promise<void> {
  const watch = await client.watch(url);
  expect(await watch.next()).toMatchObject({ type: 'ERROR', object: { kind: 'Status', code: 410, reason: 'Expired' } });
  expect([await watch.ended, watch.events.length]).toEqual(['clean', 1]);
}

/** Creates a service account, and gives a client of the hub that has its token. */
export async function account(world: World, namespace: string, name: string, rules: PolicyRule[] = EVERYTHING) {
  const accounts = `/api/v1/namespaces/${namespace}/serviceaccounts`;
  await ok(world.admin.post(accounts, { metadata: { name } }));
  const user = `system:serviceaccount:${namespace}:${name}`;
  if (rules.length > 0) await world.grant(user, rules);
  const { token } = (await ok(world.admin.post(`${accounts}/${name}/token`, { spec: {} }))).status;
  return { user, token, client: world.client({ token }) };
}

/**
 * A namespace with these ConfigMaps, and a caller that no other scenario has, so that neither the API server nor the
 * hub's cache holds anything else of its. `add`, `change` and `remove` act on ConfigMaps behind the hub's back.
 */
export async function setUp(world: World, names: string[] = [], accept = ACCEPT.json) {
  const { admin } = world;
  const created = await ok(admin.post('/api/v1/namespaces', { metadata: { generateName: 'scenario-' } }));
  const namespace: string = created.metadata.name;
  const path = configMaps(namespace);
  const add = (name: string, fields = {}) => ok(admin.post(path, configMap(`${namespace}/${name}`, fields)));
  const change = (name: string, patch: object) => ok(admin.patch(`${path}/${name}`, patch));
  const remove = (name: string) => ok(admin.delete(`${path}/${name}`));
  for (const name of names) await add(name);
  const client = (await account(world, namespace, 'caller')).client.with({ headers: { accept } });
  return { namespace, base: `/api/v1/namespaces/${namespace}`, path, client, add, change, remove };
}

/** A fresh namespace with the ConfigMaps a (tier=web) and b (tier=db), which its caller has listed. */
export async function setUpListed(world: World, accept: string) {
  const made = await setUp(world, [], accept);
  const old: string = (await made.add('a', { metadata: { labels: { tier: 'web' } } })).metadata.resourceVersion;
  await made.add('b', { metadata: { labels: { tier: 'db' } } });
  const live = await made.client.get(made.path);
  expect(live.names).toEqual(['a', 'b']);
  return { ...made, live, old, version: live.object.metadata.resourceVersion as string };
}

/** The names on each page of a list, two to a page. */
export async function pages(client: Client, path: string): Promise<string[][]> {
  const all = [];
  let next = '';
  do {
    const page = await client.get(`${path}?limit=2${next && `&continue=${next}`}`);
    all.push(page.names);
    next = page.object.metadata.continue;
  } while (next);
  return all;
}

/** Waits until the hub has listed for itself in this namespace. */
export const refilled = ({ hub }: World, namespace: string) => hub.logged({ msg: 'refilled a view', namespace });

/** Creates a CustomResourceDefinition and waits until it is served. Returns its path and its versions. */
export async function define({ admin }: World, group: string, kind: string, names = ['v1'], scope = 'Namespaced') {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = names.map((name) => ({ name, served: true, storage: name === 'v1', schema }));
  const definitions = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
  const spec = { group, scope, names: { plural, kind }, versions };
  await ok(admin.post(definitions, { metadata: { name: `${plural}.${group}` }, spec }));
  for (const name of names) await eventually(() => ok(admin.get(`/apis/${group}/${name}/${plural}?resourceVersion=0`)));
  return { path: `${definitions}/${plural}.${group}`, versions };
}
