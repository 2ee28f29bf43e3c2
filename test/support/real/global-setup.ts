import { program, VERSIONS } from './programs.js';
import { lendClusters } from './shared-cluster.js';

/** The cluster tier fetches first, so that no download counts against a test's time limit. */
export default async function setup() {
  await program('etcd');
  for (const version of VERSIONS) {
    await program('kube-apiserver', version);
    await program('kubectl', version);
  }
  return lendClusters();
}
