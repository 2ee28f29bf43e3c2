import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';

const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
const annotate = (annotations) => ({ metadata: { annotations } });

/** An agent that has read its object online, behind a hub that is now offline. */
async function offlineAgent(cluster, { group, resource, collection, object, rights }) {
  const name = uniqueName('node');
  const path = `${collection}/${name}`;
  // A new custom resource is served a moment after its definition is created.
  await eventually(() => cluster.request('POST', collection, { ...object, metadata: { name } }));
  onTestFinished(async () => void (await cluster.request('DELETE', path)));
  const rules = [
    { apiGroups: [group], resources: [resource, `${resource}/status`], verbs: ['get', 'patch', 'update'] },
  ];
  const token = await cluster.serviceAccountToken(await cluster.createNamespace(), 'cni', rules);
  const args = ['--log-level=debug', '--outbox-resources', group ? `${resource}.${group}` : resource];
  const edge = await useEdge(cluster, { name, args });
  const agent = edge.client({ token });
  expect((await agent.get(path)).status).toBe(200);
  await edge.hub.logged({ msg: 'checked a right to write offline', allowed: true }, rights);
  await edge.offline();

  /** Restarts the hub, mends the link, and returns the object once the outbox is empty. */
  const deliver = async (counts) => {
    await edge.reboot();
    await edge.online();
    await eventually(async () => expect((await edge.hub.status()).outbox).toMatchObject({ pending: 0, ...counts }));
    return cluster.request('GET', path);
  };
  return { agent, path, deliver };
}

test.each([
  {
    what: 'patches of a Node and of its status arrive in order',
    patches: [
      ['', { ip: '1' }],
      ['/status', { ip: '2' }],
      ['', { other: 'x' }],
    ],
    counts: { delivered: 3, refused: 0 },
    annotations: { ip: '2', other: 'x' },
  },
  {
    what: 'a refused patch of a Node loses no other',
    patches: [
      ['', { ip: '1' }],
      ['', { 'not a valid key': 'x' }],
      ['', { other: 'x' }],
    ],
    counts: { delivered: 2, refused: 1 },
    annotations: { ip: '1', other: 'x' },
  },
])('$what', async ({ patches, counts, annotations }) => {
  const cluster = await sharedCluster();
  const nodes = { group: '', resource: 'nodes', collection: '/api/v1/nodes', object: {}, rights: 3 };
  const { agent, path, deliver } = await offlineAgent(cluster, nodes);
  for (const [subresource, values] of patches) {
    expect((await agent.patch(`${path}${subresource}`, annotate(values))).status).toBe(202);
  }
  expect((await deliver(counts)).metadata.annotations).toEqual(annotations);
});

test('values that the schema of a custom resource refuses lose no valid write', async () => {
  const cluster = await sharedCluster();
  const group = `${uniqueName('outbox')}.example.com`;
  const numbers = { type: 'object', additionalProperties: { type: 'integer', maximum: 9 } };
  const schema = { openAPIV3Schema: { type: 'object', properties: { spec: numbers, status: numbers } } };
  const versions = [{ name: 'v1', served: true, storage: true, schema, subresources: { status: {} } }];
  await cluster.request('POST', CRDS, {
    metadata: { name: `peers.${group}` },
    spec: { group, scope: 'Cluster', names: { plural: 'peers', kind: 'Peer' }, versions },
  });
  onTestFinished(async () => void (await cluster.request('DELETE', `${CRDS}/peers.${group}`)));
  const object = { apiVersion: `${group}/v1`, kind: 'Peer', spec: { pool: 1 } };
  const peers = { group, resource: 'peers', collection: `/apis/${group}/v1/peers`, object, rights: 4 };
  const { agent, path, deliver } = await offlineAgent(cluster, peers);

  const update = async (values) => {
    const shown = (await agent.get(path)).object;
    return agent.put(path, { ...shown, spec: { ...shown.spec, ...values } });
  };
  const replies = [
    await agent.patch(`${path}/status`, { status: { a: 1 } }),
    await agent.patch(`${path}/status`, { status: { a: 99 } }),
    await update({ a: 1, b: 99 }),
    await update({ b: 2 }),
    await update({ c: 99 }),
    await update({ d: 4 }),
  ];
  expect(replies.map(({ status }) => status)).toEqual(replies.map(() => 202));
  await cluster.request('PATCH', path, { spec: { pool: 2 } });
  const { spec, status } = await deliver({ delivered: 3, refused: 3 });
  expect({ spec, status }).toEqual({ spec: { pool: 2, a: 1, b: 2, d: 4 }, status: { a: 1 } });
});
