import type { Client } from './client.js';

export const LONG_AGO = '2021-03-04T05:06:07Z';
export const STRATEGIC = { headers: { 'content-type': 'application/strategic-merge-patch+json' } };

export const coreEvents = (namespace = 'default') => `/api/v1/namespaces/${namespace}/events`;
export const newEvents = (namespace = 'default') => `/apis/events.k8s.io/v1/namespaces/${namespace}/events`;

/** As client-go's tools/record writes it. */
export const coreEvent = (name: string, fields: object = {}, namespace = 'default') => ({
  ...{ apiVersion: 'v1', kind: 'Event', metadata: { name, namespace } },
  involvedObject: { apiVersion: 'v1', kind: 'Pod', namespace, name: 'till', uid: 'u1' },
  ...{ type: 'Warning', reason: 'BackOff', message: `about ${name}`, source: { component: 'test' } },
  ...{ firstTimestamp: LONG_AGO, lastTimestamp: LONG_AGO, count: 1, ...fields },
});

/** As tools/events writes it. */
export const newEvent = (name: string, fields: object = {}, namespace = 'default') => ({
  ...{ apiVersion: 'events.k8s.io/v1', kind: 'Event', metadata: { name, namespace } },
  regarding: { apiVersion: 'v1', kind: 'Pod', namespace, name: 'till', uid: 'u1' },
  ...{ type: 'Normal', reason: 'Sold', action: 'Sell', note: `about ${name}` },
  ...{ reportingController: 'test', reportingInstance: 'test-1', eventTime: '2021-03-04T05:06:07.000123Z', ...fields },
});

/** What kubelet writes when the link returns, and what kept Events wait for. The Node must exist. */
export async function reportAsKubelet(kubelet: Client, name: string): Promise<number[]> {
  const leases = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
  const created = await kubelet.post(leases, {
    apiVersion: 'coordination.k8s.io/v1',
    kind: 'Lease',
    metadata: { name },
  });
  const lease = created.status === 409 ? await kubelet.patch(`${leases}/${name}`, {}) : created;
  return [lease.status, (await kubelet.patch(`/api/v1/nodes/${name}/status`, { status: {} })).status];
}
