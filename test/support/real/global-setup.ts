import { program } from './programs.js';
import { lendClusters } from './shared-cluster.js';
import { VERSIONS } from './versions.js';

/** The releases of the test of an upgrade. */
const UPGRADE = ['1.20', '1.25'];
const OTHERS = ['etcd', 'etcdctl', 'etcdutl', 'kube-controller-manager', 'prometheus', 'traefik', 'helm'] as const;

export async function getClusterPrograms(): Promise<void> {
  for (const version of VERSIONS) {
    await program('kube-apiserver', version);
    await program('kubectl', version);
  }
  for (const version of UPGRADE) await program('kube-apiserver', version);
  for (const name of OTHERS) await program(name);
}

/** The cluster tier gets its programs first, so that no download or build counts against a test's time limit. */
export default async function setup() {
  await getClusterPrograms();
  return lendClusters();
}
