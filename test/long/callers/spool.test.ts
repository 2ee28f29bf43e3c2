import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { KUBE_PROXY } from '../../fast/hub/harness.js';
import { ACCEPT, encodeProtobuf, PROTOBUF } from '../../support/client.js';
import { service } from '../../support/fake/objects.js';
import { services } from '../../support/requests.js';
import { useRig } from '../../support/use-rig.js';

const AS_PROTOBUF = { accept: ACCEPT.protobuf };

test('a filtered protobuf list may be larger than the memory for it, unless it cannot be deflated', async () => {
  const rig = await useRig({
    args: [
      '--pod-address=127.0.0.2',
      '--shared-resources=',
      '--cache-size=1Mi',
      '--read-timeout=5m',
      '--min-probe-timeout=1m',
    ],
  });
  const offer = (namespace, pad) => {
    const padded = (at) => service(`s${at}`, { metadata: { annotations: { pad: pad(1_000_000) } } });
    const items = [rig.api.get('services', 'kubernetes'), ...Array.from({ length: 30 }, (_, at) => padded(at))];
    const list = encodeProtobuf({ apiVersion: 'v1', kind: 'ServiceList', metadata: { resourceVersion: '5' }, items });
    rig.api.intercept(services(namespace), (exchange) => exchange.sendBytes(200, list, { 'content-type': PROTOBUF }));
    return items.map(({ metadata }) => metadata.annotations?.pad?.length);
  };
  const lengths = offer('plain', (length) => 'x'.repeat(length));
  offer('noisy', (length) => randomBytes(length).toString('base64').slice(0, length));
  const pod = rig.asPod('proxy', KUBE_PROXY);

  for (const reply of await Promise.all([1, 2, 3].map(() => pod.get(services('plain'), AS_PROTOBUF)))) {
    expect(reply.object.items.map(({ metadata }) => metadata.annotations?.pad?.length)).toEqual(lengths);
    expect(reply.object.items[0].spec.clusterIP).toBeDefined();
  }
  const refused = await pod.get(services('noisy'), AS_PROTOBUF);
  expect(refused.object).toMatchObject({ code: 503, message: expect.stringContaining('--pod-memory') });
  expect((await rig.node.get(services('noisy'), AS_PROTOBUF)).names).toHaveLength(31);
}, 120_000);
