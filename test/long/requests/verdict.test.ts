import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { askControl } from '../../../dist/cli/hub-client.js';
import { cache, follow, startKubelet, tokenRequest, verdictOf } from '../../fast/admin/operator.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, node, pod } from '../../support/fake/objects.js';
import { ApiError } from '../../support/fake/server.js';
import { useRig } from '../../support/use-rig.js';
import { watchOverWebSocket } from '../../support/websocket.js';

vi.setConfig({ testTimeout: 120_000 });

const IN_DEFAULT = '/api/v1/namespaces/default';
const LEASE = '/apis/coordination.k8s.io/v1/namespaces/default/leases/boss';
const HANDLES = '/apis/crd.projectcalico.org/v1/ipamhandles';
const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
const STREAMING = 'watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true';
const COPES = { metadata: { annotations: { 'holdfast/copes-offline': 'true' } } };
const OWN_REASONS = /LeaderElection|NeedsServer|ReadNotCached|RequestsNotKnown|PodCopes|CheckFailed/;

async function setUp(...args) {
  const rig = await useRig({
    args: ['--enable-resource-filter=false', ...args],
    prepare: ({ api }) => api.put(node('n1')),
  });
  const kubelet = rig.node.with({ headers: { accept: ACCEPT.json } });
  await startKubelet(kubelet);
  const findings = async () =>
    (await verdictOf(rig.hub)).findings
      .filter(({ reason }) => OWN_REASONS.test(reason))
      .map(({ reason, pod, message }) => `${reason} ${pod}: ${message}`)
      .sort();
  return {
    ...{ rig, kubelet },
    /** Each finding, or how it begins. */
    are: (...starts: string[]) =>
      eventually(async () => {
        expect((await findings()).map((text, at) => text.slice(0, starts[at]?.length))).toEqual(starts);
      }),
    podsAre: (count: number) => eventually(async () => expect((await verdictOf(rig.hub)).pods).toBe(count)),
  };
}

