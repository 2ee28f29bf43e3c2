import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { REASONS } from '../../../src/proxy/reasons.js';
import { ACCEPT } from '../../support/client.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import { metricsOf } from '../admin/operator.js';
import { configMaps, PODS } from './harness.js';

test('a 503, the log and a metric all name the reason why nothing could answer', async () => {
  const rig = await useRig({ args: ['--cache-size=1Mi'] });
  const { api, hub, node } = rig;
  const app = rig.asPod('app');
  for (const name of ['json/a', 'forbidden/a', 'deleted/a']) api.put(configMap(name));
  api.put(configMap('large/a', { data: { k: 'x'.repeat(300_000) } }));
  for (const namespace of ['json', 'forbidden', 'deleted', 'large']) await app.get(configMaps(namespace));
  await app.delete(`${configMaps('deleted')}/a`);
  api.intercept('/forbidden/', (exchange) => exchange.fail(403));
  await app.get(configMaps('forbidden'));
  api.put(pod('a'));
  await node.get(`${PODS}&unheardOf=1`);
  await rig.offline();

  const asked = {
    'never-seen': () => app.get(configMaps('unknown')),
    'other-encoding': () => app.get(configMaps('json'), { accept: 'application/vnd.kubernetes.protobuf' }),
    'too-old': () => app.get(`${configMaps('json')}?resourceVersion=999999`),
    forbidden: () => app.get(configMaps('forbidden')),
    deleted: () => app.get(`${configMaps('deleted')}/a`),
    evicted: () => app.get(configMaps('large')),
    'behind-kubelet': () => node.get(PODS, { accept: ACCEPT.protobuf }),
    'not-understood': () => app.get(`${configMaps('json')}?unheardOf=1`),
    impersonated: () => node.get(PODS, { headers: { 'impersonate-user': 'other' } }),
    'never-stored': () => app.get('/api/v1/events'),
    'unknown-caller': () => rig.client({ headers: { authorization: 'Basic eA==' } }).get(configMaps('json')),
    'needs-server': () => app.delete(`${configMaps('json')}/a`),
    'no-right': () => app.patch('/api/v1/nodes/n1', {}),
  };
  for (const [reason, ask] of Object.entries(asked)) {
    const backend = ['needs-server', 'no-right'].includes(reason) ? 'outbox' : 'cache';
    const count = async () =>
      (await metricsOf(hub))[`holdfast_declined_requests_total{backend="${backend}",reason="${reason}"}`] ?? 0;
    const before = await count();
    for (const { status, object } of [await ask(), await ask()]) {
      expect([status, object.message.split(', and ').slice(1).join(', and ')]).toEqual([
        503,
        `${REASONS[reason]} (${reason})`,
      ]);
    }
    expect(await count(), reason).toBe(before + 2);
    const lines = hub.logs.filter((line) => line.msg === 'could not answer a request' && line.verb !== 'discovery');
    expect(
      lines.filter(({ declined }) => declined[backend] === reason),
      reason,
    ).toHaveLength(1);
  }
});

test('the manual explains every reason', async () => {
  const manual = await readFile(join(import.meta.dirname, '../../../docs/troubleshooting.md'), 'utf8');
  const tables = manual.match(/^\| Reason .*\n(?:\|.*\n)+/gm).join('');
  const rows = Array.from(tables.matchAll(/^\| `([a-z-]+)` +\|/gm), ([, reason]) => reason);
  expect(rows.sort()).toEqual(Object.keys(REASONS).sort());
});
