import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { REASONS } from '../../../src/node/verdict/findings.js';
import {
  follow,
  metricsOf,
  named,
  obstacles,
  startKubelet,
  status,
  tokenRequest,
  verdictOf,
} from '../../fast/admin/operator.js';
import { ACCEPT } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { configMap, node, pod, secret, service } from '../../support/fake/objects.js';
import { runHoldfast } from '../../support/hub.js';
import { writeKubeconfig } from '../../support/pki.js';
import { useRig } from '../../support/use-rig.js';

// Each test runs several commands, which on a busy machine take seconds apiece.
vi.setConfig({ testTimeout: 180_000 });

const DAY_MS = 24 * 3_600_000;
const withNode = ({ api }) => api.put(node('n1'));

test('the verdict says yes only once every read of a boot would be answered', async () => {
  const volumes = [
    { name: 'a', secret: { secretName: 'password', items: [{ key: 'main', path: 'main' }] } },
    { name: 'b', configMap: { name: 'extras', optional: true } },
    { name: 'c', projected: { sources: [{ serviceAccountToken: { audience: 'vault' } }] } },
  ];
  const rig = await useRig({ args: ['--enable-resource-filter=false'], prepare: withNode });
  const { api, hub } = rig;
  const kubelet = rig.node.with({ headers: { accept: ACCEPT.json } });
  const is = async (expected: string[]) => {
    // First the admin port, which reuses a result until the cache changes.
    const reasons = [...new Set(expected.map((text) => text.split(' ')[0])), 'NoLocalDns'];
    await eventually(async () => {
      const { findings } = (await hub.status()).verdict;
      expect([...new Set([...findings.map(({ reason }) => reason), 'NoLocalDns'])]).toEqual(reasons);
    });
    await eventually(async () => expect(await obstacles(hub)).toEqual(expected));
  };
  const web = api.put(pod('web', { spec: { volumes, imagePullSecrets: [{ name: 'registry' }] } }));
  api.put(pod('done', { spec: { volumes }, status: { phase: 'Succeeded' } }));
  api.put(pod('static', { metadata: { annotations: { 'kubernetes.io/config.mirror': 'x' } }, spec: { volumes } }));
  api.put(secret('password', { data: { main: 'aHVudGVyMg==' } }));
  await is(['NodeNotCached', 'PodsNotCached', 'ServicesNotCached', 'KubeletNotSeen']);

  await startKubelet(kubelet);
  // None of these would answer kubelet: another identity, another encoding, and another audience.
  await rig.asPod('other').get(named('secrets', 'password'));
  await kubelet.get(named('configmaps', 'extras'), { accept: ACCEPT.protobuf });
  await tokenRequest(kubelet, web);
  await is([
    'NotCached default/web: ConfigMap extras is not in the cache',
    'NotCached default/web: Secret password is not in the cache',
    'NotCached default/web: its token for service account default and audience vault is not in the cache',
  ]);
  const no = await status(hub);
  expect(no.code).toBe(2);
  expect(no.stdout).toMatch(/^Would n1 come back if it rebooted offline now\? NO \(3 pods checked\)\n/);
  expect(no.stdout).toMatch(/no +NotCached +default\/web +Secret password is not in the cache/);

  // The admin port gives the reasons, and no names.
  for (const path of ['/v1/status', '/metrics']) {
    expect(await (await hub.admin(path)).text()).not.toMatch(/web|password|extras|vault/);
  }
  expect(await metricsOf(hub)).toMatchObject({
    'holdfast_offline_boot_verdict{answer="no"}': 1,
    'holdfast_offline_boot_verdict{answer="yes"}': 0,
    'holdfast_offline_boot_findings{reason="NotCached",level="no"}': 3,
  });

  await follow(kubelet, named('secrets', 'password'));
  await kubelet.get(named('configmaps', 'extras'));
  await is(['NotCached default/web: its token for service account default and audience vault is not in the cache']);
  await tokenRequest(kubelet, web, ['vault']);
  await is([]);
  api.patch('secrets', 'password', { data: { main: null, other: 'eA==' } });
  await is(['NotInCluster default/web: key main of Secret password does not exist']);
  api.remove('secrets', 'password');
  await is(['NotInCluster default/web: Secret password does not exist']);
  api.put(secret('password', { data: { main: 'aHVudGVyMg==' } }));
  await is([]);

  await rig.offline();
  await rig.reboot();
  await startKubelet(kubelet);
  const yes = await status(hub, '-o', 'json');
  expect([yes.code, JSON.parse(yes.stdout).verdict.answer]).toEqual([0, 'yes']);
  const replies = [await kubelet.get(named('secrets', 'password')), await kubelet.get(named('configmaps', 'extras'))];
  expect([...replies, await tokenRequest(kubelet, web, ['vault'])].map((one) => one.status)).toEqual([200, 200, 201]);
  const { stdout } = await status(hub);
  expect(stdout).toMatch(/API server +https:\S+ +down +20\S+Z \(\d+s\) +\S/);
  expect(stdout).toMatch(/Cache age: +the pod list was confirmed \d+s ago/);
  expect(stdout).toMatch(/Outbox: +0 writes waiting; 0 delivered, 0 refused/);
  expect(stdout).toMatch(/masterservice +off +0 +--enable-resource-filter is false/);
});

