import { expect } from 'vitest';
import { eventually } from '../support/eventually.js';
import { pod } from '../support/fake/objects.js';
import { take } from '../support/requests.js';
import { account, expectUnavailable, ok, refilled, type Scenario, setUp, type World } from './world.js';

const TOKEN_REVIEWS = '/apis/authentication.k8s.io/v1/tokenreviews';
const ACCESS_REVIEWS = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
const READS_CONFIG_MAPS = [{ apiGroups: [''], resources: ['configmaps'], verbs: ['get', 'list'] }];

/** A pod whose account may read ConfigMaps, and the request for its token. */
async function setUpPod(world: World, nodeName: string) {
  const { namespace, base, path } = await setUp(world, ['settings']);
  const { user } = await account(world, namespace, 'app', READS_CONFIG_MAPS);
  // A real server gives a node only the tokens that its pods mount.
  const volumes = [{ name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } }];
  const spec = { nodeName, serviceAccountName: 'app', volumes };
  const { uid } = (await ok(world.admin.post(`${base}/pods`, pod(`${namespace}/web`, { spec, status: null }))))
    .metadata;
  const boundObjectRef = { kind: 'Pod', apiVersion: 'v1', name: 'web', uid };
  const issue = async (issuer, more = {}) =>
    (await ok(issuer.post(`${base}/serviceaccounts/app/token`, { spec: { boundObjectRef, ...more } }))).status.token;
  return { namespace, base, path, user, uid, issue };
}

