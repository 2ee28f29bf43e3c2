import { askControl } from '../../../dist/cli/hub-client.js';
import type { Client } from '../../support/client.js';
import type { Json } from '../../support/fake/objects.js';
import { type Hub, runHoldfast } from '../../support/hub.js';

/** The reads with which a kubelet starts. It leaves the watch of its pods open. */
export async function startKubelet(kubelet: Client, nodeName = 'n1') {
  await kubelet.get(`/api/v1/nodes?fieldSelector=metadata.name%3D${nodeName}&resourceVersion=0`);
  await kubelet.get('/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone&resourceVersion=0');
  return follow(kubelet, `/api/v1/pods?fieldSelector=spec.nodeName%3D${nodeName}`);
}

export async function follow(client: Client, path: string) {
  const list = await client.get(path);
  return client.watch(`${path}&watch=true&resourceVersion=${list.object.metadata.resourceVersion}`);
}

export const named = (resource: string, name: string, namespace = 'default') =>
  `/api/v1/namespaces/${namespace}/${resource}?fieldSelector=metadata.name%3D${name}`;

export const tokenRequest = (client: Client, { metadata, spec }: Json, audiences: string[] = []) =>
  client.post(`/api/v1/namespaces/${metadata.namespace}/serviceaccounts/${spec.serviceAccountName}/token`, {
    apiVersion: 'authentication.k8s.io/v1',
    kind: 'TokenRequest',
    metadata: {},
    spec: { audiences, boundObjectRef: { kind: 'Pod', apiVersion: 'v1', name: metadata.name, uid: metadata.uid } },
  });

/** What `holdfast status` is told, without the cost of a process. */
export const verdictOf = async (hub: Hub): Promise<Json> =>
  (await askControl<Json>(hub.rootDir, '/status', 20_000)).verdict;

/** "REASON POD: MESSAGE" for each finding that is not a warning. */
export const obstacles = async (hub: Hub): Promise<string[]> =>
  (await verdictOf(hub)).findings
    .filter(({ level }) => level !== 'warning')
    .map(({ reason, pod, message }) => (pod ? `${reason} ${pod}: ${message}` : reason));

export const status = (hub: Hub, ...args: string[]) =>
  runHoldfast(['status', '--root-dir', hub.rootDir, '--serve-port', `${hub.adminPort}`, ...args]);

export const cache = (hub: Hub, ...args: string[]) => runHoldfast(['cache', ...args, '--root-dir', hub.rootDir]);

/** Each series of /metrics, as it is written there, and its value. */
export async function metricsOf(hub: Hub): Promise<Record<string, number>> {
  const lines = (await (await hub.admin('/metrics')).text()).split('\n').filter((line) => /^\w/.test(line));
  return Object.fromEntries(lines.map((line) => [line.replace(/ \S+$/, ''), Number(line.split(' ').at(-1))]));
}
