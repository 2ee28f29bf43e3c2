import { expect, test } from 'vitest';
import { POOL_LABEL } from '../../src/filters/filter.js';
import { KEY_ANNOTATION } from '../../src/site/member.js';
import { eventually } from '../support/eventually.js';
import { reservePort } from '../support/ports.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';

const MERGE = { headers: { 'content-type': 'application/merge-patch+json' } };
// What deploy/rbac.yaml gives.
const RULES = [
  { apiGroups: [''], resources: ['nodes'], verbs: ['list', 'watch'] },
  { apiGroups: ['discovery.k8s.io'], resources: ['endpointslices'], verbs: ['list', 'watch'] },
];

test("a site forms with a node's own rights and the chart's, and no node can write another's key", async () => {
  const cluster = await sharedCluster();
  const [pool, port, namespace] = [uniqueName('shop'), await reservePort(), await cluster.createNamespace()];
  const join = async (number: number, itsPool: string, rules = RULES) => {
    const [name, address] = [uniqueName(`node${number}`), `127.0.0.${40 + number}`];
    await cluster.request('POST', '/api/v1/nodes', {
      metadata: { name, labels: { [POOL_LABEL]: itsPool } },
      spec: { podCIDRs: [`10.244.${number}.0/24`] },
      status: { addresses: [{ type: 'InternalIP', address }] },
    });
    if (rules.length > 0) await cluster.grant(`system:node:${name}`, rules);
    const edge = await useEdge(cluster, { name, args: [`--site-address=${address}:${port}`] });
    return { ...edge, site: async () => (await edge.hub.status()).site };
  };
  const [one, two, elsewhere, unentitled] = await Promise.all([
    join(1, pool),
    join(2, pool),
    join(3, uniqueName('other')),
    join(4, pool, []),
  ]);
  await eventually(async () => {
    expect((await one.site()).neighbours).toMatchObject([{ name: two.name, state: 'up' }]);
    expect((await elsewhere.site()).problem).toBeUndefined();
    expect((await unentitled.site()).problem).toContain('apply deploy/rbac.yaml');
  });
  expect((await elsewhere.site()).neighbours).toEqual([]);
  const forged = { metadata: { annotations: { [KEY_ANNOTATION]: 'forged' } } };
  for (const path of [`/api/v1/nodes/${two.name}`, `/api/v1/nodes/${two.name}/status`])
    expect((await one.direct(one.node).patch(path, forged, MERGE)).status).toBe(403);

  // The pod CIDR and the endpoint's node are read from what a real server sends.
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  const spec = { nodeName: two.name, containers: [{ name: 'main', image: 'db' }] };
  const { uid } = (await cluster.request('POST', pods, { metadata: { name: 'db' }, spec })).metadata;
  const slices = `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`;
  const endpoint = { addresses: ['10.244.2.5'], nodeName: two.name, targetRef: { kind: 'Pod', name: 'db', uid } };
  const endpoints = [{ ...endpoint, conditions: { ready: false } }];
  await cluster.request('POST', slices, { metadata: { name: 'db' }, addressType: 'IPv4', endpoints });
  await two.node.get(`/api/v1/pods?fieldSelector=spec.nodeName%3D${two.name}`);
  await two.offline();
  const status = { podIPs: [{ ip: '10.244.2.9' }], conditions: [{ type: 'Ready', status: 'True' }] };
  const headers = { 'content-type': 'application/strategic-merge-patch+json' };
  await eventually(async () => {
    await two.node.patch(`${pods}/db/status`, { status }, { headers });
    expect((await one.node.get(slices)).object.items[0].endpoints).toMatchObject([
      { addresses: ['10.244.2.9'], conditions: { ready: true } },
    ]);
  });
});
