import { run } from '../real/processes.js';
import { program } from '../real/programs.js';
import { imageDebs } from './image-debs.js';
import { script } from './layout.js';
import { SYSTEM_PATH } from './machine.js';

const CLOUD = ['kube-apiserver', 'etcd', 'kubectl', 'kube-controller-manager'] as const;
const EDGE = ['kubelet', 'kube-proxy', 'coredns', 'kube-scheduler', 'prometheus'] as const;
const FLANNEL = ['flanneld', 'flannel-install-conf', 'flannel-cni', 'kube-flannel.yml'] as const;

/** The node tier gets its programs first, so that no download or build counts against a test's time limit. */
export default async function setup() {
  await run('env', script('install-packages'), { env: { PATH: SYSTEM_PATH }, timeoutMs: 900_000 });
  for (const name of [...CLOUD, ...EDGE, ...FLANNEL, 'helm', 'nfpm'] as const) await program(name);
  await imageDebs();
}
