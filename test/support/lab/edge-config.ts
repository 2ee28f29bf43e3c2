import { CLUSTER_DNS, CNI_BIN_DIR, CNI_CONF_DIR, IMAGE, POD_CIDR } from './layout.js';

export const CONTAINERD_CONFIG = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${IMAGE}"
# Without CAP_SYS_RESOURCE, every sandbox fails unless this is set.
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "${CNI_BIN_DIR}", conf_dir = "${CNI_CONF_DIR}" }
`;

/**
 * The network of a lab without flannel. Pods get addresses from 10.244.BLOCK.2 upwards. Leases are kept in /run, so each
 * boot starts there again.
 */
export const cniConfig = (block: number) => ({
  cniVersion: '1.0.0',
  name: 'lab',
  plugins: [
    {
      type: 'bridge',
      bridge: 'cni0',
      isDefaultGateway: true,
      hairpinMode: true,
      ipam: { type: 'host-local', subnet: POD_CIDR, rangeStart: `10.244.${block}.2`, dataDir: '/run/cni-ipam' },
    },
  ],
});

export const kubeletConfig = (labDir: string) => ({
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  authentication: { x509: { clientCAFile: `${labDir}/ca.crt` } },
  tlsCertFile: `${labDir}/kubelet-serving.crt`,
  tlsPrivateKeyFile: `${labDir}/kubelet-serving.key`,
  clusterDNS: [CLUSTER_DNS],
  clusterDomain: 'cluster.local',
  // The rest keeps kubelet from changing the host, or minding its state.
  protectKernelDefaults: true,
  oomScoreAdj: 0,
  failSwapOn: false,
  failCgroupV1: false,
  resolvConf: `${labDir}/resolv.conf`,
  volumePluginDir: '/var/lib/kubelet/flex',
  evictionHard: { 'memory.available': '10Mi' },
  imageGCHighThresholdPercent: 100,
});
