import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { follow, named, obstacles, startKubelet, tokenRequest } from '../fast/admin/operator.js';
import { ACCEPT } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import type { Json } from '../support/fake/objects.js';
import { reservePort } from '../support/ports.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { Daemon, run } from '../support/real/processes.js';
import { program } from '../support/real/programs.js';
import { promtool } from '../support/real/promtool.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';

const inRepository = (path: string) => join(import.meta.dirname, '../..', path);
const ALERTS = inRepository('deploy/monitoring/alerts.yaml');
const rules = parse(await readFile(ALERTS, 'utf8')).groups[0].rules;
const manual = await readFile(inRepository('docs/monitoring.md'), 'utf8');
const documented = (pattern: string) =>
  Array.from(manual.matchAll(new RegExp(`^\\| \`(${pattern})\``, 'gm')), ([, name]) => name);

let dir: string;
beforeAll(async () => {
  dir = await mkdtemp(join(tmpdir(), 'holdfast-monitoring-'));
  return () => rm(dir, { recursive: true, force: true });
});

test("the verdict reads a real server's protobuf, and the Node condition follows it", async () => {
  const cluster = await sharedCluster();
  const edge = await useEdge(cluster, { args: ['--verdict-interval=200ms'] });
  const { hub, name } = edge;
  const kubelet = edge.node.with({ headers: { accept: ACCEPT.protobuf } });
  const namespace = await cluster.createNamespace();
  const create = (resource: string, name: string, fields: object, under = `/api/v1/namespaces/${namespace}`) =>
    cluster.request<Json>('POST', `${under}/${resource}`, { metadata: { name }, ...fields });
  const is = (...expected: string[]) => eventually(async () => expect(await obstacles(hub)).toEqual(expected));
  const conditions = async () => (await cluster.request<Json>('GET', `/api/v1/nodes/${name}`)).status.conditions;
  const conditionIs = (status: string, reason: string) =>
    eventually(async () => {
      const own = (await conditions()).find(({ type }) => type === 'OfflineBootReady');
      expect(own).toMatchObject({ status, reason });
      return own;
    });
  const register = () =>
    create('nodes', name, { status: { conditions: [{ type: 'Ready', status: 'True' }] } }, '/api/v1');
  await register();
  // The hub fills the Service list by itself. After that, a restart alone writes nothing.
  await eventually(async () => !(await conditionIs('False', 'KubeletNotUsingHub')).message.includes('Service'));
  const settled = await cluster.request('GET', `/api/v1/nodes/${name}`);
  await hub.stop();
  await hub.start();
  await sleep(1500);
  expect(await cluster.request('GET', `/api/v1/nodes/${name}`)).toEqual(settled);

  const storage = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
  const volumes = { disk: { hostPath: { path: '/data' } }, cloud: { csi: { driver: 'a.example', volumeHandle: 'h' } } };
  for (const [claim, source] of Object.entries(volumes)) {
    const spec = { ...storage, capacity: { storage: '1Gi' }, claimRef: { namespace, name: claim }, ...source };
    await create('persistentvolumes', `${namespace}-${claim}`, { spec }, '/api/v1');
    await create('persistentvolumeclaims', claim, { spec: { ...storage, volumeName: `${namespace}-${claim}` } });
  }
  const runtime = await create('runtimeclasses', uniqueName('runtime'), { handler: 'runc' }, '/apis/node.k8s.io/v1');
  await create('serviceaccounts', 'web', {});
  await create('secrets', 'password', { stringData: { a: '1', b: '2', c: '3' } });
  await create('configmaps', 'settings', { data: { a: '1', b: '2' }, binaryData: { c: 'eA==' } });
  const items = (key: string) => [{ key, path: uniqueName(key) }];
  const env = [
    { name: 'A', valueFrom: { secretKeyRef: { name: 'password', key: 'a' } } },
    { name: 'B', valueFrom: { configMapKeyRef: { name: 'settings', key: 'a' } } },
    { name: 'C', valueFrom: { secretKeyRef: { name: 'password', key: 'none', optional: true } } },
  ];
  const sources = [
    { serviceAccountToken: { path: 'token' } },
    { secret: { name: 'password', items: items('c') } },
    { configMap: { name: 'settings', items: items('c') } },
  ];
  const podWith = (spec: object) => ({
    spec: { nodeName: name, containers: [{ name: 'main', image: 'a:1' }], ...spec },
  });
  const web = await create(
    'pods',
    'web',
    podWith({
      ...{ serviceAccountName: 'web', runtimeClassName: runtime.metadata.name },
      initContainers: [{ name: 'init', image: 'a:1', env }],
      volumes: [
        { name: 'a', secret: { secretName: 'password', items: items('b') } },
        { name: 'b', configMap: { name: 'settings', items: items('b') } },
        { name: 'c', projected: { sources } },
        { name: 'd', persistentVolumeClaim: { claimName: 'disk' } },
      ],
    }),
  );
  await startKubelet(kubelet, name);
  const needs = [
    'ConfigMap settings',
    'Secret password',
    'its token for service account web',
    `RuntimeClass ${runtime.metadata.name}`,
    'PersistentVolumeClaim disk',
  ];
  await is(...needs.map((what) => `NotCached ${namespace}/web: ${what} is not in the cache`));
  expect((await conditionIs('False', 'NotCached')).message).not.toMatch(/web|password/);

  // The node's rights follow its pods a moment later.
  const read = (path: string) => eventually(async () => (await kubelet.get(path)).status === 200);
  const readClaim = async (claim: string) => {
    await read(`/api/v1/namespaces/${namespace}/persistentvolumeclaims/${claim}`);
    await read(`/api/v1/persistentvolumes/${namespace}-${claim}`);
  };
  await readClaim('disk');
  await read('/apis/node.k8s.io/v1/runtimeclasses');
  await follow(kubelet, named('secrets', 'password', namespace));
  await follow(kubelet, named('configmaps', 'settings', namespace));
  await tokenRequest(kubelet, web);
  await is();
  await conditionIs('True', 'CacheComplete');
  expect((await conditions()).map(({ type }) => type).sort()).toEqual(['OfflineBootReady', 'Ready']);

  // A Node that is made anew gets it again.
  await follow(kubelet, `/api/v1/nodes?fieldSelector=metadata.name%3D${name}`);
  await cluster.request('DELETE', `/api/v1/nodes/${name}`);
  await register();
  await conditionIs('True', 'CacheComplete');

  // So does one from which it was removed.
  const removal = JSON.stringify({ status: { conditions: [{ type: 'OfflineBootReady', $patch: 'delete' }] } });
  const patched = await cluster.kubectl(['patch', 'node', name, '--subresource=status', '-p', removal, '-o', 'json']);
  expect(JSON.parse(patched).status.conditions.map(({ type }) => type)).toEqual(['Ready']);
  await conditionIs('True', 'CacheComplete');

  const nfs = { name: 'b', nfs: { server: 'nfs.example', path: '/' } };
  await create('pods', 'db', podWith({ volumes: [{ name: 'a', persistentVolumeClaim: { claimName: 'cloud' } }, nfs] }));
  await readClaim('cloud');
  await is(
    `ExternalVolume ${namespace}/db: PersistentVolume ${namespace}-cloud depends on CSI driver a.example`,
    `ExternalVolume ${namespace}/db: a volume of type nfs is not on this node`,
  );
  // With no kubelet to confirm it, the pod stays terminating.
  await cluster.request('DELETE', `/api/v1/namespaces/${namespace}/pods/db`);
  await is();

  await cluster.request('PATCH', `/api/v1/namespaces/${namespace}/secrets/password`, { data: null });
  await cluster.request('PATCH', `/api/v1/namespaces/${namespace}/configmaps/settings`, {
    data: null,
    binaryData: null,
  });
  const lost = ['ConfigMap settings', 'Secret password'].flatMap((what) =>
    ['b', 'c', 'a'].map((key) => `key ${key} of ${what}`),
  );
  await is(...lost.map((what) => `NotInCluster ${namespace}/web: ${what} does not exist`));
});

