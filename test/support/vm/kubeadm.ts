import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { deployed } from '../lab/add-ons.js';
import { API_SERVER_URL, CLOUD_ADDRESS, CLUSTER_DNS, NODE_NAME, POD_CIDR } from '../lab/layout.js';
import { program } from '../real/programs.js';
import { IMAGE_REPOSITORY, kubernetesVersion } from './disk.js';
import { slowly, type VmLab } from './vm-lab.js';

const ENDPOINT = new URL(API_SERVER_URL).host;

async function configuration() {
  const apiVersion = 'kubeadm.k8s.io/v1beta4';
  return [
    {
      apiVersion,
      kind: 'InitConfiguration',
      localAPIEndpoint: { advertiseAddress: CLOUD_ADDRESS },
      nodeRegistration: { name: 'cloud', criSocket: 'unix:///run/containerd/containerd.sock' },
    },
    {
      apiVersion,
      kind: 'ClusterConfiguration',
      kubernetesVersion: await kubernetesVersion(),
      controlPlaneEndpoint: ENDPOINT,
      imageRepository: IMAGE_REPOSITORY,
      networking: { podSubnet: POD_CIDR, serviceSubnet: '10.96.0.0/16' },
    },
    {
      apiVersion: 'kubelet.config.k8s.io/v1beta1',
      kind: 'KubeletConfiguration',
      clusterDNS: [CLUSTER_DNS],
      // kubeadm would choose by whether this machine, not the guest, runs systemd-resolved.
      resolvConf: '/etc/resolv.conf',
    },
    { apiVersion: 'kubeproxy.config.k8s.io/v1alpha1', kind: 'KubeProxyConfiguration', mode: 'nftables' },
  ];
}

export async function kubeadm(lab: VmLab, ...args: string[]): Promise<string> {
  const config = join(lab.dir, 'kubeadm.yaml');
  await writeFile(config, (await configuration()).map((each) => JSON.stringify(each)).join('\n---\n'));
  return lab.cloud.run([
    await program('kubeadm'),
    ...args,
    `--config=${config}`,
    `--kubeconfig=${lab.adminKubeconfig}`,
  ]);
}

/** Gives the lab's control plane what `kubeadm init` would have, and joins the running guest to it. */
export async function joinNode(lab: VmLab): Promise<void> {
  await kubeadm(lab, 'init', 'phase', 'upload-config', 'all');
  await kubeadm(lab, 'init', 'phase', 'bootstrap-token');
  const joinCommand = await kubeadm(lab, 'token', 'create', '--print-join-command');
  await lab.guest.shell(`systemctl start network-online.target containerd\n${joinCommand}`);
  await slowly('kubelet to register', () => lab.kubectl(['get', 'node', NODE_NAME]));
}

/** kubeadm's kube-proxy, flannel's own manifest and the DNS of docs/pods.md, none of them edited. */
export async function installAddOns(lab: VmLab): Promise<void> {
  await kubeadm(lab, 'init', 'phase', 'addon', 'kube-proxy');
  await lab.apply(await readFile(await program('kube-flannel.yml'), 'utf8'), await deployed('coredns.yaml'));
  await lab.kubectl(['label', 'node', NODE_NAME, 'openyurt.io/is-edge-worker=true']);
  await lab.waitUntilRolledOut('daemonset/kube-proxy', 'kube-system');
  await lab.waitUntilRolledOut('daemonset/kube-flannel-ds', 'kube-flannel');
  await lab.waitUntilRolledOut('daemonset/edge-dns', 'kube-system');
}