test('the requests that it names are the ones that fail after an offline reboot', async () => {
  const { rig, kubelet, are } = await setUp();
  const { api, hub } = rig;
  api.put(configMap('prices'));
  api.intercept('/secrets', (exchange) => exchange.fail(new ApiError(403)));
  const [agent, app, leader] = ['agent', 'app', 'leader'].map((name) => rig.asPod(name));
  const annotate = { metadata: { annotations: { ip: '1' } } };
  const review = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec: { token: 'x' } };
  const working = [
    async () => {
      const watch = await agent.watch(`/api/v1/nodes?${STREAMING}`);
      await watch.until(({ type }) => type === 'BOOKMARK');
      watch.close();
      return watch;
    },
    () => agent.get('/api/v1/services?resourceVersion=0&limit=500'),
    () => agent.get(`${IN_DEFAULT}/pods/agent`),
    () => agent.get('/version?timeout=32s'),
    () => agent.patch('/api/v1/nodes/n1/status', annotate, STRATEGIC),
    () => app.get(`${IN_DEFAULT}/configmaps/prices`),
    () => app.get(`${IN_DEFAULT}/configmaps?labelSelector=a%3Db`, { accept: ACCEPT.protobuf }),
    () => app.get('/openid/v1/jwks'),
    () => app.post('/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', { spec: { resourceAttributes: {} } }),
    () => app.get(`${IN_DEFAULT}/endpoints`, { headers: { 'impersonate-user': 'someone' } }),
    async () => {
      const watch = await watchOverWebSocket(app, `${IN_DEFAULT}/serviceaccounts?${STREAMING}`);
      await watch.first(1).finally(() => watch.socket.close());
      return watch;
    },
  ];
  const failing = [
    () => app.get('/readyz'),
    () => leader.get(LEASE),
    () => app.get(`${IN_DEFAULT}/configmaps?secret=hunter2`),
    () => app.get(`${IN_DEFAULT}/secrets/password`),
    () => app.post('/apis/authentication.k8s.io/v1/tokenreviews', review),
    () => app.patch('/api/v1/nodes/n1', { metadata: { labels: { a: 'b' } } }, STRATEGIC),
    () => app.patch(`${IN_DEFAULT}/configmaps/prices`, annotate),
  ];
  for (const request of working) expect((await request()).status).toBeLessThan(300);
  await agent.post(`${IN_DEFAULT}/events`, { apiVersion: 'v1', kind: 'Event', metadata: { name: 'started' } });
  // A token that the API server never issued can claim to be any pod's.
  await rig.client({ token: `${agent.options.token}x` }).get(LEASE);
  await eventually(async () => expect(await verdictOf(hub)).toMatchObject({ answer: 'yes', pods: 3 }));

  for (const request of failing) await request();
  // A later body that the outbox does take must not hide the one that it does not.
  await app.patch('/api/v1/nodes/n1', annotate, STRATEGIC);
  const named = [
    `LeaderElection default/leader: GET ${LEASE} would fail: the Lease is not annotated holdfast/belongs-to-node with this node's name (lease-not-local)`,
    `ReadNotCached default/app: GET ${IN_DEFAULT}/configmaps would fail: a request with a parameter`,
    `ReadNotCached default/app: GET ${IN_DEFAULT}/secrets/password would fail: its cache holds no complete answer`,
    'ReadNotCached default/app: GET /readyz would fail',
    'ReviewNeedsServer default/app: POST /apis/authentication.k8s.io/v1/tokenreviews would fail',
    `WriteNeedsServer default/app: PATCH ${IN_DEFAULT}/configmaps/prices would fail: it needs the API server`,
    'WriteNeedsServer default/app: PATCH /api/v1/nodes/n1 would fail: the outbox is full, or does not take',
  ];
  await are(...named);
  expect(JSON.stringify(await verdictOf(hub))).not.toContain('hunter2');
  await eventually(async () => expect((await hub.status()).verdict.findings[0].reason).toBe('LeaderElection'));
  for (const path of ['/v1/status', '/metrics']) {
    expect(await (await hub.admin(path)).text()).not.toMatch(/boss|prices|password|default\//);
  }

  await rig.offline();
  await rig.reboot();
  await startKubelet(kubelet);
  await are(...named);
  for (const request of working) expect((await request()).status).toBeLessThan(300);
  for (const request of failing) expect((await request()).status).toBe(503);

  await rig.online();
  await startKubelet(kubelet);
  api.patch('pods', 'app', COPES);
  api.remove('pods', 'leader');
  await are(...Array(5).fill('PodCopes default/app: '), 'ReviewNeedsServer');
  expect((await verdictOf(hub)).answer).toBe('yes');
});

test('a purge, and a token that the hub could not review, count', async () => {
  const { rig, kubelet, are, podsAre } = await setUp();
  const { api, hub } = rig;
  const volumes = [{ name: 'a', projected: { sources: [{ serviceAccountToken: {} }] } }];
  const web = api.put(pod('web', { spec: { volumes } }));
  api.put(configMap('prices'));
  const nextToken = async () => rig.client({ token: (await tokenRequest(kubelet, web)).object.status.token });
  const read = async (client) => (await client.get(`${IN_DEFAULT}/configmaps/prices`)).status;
  const fails = `ReadNotCached default/web: GET ${IN_DEFAULT}/configmaps/prices would fail: `;
  const first = await nextToken();
  await read(first);
  await podsAre(1);
  await are();

  await askControl(hub.rootDir, '/purge', 20_000);
  await startKubelet(kubelet);
  await nextToken();
  await are(`${fails}its cache holds no complete answer`);
  await read(first);
  await are();

  api.intercept(
    ({ url }) => url.includes('/tokenreviews'),
    (exchange) => exchange.fail(new ApiError(500)),
  );
  const unreviewed = await nextToken();
  await are(`${fails}the hub would not know its token`);
  await rig.offline();
  expect([await read(first), await read(unreviewed)]).toEqual([200, 503]);
});

