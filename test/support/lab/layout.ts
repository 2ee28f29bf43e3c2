import { join } from 'node:path';

// Every lab has its own network namespaces, so all of them use the same names and addresses.
export const NODE_NAME = 'edge-1';
export const IMAGE = 'lab.invalid/busybox:1';
export const CLOUD_ADDRESS = '10.77.0.1';
export const EDGE_ADDRESS = '10.77.0.2';
export const API_SERVER_URL = `https://${CLOUD_ADDRESS}:6443`;
export const HUB_POD_ADDRESS = '169.254.2.1';
export const POD_CIDR = '10.244.0.0/16';
/** The address in deploy/coredns.yaml. */
export const CLUSTER_DNS = '10.96.0.11';

/** The first edge has `NODE_NAME` and `EDGE_ADDRESS`, and the others follow it. */
export const edgeAt = (index: number) => ({ name: `edge-${index + 1}`, address: `10.77.0.${index + 2}` });

// Paths as the edge sees them.
export const HUB_ROOT_DIR = '/var/lib/holdfast';
export const CNI_BIN_DIR = '/var/lib/cni/bin';
export const CNI_CONF_DIR = '/var/lib/cni/net.d';
export const KUBELET_CONFIG = '/var/lib/kubelet/config.yaml';
export const NODE_PEM = '/var/lib/kubelet/pki/kubelet-client-current.pem';

/** Where a path under the edge's /var is on this machine. Any other path is the same on both. */
export const onDisk = (labDir: string, edgePath: string) => edgePath.replace(/^\/var\//, () => `${labDir}/disk/`);

export const script = (name: string) => ['bash', join(import.meta.dirname, 'scripts', `${name}.sh`)];

/** The command line of this checkout's build. */
export const HOLDFAST = [process.execPath, join(import.meta.dirname, '../../../dist/cli/holdfast.cjs')];
