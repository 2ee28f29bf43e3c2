import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { eventually } from '../eventually.js';
import { Cloud } from '../lab/cloud.js';
import { API_SERVER_URL, CLOUD_ADDRESS, NODE_NAME } from '../lab/layout.js';
import { runOnHost } from '../lab/machine.js';
import { days } from '../real/authority.js';
import type { KubeJson } from '../real/cluster-client.js';
import { writeControlPlaneFiles } from '../real/control-plane.js';
import { deferCleanup, logTail, type RunOptions } from '../real/processes.js';
import { program } from '../real/programs.js';
import { nodeDisk } from './disk.js';
import { Guest, STEP_MS } from './guest.js';
import { Site } from './site.js';

/** The life of the API server's certificate and of those that the cluster signs, for a guest whose clock is moved on. */
export const CERTIFICATE_DAYS = 800;

const CONTROL_PLANE = {
  // A kubeadm node's kubelet signs its own serving certificate.
  apiServerArgs: ['--enable-bootstrap-token-auth', '--kubelet-certificate-authority='],
  controllerManagerArgs: ['--controllers=*,bootstrapsigner', `--cluster-signing-duration=${CERTIFICATE_DAYS * 24}h`],
  flannel: true,
};

export const HOLD_MS = 3_600_000;

/** `eventually` for a guest, where each look takes CPU from what it waits for. */
export const slowly = <T>(what: string, check: () => T | Promise<T>) =>
  eventually(check, { what, timeoutMs: STEP_MS, intervalMs: 10_000 });

/** Starts a control plane, with the guest switched off and not yet joined. Needs root. */
export async function startVmLab(moreControllerFlags: string[] = []): Promise<VmLab> {
  const [disk, kubectl] = [await nodeDisk(), await program('kubectl')];
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-vm-'));
  const lab = new VmLab(dir, disk, kubectl, deferCleanup(['rm', '-rf', dir]));
  try {
    await mkdir(join(dir, 'log'));
    await writeControlPlaneFiles(dir, API_SERVER_URL, [CLOUD_ADDRESS], { notAfter: days(CERTIFICATE_DAYS) });
    await runOnHost(['qemu-img', 'create', '-f', 'qcow2', '-F', 'raw', '-b', `${disk}/disk.img`, lab.guest.disk]);
    await lab.cloud.powerOn();
    await lab.site.start();
    const controllerManagerArgs = [...CONTROL_PLANE.controllerManagerArgs, ...moreControllerFlags];
    await lab.cloud.boot({ ...CONTROL_PLANE, controllerManagerArgs }, (args) => lab.kubectl(args));
    const scheduler = [`--kubeconfig=${lab.adminKubeconfig}`, '--leader-elect=false', '--secure-port=0'];
    lab.cloud.supervise('kube-scheduler', [await program('kube-scheduler'), ...scheduler]);
    return lab;
  } catch (cause) {
    const logs = await lab.logTails();
    await lab.stop();
    throw new Error(`The control plane did not start.\n${logs}`, { cause });
  }
}

/** A control plane and a virtual machine, in a network namespace that has no way out. */
export class VmLab {
  readonly cloud: Cloud;
  readonly site: Site;
  readonly guest: Guest;
  readonly adminKubeconfig: string;

  constructor(
    readonly dir: string,
    diskDir: string,
    private readonly kubectlProgram: string,
    private readonly destroy: () => Promise<void>,
  ) {
    this.cloud = new Cloud(dir);
    this.site = new Site(this.cloud, dir);
    this.guest = new Guest(this.cloud, dir, diskDir);
    this.adminKubeconfig = join(dir, 'admin.conf');
  }

  /** kubectl in the cloud, as the administrator. Returns its stdout. */
  kubectl(args: string[], options: RunOptions = {}): Promise<string> {
    const flags = [`--kubeconfig=${this.adminKubeconfig}`, `--cache-dir=${this.dir}/kubectl-cache`];
    return this.cloud.run([this.kubectlProgram, ...flags, ...args], { timeoutMs: STEP_MS, ...options });
  }

  /** Each manifest is an object, or YAML. */
  async apply(...manifests: (object | string)[]): Promise<void> {
    const documents = manifests.map((each) => `---\n${typeof each === 'string' ? each : JSON.stringify(each)}\n`);
    await this.kubectl(['apply', '--filename=-'], { input: documents.join('') });
  }

  async get<T = KubeJson>(...args: string[]): Promise<T> {
    return JSON.parse(await this.kubectl(['get', ...args, '--output=json']));
  }

  /** Waits until the cloud says that `pod/NAME` or `node/NAME` is Ready. Just after an outage it may still say so. */
  async waitUntilReady(object: string, namespace = 'default'): Promise<void> {
    await this.#wait(object, namespace, 'condition=Ready');
  }

  /** Waits until `daemonset/NAME` or `deployment/NAME` has a pod, and all that it has are current and ready. */
  async waitUntilRolledOut(object: string, namespace = 'default'): Promise<void> {
    const ready = object.startsWith('daemonset/') ? 'numberReady' : 'readyReplicas';
    await this.#wait(object, namespace, `jsonpath={.status.${ready}}=1`);
    await this.kubectl(['rollout', 'status', `--namespace=${namespace}`, object]);
  }

  /** Waits until the cloud has heard from this boot of the guest. */
  async waitUntilReported(): Promise<void> {
    const bootId = (await this.guest.shell('cat /proc/sys/kernel/random/boot_id')).trim();
    await this.#wait(`node/${NODE_NAME}`, 'default', `jsonpath={.status.nodeInfo.bootID}=${bootId}`);
    await this.waitUntilReady(`node/${NODE_NAME}`);
  }

  /** Puts a file of this machine where the guest's shell starts. It needs the link. */
  async upload(file: string): Promise<void> {
    const url = await this.site.offer(file);
    await this.guest.shell(`curl -fsS --retry 60 --retry-delay 2 --retry-all-errors -o '${basename(file)}' '${url}'`);
  }

  /** With HOLDFAST_TEST_HOLD set, leaves everything running until a person says to go on. False if it did not. */
  async hold(why?: string): Promise<boolean> {
    if (!process.env.HOLDFAST_TEST_HOLD) return false;
    const file = join(this.dir, 'hold');
    await writeFile(file, '');
    console.error(`${why}\nFor a shell: socat - unix:${this.dir}/shell.sock\nTo go on: rm ${file}`);
    return eventually(() => !existsSync(file), { timeoutMs: HOLD_MS, intervalMs: 1000 });
  }

  async logTails(): Promise<string> {
    const files = [...[...this.cloud.services.values()].map(({ logFile }) => logFile), this.guest.consoleLog];
    const inGuest = `for unit in containerd kubelet 'holdfast*'; do journalctl -b -n 40 -u "$unit" -o short-monotonic; done
      tail -n 10 /var/log/pods/*/*/*.log`;
    const guest = await this.guest.shell(inGuest, 120_000).catch((error) => error.message);
    return [...files.filter((file) => existsSync(file)).map((file) => logTail(file, 8)), guest].join('\n');
  }

  async stop(): Promise<void> {
    await this.cloud.powerOff();
    await this.destroy();
  }

  async #wait(object: string, namespace: string, condition: string): Promise<void> {
    const args = ['wait', `--for=${condition}`, '--timeout=60s', `--namespace=${namespace}`, object];
    await slowly(`${object} to have ${condition}`, () => this.kubectl(args));
  }
}
