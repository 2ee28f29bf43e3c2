import { once } from 'node:events';
import { request } from 'node:https';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { reservePort } from '../../support/ports.js';
import { uniqueName } from '../../support/real/cluster-client.js';
import { apiServerFlags } from '../../support/real/control-plane.js';
import { startEdge } from '../../support/real/edge.js';
import { Daemon } from '../../support/real/processes.js';
import { program } from '../../support/real/programs.js';
import { sharedCluster } from '../../support/real/shared-cluster.js';

const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
const MAX_STREAMS = 8;

let [cluster, first, url, admin, edge] = [];

// The hub prefers a second API server on the shared cluster's etcd. The last test shuts that one down.
beforeAll(async () => {
  cluster = await sharedCluster();
  const { dir, etcdUrl } = cluster.access;
  const port = await reservePort();
  url = `https://127.0.0.1:${port}`;
  admin = new Client({ url, ca: cluster.ca, ...cluster.admin, http1: true });
  const command = [
    await program('kube-apiserver', cluster.version),
    ...apiServerFlags(dir, etcdUrl),
    ...[`--secure-port=${port}`, '--bind-address=127.0.0.1', '--advertise-address=127.0.0.1'],
    ...['--endpoint-reconciler-type=none', '--etcd-compaction-interval=0', '--watch-cache=false'],
    ...[`--http2-max-streams-per-connection=${MAX_STREAMS}`, '--goaway-chance=0.02', '--shutdown-send-retry-after'],
  ];
  first = new Daemon(command, join(dir, `${port}.log`), async () => (await admin.get('/readyz')).status === 200);
  await first.start();
  edge = await startEdge(cluster, { args: [`--server-addr=${url},${cluster.url}`, '--lb-mode=priority'] });
  await edge.node.post(LEASES, { metadata: { name: edge.name } });
});
afterAll(async () => {
  admin?.close();
  await Promise.all([edge?.close(), first?.stop()]);
});

const renew = async (node = edge.node) =>
  (await node.patch(`${LEASES}/${edge.name}`, { spec: { holderIdentity: uniqueName('holder') } })).status;

test('with few streams and frequent GOAWAYs, watches hold up no write and lose no event', async () => {
  const namespace = await cluster.createNamespace();
  const rules = [{ apiGroups: [''], resources: ['configmaps'], verbs: ['create', 'watch'] }];
  const app = edge.client({ token: await cluster.serviceAccountToken(namespace, 'app', rules) });
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  const create = async () => (await app.post(path, { metadata: { generateName: 'a' } })).status;
  // The second server may not have seen the grant yet.
  await eventually(async () => (await create()) === 201);
  const watches = await Promise.all(Array.from({ length: 3 * MAX_STREAMS }, () => app.watch(`${path}?watch=true`)));
  for (let round = 0; round < 20; round++) {
    expect(await Promise.all([renew(), create(), create(), create()])).toEqual([200, 201, 201, 201]);
  }
  await eventually(() => expect(watches.map(({ events }) => events.length)).toEqual(watches.map(() => 61)));
  for (const watch of watches) watch.close();
});

test('kubectl prints the same 130 warnings with and without the hub', async () => {
  const group = `${uniqueName('reach')}.test`;
  const schema = { openAPIV3Schema: { type: 'object' } };
  await cluster.request('POST', '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
    metadata: { name: `things.${group}` },
    spec: {
      ...{ group, scope: 'Cluster', names: { plural: 'things', kind: 'Thing' } },
      versions: [{ name: 'v1', served: true, storage: true, schema }],
    },
  });
  onTestFinished(() =>
    cluster.request('DELETE', `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/things.${group}`),
  );
  const rules = [{ apiGroups: [group], resources: ['things'], verbs: ['create'] }];
  const token = await cluster.serviceAccountToken(await cluster.createNamespace(), 'app', rules);
  const unknown = Object.fromEntries(Array.from({ length: 130 }, (_, n) => [`größe${n}`, n]));
  const input = JSON.stringify({
    apiVersion: `${group}/v1`,
    kind: 'Thing',
    metadata: { generateName: 'a' },
    ...unknown,
  });
  const warnings = async (server, ca) => {
    const kubeconfig = await cluster.kubeconfig({ token }, server, ca);
    const args = ['create', `--raw=/apis/${group}/v1/things`, '--filename=-', '--warnings-as-errors'];
    const { stdout, stderr } = await cluster.kubectl(args, { kubeconfig, input }).catch((error) => error);
    expect(stdout, stderr).toContain('"kind":"Thing"');
    return stderr.match(/^Warning: .*/gm);
  };
  const direct = await eventually(() => warnings(url, cluster.ca), { intervalMs: 400 });
  expect(direct).toHaveLength(130);
  expect(await warnings(edge.hub.url, edge.hub.ca)).toEqual(direct);
});

test('while the first server drains, the second takes the renewals', async () => {
  // A server drains until its last request has ended, and this one never gets its body.
  const headers = { 'content-type': 'application/json', expect: '100-continue' };
  const unfinished = request(`${url}${LEASES}`, { method: 'POST', headers, ca: cluster.ca, ...cluster.admin });
  onTestFinished(() => void unfinished.destroy());
  await once(
    unfinished.on('error', () => {}),
    'continue',
  );
  process.kill(first.pid, 'SIGTERM');
  const direct = edge.node.with({ url, ca: cluster.ca, http1: true });
  await eventually(async () => (await renew(direct)) === 429);
  expect([await renew(), await renew(), await renew()]).toEqual([200, 200, 200]);
  expect(await renew(direct)).toBe(429);
});
