import { afterAll, beforeAll, expect, test } from 'vitest';
import { EDGE_ADDRESS, NODE_NAME } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { nodeBehindHub } from '../support/vm/install.js';
import { asSteps } from '../support/vm/steps.js';
import { slowly, startVmLab, type VmLab } from '../support/vm/vm-lab.js';

// Each test takes the node as the last one left it.

const NEW_ADDRESS = '10.77.0.50';
const NODE_PORT = 30080;
// Under emulation the outage outlasts the five minutes after which the cloud would evict a pod.
const tolerations = [{ operator: 'Exists' }];

const web = labPod(
  'web',
  ['sh', '-c', 'echo "$(cat /proc/sys/kernel/random/boot_id) $POD_IP" >/tmp/index.html; exec httpd -f -h /tmp'],
  {
    container: { env: [{ name: 'POD_IP', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }] },
    spec: { tolerations },
  },
);
const service = {
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'web' },
  spec: { type: 'NodePort', selector: { app: 'web' }, ports: [{ port: 80, nodePort: NODE_PORT }] },
};
// The node's /run is in memory, so what is found there was written in this boot.
const CALL = `until reply=$(timeout 20 wget -qO- http://web.default.svc.cluster.local); do sleep 2; done
  echo "$reply $HOST_IP $(cat /proc/uptime)" >/out/part; mv /out/part /out/reply; exec sleep 86400`;
const client = labPod('client', ['sh', '-c', CALL], {
  container: {
    env: [{ name: 'HOST_IP', valueFrom: { fieldRef: { fieldPath: 'status.hostIP' } } }],
    volumeMounts: [{ name: 'out', mountPath: '/out' }],
  },
  spec: { tolerations, volumes: [{ name: 'out', hostPath: { path: '/run/client', type: 'DirectoryOrCreate' } }] },
});

let lab: VmLab;

const shell = async (script: string) => (await lab.guest.shell(script)).trim();
const property = (unit: string, name: string) => shell(`systemctl show --value --property=${name} ${unit}`);
const startedAt = async (unit: string) =>
  Math.round(Number(await property(unit, 'ActiveEnterTimestampMonotonic')) / 1e6);

/** It exits with 0 only for yes. */
async function statusSaysYes() {
  const text = await slowly('a yes', () => shell('holdfast status'));
  expect(text).toContain('now? YES');
  return text;
}

/** Waits until the client has reached the Service by its name in this boot, and prints how long that took. */
async function serviceAnswers(when: string) {
  const reply = await slowly('the client to reach the Service', () => shell('cat /run/client/reply'));
  const [bootId, webAddress, hostIp, seconds] = reply.split(' ');
  expect(bootId).toBe(await shell('cat /proc/sys/kernel/random/boot_id'));
  const [hub, kubelet] = [await startedAt('holdfast'), await startedAt('kubelet')];
  console.log(`${when}, in seconds since the kernel started: hub ${hub}, kubelet ${kubelet}, Service ${seconds}`);
  return { webAddress, hostIp };
}

const nodePortAnswers = () =>
  slowly('the NodePort', () => shell(`curl -fsS --max-time 20 http://${NEW_ADDRESS}:${NODE_PORT}`));

beforeAll(async () => {
  lab = await startVmLab();
  await lab.guest.powerOn();
});

afterAll(() => lab?.stop());

asSteps(() => lab);

test('kubeadm joins the node, and the documented command takes it to YES', async () => {
  await nodeBehindHub(lab);
  await lab.apply(web, service, client);
  expect((await serviceAnswers('Installing')).hostIp).toBe(EDGE_ADDRESS);
  await lab.waitUntilReady('pod/client');
  console.log(await statusSaysYes());
});

test('the hub is in its whole sandbox, on cgroup v2', async () => {
  expect(await shell('stat --file-system --format=%T /sys/fs/cgroup')).toBe('cgroup2fs');
  const hub = await property('holdfast', 'MainPID');
  const status = await shell(`cat /proc/${hub}/status`);
  for (const line of [/^CapBnd:\s+0+$/m, /^NoNewPrivs:\s+1$/m, /^Seccomp:\s+2$/m]) expect(status).toMatch(line);
  await expect(shell(`nsenter --target ${hub} --mount touch /etc/probe`)).rejects.toThrow('Read-only file system');
  expect(await shell('ls /var/lib/kubelet/pods')).not.toBe('');
  expect(await shell(`nsenter --target ${hub} --mount ls /var/lib/kubelet/pods`)).toBe('');
});