test('promtool passes the metrics, and every alert and dashboard query finds them in a real Prometheus', async () => {
  const tunnelEnd = createServer((socket) => socket.destroy());
  await once(tunnelEnd.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void tunnelEnd.close());
  const edge = await useEdge(await sharedCluster(), {
    args: ['--tunnel-server', `127.0.0.1:${(tunnelEnd.address() as AddressInfo).port}`],
  });
  const { hub } = edge;
  const scrape = { job_name: 'holdfast', static_configs: [{ targets: [`127.0.0.1:${hub.adminPort}`] }] };
  const global = { scrape_interval: '1s', evaluation_interval: '1s' };
  await writeFile(join(dir, 'prometheus.yaml'), stringify({ global, rule_files: [ALERTS], scrape_configs: [scrape] }));
  const port = await reservePort();
  const api = async (path: string): Promise<Json> => {
    const reply: Json = await (await fetch(`http://127.0.0.1:${port}/api/v1/${path}`)).json();
    if (reply.status !== 'success') throw new Error(`${path}: ${reply.error}`);
    return reply.data;
  };
  const flags = [
    `--config.file=${dir}/prometheus.yaml`,
    `--storage.tsdb.path=${dir}/data`,
    `--web.listen-address=127.0.0.1:${port}`,
  ];
  const prometheus = new Daemon([await program('prometheus'), ...flags], join(dir, 'prometheus.log'), () =>
    api('rules'),
  );
  onTestFinished(() => prometheus.stop());
  await prometheus.start();
  const query = async (text: string) => (await api(`query?${new URLSearchParams({ query: text })}`)).result;

  await startKubelet(edge.node, edge.name);
  const metrics = await (await hub.admin('/metrics')).text();
  await run(await promtool(), ['check', 'metrics'], { input: metrics });
  expect(Array.from(metrics.matchAll(/^# TYPE (\S+)/gm), ([, name]) => name)).toEqual(
    documented('(?:holdfast|process)_\\w+'),
  );

  const { panels } = JSON.parse(await readFile(inRepository('deploy/monitoring/dashboard.json'), 'utf8'));
  const panelQueries = panels.flatMap(({ targets }) =>
    targets.map(({ expr }) => expr.replaceAll('$instance', '.*').replaceAll('$__rate_interval', '1m')),
  );
  // A rule with a misspelt name or label would just never fire.
  const selectors = rules.flatMap(({ expr }) => expr.match(/\b(?:holdfast_\w+|process_\w+|up)(?:\{[^}]*\})?/g));
  for (const text of [...panelQueries, ...selectors]) {
    await eventually(async () => (await query(text)).length > 0, { what: `a result for ${text}` });
  }

  const alerts = async () => (await query('ALERTS')).map(({ metric }) => metric.alertname);
  const raised = (...names: string[]) =>
    eventually(async () => expect(await alerts()).toEqual(expect.arrayContaining(names)), { intervalMs: 250 });
  await raised('HoldfastWouldNotBootOffline', 'HoldfastTunnelDown');
  expect(await alerts()).not.toContain('HoldfastOffline');
  await edge.offline();
  expect((await edge.node.get('/api/v1/configmaps')).status).toBe(503);
  await raised('HoldfastOffline', 'HoldfastCacheMissesOffline');
  const [group] = (await api('rules')).groups;
  expect(group.rules.map(({ name, health }) => `${name} ${health}`)).toEqual(
    documented('Holdfast\\w+').map((name) => `${name} ok`),
  );
});

test('each alert fires on its trouble, and not on a healthy hub', async () => {
  const misses = 'holdfast_requests_total{source="hub",verb="list",result="server_error",';
  // Series, with their healthy and their troubled values over two hours.
  const cases = {
    HoldfastDown: [['up{', '1x120', '0x120']],
    HoldfastWouldNotBootOffline: [
      ['holdfast_offline_boot_findings{level="no",reason="NotCached",', '0x110 1x10', '1x120'],
    ],
    HoldfastDegraded: [['holdfast_degraded{', '0x120', '1x120']],
    HoldfastOffline: [['holdfast_online{', '1x110 0x10', '0x120']],
    HoldfastCertificateExpiring: [['holdfast_certificate_expiry_timestamp_seconds{', '2700000x120', '2500000x120']],
    HoldfastCacheDamaged: [
      ['holdfast_cache_damage_total{', '1x120', '1x120'],
      ['process_start_time_seconds{', '0x120', '7000x120'],
    ],
    HoldfastCacheMissesOffline: [
      [misses, '0+1x120', '0+1x120'],
      ['holdfast_online{', '1x120', '0x120'],
    ],
    HoldfastPodsNotRunning: [['holdfast_pods_not_running{', '0x110 1x9', '1x120']],
    HoldfastFilterDegraded: [['holdfast_filter_state{state="degraded",', '0x120', '1x120']],
    HoldfastTunnelDown: [
      ['holdfast_tunnel_up{server="a",', '0x120', '0x120'],
      ['holdfast_online{', '0x120', '1x120'],
    ],
    HoldfastOutboxStuck: [
      ['holdfast_outbox_pending_writes{', '1x120', '1x120'],
      ['holdfast_online{', '0x120', '1x120'],
    ],
  };
  const tests = rules.map(({ alert }) => ({
    interval: '1m',
    input_series: cases[alert].flatMap(([series, ...values]) =>
      ['healthy', 'troubled'].map((instance, at) => ({
        series: `${series}job="holdfast",instance="${instance}"}`,
        values: values[at],
      })),
    ),
    promql_expr_test: [
      {
        expr: `count by (alertname, instance) (ALERTS{alertname="${alert}",alertstate="firing"})`,
        eval_time: '120m',
        exp_samples: [{ labels: `{alertname="${alert}",instance="troubled"}`, value: 1 }],
      },
    ],
  }));
  await writeFile(join(dir, 'cases.yaml'), stringify({ rule_files: [ALERTS], tests }));
  expect(await run(await promtool(), ['test', 'rules', join(dir, 'cases.yaml')])).toContain('SUCCESS');
});
