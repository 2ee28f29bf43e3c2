import { describe, expect, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { reading, sourceOf } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';
import { MAIN_VERSION, VERSIONS } from '../support/real/versions.js';

const RBAC = '/apis/rbac.authorization.k8s.io/v1';
const SERVICES = '/api/v1/services?resourceVersion=0';
const OTHER_AUDIENCE = 'https://vault.example.com';

/** The status of a read, a watch or an upgrade. */
async function statusOf(client, path) {
  if (path.includes('/exec')) return (await client.upgrade(path, 'websocket')).reply.status;
  const reply = await client.open(path, { accept: ACCEPT.protobuf });
  reply.close();
  return reply.status;
}

async function setUp(version) {
  const cluster = await sharedCluster(version);
  const namespace = await cluster.createNamespace();
  const here = `/api/v1/namespaces/${namespace}`;
  const name = uniqueName('node');
  await cluster.request('POST', `${here}/secrets`, { metadata: { name: 'mounted' }, stringData: { key: 'value' } });
  await cluster.serviceAccountToken(namespace, 'owner', [reading('', 'secrets', 'services')]);
  const createPod = async (podName) => {
    const sources = ['', OTHER_AUDIENCE].map((audience, at) => ({ serviceAccountToken: { path: `${at}`, audience } }));
    const volumes = [
      { name: 'secret', secret: { secretName: 'mounted' } },
      { name: 'token', projected: { sources } },
    ];
    const spec = { nodeName: name, serviceAccountName: 'owner', containers: [{ name: 'c', image: 'i' }], volumes };
    return (await cluster.request('POST', `${here}/pods`, { metadata: { name: podName }, spec })).metadata;
  };
  const pods = [await createPod('staying'), await createPod('leaving')];
  const edge = await useEdge(cluster, { name, args: ['--review-interval=500ms'] });
  const podList = `/api/v1/pods?fieldSelector=spec.nodeName%3D${name}`;
  const { metadata } = (await edge.node.get(podList)).object;
  const podWatch = await edge.node.watch(`${podList}&watch=true&resourceVersion=${metadata.resourceVersion}`);

  /** As kubelet asks for it. The node authorizer learns of a new pod a moment late. */
  const boundToken = (pod, audiences = []) =>
    eventually(async () => {
      const boundObjectRef = { apiVersion: 'v1', kind: 'Pod', name: pod.name, uid: pod.uid };
      const reply = await edge.node.post(`${here}/serviceaccounts/owner/token`, {
        spec: { audiences, boundObjectRef },
      });
      expect(reply.status, reply.text).toBe(201);
      return reply.object.status.token;
    });

  /** An account with a role in this namespace alone. */
  const limited = async (account, rule) => {
    const token = await cluster.serviceAccountToken(namespace, account);
    const role = { metadata: { name: account }, rules: [{ ...reading('', 'services'), ...rule }] };
    await cluster.request('POST', `${RBAC}/namespaces/${namespace}/roles`, role);
    await cluster.request('POST', `${RBAC}/namespaces/${namespace}/rolebindings`, {
      metadata: { name: account },
      roleRef: { kind: 'Role', name: account },
      subjects: [{ kind: 'ServiceAccount', name: account, namespace }],
    });
    const client = edge.client({ token });
    const allowed = `${here}/services?fieldSelector=metadata.name%3Done`;
    await eventually(async () => (await edge.direct(client).get(allowed)).status === 200);
    return client;
  };
  return { cluster, edge, namespace, here, pods, podList, podWatch, boundToken, limited };
}

describe.each(VERSIONS)('%s', (version) => {
  test('each caller gets what the API server gives it online, and nothing more offline', async () => {
    const { cluster, edge, namespace, here, pods, podList, boundToken, limited } = await setUp(version);
    await cluster.request('POST', `${here}/services`, { metadata: { name: 'one' }, spec: { clusterIP: 'None' } });
    const token = await boundToken(pods[0]);
    const owner = edge.client({ token });
    const stranger = edge.client({ token: await cluster.serviceAccountToken(namespace, 'stranger') });
    const impersonate = { apiGroups: [''], resources: ['serviceaccounts'], verbs: ['impersonate'] };
    const actor = edge.client({ token: await cluster.serviceAccountToken(namespace, 'actor', [impersonate]) });
    const as = (account) => ({ headers: { 'impersonate-user': `system:serviceaccount:${namespace}:${account}` } });
    const signed = token.slice(0, token.lastIndexOf('.'));
    // Those with the most rights come first, so that the cache holds everything when the others ask.
    const callers = {
      node: edge.node,
      owner,
      'an allowed impersonation': actor.with(as('owner')),
      'the impersonator itself': actor,
      'an impersonation that is not allowed': stranger.with(as('owner')),
      'the node, impersonating': edge.node.with(as('owner')),
      'the owner, impersonating': owner.with(as('stranger')),
      'one namespace': await limited('namespace', {}),
      'one name': await limited('name', { resourceNames: ['one'] }),
      anonymous: edge.anonymous,
      'another account': stranger,
      'the same account name in another namespace': edge.client({
        token: await cluster.serviceAccountToken(await cluster.createNamespace(), 'owner'),
      }),
      "kubelet's User-Agent": stranger.with({ headers: edge.node.options.headers }),
      'front-proxy headers': stranger.with({ headers: { 'x-remote-user': 'a', 'x-remote-group': 'system:masters' } }),
      'a bad signature': edge.client({ token: `${signed}.${stranger.options.token.split('.')[2]}` }),
      'another audience': edge.client({ token: await boundToken(pods[0], [OTHER_AUDIENCE]) }),
    };
    const reads = [
      ...[SERVICES, `${SERVICES}&watch=true`, '/api/v1/services', `${here}/services?resourceVersion=0`],
      `${here}/services?resourceVersion=0&fieldSelector=metadata.name%3Done`,
      ...[`${here}/services/one`, '/api/v1/namespaces/default/services/kubernetes', podList],
      ...[`${here}/secrets`, `${here}/secrets/mounted`, `${here}/secrets?fieldSelector=metadata.name%3Dmounted`],
    ];
    const oddities = [
      `${here}/services/../secrets/mounted`,
      `${here}/services/..%2Fsecrets%2Fmounted`,
      `${here}/services/../../default/services?resourceVersion=0`,
      `${here}/pods/staying/exec?command=true&stdout=true`,
    ];
    const paths = [...reads, ...oddities];
    const survey = async (route = (client) => client) => {
      const statuses = {};
      for (const [who, client] of Object.entries(callers)) {
        const routed = route(client);
        for (const path of paths) statuses[`${who}: ${path}`] = await statusOf(routed, path);
      }
      return statuses;
    };
    const otherNode = edge.client(await cluster.issue(`system:node:${uniqueName('node')}`, ['system:nodes']));
    const expectOtherNodeRefused = async () => {
      for (const path of paths) expect(await statusOf(otherNode, path), path).toBe(401);
    };

    const direct = await survey(edge.direct);
    expect(direct).toMatchObject({
      [`node: ${here}/secrets/mounted`]: 200,
      [`node: ${here}/secrets`]: 403,
      [`owner: ${here}/secrets`]: 200,
      [`an allowed impersonation: ${here}/secrets`]: 200,
      [`another account: ${SERVICES}`]: 403,
      [`another audience: ${SERVICES}`]: 401,
    });
    expect(await survey()).toEqual(direct);
    await expectOtherNodeRefused();
    for (const [who, path] of [
      ['owner', SERVICES],
      ['one namespace', reads[3]],
      ['one name', reads[4]],
    ])
      expect(sourceOf(await callers[who].get(path, { accept: ACCEPT.protobuf })), who).toBe('shared');
    const rotated = edge.client({ token: await boundToken(pods[1]) });

    await edge.offline();
    await edge.reboot();
    const offline = await survey();
    const served = Object.keys(offline).filter((key) => ![401, 503].includes(offline[key]));
    const cacheable = (key) => reads.some((path) => key.endsWith(`: ${path}`));
    expect(served).toEqual(Object.keys(direct).filter((key) => direct[key] === 200 && cacheable(key)));
    await expectOtherNodeRefused();
    // Never used before: the hub had it reviewed when kubelet was given it.
    expect(await statusOf(rotated, `${here}/secrets`)).toBe(200);
  });
});

test("a deleted pod's token and a revoked role lose their shared watches, and then get nothing offline", async () => {
  const { cluster, edge, namespace, here, pods, podWatch, boundToken, limited } = await setUp(MAIN_VERSION);
  const path = `${here}/services?resourceVersion=0`;
  const staying = edge.client({ token: await boundToken(pods[0]) });
  const leaving = edge.client({ token: await boundToken(pods[1]) });
  const revoked = await limited('revoked', {});
  const watches = [];
  for (const client of [staying, leaving, revoked]) {
    expect(await statusOf(client, path)).toBe(200);
    watches.push(await client.watch(`${path}&watch=true`, { accept: ACCEPT.protobuf }));
  }
  expect(watches.map(sourceOf)).toEqual(['shared', 'shared', 'shared']);
  expect((await leaving.get(`${here}/secrets`)).names).toEqual(['mounted']);

  await cluster.request('DELETE', `${here}/pods/leaving?gracePeriodSeconds=0`);
  await cluster.request('DELETE', `${RBAC}/namespaces/${namespace}/rolebindings/revoked`);
  await podWatch.until(({ type }) => type === 'DELETED');
  await eventually(() => expect(watches.map(({ state }) => state)).toEqual(['open', 'clean', 'clean']));
  // The API server remembers a good token for ten seconds.
  await eventually(async () => (await statusOf(edge.direct(leaving), path)) === 401, { intervalMs: 500 });
  expect([await statusOf(leaving, path), await statusOf(revoked, path)]).toEqual([401, 403]);

  await edge.offline();
  await edge.reboot();
  expect((await staying.get(`${here}/secrets`)).names).toEqual(['mounted']);
  expect(await statusOf(staying, path)).toBe(200);
  for (const client of [leaving, revoked])
    for (const each of [path, `${path}&watch=true`, `${here}/secrets`])
      expect([401, 503], each).toContain(await statusOf(client, each));
});

// The API server answers such callers with GOAWAY, on a connection that the hub shares between pods.
test('callers with no valid token cost the others no read and no write', async () => {
  const cluster = await sharedCluster();
  const namespace = await cluster.createNamespace();
  const maps = `/api/v1/namespaces/${namespace}/configmaps`;
  const rule = { apiGroups: [''], resources: ['configmaps'], verbs: ['create', 'get'] };
  const edge = await useEdge(cluster);
  const writer = edge.client({ token: await cluster.serviceAccountToken(namespace, 'writer', [rule]) });
  await eventually(async () => (await writer.get(`${maps}/none`)).status === 404);

  const answers = new Set();
  const repeat = async (ask) => {
    for (let round = 0; round < 40; round++) await ask(round);
  };
  const note = (what, reply) => answers.add(`${what} ${reply.status} from ${sourceOf(reply)}`);
  await Promise.all([
    repeat(async () => note('anonymous', await edge.anonymous.get(maps))),
    repeat(async () => note('bad token', await edge.client({ token: 'expired' }).get(maps))),
    ...['a', 'b', 'c'].map((prefix) =>
      repeat(async (round) => {
        note('create', await writer.post(maps, { metadata: { name: `${prefix}${round}` } }));
        note('get', await writer.get(`${maps}/${prefix}${round}`));
      }),
    ),
  ]);
  expect([...answers].sort()).toEqual([
    'anonymous 403 from server',
    'bad token 401 from server',
    'create 201 from server',
    'get 200 from server',
  ]);
});
