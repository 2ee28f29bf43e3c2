import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { PROTOBUF } from '../support/client.js';
import { coreEvent, coreEvents, LONG_AGO, newEvent, newEvents, reportAsKubelet, STRATEGIC } from '../support/events.js';
import { eventually } from '../support/eventually.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';

const LATER = '2021-03-04T06:00:00Z';
const SERIES = { count: 3, lastObservedTime: '2021-03-04T06:00:00.000456Z' };

test('the API server takes old Events of both APIs and encodings, as the hub has merged them', async () => {
  const cluster = await sharedCluster();
  const namespace = await cluster.createNamespace();
  const rules = [{ apiGroups: ['', 'events.k8s.io'], resources: ['events'], verbs: ['create', 'patch'] }];
  const token = await cluster.serviceAccountToken(namespace, 'writer', rules);
  const edge = await useEdge(cluster, { args: ['--event-interval=10ms', '--log-level=debug'] });
  await cluster.request('POST', '/api/v1/nodes', { metadata: { name: edge.name } });
  onTestFinished(async () => void (await cluster.request('DELETE', `/api/v1/nodes/${edge.name}`)));
  const writer = edge.client({ token });

  const apis = [
    { path: coreEvents(namespace), make: coreEvent, text: 'message', patch: { count: 3, lastTimestamp: LATER } },
    { path: newEvents(namespace), make: newEvent, text: 'note', patch: { series: SERIES } },
    // events.k8s.io/v1 came with Kubernetes 1.19.
  ].slice(0, Number(cluster.version.split('.')[1]) < 19 ? 1 : 2);
  /** The API server's own encoding of an Event. */
  async function encoded(path, event, type) {
    const headers = { 'content-type': 'application/json', accept: type };
    const reply = await cluster.pool.request({
      method: 'POST',
      path: `${path}?dryRun=All`,
      headers,
      body: JSON.stringify(event),
    });
    return buffer(reply.body);
  }
  const cases = [];
  for (const [at, api] of apis.entries()) {
    for (const [name, type] of Object.entries({ [`json-${at}`]: 'application/json', [`protobuf-${at}`]: PROTOBUF })) {
      const event = api.make(name, {}, namespace);
      cases.push({
        ...api,
        name,
        event,
        body: await encoded(api.path, event, type),
        headers: { 'content-type': type },
      });
    }
  }
  // The server has these already, with a lower count.
  for (const { path, event } of cases.filter(({ name }) => name.startsWith('json'))) {
    expect((await writer.post(path, event)).status).toBe(201);
  }
  // The hub asks about a writer's right in the background, once for each API.
  await edge.hub.reviewed(token);
  await writer.get('/version');
  await edge.hub.logged({ msg: 'checked a right to write Events' }, 2);
  await edge.offline();
  for (const { path, body, headers } of cases) expect((await writer.post(path, body, { headers })).status).toBe(202);
  for (const { path, name, patch } of cases)
    expect((await writer.patch(`${path}/${name}`, patch, STRATEGIC)).status).toBe(202);
  const invalid = coreEvent('invalid', { involvedObject: { namespace: 'other' } }, namespace);
  expect((await edge.node.post(coreEvents(namespace), invalid)).status).toBe(202);

  await edge.online();
  await reportAsKubelet(edge.node, edge.name);
  const fates = { delivered: cases.length, refused: 1 };
  await eventually(async () => expect((await edge.hub.status()).events).toMatchObject({ pending: 0, fates }));
  for (const { path, name, event, text, patch } of cases) {
    const times = event.eventTime ? { eventTime: event.eventTime } : { firstTimestamp: LONG_AGO };
    expect(await cluster.request('GET', `${path}/${name}`)).toMatchObject({ ...times, ...patch, [text]: event[text] });
  }
  await eventually(async () => {
    expect(await cluster.kubectl(['describe', 'node', edge.name])).toMatch(
      /OutageEnded .* holdfast.* 0 waiting, 1 dropped/,
    );
  });
});