test('after a power cut with a silent link, at a new address, a pod reaches another through a Service by name', async () => {
  const { podIP } = (await lab.get('pod', 'web')).status;
  await statusSaysYes();
  await lab.site.dropLink();
  // As when the power goes within half a minute of a pod's start: nothing syncs these files.
  await shell('truncate --no-create --size=0 /var/lib/cni/results/cbr0-* /var/lib/cni/flannel/* && sync');
  expect(await shell('find /var/lib/cni/results -type f -empty')).toContain('cbr0-');
  await lab.guest.cutPower();
  await lab.site.lease(NEW_ADDRESS);
  await lab.guest.powerOn();

  const { webAddress } = await serviceAnswers('Silent link');
  expect(webAddress).not.toBe(podIP);
  expect(await shell('ip -4 -brief address show eth0')).toContain(`${NEW_ADDRESS}/24`);
  expect(await nodePortAnswers()).toContain(webAddress);
  expect(await lab.get('pod', 'web')).toMatchObject({ status: { podIP } });
});

test('after another with the cable out, kubelet does not wait for the network, and the Service answers', async () => {
  await lab.guest.cutPower();
  await lab.guest.powerOn({ carrier: false });

  const { webAddress, hostIp } = await serviceAnswers('No carrier');
  expect(await shell('ip link show eth0')).toContain('NO-CARRIER');
  expect(hostIp).toBe(NEW_ADDRESS);
  expect(await nodePortAnswers()).toContain(webAddress);
  await slowly("systemd's wait for the network to run out", () => shell('systemctl is-active network-online.target'));
  expect(await startedAt('kubelet')).toBeLessThan(await startedAt('network-online.target'));
});

test('when the cable is back, DHCP and flannel use it, no workload restarts, and the cloud catches up', async () => {
  const workloads = () => shell('pgrep --full "^(httpd|/entrypoint -conf|/usr/local/bin/kube-proxy) "');
  const running = await workloads();
  expect(running.split('\n')).toHaveLength(3);
  const [, podIP] = (await shell('cat /run/client/reply')).split(' ');
  await lab.site.restoreLink();
  await lab.guest.setCarrier(true);

  await lab.waitUntilReported();
  // Traffic to other nodes leaves by the interface that this device is bound to.
  await slowly('flannel to use the cable', async () =>
    expect(await shell('ip -details link show flannel.1')).toContain(`local ${NEW_ADDRESS} dev eth0`),
  );
  expect(await shell('ip -brief link')).not.toContain('holdfast0');
  expect(await shell('ip route show default')).toMatch(/^default via \S+ dev eth0 proto dhcp .*$/);
  await slowly('the cloud to have the new addresses', async () => {
    expect(await lab.get('node', NODE_NAME)).toMatchObject({
      metadata: { annotations: { 'flannel.alpha.coreos.com/public-ip': NEW_ADDRESS } },
      status: { addresses: expect.arrayContaining([{ type: 'InternalIP', address: NEW_ADDRESS }]) },
    });
    expect(await lab.get('pod', 'web')).toMatchObject({ status: { podIP } });
  });
  await slowly('the cloud to reach the NodePort', () =>
    lab.cloud.run(['busybox', 'wget', '-qO-', `http://${NEW_ADDRESS}:${NODE_PORT}`]),
  );
  await statusSaysYes();
  expect(await workloads()).toBe(running);
});

test('with shutdownGracePeriod, status warns, and a clean power-off while online ends pods', async () => {
  await shell(`sed -i 's/^shutdownGracePeriod:.*/shutdownGracePeriod: 120s/' /var/lib/kubelet/config.yaml
    systemctl restart kubelet`);
  await slowly('kubelet to hold up a shutdown', () => shell('systemd-inhibit --list | grep kubelet'));
  await slowly('the warning', async () => expect(await shell('holdfast status || true')).toContain('GracefulShutdown'));
  await shell('systemctl poweroff');
  // One is enough: kubelet need not get to report every pod before the machine is off.
  await slowly('the cloud to hear that a pod has ended', async () =>
    expect(
      await lab.kubectl(['get', 'pods', '--all-namespaces', '--output=jsonpath={.items[*].status.message}']),
    ).toContain('terminated in response to imminent node shutdown'),
  );
});
