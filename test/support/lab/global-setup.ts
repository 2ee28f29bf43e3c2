import { run } from '../real/processes.js';
import { program } from '../real/programs.js';
import { script } from './layout.js';
import { SYSTEM_PATH } from './machine.js';

/** The node tier fetches first, so that no download counts against a test's time limit. */
export default async function setup() {
  await run('env', script('install-packages'), { env: { PATH: SYSTEM_PATH }, timeoutMs: 900_000 });
  for (const name of ['etcd', 'kube-apiserver', 'kubectl', 'kubelet', 'coredns'] as const) await program(name);
}
