import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { deployed, kubeProxy } from '../support/lab/add-ons.js';
import { API_SERVER_URL, HUB_POD_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { API_CLUSTER_IP, Callers, patiently } from './install-paths/callers.js';
import { CHANGES, documented, KubeadmNode } from './install-paths/kubeadm-node.js';
import { installYurtHubStandIn, YURTHUB } from './install-paths/yurthub-stand-in.js';

// The commands are read from docs/install.md and docs/yurthub.md. Each test takes the node as the last one left it.

const lab = useLab({
  hub: false,
  kubeletConfig: { rotateCertificates: true },
  apiServerArgs: ['--enable-bootstrap-token-auth'],
});

// Who answered a call, by the name in its certificate.
const [CLOUD, HUB] = ['kube-apiserver', 'holdfast'];
// What client-go logs each time that it has listed.
const LISTED = /Caches populated.*/g;

let node: KubeadmNode;
let callers: Callers;
/** The container of a pod that nobody restarts. */
let bystander: string;
let broken = false;

const natRules = () => lab().edge.run(['iptables', '--wait', '--table', 'nat', '--list-rules']);
const conditions = () => lab().kubectl(['get', 'node', NODE_NAME, '--output=jsonpath={.status.conditions[*].type}']);
/** The node's certificate stays, even if the hub got it. */
const traces = () =>
  node.shell(
    `find ${CHANGES} /var/lib -xdev -iname '*holdfast*' ! -name 'kubelet-client-*'; ip -oneline address show to ${HUB_POD_ADDRESS}`,
  );
const restartsIn = (output: string) => Array.from(output.matchAll(/Restart (\S+\/\S+)/g), ([, pod]) => pod);
const openWatches = async () =>
  Number(/^holdfast_open_watches (\d+)/m.exec(await lab().edge.hub.admin('/metrics'))?.[1]);

/** It exits with 0 only for yes. */
const statusSaysYes = () => patiently(async () => expect(await node.shell('holdfast status')).toContain('now? YES'));

async function kubeProxyFollowsTheCloud() {
  const name = uniqueName('service');
  await lab().kubectl(['create', 'service', 'clusterip', name, '--tcp=80']);
  await patiently(async () => (await lab().edge.run(['iptables', '--wait', '--list-rules'])).includes(name));
}

/** Gives what kubelet has logged from the start of `action` until it has its pods. */
async function restartingKubelet(action: () => Promise<unknown>) {
  const { kubelet } = lab().edge;
  const logged = kubelet.log().length;
  await action();
  await patiently(() => /"SyncLoop ADD" source="api".*default\/bystander/.test(kubelet.log().slice(logged)));
  return kubelet.log().slice(logged);
}

/** Waits until kubelet has synced the bystander, which shows in how many CAs it has been given. */
async function podsAreGiven(cas: number) {
  const file = '/var/run/secrets/kubernetes.io/serviceaccount/ca.crt';
  await patiently(async () =>
    expect(await lab().containers.exec('bystander', ['grep', '-c', 'BEGIN', file])).toBe(`${cas}\n`),
  );
}

async function withNoRestartOf(caller: string, action: () => Promise<unknown>) {
  const { containers } = lab();
  const ids = () =>
    Promise.all([containers.waitUntilRunning(caller), containers.waitUntilRunning('kube-proxy', 'kube-system')]);
  const before = await ids();
  await action();
  expect(await ids()).toEqual(before);
}

/** The one command of the manual, with more flags. */
async function install(flags = '') {
  const [command] = await documented('install.md', 'Put a node behind the hub', 1);
  return node.shell(`${command.trim()} ${flags}`);
}

beforeAll(async () => {
  node = new KubeadmNode(lab());
  callers = new Callers(lab());
  await lab().apply(...(await kubeProxy()), labPod('bystander', ['sleep', '86400']), await deployed('rbac.yaml'));
  await Promise.all([node.prepare(), callers.prepare()]);
  await node.download('1.0.0');
  await patiently(async () => expect(await natRules()).toContain(API_CLUSTER_IP));
  await callers.start('caller');
  await callers.reach('caller', CLOUD);
  bystander = await lab().containers.waitUntilRunning('bystander');
});

beforeEach(({ skip, onTestFailed }) => {
  skip(broken, 'an earlier step failed');
  onTestFailed(() => {
    broken = true;
  });
});

afterEach(async () => {
  expect(await callers.unexcusedFailures()).toEqual([]);
  expect(await lab().containers.running('bystander')).toEqual([bystander]);
});

test('a dry run changes nothing, and an install that is killed after it has moved a pod is undone', async () => {
  expect(restartsIn(await install('--dry-run'))).toEqual(['default/caller', 'kube-system/kube-proxy']);
  expect(restartsIn(await install('--dry-run --keep-pods default/call*'))).toEqual(['kube-system/kube-proxy']);
  expect(await traces()).toBe('');

  await node.shell(`holdfast/bin/holdfast install >progress 2>&1 & installer=$!
    until grep -q 'Restart kube-system/kube-proxy' progress; do kill -0 $installer || { cat progress; exit 1; }; sleep 0.05; done
    kill -KILL $installer`);
  await patiently(async () => expect(await traces()).toBe(''));
  await callers.reach('caller', CLOUD);
  expect(lab().edge.kubelet.command()).toContain('--kubeconfig=/etc/kubernetes/kubelet.conf');
});

test('one command takes the node to YES with no failed call, and a second changes nothing', async () => {
  const output = await install('--set HOLDFAST_VERDICT_INTERVAL=2s --set HOLDFAST_ROOT_DIR=/var/lib/other/holdfast');
  console.log(output);
  expect(output).toContain('now? YES');
  expect(restartsIn(output)).toEqual(['default/caller', 'kube-system/kube-proxy']);
  await callers.reach('caller', HUB);
  expect(await node.shell('holdfast cache ls')).toContain('pods');

  const { hub, kubelet } = lab().edge;
  const starts = [hub.starts, kubelet.starts];
  await withNoRestartOf('caller', () => node.shell('holdfast install'));
  expect([hub.starts, kubelet.starts]).toEqual(starts);
  expect(hub.log()).toMatch(/^\d{4}-\S+Z listening proxyPort=10268 /m);
});

test('offline, an upgrade fails no call, and one whose hub does not start goes back', async () => {
  const { hub, kubelet } = lab().edge;
  const starts = kubelet.starts;
  await withNoRestartOf('caller', async () => {
    await lab().dropLink();
    await node.download('2.0.0');
    expect(await install()).toContain('now? YES');
    await node.download('3.0.0', '[ "$1" != serve ] || exit 1');
    await expect(install()).rejects.toThrow('The node is as it was');
    await callers.reach('caller', HUB);
    await lab().restoreLink();
  });
  expect([(await hub.status()).version, kubelet.starts]).toEqual(['2.0.0', starts]);
  expect(await node.shell('ls /opt/holdfast-releases')).toMatch(/^2\.0\.0-\w+\n$/);
  await node.download('2.0.0');
});

test('when the hub is restarted, kubelet does not list again', async () => {
  const { hub, kubelet } = lab().edge;
  await node.shell('systemctl restart holdfast');
  await restartingKubelet(() => node.shell('systemctl restart kubelet'));
  await podsAreGiven(2);
  await kubeProxyFollowsTheCloud();
  await statusSaysYes();
  // client-go lists again after any watch that ends within its first second.
  await sleep(1000);
  const [watches, lists] = [await openWatches(), kubelet.log().match(LISTED)];
  expect(lists).toContainEqual(expect.stringContaining('*v1.Pod'));
  await node.shell('systemctl restart holdfast');
  await hub.ready();
  await patiently(async () => expect(await openWatches()).toBeGreaterThanOrEqual(watches));
  expect(kubelet.log().match(LISTED)).toEqual(lists);
});

test('one command takes the node back out with no failed call, and nothing of the hub is left', async () => {
  const [uninstall] = await documented('install.md', 'Take a node back out', 1);
  await patiently(async () => expect(await conditions()).toContain('OfflineBootReady'));
  expect(restartsIn(await node.shell(uninstall))).toEqual(['kube-system/kube-proxy', 'default/caller']);
  await callers.reach('caller', CLOUD);
  await kubeProxyFollowsTheCloud();
  expect(await traces()).toBe('');
  expect((await conditions()).split(' ').sort()).toEqual(['DiskPressure', 'MemoryPressure', 'PIDPressure', 'Ready']);
});

test('a node joins through the hub with a bootstrap token', async () => {
  const [join] = await documented('install.md', 'Join through the hub', 1);
  const stringData = {
    'token-id': 'abcdef',
    'token-secret': '0123456789abcdef',
    'usage-bootstrap-authentication': 'true',
  };
  const metadata = { name: 'bootstrap-token-abcdef', namespace: 'kube-system' };
  await lab().apply({ apiVersion: 'v1', kind: 'Secret', metadata, type: 'bootstrap.kubernetes.io/token', stringData });
  for (const role of ['system:node-bootstrapper', 'system:certificates.k8s.io:certificatesigningrequests:nodeclient']) {
    await lab().kubectl([
      'create',
      'clusterrolebinding',
      uniqueName('join'),
      `--clusterrole=${role}`,
      '--group=system:bootstrappers',
    ]);
  }
  await lab().kubectl(['delete', 'pod', '--all-namespaces', '--field-selector=metadata.name!=bystander']);
  await node.shell(`systemctl stop kubelet
    rm /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client-*
    tar -xzf holdfast-*.tar.gz; echo abcdef.0123456789abcdef >token`);
  expect(
    await node.shell(
      join
        .replace('10.0.0.1:6443', API_SERVER_URL)
        .replace(/--discovery\S+ \S+/, `--certificate-authority ${lab().dir}/ca.crt`),
    ),
  ).toContain('now? YES');
  await node.shell('holdfast uninstall');
  expect(await traces()).toBe('');
});

test("a node is moved from YurtHub, and pods that trust only the cluster's CA go on working", async () => {
  await installYurtHubStandIn(lab(), node);
  await lab().edge.hub.ready();
  await restartingKubelet(() => node.shell('systemctl restart kubelet'));
  await Promise.all([callers.start('yurt'), lab().apply(...(await kubeProxy()))]);
  await callers.reach('yurt', YURTHUB);
  await podsAreGiven(1);

  await withNoRestartOf('yurt', async () => {
    await callers.excuseWhile(() => install('--timeout 100s'));
    await callers.reach('yurt', YURTHUB);
    await podsAreGiven(2);
    await kubeProxyFollowsTheCloud();
  });
  expect([node.yurthub.enabled, (await lab().edge.hub.status()).version]).toEqual([false, '2.0.0']);
  // The stand-in's kubeconfig for kubelet would work with this hub too. YurtHub's would not.
  expect(lab().edge.kubelet.command().join(' ')).not.toContain('openyurt');
});

test("YurtHub's certificate is retired once the pods have been replaced", async () => {
  const [retire] = await documented('yurthub.md', "Retiring YurtHub's certificate", 1);
  await lab().kubectl(['delete', 'pod', '--all-namespaces', '--field-selector=metadata.name!=bystander']);
  await Promise.all([callers.start('moved'), lab().apply(...(await kubeProxy()))]);
  await callers.reach('moved', YURTHUB);

  await withNoRestartOf('moved', async () => {
    expect(await node.shell(retire)).toContain('now? YES');
    await callers.reach('moved', HUB);
    await kubeProxyFollowsTheCloud();
  });
});
