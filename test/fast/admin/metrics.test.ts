import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { configMap, node } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import { filesIn } from '../disk/scratch.js';
import { metricsOf, startKubelet } from './operator.js';

test('metrics count what happened under bounded labels, and a steady node writes and sends nothing', async () => {
  const rig = await useRig({ args: ['--verdict-interval=100ms'], prepare: ({ api }) => api.put(node('n1')) });
  const { api, hub, node: kubelet } = rig;
  api.put(configMap('a'));
  await startKubelet(kubelet);
  const condition = () => api.get('nodes', 'n1').status.conditions.find(({ type }) => type === 'OfflineBootReady');
  await eventually(() => expect(condition()).toMatchObject({ status: 'True', reason: 'CacheComplete' }));

  const activity = async () => [
    api.requests((request) => request.resource === 'nodes').length,
    [...(await filesIn(join(hub.rootDir, 'store'))).values()].map((bytes) => bytes.length),
  ];
  // The writes of the start take as long as the machine does. After them, a dozen verdicts must pass with none.
  await eventually(async () => {
    const steady = await activity();
    await metricsOf(hub);
    await sleep(1500);
    expect(await activity()).toEqual(steady);
  });

  const path = '/api/v1/namespaces/default/configmaps';
  await kubelet.get(`${path}/missing`);
  const before = await metricsOf(hub);
  for (let at = 0; at < 20; at++)
    await kubelet.get(`/apis/group${at}/v1/kind${at}s/x`, { headers: { 'user-agent': `client${at}` } });
  await kubelet.get(`${path}/a`);
  await rig.offline();
  const cached = await kubelet.get(`${path}/a`);
  await kubelet.get(path);
  const after = await metricsOf(hub);
  const grew = (series: string) => after[series] - (before[series] ?? 0);

  expect(
    Object.keys(after).filter(
      (series) => !(series in before) && !/verb="discovery"|reason="link-(down|lost)"/.test(series),
    ),
  ).toEqual([]);
  expect(grew('holdfast_requests_total{source="upstream",verb="get",result="client_error"}')).toBe(20);
  expect(grew('holdfast_requests_total{source="cache",verb="get",result="success"}')).toBe(1);
  expect(grew('holdfast_requests_total{source="hub",verb="list",result="server_error"}')).toBe(1);
  expect(grew('holdfast_request_duration_seconds_count{source="upstream"}')).toBe(21);
  expect(grew('holdfast_request_duration_seconds_bucket{le="+Inf",source="upstream"}')).toBe(21);
  expect(grew('holdfast_link_saved_bytes_total')).toBe(Number(cached.headers['content-length']));
  expect(grew(`holdfast_link_bytes_total{server="${rig.link.url}",direction="received"}`)).toBeGreaterThan(1000);
  expect([before.holdfast_online, after.holdfast_online]).toEqual([1, 0]);
});
