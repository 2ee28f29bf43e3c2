import { expect, test } from 'vitest';
import { KUBE_PROXY } from '../../fast/hub/harness.js';
import { ACCEPT, encodeProtobuf, PROTOBUF } from '../../support/client.js';
import { service } from '../../support/fake/objects.js';
import { services } from '../../support/requests.js';
import { useRig } from '../../support/use-rig.js';

test('a pod that leaves filtered lists unread fills only its own share of the memory for them', async () => {
  const rig = await useRig({
    args: ['--pod-address=127.0.0.2', '--shared-resources=', '--cache-size=1Mi', '--read-timeout=5m'],
  });
  const padded = (at) => service(`s${at}`, { metadata: { annotations: { pad: 'x'.repeat(1_000_000) } } });
  const items = [rig.api.get('services', 'kubernetes'), ...Array.from({ length: 40 }, (_, at) => padded(at))];
  const list = encodeProtobuf({ apiVersion: 'v1', kind: 'ServiceList', metadata: { resourceVersion: '5' }, items });
  rig.api.intercept(services('default'), (exchange) => exchange.sendBytes(200, list, { 'content-type': PROTOBUF }));
  const [greedy, other] = ['greedy', 'other'].map((name) => rig.asPod(name, KUBE_PROXY));
  // Until its token has been reviewed, a pod shares the quota of all unknown callers.
  await greedy.get('/version');
  const statuses = [];
  for (let at = 0; at < 7; at++)
    statuses.push((await greedy.open(services('default'), { accept: ACCEPT.protobuf })).status);
  expect(statuses).toEqual([200, 200, 200, 200, 200, 200, 503]);
  for (const client of [rig.node, other]) {
    expect((await client.open(services('default'), { accept: ACCEPT.protobuf })).status).toBe(200);
  }
}, 120_000);
