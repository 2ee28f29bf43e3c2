import { mkdir, mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { KeyPair } from '../real/authority.js';
import type { KubeJson } from '../real/cluster-client.js';
import { writeControlPlaneFiles } from '../real/control-plane.js';
import { deferCleanup, logTail, type RunOptions, waitFor } from '../real/processes.js';
import { program } from '../real/programs.js';
import { flannel } from './add-ons.js';
import { Cloud, type CloudOptions } from './cloud.js';
import { Containers } from './containers.js';
import { Edge, type EdgeOptions } from './edge.js';
import { CLOUD_ADDRESS, HUB_POD_ADDRESS, NODE_NAME, onDisk, POD_CIDR, script } from './layout.js';
import { runOnHost } from './machine.js';

export type LabOptions = CloudOptions & EdgeOptions;

/** The cloud marks a silent node unreachable after about 10 s, and evicts its pods 5 s later. See `addHealthyNode`. */
export const SHORT_NODE_TIMERS = {
  apiServerArgs: ['--default-unreachable-toleration-seconds=5', '--default-not-ready-toleration-seconds=5'],
  controllerManagerArgs: ['--node-monitor-period=1s', '--node-monitor-grace-period=10s', '--node-eviction-rate=10'],
  kubeletConfig: { nodeLeaseDurationSeconds: 8, nodeStatusUpdateFrequency: '2s' },
} satisfies LabOptions;

/** Starts a real one-node Kubernetes in two network namespaces, and returns once the node is Ready. Needs root. */
export async function startLab(options: LabOptions = {}, parentDir = tmpdir()): Promise<Lab> {
  const [kubectl, kubelet] = [await program('kubectl'), await program('kubelet')];
  const dir = await mkdtemp(join(parentDir, 'holdfast-lab-'));
  const destroy = deferCleanup([...script('destroy'), dir]);
  await mkdir(join(dir, 'log'));
  const { authority } = await writeControlPlaneFiles(dir, 'https://127.0.0.1:6443', [CLOUD_ADDRESS]);
  const lab = new Lab(dir, authority, new Edge(dir, authority, kubelet, options), kubectl, destroy);
  try {
    await lab.start(options);
    return lab;
  } catch (cause) {
    const logs = lab.logTails();
    await lab.stop();
    throw new Error(`The lab did not start.\n${logs}`, { cause });
  }
}

export class Lab {
  readonly cloud: Cloud;
  readonly containers: Containers;
  readonly #kubectl: string[];

  constructor(
    /** Both machines see it. Holds ca, server and admin (.crt and .key), admin.conf and the node's kubelet.conf. */
    readonly dir: string,
    readonly authority: KeyPair,
    readonly edge: Edge,
    kubectlProgram: string,
    private readonly destroy: () => Promise<void>,
  ) {
    this.cloud = new Cloud(dir);
    this.containers = new Containers(edge, dir);
    this.#kubectl = [kubectlProgram, `--kubeconfig=${dir}/admin.conf`, `--cache-dir=${dir}/kubectl-cache`];
  }

  async start(options: LabOptions): Promise<void> {
    await this.cloud.powerOn();
    await this.edge.install();
    await this.#powerOnEdge();
    await this.cloud.boot(options, (args) => this.kubectl(args));
    await this.edge.firstBoot();
    await waitFor('the controllers', () =>
      this.kubectl(['get', 'serviceaccount/default', 'configmap/kube-root-ca.crt']),
    );
    if (options.flannel) await this.apply(...(await flannel()));
    await this.waitUntilReady(`node/${NODE_NAME}`);
  }

  /** kubectl in the cloud, as the administrator. Returns its stdout. */
  kubectl(args: string[], options: RunOptions = {}): Promise<string> {
    return this.cloud.run(this.#kubectlCommand(args, options.env), options);
  }

  /** The same, for `logs -f`, `exec -i` and `port-forward`. Forwarded ports are in the cloud's namespace. */
  spawnKubectl(args: string[], env?: NodeJS.ProcessEnv) {
    return this.cloud.spawn(this.#kubectlCommand(args, env));
  }

  /** Each manifest is an object, or YAML. */
  async apply(...manifests: (object | string)[]): Promise<void> {
    const documents = manifests.map((each) => `---\n${typeof each === 'string' ? each : JSON.stringify(each)}\n`);
    await this.kubectl(['apply', '--filename=-'], { input: documents.join('') });
  }

  async get<T = KubeJson>(...args: string[]): Promise<T> {
    return JSON.parse(await this.kubectl(['get', ...args, '--output=json']));
  }

  /** Waits for the first pod that has a label, such as a DaemonSet's, and returns its name. */
  podWith(label: string, namespace: string): Promise<string> {
    const args = ['get', 'pods', `--namespace=${namespace}`, `--selector=${label}`];
    return waitFor(`a pod with ${label}`, () => this.kubectl([...args, '--output=jsonpath={.items[0].metadata.name}']));
  }

  /** Waits until the cloud says that `pod/NAME` or `node/NAME` is Ready. Just after an outage it may still say so. */
  async waitUntilReady(object: string, namespace = 'default'): Promise<void> {
    const args = ['wait', '--for=condition=Ready', '--timeout=30s', `--namespace=${namespace}`, object];
    await waitFor(`${object} to be Ready`, () => this.kubectl(args));
  }

  /** Waits until the cloud has heard from this boot: the node is Ready, and so is the pod with its current container. */
  async waitUntilReported(pod: string, namespace = 'default'): Promise<void> {
    const bootId = (await this.edge.run(['cat', '/proc/sys/kernel/random/boot_id'])).trim();
    const container = await this.containers.waitUntilRunning(pod, namespace);
    const reported = {
      [`node/${NODE_NAME}`]: `{.status.nodeInfo.bootID}=${bootId}`,
      [`pod/${pod}`]: `{.status.containerStatuses[0].containerID}=containerd://${container}`,
    };
    for (const [object, value] of Object.entries(reported)) {
      await this.kubectl(['wait', `--for=jsonpath=${value}`, '--timeout=100s', `--namespace=${namespace}`, object]);
      await this.waitUntilReady(object, namespace);
    }
  }

  /** A Node with no kubelet that stays Ready. Kubernetes evicts nothing while every one of its nodes is unreachable. */
  async addHealthyNode(name = 'cloud-1'): Promise<void> {
    await this.apply({ apiVersion: 'v1', kind: 'Node', metadata: { name } });
    const patch = JSON.stringify({
      status: { conditions: [{ type: 'Ready', status: 'True', lastHeartbeatTime: 'NOW' }] },
    });
    // The supervisor's restarts, a second apart, are the heartbeat.
    const beat = 'patch=$1; shift; exec "$@" --patch="$(echo "$patch" | sed "s/NOW/$(date -u +%FT%TZ)/")"';
    const kubectl = [...this.#kubectl, 'patch', 'node', name, '--subresource=status'];
    this.cloud.supervise(`heartbeat-${name}`, ['sh', '-c', beat, 'sh', patch, ...kubectl]);
    await this.waitUntilReady(`node/${name}`);
  }

  /** Silently drops every packet between edge and cloud. The rules are in the cloud, so they outlast a reboot. */
  async dropLink(): Promise<void> {
    await this.#iptables('--table raw --append PREROUTING --in-interface eth0 --jump DROP');
    await this.#iptables('--table raw --append OUTPUT --out-interface eth0 --jump DROP');
  }

  /** Undoes `dropLink`, and only that. */
  async restoreLink(): Promise<void> {
    await this.#iptables('--table raw --flush');
  }

  /** As behind NAT: new connections from the cloud are refused, while those that the edge opens work. */
  async rejectCloudToNode(): Promise<void> {
    await this.#iptables(
      '--append OUTPUT --out-interface eth0 --protocol tcp --syn --jump REJECT --reject-with tcp-reset',
    );
  }

  /**
   * Cuts the edge's power and boots it from its disk; returns once kubelet has been started. The edge gets a new MAC
   * address each time, and may move to another `nodeAddress` in 10.77.0.0/24. With flannel, pods get new addresses at
   * every boot.
   */
  async reboot(changes: { newPodAddresses?: boolean; nodeAddress?: string; whileOff?: () => unknown } = {}) {
    // Cable first: a machine that loses power closes no connections.
    await this.cloud.run(['ip', 'link', 'delete', 'eth0']);
    await this.edge.powerOff();
    await changes.whileOff?.();
    if (changes.newPodAddresses) this.edge.podAddressBlock += 1;
    this.edge.address = changes.nodeAddress ?? this.edge.address;
    await this.#powerOnEdge();
    await this.edge.boot();
  }

  /** Where a path under the edge's /var/lib or /var/log is on this machine. */
  onDisk(edgePath: string): string {
    return onDisk(this.dir, edgePath);
  }

  logTails(): string {
    const { containerd, kubelet, hub } = this.edge;
    const started = [...this.cloud.services.values(), containerd, kubelet, hub].filter(({ starts }) => starts > 0);
    return started
      .map((service) => logTail(service.logFile, service === kubelet || service === hub ? 40 : 8))
      .join('\n');
  }

  async stop(): Promise<void> {
    await Promise.all([this.edge.powerOff(), this.cloud.powerOff()]);
    await this.destroy();
  }

  async #powerOnEdge(): Promise<void> {
    await this.edge.powerOn();
    const ends = [this.cloud.pid, CLOUD_ADDRESS, this.edge.pid, this.edge.address].map(String);
    await runOnHost([...script('plug-cable'), ...ends, HUB_POD_ADDRESS, POD_CIDR]);
  }

  #kubectlCommand(args: string[], env: NodeJS.ProcessEnv = {}): string[] {
    return ['env', ...Object.entries(env).map(([name, value]) => `${name}=${value}`), ...this.#kubectl, ...args];
  }

  #iptables(args: string): Promise<string> {
    return this.cloud.run(['iptables', '--wait', ...args.split(' ')]);
  }
}
