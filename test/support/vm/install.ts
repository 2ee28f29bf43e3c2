import { join } from 'node:path';
import { documented } from '../../node/install-paths/kubeadm-node.js';
import { deployed } from '../lab/add-ons.js';
import { run } from '../real/processes.js';
import { STEP_MS } from './guest.js';
import { slowly, type VmLab } from './vm-lab.js';

/** Builds the release tarball of this checkout, and puts it where the guest's shell starts. */
async function uploadTarball(lab: VmLab): Promise<void> {
  const script = join(import.meta.dirname, '../../../scripts/tarball.sh');
  await lab.upload((await run(script, [lab.dir], { timeoutMs: STEP_MS })).trim());
}

/** Puts the running guest behind the hub with the commands in docs/install.md. */
export async function installHub(lab: VmLab): Promise<void> {
  const [startHub = '', pointKubelet = ''] = await documented('install.md', 'Put a node behind the hub', 2);
  await lab.apply(await deployed('rbac.yaml'));
  await uploadTarball(lab);
  await lab.guest.shell(startHub);
  // An emulated CPU can take longer to start the hub than the next command waits for it.
  await slowly('the hub to listen', () => lab.guest.shell('curl -fsS http://127.0.0.1:10267/v1/healthz'));
  await lab.guest.shell(pointKubelet);
}
