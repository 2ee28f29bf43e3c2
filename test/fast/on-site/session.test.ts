import { X509Certificate } from 'node:crypto';
import { pino } from 'pino';
import { beforeAll, expect, test } from 'vitest';
import { answerOnSite } from '../../../src/admin/on-site.js';
import { askControl } from '../../../src/cli/hub-client.js';
import { openSession } from '../../../src/onsite/session.js';
import { Site } from '../../../src/onsite/site.js';
import { Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { node, pod, secret } from '../../support/fake/objects.js';
import { named, startKubelet } from '../admin/operator.js';
import { sharedRig } from '../hub/harness.js';

const WEB = '/api/v1/namespaces/shop/pods/web';
const TABLE = { headers: { accept: 'application/json;as=Table;v=v1;g=meta.k8s.io,application/json' } };

const rig = sharedRig();
let root: Client;
let certificate: X509Certificate;

beforeAll(async () => {
  for (const object of [
    node('n1'),
    pod('shop/web', { metadata: { labels: { app: 'web' } } }),
    pod('db'),
    secret('key'),
  ])
    rig.api.put(object);
  await startKubelet(rig.node);
  await rig.node.get(named('secrets', 'key'));
  const site = new Site((path) => askControl(rig.hub.rootDir, path, 20_000), { user: 'ada' });
  await eventually(() => Promise.all([site.pods(), site.nodes()]));
  await rig.offline();
  const session = await openSession(site);
  const { clusters, users } = JSON.parse(session.kubeconfig);
  const { server: url, 'certificate-authority-data': ca } = clusters[0].cluster;
  certificate = new X509Certificate(atob(ca));
  root = new Client({ url, ca: atob(ca), token: users[0].user.token, http1: true });
  return () => {
    root.close();
    session.close();
  };
});

const namesAt = async (path: string) => (await root.get(path)).object.items.map(({ metadata }) => metadata.name);

test("it lists this node's objects, by namespace and selector", async () => {
  expect(await namesAt('/api/v1/pods?limit=500')).toEqual(['db', 'web']);
  expect(await namesAt('/api/v1/namespaces/default/pods')).toEqual(['db']);
  expect(await namesAt('/api/v1/pods?labelSelector=app%3Dweb&fieldSelector=spec.nodeName%3Dn1')).toEqual(['web']);
  expect(await namesAt('/api/v1/nodes')).toEqual(['n1']);
  expect(await namesAt('/api/v1/namespaces')).toEqual(['default', 'shop']);
  expect((await root.get('/api/v1/pods?labelSelector=a%3D%3D%3Db')).status).toBe(400);
  expect((await root.get('/api/v1/namespaces/shop/pods/db')).status).toBe(404);
});

test('a status that kubelet could not report is shown, and reaches watches', async () => {
  const running = '/api/v1/pods?fieldSelector=status.phase%3DRunning';
  const from = `watch=true&resourceVersion=${(await root.get(running)).object.metadata.resourceVersion}`;
  const containerStatuses = [{ name: 'main', restartCount: 2, state: { waiting: { reason: 'CrashLoopBackOff' } } }];
  const reply = await rig.node.request(`${WEB}/status`, {
    method: 'PATCH',
    headers: { 'content-type': 'application/strategic-merge-patch+json' },
    body: JSON.stringify({ status: { phase: 'Pending', podIP: '10.1.2.3', containerStatuses } }),
  });
  expect(reply.status).toBe(503);
  const [all, some] = [await root.watch(`/api/v1/pods?${from}`, TABLE), await root.watch(`${running}&${from}`)];
  const changed = await all.next();
  expect(changed.type).toBe('MODIFIED');
  expect(changed.object.rows[0].cells.slice(0, 6)).toEqual([
    'web',
    '0/1',
    'CrashLoopBackOff',
    '2',
    expect.any(String),
    '10.1.2.3',
  ]);
  expect(await some.next()).toMatchObject({ type: 'DELETED', object: { metadata: { name: 'web' } } });
});

test('a streaming list ends with its bookmark, and a version from elsewhere gets 410', async () => {
  const watch = await root.watch('/api/v1/nodes?watch=true&sendInitialEvents=true&allowWatchBookmarks=true');
  expect([(await watch.next()).type, (await watch.next()).type]).toEqual(['ADDED', 'BOOKMARK']);
  const stale = await root.watch('/api/v1/nodes?watch=true&resourceVersion=9999');
  expect(await stale.next()).toMatchObject({ type: 'ERROR', object: { code: 410 } });
});

test('nothing is served without the token, and no Secret with it', async () => {
  for (const token of [undefined, 'another']) {
    const other = root.with({ token });
    expect((await other.get(WEB)).status).toBe(401);
    expect((await other.upgrade(`${WEB}/exec?command=id`, 'SPDY/3.1')).reply.status).toBe(401);
    other.close();
  }
  for (const path of ['/api/v1/secrets', '/api/v1/namespaces/default/secrets/key'])
    expect((await root.get(path)).status).toBe(403);
  expect((await rig.hub.admin('/on-site/pods')).status).toBe(404);
});

test('both it and the hub refuse to delete a pod, and name the command that restarts one', async () => {
  for (const [client, code] of [
    [root, 403],
    [rig.node, 503],
  ] as const) {
    const { object } = await client.request(WEB, { method: 'DELETE' });
    expect(object).toMatchObject({ code, message: expect.stringContaining('"holdfast restart -n shop web"') });
  }
});

test.each([
  [{ verb: 'list', resource: 'pods' }, true],
  [{ verb: 'create', resource: 'pods', subresource: 'exec' }, true],
  [{ verb: 'delete', resource: 'pods' }, false],
  [{ verb: 'get', resource: 'secrets' }, false],
])('asked about %j, it says %s', async (resourceAttributes, allowed) => {
  const review = {
    apiVersion: 'authorization.k8s.io/v1',
    kind: 'SelfSubjectAccessReview',
    spec: { resourceAttributes },
  };
  const { object } = await root.post('/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', review);
  expect(object.status).toEqual({ allowed });
});

test("its certificate is good whatever the node's date", () => {
  expect([certificate.validFrom, certificate.validTo].map((date) => new Date(date).getUTCFullYear())).toEqual([
    1970, 9999,
  ]);
});

test('a use is logged even by a hub that logs only errors', async () => {
  const lines: string[] = [];
  const log = pino({ level: 'error' }, { write: (line) => lines.push(line) });
  await answerOnSite({ log }, 'use', new URLSearchParams({ action: 'exec' }));
  expect(lines.map((line) => JSON.parse(line).use)).toEqual([{ action: 'exec' }]);
});