test('a pod that started before the store was lost is unknown', async () => {
  const { rig, kubelet, are, podsAre } = await setUp();
  const app = rig.asPod('app');
  const watch = await follow(app, `${IN_DEFAULT}/configmaps?limit=500`);
  await podsAre(1);
  await are();
  watch.close();

  const { resourceVersion } = rig.api.put(configMap('prices')).metadata;
  await rig.reboot({ abrupt: true, whileDown: () => rm(join(rig.hub.rootDir, 'store'), { recursive: true }) });
  await startKubelet(kubelet);
  await app.watch(`${IN_DEFAULT}/configmaps?watch=true&resourceVersion=${resourceVersion}`);
  await are('RequestsNotKnown default/app: the hub has no record of the requests that it made at its start');
});

test("a CNI plugin's requests are laid to the pod that asks for its token, and outlast that pod", async () => {
  const { rig, are, podsAre } = await setUp();
  const { api } = rig;
  api.put({ apiVersion: 'crd.projectcalico.org/v1', kind: 'IPAMHandle', metadata: { name: 'first' } });
  api.put(pod('calico-node', { spec: { hostNetwork: true, serviceAccountName: 'calico-node' } }));
  for (const name of ['a', 'b']) api.put(pod(name));
  await podsAre(3);
  const asked = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', metadata: {}, spec: {} };
  const issued = await rig.asPod('calico-node').post(`${IN_DEFAULT}/serviceaccounts/plugin/token`, asked);
  const plugin = rig.client({ token: issued.object.status.token });
  await plugin.get(`${IN_DEFAULT}/pods/a`);
  await are();

  await plugin.get(`${IN_DEFAULT}/pods/b?unknown=1`);
  const as = 'default/calico-node: as service account default/plugin,';
  await are(`ReadNotCached ${as} GET ${IN_DEFAULT}/pods/b would fail`);
  api.remove('pods', 'b');
  await are();

  for (const name of ['first', 'second']) await plugin.delete(`${HANDLES}/${name}`);
  await are(`IpamNeedsServer ${as} DELETE ${HANDLES}/first would fail: no pod would get an address`);
  expect((await verdictOf(rig.hub)).answer).toBe('no');
  api.patch('pods', 'calico-node', COPES);
  await eventually(async () =>
    expect(await cache(rig.hub, 'get', 'pods', 'calico-node', '-n', 'default')).toMatchObject({
      stdout: expect.stringContaining('copes'),
    }),
  );
  await are(`IpamNeedsServer ${as} DELETE`);
  api.remove('pods', 'calico-node');
  await are('IpamNeedsServer undefined: as service account default/plugin, DELETE');
  // As after a move to host-local IPAM: the pods that got their addresses in the old way have been replaced.
  api.put(pod('c'));
  api.remove('pods', 'a');
  await are();
});

test('it names the pod whose list was evicted, and the small answers of others stay', async () => {
  const { rig, kubelet, are } = await setUp('--cache-size=1300Ki');
  rig.api.put(configMap('big/c', { data: { a: 'x'.repeat(300 * 1024) } }));
  const small = [() => kubelet.get('/version'), () => sixth.get(`${IN_DEFAULT}/pods/sixth`)];
  const [sixth, ...listers] = ['sixth', ...'abcde'].map((name) => rig.asPod(name));
  for (const read of small) await read();
  for (const lister of listers) await lister.get('/api/v1/namespaces/big/configmaps');
  await are(
    "ReadNotCached default/a: GET /api/v1/namespaces/big/configmaps would fail: this caller's copy was evicted",
  );
  await rig.offline();
  for (const read of small) expect((await read()).status).toBe(200);
});
