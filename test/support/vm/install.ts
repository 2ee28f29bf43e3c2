import { join } from 'node:path';
import { blocksIn, documented } from '../../node/install-paths/kubeadm-node.js';
import { deployed } from '../lab/add-ons.js';
import { run } from '../real/processes.js';
import { inCache, makeOnce } from '../real/program-cache.js';
import { STEP_MS } from './guest.js';
import { installAddOns, joinNode } from './kubeadm.js';
import { slowly, type VmLab } from './vm-lab.js';

const CHECKOUT = join(import.meta.dirname, '../../..');
/** Release 0.1.0. */
const FIRST_RELEASE = 'a2c6f06';
/** For `holdfast install` and `uninstall`, whose own limit is made for a real CPU. */
export const PATIENT = `export HOLDFAST_TIMEOUT=${STEP_MS}ms\n`;

/** Builds the release tarball of this checkout, and puts it where the guest's shell starts. */
export async function uploadTarball(lab: VmLab): Promise<void> {
  await lab.upload((await run(join(CHECKOUT, 'scripts/tarball.sh'), [lab.dir], { timeoutMs: STEP_MS })).trim());
}

/** Runs a command of docs/install.md, and prints and returns its output. */
export async function runDocumented(lab: VmLab, heading: string): Promise<string> {
  const [command] = await documented('install.md', heading, 1);
  const output = await lab.guest.shell(PATIENT + command, 2 * STEP_MS);
  console.log(output);
  return output;
}

/** Puts the running guest behind the hub with the command in docs/install.md. */
export async function installHub(lab: VmLab): Promise<string> {
  await lab.apply(await deployed('rbac.yaml'));
  await uploadTarball(lab);
  return runDocumented(lab, 'Put a node behind the hub');
}

/** Takes a guest that has just been switched on to a kubeadm node behind the hub, with kube-proxy, flannel and DNS. */
export async function nodeBehindHub(lab: VmLab): Promise<void> {
  await joinNode(lab);
  await installHub(lab);
  await installAddOns(lab);
}

/** The first release's own tarball, which its own script builds once. */
export async function firstReleaseTarball(): Promise<string> {
  const tarball = inCache('..', 'vm', FIRST_RELEASE, 'holdfast-0.1.0.tar.gz');
  await makeOnce(tarball, {
    doing: `Building the tarball of ${FIRST_RELEASE}`,
    lock: inCache('..', 'vm', `${FIRST_RELEASE}.lock`),
    script: `work=$(mktemp -d); trap 'rm -rf "$work"' EXIT; git -C "$1" archive "$2" | tar -x -C "$work"; cd "$work"
      npm ci --prefer-offline --no-audit --no-fund; install -D "$(scripts/tarball.sh)" "$0.part"; mv "$0.part" "$0"`,
    args: [CHECKOUT, FIRST_RELEASE],
    env: process.env,
  });
  return tarball;
}

/** Follows the first release's manual, in a folder of its own, up to the restarts of pods. */
export async function installFirstReleaseByHand(lab: VmLab): Promise<void> {
  const manual = await run('git', ['-C', CHECKOUT, 'show', `${FIRST_RELEASE}:docs/install.md`]);
  const [startHub, pointKubelet] = blocksIn(manual, 'Put a node behind the hub', 2);
  await lab.upload(await firstReleaseTarball());
  await lab.guest.shell(`mkdir first; mv holdfast-0.1.0.tar.gz first; cd first\n${startHub}`);
  // An emulated CPU can take longer to start the hub than the next command waits for it.
  await slowly('the hub to listen', () => lab.guest.shell('curl -fsS http://127.0.0.1:10267/v1/healthz'));
  await lab.guest.shell(pointKubelet);
}