/** Tokens, reviews, 401 and 403. */
export function callers(scenario: Scenario): void {
  scenario('a token names its account and its pod, and is good for its audience while the pod lasts', async (world) => {
    const { namespace, base, user, uid, issue } = await setUpPod(world, 'elsewhere');
    const review = async (token, audiences?) =>
      (await ok(world.node.post(TOKEN_REVIEWS, { spec: { token, audiences } }))).status;
    const token = await issue(world.admin);
    const claims = JSON.parse(Buffer.from(token.split('.')[1], 'base64url').toString());
    expect(claims).toMatchObject({ sub: user, 'kubernetes.io': { namespace, pod: { name: 'web', uid } } });
    expect(claims.exp - claims.iat).toBe(3600);
    expect(await review(token)).toMatchObject({
      authenticated: true,
      user: {
        username: user,
        groups: ['system:serviceaccounts', `system:serviceaccounts:${namespace}`, 'system:authenticated'],
        extra: { 'authentication.kubernetes.io/pod-uid': [uid] },
      },
    });

    const refused = { user: {}, error: expect.stringContaining('invalid bearer token') };
    const forVault = await issue(world.admin, { audiences: ['vault'] });
    expect(await review(forVault)).toEqual(refused);
    expect(await review(forVault, ['vault'])).toMatchObject({ authenticated: true, audiences: ['vault'] });
    expect(await review('made-up')).toEqual(refused);

    // A token that has not been used, because a real server remembers a good one for ten seconds.
    const unused = await issue(world.admin);
    await ok(world.admin.delete(`${base}/pods/web?gracePeriodSeconds=0`));
    await eventually(async () => expect(await review(unused)).toEqual(refused));
  });

  scenario('kubelet is given the same token after a reboot, and the pod can use it', async (world) => {
    const { path, issue } = await setUpPod(world, world.nodeName);
    const pods = `/api/v1/pods?fieldSelector=spec.nodeName%3D${world.nodeName}`;
    expect((await world.node.get(pods)).names).toEqual(['web']);
    // A real server's Node authorizer learns of the pod a moment after it is created.
    const token = await eventually(() => issue(world.node));
    await world.hub.reviewed(token);
    const client = world.client({ token });
    expect((await client.get(path)).names).toEqual(['settings']);
    return async () => {
      expect([(await world.node.get(pods)).names, await issue(world.node)]).toEqual([['web'], token]);
      expect((await client.get(path)).names).toEqual(['settings']);
    };
  });

  scenario('a caller gets 401 or 403 as the API server decides, and nothing more offline', async (world) => {
    const { namespace, base, path, client: owner } = await setUp(world, ['a']);
    const secrets = `${base}/secrets`;
    for (const each of [path, secrets]) await ok(owner.get(each));
    const { client: reader } = await account(world, namespace, 'reader', READS_CONFIG_MAPS);
    const { client: stranger } = await account(world, namespace, 'stranger', []);
    const [anonymous, forger] = [world.client({}), world.client({ token: 'made-up' })];
    expect((await reader.get(path)).names).toEqual(['a']);
    const forbidden = [reader.get(secrets), stranger.get(path), anonymous.get(path)];
    for (const { status, object } of await Promise.all(forbidden))
      expect([status, object.reason]).toEqual([403, 'Forbidden']);
    // A 403 comes before a 404, so that it does not say what exists.
    expect((await stranger.get(`${path}/absent`)).status).toBe(403);
    expect((await forger.get(path)).object).toMatchObject({ code: 401, reason: 'Unauthorized' });
    expect((await anonymous.get('/version')).status).toBe(200);

    const allowed = async (verb) => {
      const resourceAttributes = { group: '', resource: 'configmaps', namespace, verb };
      return (await ok(reader.post(ACCESS_REVIEWS, { spec: { resourceAttributes } }))).status.allowed;
    };
    expect([await allowed('list'), await allowed('watch')]).toEqual([true, false]);
    return async () => {
      expect((await reader.get(`${path}/a`)).status).toBe(200);
      expectUnavailable(await reader.get(secrets));
      for (const client of [stranger, anonymous, forger]) expect((await client.get(path)).status).toBeOneOf([401, 503]);
    };
  });

  scenario("a caller's reviews of itself are repeated to it alone, until a 403 contradicts them", async (world) => {
    const { namespace, base } = await setUp(world);
    const { client, user } = await account(world, namespace, 'reader', READS_CONFIG_MAPS);
    const { token } = (await ok(world.admin.post(`${base}/serviceaccounts/reader/token`, { spec: {} }))).status;
    const sibling = world.client({ token });
    const stranger = (await account(world, namespace, 'stranger', [])).client;
    const canI = (verb, resource = 'configmaps', caller = client) =>
      caller.post(ACCESS_REVIEWS, { spec: { resourceAttributes: { group: '', resource, namespace, verb } } });
    const whoAmI = (caller) => caller.post('/apis/authentication.k8s.io/v1/selfsubjectreviews', {});
    const answers = () => Promise.all([canI('list'), canI('watch'), whoAmI(client)].map(ok));
    const live = await answers();
    expect(live.map(({ status }) => status.allowed ?? status.userInfo.username)).toEqual([true, false, user]);
    for (const each of [canI('list', 'secrets'), canI('get', 'pods', sibling)]) await ok(each);
    expect((await client.get(`${base}/secrets`)).status).toBe(403);
    const reviewToken = () => world.node.post(TOKEN_REVIEWS, { spec: { token } });
    const { status: reviewed } = await ok(reviewToken());
    return async () => {
      expect((await ok(reviewToken())).status).toEqual(reviewed);
      expect(await answers()).toEqual(live);
      await ok(canI('list', 'configmaps', sibling));
      const unanswered = [canI('get'), canI('list', 'secrets'), canI('list', 'configmaps', stranger), whoAmI(sibling)];
      for (const reply of await Promise.all(unanswered)) expectUnavailable(reply);
    };
  });

  scenario('an impersonated read belongs to that caller and that target together', async (world) => {
    const { client: owner, namespace, base, path, add } = await setUp(world, ['a']);
    const impersonates = [{ apiGroups: ['*'], resources: ['*'], verbs: ['impersonate'] }];
    const [actor, rival] = await Promise.all(
      ['actor', 'rival'].map(async (name) => (await account(world, namespace, name, impersonates)).client),
    );
    const target = {
      'impersonate-user': `system:serviceaccount:${namespace}:caller`,
      'impersonate-group': ['one', 'two'],
      'impersonate-uid': 'uid',
      'impersonate-extra-scope': 'read',
    };
    const as = (caller, changes = {}) => caller.with({ headers: { ...target, ...changes } });
    // The actor itself may not list, so the hub's own list must impersonate too.
    const watch = await as(actor).watch(`${path}?watch=true`);
    await refilled(world, namespace);
    await add('b');
    expect(await take(watch, 2)).toEqual(['ADDED a', 'ADDED b']);
    await ok(owner.get(`${base}/secrets`));
    // The node may read a shared feed of Services, but not as someone else.
    const services = '/api/v1/services?resourceVersion=0';
    await ok(world.node.get(services));
    const nobody = { headers: { 'impersonate-user': `system:serviceaccount:${namespace}:nobody` } };
    expect((await world.node.get(services, nobody)).status).toBe(403);
    return async () => {
      expect((await as(actor, { 'impersonate-group': ['two', 'one'] }).get(path)).names).toEqual(['a', 'b']);
      const changed = Object.keys(target).map((name) => as(actor, { [name]: 'other' }));
      const oneGroup = as(actor, { 'impersonate-group': 'one, two' });
      for (const caller of [actor, owner, as(rival), oneGroup, ...changed]) expectUnavailable(await caller.get(path));
      expectUnavailable(await as(actor).get(`${base}/secrets`));
      await ok(world.node.get(services));
      expectUnavailable(await world.node.get(services, nobody));
    };
  });
}
