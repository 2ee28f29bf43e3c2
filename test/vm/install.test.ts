import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { deployed } from '../support/lab/add-ons.js';
import { HUB_POD_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import {
  firstReleaseTarball,
  installFirstReleaseByHand,
  PATIENT,
  runDocumented,
  uploadTarball,
} from '../support/vm/install.js';
import { installAddOns, joinNode } from '../support/vm/kubeadm.js';
import { asSteps } from '../support/vm/steps.js';
import { slowly, startVmLab, type VmLab } from '../support/vm/vm-lab.js';

// Each test takes the node as the last one left it.

const [INSTALL, UNINSTALL] = ['Put a node behind the hub', 'Take a node back out'];
const WEB = '10.96.0.80';
// Under emulation an outage outlasts the five minutes after which the cloud would evict a pod.
const tolerations = [{ operator: 'Exists' }];

const web = labPod('web', ['sh', '-c', 'echo ok >/tmp/index.html; exec httpd -f -h /tmp'], { spec: { tolerations } });
const service = {
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'web' },
  spec: { clusterIP: WEB, selector: { app: 'web' }, ports: [{ port: 80 }] },
};
// It notes every request after the first answer of this boot. The node's /run is in memory.
const CALL = `until timeout 20 wget -qO- http://${WEB}; do sleep 2; done; echo started >>/out/calls
  while sleep 1; do timeout 60 wget -qO- http://${WEB} >>/out/calls 2>&1 || echo failed >>/out/calls; done`;
const client = labPod('client', ['sh', '-c', CALL], {
  container: { volumeMounts: [{ name: 'out', mountPath: '/out' }] },
  spec: { tolerations, volumes: [{ name: 'out', hostPath: { path: '/run/client', type: 'DirectoryOrCreate' } }] },
});

let lab: VmLab;

const shell = async (script: string) => (await lab.guest.shell(script)).trim();
const calls = async () => (await shell('cat /run/client/calls')).split('\n');
const kubeletCommand = () => shell('tr "\\0" " " </proc/$(systemctl show --value -p MainPID kubelet)/cmdline');
const restartsIn = (output: string) => Array.from(output.matchAll(/Restart (\S+\/\S+)-\w+$/gm), ([, pod]) => pod);
const traces = () =>
  shell(`find /etc /opt /usr/local /var/lib -maxdepth 4 -iname '*holdfast*' ! -name 'kubelet-client-*'
    ip -oneline address show to ${HUB_POD_ADDRESS}
    systemctl list-units --all --no-legend 'holdfast*'`);

/** Since its first answer in this boot, the client has neither been restarted nor had a request fail. */
async function noRequestHasFailed() {
  const { length } = await slowly('the client to reach the Service', calls);
  await slowly('the client to go on', async () => (await calls()).length > length);
  expect((await calls()).filter((line) => line !== 'ok')).toEqual(['started']);
}

async function cutPower() {
  await lab.guest.cutPower();
  await lab.guest.powerOn();
}

beforeAll(async () => {
  await firstReleaseTarball();
  // An emulated hub takes longer to start than the 50 s after which the cloud would withdraw the node's endpoints.
  lab = await startVmLab(['--node-monitor-grace-period=15m']);
  await lab.guest.powerOn();
});

afterAll(() => lab?.stop());

const steps = asSteps(() => lab);

afterEach(() => (steps.broken ? undefined : noRequestHasFailed()));

test('on a plain kubeadm node, one pod reaches the other', async () => {
  await joinNode(lab);
  await lab.apply(await deployed('rbac.yaml'), web, service, client);
  await Promise.all([installAddOns(lab), uploadTarball(lab)]);
  await noRequestHasFailed();
});

test('after a power cut in the middle of an install, the node boots as it was', async () => {
  await shell(`${PATIENT}tar -xzf holdfast-*.tar.gz && sync
    setsid holdfast/bin/holdfast install >/run/progress 2>&1 & installer=$!
    until grep -q ' Restart .*/' /run/progress; do kill -0 $installer || { cat /run/progress; exit 1; }; sleep 1; done`);
  expect(await kubeletCommand()).toContain('kubelet-holdfast.conf');
  await noRequestHasFailed();
  await cutPower();

  await slowly('the install to be undone', async () => expect(await traces()).toBe(''));
  await lab.waitUntilReported();
  expect(await kubeletCommand()).toContain('--kubeconfig=/etc/kubernetes/kubelet.conf');
  expect(await shell('journalctl -b -u kubelet -o cat | grep -c "^Started kubelet"')).toBe('1');
  await slowly('the add-ons to run', () =>
    shell('pgrep flanneld && pgrep kube-proxy && pgrep -f "^/entrypoint -conf"'),
  );
});

test('one command takes the kubeadm node to YES', async () => {
  const output = await runDocumented(lab, INSTALL);
  expect(output).toContain('now? YES');
  expect(restartsIn(output)).toEqual([
    'kube-flannel/kube-flannel-ds',
    'kube-system/edge-dns',
    'kube-system/kube-proxy',
  ]);
  expect(await shell('journalctl -u holdfast -o cat')).toMatch(/^listening proxyPort=10268 /m);
});

test('a release whose hub does not start is taken back, and no connection to the hub is refused', async () => {
  const outcome = await shell(`${PATIENT}cp -al holdfast broken
    sed -i '2i [ "$1" != serve ] || exit 1' broken/bin/holdfast
    broken/bin/holdfast install 2>&1 & installer=$!
    while kill -0 $installer 2>/dev/null; do
      curl -ksS -o /dev/null -w 'answered\\n' https://${HUB_POD_ADDRESS}:10268/version 2>&1 || true; sleep 1
    done`);
  expect(outcome).toContain('The node is as it was');
  expect(outcome).toContain('answered');
  expect(outcome).not.toContain('curl:');
  await slowly('a yes', () => shell('holdfast status'));
});

test('one command takes it back out, and leaves nothing', async () => {
  expect(restartsIn(await runDocumented(lab, UNINSTALL))[0]).toBe('kube-system/kube-proxy');
  expect(await traces()).toBe('');
  expect(JSON.stringify((await lab.get('node', NODE_NAME)).status)).not.toContain('OfflineBootReady');
});

test('the first release, set up by its own manual, is upgraded', async () => {
  await installFirstReleaseByHand(lab);
  await slowly('the first release to serve kubelet', async () =>
    expect(await shell('holdfast status || true')).toMatch(/\(5 pods checked\)/),
  );
  expect(await runDocumented(lab, INSTALL)).toContain('now? YES');
  await noRequestHasFailed();
});

test('after a power cut just then, it boots with no link, and kubelet starts only once the hub listens', async () => {
  await lab.site.dropLink();
  await cutPower();
  await noRequestHasFailed();
  expect(await shell('find /opt/holdfast/ -type f -empty')).toBe('');
  const journal = await shell(
    'journalctl -b -u holdfast -u kubelet -o cat | grep -oE "^(listening proxyPort|Started kubelet)"',
  );
  expect(journal).toBe('listening proxyPort\nStarted kubelet');
});

test('and with the link back, it is uninstalled', async () => {
  await lab.site.restoreLink();
  await lab.waitUntilReported();
  await runDocumented(lab, UNINSTALL);
  expect(await traces()).toBe('');
});
