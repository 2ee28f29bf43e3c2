import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, beforeEach, expect, test } from 'vitest';
import { readInstaller } from '../../src/fleet/turns.js';
import { eventually } from '../support/eventually.js';
import type { Json } from '../support/fake/objects.js';
import { imageDebs } from '../support/lab/image-debs.js';
import { CLOUD_ADDRESS, CLUSTER_DNS, EDGE_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { issueCertificate } from '../support/real/authority.js';
import { writeKeyPair } from '../support/real/control-plane.js';
import { run } from '../support/real/processes.js';
import { program } from '../support/real/programs.js';
import { KubeadmNode } from './install-paths/kubeadm-node.js';

// The chart, and the image as `npm run image` builds it. The one node is both an edge node and a control-plane node.
// Each test takes it as the last one left it.

const lab = useLab({ hub: false, egressSelector: true, kubeletConfig: { clusterDNS: ['10.96.0.10'] } });
const inRepository = (path: string) => join(import.meta.dirname, '../..', path);
const patiently = <T>(check: () => T) => eventually(check, { timeoutMs: 240_000, intervalMs: 1000 });
const SLOW = { timeoutMs: 400_000 };
const SETTINGS = `--set=HOLDFAST_TUNNEL_SERVER=${EDGE_ADDRESS}:10262,--set=HOLDFAST_VERDICT_INTERVAL=1s`;
let node: KubeadmNode;
let broken = false;

const inCloud = (...command: string[]) =>
  lab().cloud.run(['env', `KUBECONFIG=${lab().dir}/admin.conf`, `HOME=${lab().dir}`, ...command]);
const helm = async (values: string) => {
  const chart = ['holdfast', inRepository('deploy/chart'), '--namespace=kube-system', '--reset-then-reuse-values'];
  return inCloud(await program('helm'), 'upgrade', '--install', ...chart, `--set=${values}`);
};

/** Waits until the workload's one pod passes a check. The lab has no scheduler, so this also binds new pods. */
function podOf(name: string, check: (pod: Json) => unknown): Promise<Json> {
  return patiently(async () => {
    const { items } = await lab().get<Json>('pods', '--namespace=kube-system');
    for (const { metadata } of items.filter(({ spec }) => !spec.nodeName)) {
      const binding = {
        apiVersion: 'v1',
        kind: 'Binding',
        metadata: { name: metadata.name },
        target: { name: NODE_NAME },
      };
      await lab().kubectl(['create', '--namespace=kube-system', '--filename=-'], { input: JSON.stringify(binding) });
    }
    const pods = items.filter(({ metadata }) => metadata.labels['app.kubernetes.io/name'] === name);
    expect(pods).toHaveLength(1);
    expect(check(pods[0]), JSON.stringify(pods[0].status)).toBeTruthy();
    return pods[0];
  });
}

function failureOf({ status }: Json): string | undefined {
  const { state, lastState } = status.initContainerStatuses?.[0] ?? {};
  const end = state?.terminated ?? lastState?.terminated;
  return end?.exitCode ? (end.message ?? end.reason) : undefined;
}

const isRunning = ({ status }: Json) => status.phase === 'Running';
const logsOf = ({ metadata }: Json) => lab().containers.logs(metadata.name, 'kube-system');
const statusSaysYes = () => patiently(async () => expect(await node.shell('holdfast status')).toContain('now? YES'));

beforeAll(async () => {
  const { dir, edge, authority } = lab();
  // Most of the build's time would go on compression.
  const tarball = await run(inRepository('scripts/tarball.sh'), [dir], { ...SLOW, env: { GZIP: '-1' } });
  const image = await run(inRepository('scripts/image/build.sh'), [tarball.trim(), await imageDebs()], SLOW);
  await edge.run(['ctr', '--namespace=k8s.io', 'images', 'import', image.trim()]);
  await run('tar', ['-xzf', tarball.trim(), '-C', dir]);
  node = new KubeadmNode(lab());
  await node.prepare();
  // In place of kube-proxy, for the pods that start before there is a hub.
  await node.shell(`for chain in PREROUTING OUTPUT; do
    iptables --wait -t nat -A $chain -d 10.96.0.1 -p tcp -j DNAT --to-destination ${CLOUD_ADDRESS}:6443
  done`);

  await writeKeyPair(dir, 'tunnel', await issueCertificate(authority, { commonName: 'tunnel', hosts: [EDGE_ADDRESS] }));
  const pair = [`--cert=${dir}/tunnel.crt`, `--key=${dir}/tunnel.key`];
  await lab().kubectl(['create', 'secret', 'tls', 'holdfast-tunnel', '--namespace=kube-system', ...pair]);
  await symlink(`/proc/${edge.pid}/root/run/holdfast-cloud/egress.sock`, lab().cloud.egressSocket);
  await lab().apply(labPod('web', ['sh', '-c', 'echo started; exec httpd -f']));
});

beforeEach(({ skip, onTestFailed }) => {
  if (broken) skip('an earlier step failed');
  onTestFailed(() => {
    broken = true;
  });
});

test('helm and a label take a plain node to YES, with autonomy and the tunnel', async () => {
  const web = await lab().containers.waitUntilRunning('web');
  await helm(
    `installer.enabled=true,installer.args={${SETTINGS}},autonomy.replicas=1,tunnel.enabled=true,tunnel.edgeCIDRs={${EDGE_ADDRESS}/32}`,
  );
  // CoreDNS's own image cannot be had here, so a bare port will stand in for it. pods.test.ts runs its manifest.
  await lab().kubectl(['delete', 'daemonset/edge-dns', '--namespace=kube-system']);
  const labels = ['openyurt.io/is-edge-worker=true', 'node-role.kubernetes.io/control-plane='];
  await lab().kubectl(['label', 'node', NODE_NAME, ...labels]);
  await lab().kubectl(['annotate', 'node', NODE_NAME, 'node.openyurt.io/autonomy-duration=72h']);

  const waiting = await podOf('holdfast-installer', ({ metadata }) => metadata.annotations?.['holdfast/turn']);
  await patiently(async () => expect(await logsOf(waiting)).toContain('The edge DNS does not answer'));
  await node.shell(`ip address add ${CLUSTER_DNS} dev lo`);
  lab().edge.spawn(['busybox', 'httpd', '-f', '-h', '/run/operator', '-p', `${CLUSTER_DNS}:53`], 'ignore');

  const installer = await podOf('holdfast-installer', (pod) => isRunning(pod) || failureOf(pod));
  expect(failureOf(installer)).toBeUndefined();
  // The rollout tells templates apart by these.
  expect(readInstaller(Buffer.from(JSON.stringify(installer)))).toMatchObject({
    generation: 1,
    revision: expect.any(String),
  });
  await patiently(async () => {
    const listed = await inCloud(`PATH=${lab().dir}/holdfast/bin:/usr/bin:/bin`, await program('kubectl'), 'holdfast');
    expect(listed).toMatch(/^edge-1 +up +YES +CacheComplete +\d\S+ +\d+d +3d +\d+[sm] ago$/m);
  });
  expect(await lab().containers.running('web')).toEqual([web]);
  await patiently(async () =>
    expect((await lab().get<Json>('pod/web')).spec.tolerations[0].tolerationSeconds).toBe(259_200),
  );

  await lab().rejectCloudToNode();
  await patiently(async () => expect(await lab().kubectl(['logs', 'web'])).toBe('started\n'));
  expect((await lab().edge.hub.status()).tunnels).toMatchObject([{ state: 'up' }]);
  await lab().apply(labPod('later', ['sleep', '9999']));
  await lab().containers.waitUntilRunning('later');
  expect(await lab().containers.exec('later', ['cat', '/etc/resolv.conf'])).toContain(`nameserver ${CLUSTER_DNS}\n`);
});

test('at a boot with no link its pod comes back, and installs nothing even if its emptyDir is lost', async () => {
  const { metadata } = await podOf('holdfast-installer', (pod) => pod.metadata.annotations['holdfast/turn'] === 'done');
  const volumes = `/var/lib/kubelet/pods/${metadata.uid}/volumes`;
  const state = `${volumes}/kubernetes.io~empty-dir/state`;
  expect(await node.shell(`cat ${state}/log; rm ${state}/*`)).toContain('Move kubelet behind the hub');
  await patiently(() => node.shell(`grep done ${volumes}/kubernetes.io~downward-api/turn/given`));
  await statusSaysYes();
  await lab().dropLink();
  await node.reboot();
  await lab().containers.waitUntilRunning('web');
  // Only the pod's main container sleeps, and it starts once the init container has succeeded.
  await patiently(() => lab().edge.run(['pgrep', '--uid', '65532', '--exact', 'sleep']));
  expect(await node.shell(`ls ${state}`)).toBe('');
  await lab().restoreLink();
  await lab().waitUntilReported('web');
});

test('an upgrade that fails stops the rollout, and is not tried again', async () => {
  await helm(`installer.args={${SETTINGS},--set=HOLDFAST_CACHE_SIZE=lots},dns.enabled=false`);
  const failed = await podOf('holdfast-installer', (pod) => failureOf(pod)?.includes('delete this pod'));
  expect(failureOf(failed)).toContain('Give a size');
  expect(await node.shell('cat /etc/default/holdfast; ls -A /opt')).not.toMatch(/lots|installer/);
  const rollout = await podOf('holdfast-rollout', isRunning);
  await patiently(async () => expect(await logsOf(rollout)).toMatch(/"node":"edge-1".*the rollout has stopped/));
  await statusSaysYes();
});

test("the verdict stays YES while the installer's image is not on the node", async () => {
  const image = 'lab.invalid/holdfast:next';
  await lab().kubectl(['set', 'image', 'daemonset/holdfast-installer', '--namespace=kube-system', `*=${image}`]);
  // Once kubelet has reported on the pod, the hub has it.
  await podOf('holdfast-installer', ({ status }) => status.initContainerStatuses?.[0].image === image);
  await statusSaysYes();
});

test('dpkg upgrades the hub, and takes the node back out when the package is removed', async () => {
  const { dir } = lab();
  await inCloud(await program('helm'), 'uninstall', 'holdfast', '--namespace=kube-system');
  const web = await lab().containers.running('web');
  const name = `${dir}/holdfast-9.0.0-linux-${process.arch}`;
  // It borrows the first release's Node.js, which would take long to compress again.
  await node.shell(`tar -c --exclude=runtime -C ${dir} holdfast | tar -x
    sed -i 's|$root/runtime|${dir}/holdfast/runtime|' holdfast/bin/holdfast
    sed -i 's|"version": "[^"]*"|"version": "9.0.0"|' holdfast/package.json
    tar -czf ${name}.tar.gz holdfast`);
  await run(
    process.execPath,
    ['--import=tsx', inRepository('scripts/packages/build.ts'), `--out=${dir}`, `${name}.tar.gz`],
    SLOW,
  );

  await node.keepFromHost('/usr/lib', '/usr/bin');
  await node.shell(`mkdir /var/lib/dpkg; dpkg --force-depends --install ${name}.deb`);
  expect((await lab().edge.hub.status()).version).toBe('9.0.0');
  await node.shell('dpkg --remove holdfast');
  expect(await node.shell("find /opt /etc /usr/lib /usr/bin /usr/local/bin -maxdepth 3 -name '*holdfast*'")).toBe('');
  await lab().kubectl(['delete', 'pod/later']);
  expect(await lab().containers.running('web')).toEqual(web);
});
