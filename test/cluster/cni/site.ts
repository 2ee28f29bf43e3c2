import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { startKubelet, tokenRequest, verdictOf } from '../../fast/admin/operator.js';
import { preloading } from '../../long/link/preload.js';
import { ok } from '../../scenarios/world.js';
import { ACCEPT, type Client } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import type { ClusterClient, PolicyRule } from '../../support/real/cluster-client.js';
import { sharedCluster } from '../../support/real/shared-cluster.js';
import { useEdge } from '../../support/real/use-edge.js';

const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
const OUTAGE_MS = 3 * 24 * 3_600_000;
const ABOUT_REQUESTS = /^Cni|LeaderElection|NeedsServer|ReadNotCached|RequestsNotKnown|PodCopes/;

export const PROTOBUF_FIRST = { accept: ACCEPT.protobuf };
export const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };
export const AGENT = {
  hostNetwork: true,
  volumes: [
    { name: 'cni', hostPath: { path: '/etc/cni/net.d' } },
    { name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } },
  ],
};

export const rule = (group: string, resources: string, verbs: string): PolicyRule => ({
  apiGroups: [group],
  resources: resources.trim().split(/\s+/),
  verbs: verbs.split(' '),
});

/** Custom resources of the real names, with no schema. A kind that ends in `*` is namespaced. */
export async function define(cluster: ClusterClient, group: string, version: string, kinds: string): Promise<string[]> {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = [{ name: version, served: true, storage: true, schema, subresources: { status: {} } }];
  const defineOne = async (marked: string) => {
    const kind = marked.replace('*', '');
    const plural = `${kind.toLowerCase().replace(/y$/, 'ie')}s`;
    const spec = { group, scope: kind === marked ? 'Cluster' : 'Namespaced', names: { plural, kind }, versions };
    const annotations = { 'api-approved.kubernetes.io': 'unapproved, for a test' };
    await cluster.request('POST', CRDS, { metadata: { name: `${plural}.${group}`, annotations }, spec });
    onTestFinished(async () => void (await cluster.request('DELETE', `${CRDS}/${plural}.${group}`)));
    const path = `/apis/${group}/${version}/${plural}`;
    await eventually(() => cluster.request('GET', `${path}?resourceVersion=0`), { timeoutMs: 60_000 });
    return path;
  };
  return Promise.all(kinds.trim().split(/\s+/).map(defineOne));
}

/** Lists, and then opens the watch that follows. */
export async function listAndWatch(client: Client, path: string, accept = ACCEPT.json, watchAccept = accept) {
  const url = `${path}${path.includes('?') ? '&' : '?'}`;
  const list = await ok(client.get(`${url}limit=500&resourceVersion=0`, { accept }));
  const from = `allowWatchBookmarks=true&resourceVersion=${list.metadata.resourceVersion}&watch=true`;
  const watch = await client.watch(url + from, { accept: watchAccept });
  expect(watch.status, path).toBe(200);
  return { list, watch };
}

export type Site = Awaited<ReturnType<typeof useSite>>;

/** A node of the shared cluster. The test plays its kubelet. */
export async function useSite() {
  const cluster = await sharedCluster();
  const edge = await useEdge(cluster, { args: ['--log-level=debug'] });
  const { hub, name: nodeName } = edge;
  const namespace = await cluster.createNamespace();
  const nodePath = `/api/v1/nodes/${nodeName}`;
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  await cluster.request('POST', '/api/v1/nodes', {
    metadata: { name: nodeName, labels: { site: 'a' } },
    spec: { podCIDR: '10.244.7.0/24' },
    status: {
      capacity: { cpu: '2', memory: '4Gi' },
      conditions: [{ type: 'Ready', status: 'True', lastHeartbeatTime: '2020-01-01T00:00:00Z' }],
      images: [{ names: ['a:1'], sizeBytes: 5_000_000_000 }],
    },
  });
  onTestFinished(async () => void (await cluster.request('DELETE', nodePath)));
  let podWatch = await startKubelet(edge.node, nodeName);

  return {
    ...{ cluster, edge, namespace, nodeName, nodePath, pods },

    /** Resolves once kubelet has been told of the pod. */
    async addPod(name: string, more = {}) {
      const spec = { nodeName, serviceAccountName: name, containers: [{ name: 'main', image: 'a:1' }], ...more };
      const pod = await cluster.request('POST', pods, { metadata: { name }, spec });
      await podWatch.until(({ object }) => object.metadata.name === name);
      return pod;
    },

    /** A client with the token that kubelet is given for the pod. */
    async inPod(pod, userAgent: string) {
      // The API server's node authorizer learns of a new pod a moment after it is made.
      const { token } = (await eventually(() => ok(tokenRequest(edge.node, pod)))).status;
      return edge.client({ token, headers: { 'user-agent': userAgent } });
    },

    /** The hub comes back three days later, when every token has expired. */
    async rebootOffline() {
      await edge.offline();
      await sleep(1500);
      await hub.kill();
      edge.anonymous.close();
      const later = new Date(Date.now() + OUTAGE_MS).toISOString();
      await hub.start({ env: { ...preloading('shifted-clock.cjs'), CLOCK_START: later } });
      podWatch = await startKubelet(edge.node, nodeName);
    },

    async delivered() {
      await edge.online();
      await eventually(async () => expect((await hub.status()).outbox).toMatchObject({ pending: 0, refused: 0 }));
      podWatch = await startKubelet(edge.node, nodeName);
    },

    /** Waits until the verdict's findings about requests are these, each as "LEVEL REASON POD". */
    findingsAre: (...wanted: string[]) =>
      eventually(async () => {
        const all = (await verdictOf(hub)).findings.filter(({ reason }) => ABOUT_REQUESTS.test(reason));
        const brief = all.map(({ level, reason, pod }) => `${level} ${reason} ${pod?.split('/')[1]}`);
        expect([...new Set(brief)].sort(), JSON.stringify(all)).toEqual(wanted);
      }),
  };
}
