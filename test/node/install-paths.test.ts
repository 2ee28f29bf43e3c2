import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { deployed, kubeProxy } from '../support/lab/add-ons.js';
import { HUB_POD_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { uniqueName } from '../support/real/cluster-client.js';
import { API_CLUSTER_IP, Callers, patiently } from './install-paths/callers.js';
import { CHANGES, documented, KubeadmNode } from './install-paths/kubeadm-node.js';
import { installYurtHubStandIn, YURTHUB } from './install-paths/yurthub-stand-in.js';

// The commands are read from docs/install.md and docs/yurthub.md. Each test takes the node as the last one left it.

const lab = useLab({ hub: false, kubeletConfig: { rotateCertificates: true } });

// Who answered a call, by the name in its certificate.
const [CLOUD, HUB] = ['kube-apiserver', 'holdfast'];
const UNTRUSTED = /^UNABLE_TO_VERIFY_LEAF_SIGNATURE$/;
// What client-go logs each time that it has listed.
const LISTED = /Caches populated.*/g;

let node: KubeadmNode;
let callers: Callers;
/** The container of a pod that nobody restarts. */
let bystander: string;
let broken = false;

const natRules = () => lab().edge.run(['iptables', '--wait', '--table', 'nat', '--list-rules']);
const deletePod = (...args: string[]) => lab().kubectl(['delete', 'pod', ...args]);
const conditions = () => lab().kubectl(['get', 'node', NODE_NAME, '--output=jsonpath={.status.conditions[*].type}']);
const openWatches = async () =>
  Number(/^holdfast_open_watches (\d+)/m.exec(await lab().edge.hub.admin('/metrics'))?.[1]);

/** It exits with 0 only for yes. */
const statusSaysYes = () => patiently(async () => expect(await node.shell('holdfast status')).toContain('now? YES'));

async function restartKubeProxy() {
  await deletePod('kube-proxy', '--namespace=kube-system');
  await lab().apply(...(await kubeProxy()));
}

async function kubeProxyFollowsTheCloud() {
  const name = uniqueName('service');
  await lab().kubectl(['create', 'service', 'clusterip', name, '--tcp=80']);
  await patiently(async () => (await lab().edge.run(['iptables', '--wait', '--list-rules'])).includes(name));
}

/** Runs commands that restart kubelet, and waits until it has its pods. Gives what it has logged by then. */
async function restartingKubelet(script?: string, run = (text?: string): Promise<unknown> => node.shell(text)) {
  const { kubelet } = lab().edge;
  const logged = kubelet.log().length;
  await run(script);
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

async function interruptHub(script?: string) {
  await callers.excuseWhile(async () => {
    await node.shell(script);
    await lab().edge.hub.ready();
  });
}

beforeAll(async () => {
  node = new KubeadmNode(lab());
  callers = new Callers(lab());
  await lab().apply(...(await kubeProxy()), labPod('bystander', ['sleep', '86400']));
  await Promise.all([node.prepare(), callers.prepare()]);
  await node.download('1.0.0');
  await patiently(async () => expect(await natRules()).toContain(API_CLUSTER_IP));
  await callers.start('joined');
  await callers.reach('joined', CLOUD);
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

test('a joined node is put behind the hub, and only a pod that is restarted after kube-proxy fails', async () => {
  const [startHub, pointKubelet] = await documented('install.md', 'Put a node behind the hub', 2);
  await lab().apply(await deployed('rbac.yaml'));
  await node.write('/etc/default/holdfast', 'HOLDFAST_VERDICT_INTERVAL=2s\n');
  await withNoRestartOf('joined', async () => {
    await node.shell(startHub);
    await restartingKubelet(pointKubelet);
    await podsAreGiven(2);
    await callers.start('behind');
    await callers.reach('behind', HUB, CLOUD);
    await callers.reach('joined', CLOUD);
  });

  callers.excuse('joined', UNTRUSTED);
  await restartKubeProxy();
  await callers.reach('behind', HUB);
  await callers.reach('joined', UNTRUSTED);
  await deletePod('joined');
  await statusSaysYes();

  const hub = (await node.shell('pgrep --full "^[^ ]*node /opt/holdfast/.* serve$"')).trim();
  expect(await node.shell(`cat /proc/${hub}/status`)).toMatch(/^CapPrm:\s+0+$/m);
  expect(await node.shell('ip address show dev lo')).toContain(`${HUB_POD_ADDRESS}/32 scope link`);
});

test('the hub is restarted and upgraded, and kubelet neither lists again nor restarts a container', async () => {
  const { hub, kubelet } = lab().edge;
  const scripts = await documented('install.md', 'Restart or upgrade the hub', 2);
  await node.download('2.0.0');
  await kubeProxyFollowsTheCloud();
  const [watches, lists, starts] = [await openWatches(), kubelet.log().match(LISTED), kubelet.starts];
  expect(lists).toContainEqual(expect.stringContaining('*v1.Pod'));

  const versions: string[] = [];
  await withNoRestartOf('behind', async () => {
    for (const script of scripts) {
      // client-go lists again after any watch that ends within its first second.
      await sleep(1000);
      await interruptHub(script);
      await callers.reach('behind', HUB);
      await patiently(async () => expect(await openWatches()).toBeGreaterThanOrEqual(watches));
      versions.push((await hub.status()).version);
    }
    await kubeProxyFollowsTheCloud();
    await statusSaysYes();
  });
  expect(versions).toEqual(['1.0.0', '2.0.0']);
  expect([kubelet.log().match(LISTED), kubelet.starts]).toEqual([lists, starts]);
});

test('the node is taken back out with no failed call, and nothing of the hub is left', async () => {
  const [pointKubelet, removeHub, removeCondition] = await documented('install.md', 'Take a node back out', 3);
  await patiently(async () => expect(await conditions()).toContain('OfflineBootReady'));
  await withNoRestartOf('behind', async () => {
    await restartingKubelet(pointKubelet);
    await podsAreGiven(1);
    await callers.reach('behind', HUB);
  });
  await restartKubeProxy();
  await callers.reach('behind', HUB, CLOUD);
  await Promise.all([callers.start('out'), deletePod('behind')]);
  await callers.reach('out', CLOUD);

  await node.shell(removeHub);
  await node.shell(removeCondition);
  await callers.reach('out', CLOUD);
  await kubeProxyFollowsTheCloud();
  expect(await node.shell(`find ${CHANGES} /var/lib -xdev -iname '*holdfast*'`)).toBe('');
  expect(await node.shell('ip address')).not.toContain(HUB_POD_ADDRESS);
  expect((await conditions()).split(' ').sort()).toEqual(['DiskPressure', 'MemoryPressure', 'PIDPressure', 'Ready']);
});

test("a node is moved from YurtHub, and pods that trust only the cluster's CA go on working", async () => {
  const [giveCredential, unpack, prepareKubelet, changeHubs, restartKubelet] = await documented(
    'yurthub.md',
    'Moving a node',
    5,
  );
  await installYurtHubStandIn(lab(), node);
  await lab().edge.hub.ready();
  await restartingKubelet('systemctl restart kubelet');
  await Promise.all([callers.start('yurt'), restartKubeProxy(), deletePod('out')]);
  await callers.reach('yurt', YURTHUB);
  await podsAreGiven(1);

  await withNoRestartOf('yurt', async () => {
    for (const script of [giveCredential, unpack, prepareKubelet]) await node.shell(script);
    await interruptHub(changeHubs);
    await callers.reach('yurt', YURTHUB);
    expect(await restartingKubelet(restartKubelet)).toContain('Client rotation is on');
    await podsAreGiven(2);
    await kubeProxyFollowsTheCloud();
    await patiently(async () =>
      expect(await node.shell('holdfast status || true')).toMatch(
        /now\? UNKNOWN[\s\S]*RequestsNotKnown +kube-system\/kube-proxy/,
      ),
    );
  });
  expect([node.yurthub.enabled, (await lab().edge.hub.status()).version]).toEqual([false, '2.0.0']);
  // The stand-in's kubeconfig for kubelet would work with this hub too. YurtHub's would not.
  expect(lab().edge.kubelet.command().join(' ')).not.toContain('openyurt');
});

test("YurtHub's certificate is retired, and only a pod that was not restarted fails", async () => {
  const [retire] = await documented('yurthub.md', "Retiring YurtHub's certificate", 1);
  await Promise.all([callers.start('moved'), restartKubeProxy()]);
  await callers.reach('moved', YURTHUB);

  await withNoRestartOf('moved', async () => {
    callers.excuse('yurt', UNTRUSTED);
    await restartingKubelet(retire, interruptHub);
    await callers.reach('moved', HUB);
    await callers.reach('yurt', UNTRUSTED);
    await kubeProxyFollowsTheCloud();
    await statusSaysYes();
  });
});
