import { program } from './programs.js';
import { lendClusters } from './shared-cluster.js';
import { VERSIONS } from './versions.js';

/** The cluster tier gets its programs first, so that no download or build counts against a test's time limit. */
export default async function setup() {
  for (const version of VERSIONS) {
    await program('kube-apiserver', version);
    await program('kubectl', version);
  }
  for (const name of ['etcd', 'etcdctl', 'etcdutl'] as const) await program(name);
  return lendClusters();
}