test('the verdict weighs image pulls, volumes, DNS, certificates and kubelet itself', async () => {
  const rig = await useRig({ args: ['--verdict-interval=250ms', '--node-condition=false'], prepare: withNode });
  const { api, hub } = rig;
  const kubelet = rig.node.with({ headers: { accept: ACCEPT.json } });
  const podWatch = await startKubelet(kubelet);
  const is = (answer: string, ...reasons: string[]) =>
    eventually(async () => {
      const verdict = await verdictOf(hub);
      expect([verdict.answer, ...verdict.findings.map(({ reason }) => reason)]).toEqual([answer, ...reasons]);
    });
  await is('yes', 'NoLocalDns');
  api.put(pod('kube-system/edge-dns', { metadata: { labels: { 'app.kubernetes.io/name': 'edge-dns' } } }));
  await is('yes');
  api.remove('pods', 'kube-system/edge-dns');
  await is('yes', 'NoLocalDns');
  api.put(service('kube-system/kube-dns', { spec: { selector: { app: 'dns' } } }));
  api.put(pod('kube-system/dns', { metadata: { labels: { app: 'dns' } } }));
  await is('yes');

  const always = [{ name: 'x\u001b[2J\n\u009b\u202e', imagePullPolicy: 'Always' }];
  api.put(pod('debugged', { spec: { ephemeralContainers: always } }));
  api.put(pod('fresh', { spec: { containers: always } }));
  await is('no', 'ImagePullAlways');
  const [text, json] = [await status(hub), await status(hub, '-o', 'json')];
  expect(text.stdout).toContain('container x\\u001b[2J\\u000a\\u009b\\u202e has imagePullPolicy: Always');
  expect(JSON.parse(json.stdout).verdict.findings[0].message).toContain(always[0].name);
  expect((text.stdout + json.stdout).replaceAll('\n', '')).toMatch(/^[ -~]+$/);
  api.remove('pods', 'fresh');

  api.put(configMap('got'));
  await kubelet.get('/api/v1/namespaces/default/configmaps/got');
  api.put(pod('getter', { spec: { volumes: [{ name: 'a', configMap: { name: 'got' } }] } }));
  await is('unknown', 'CheckFailed');
  api.remove('pods', 'getter');
  api.put(pod('nfs', { spec: { volumes: [{ name: 'a', nfs: { server: 'example.com' } }] } }));
  await is('unknown', 'ExternalVolume');
  const open = await runHoldfast(['status', '--root-dir', rig.dir, '--serve-port', `${hub.adminPort}`]);
  expect([open.code, open.stdout.includes('ExternalVolume'), open.stdout.includes('default/nfs')]).toEqual([
    3,
    true,
    false,
  ]);
  expect(open.stderr).toContain('run it as root');
  api.remove('pods', 'nfs');
  await is('yes');

  // The same credential in other hands is not kubelet.
  await follow(
    kubelet.with({ headers: { 'user-agent': 'kubectl/v1.34.3' } }),
    '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1',
  );
  podWatch.close();
  await is('no', 'KubeletNotUsingHub');
  await startKubelet(kubelet);
  await is('yes');

  const certify = async (days: number) => {
    const validity = { notBefore: new Date(Date.now() - 9 * DAY_MS), notAfter: new Date(Date.now() + days * DAY_MS) };
    await writeKubeconfig(rig.kubeconfig, {
      server: rig.link.url,
      ca: api.ca.cert,
      ...(await api.ca.node('n1', validity)),
    });
  };
  await certify(29);
  await is('yes', 'CertificateExpiring');
  await certify(-1);
  await eventually(async () => expect(await obstacles(hub)).toContain('CertificateExpired'));
  expect(api.requests((request) => request.verb === 'patch')).toEqual([]);

  await hub.stop();
  const stopped = await status(hub);
  expect([stopped.code, stopped.stdout]).toEqual([1, '']);
  expect(stopped.stderr).toMatch(/^holdfast: no hub answers in .*\n$/);
});

test('the manual explains every reason', async () => {
  const manual = await readFile(join(import.meta.dirname, '../../../docs/monitoring.md'), 'utf8');
  const rows = Array.from(manual.matchAll(/^\| `(\w+)` +\| (no|unknown|warning) +\|/gm), ([, reason, level]) => [
    reason,
    level,
  ]);
  expect(rows).toEqual(Object.entries(REASONS).map(([reason, [level]]) => [reason, level]));
});
