import { mkdir, mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import type { KeyPair } from '../real/authority.js';
import type { KubeJson } from '../real/cluster-client.js';
import { writeControlPlaneFiles } from '../real/control-plane.js';
import { deferCleanup, logTail, type RunOptions, waitFor } from '../real/processes.js';
import { program } from '../real/programs.js';
import { flannel } from './add-ons.js';
import { Cloud, type CloudOptions } from './cloud.js';
import type { Containers } from './containers.js';
import { Edge, type EdgeOptions } from './edge.js';
import { CLOUD_ADDRESS, NODE_NAME, script } from './layout.js';
import { Network } from './network.js';
import type { Service } from './service.js';

export interface LabOptions extends CloudOptions, EdgeOptions {
  /** How many edges there are. More than one share a LAN, and need `flannel` for their pods to reach each other. */
  edges?: number;
}

/** The cloud marks a silent node unreachable after about 10 s, and evicts its pods 5 s later. See `addHealthyNode`. */
export const SHORT_NODE_TIMERS = {
  apiServerArgs: ['--default-unreachable-toleration-seconds=5', '--default-not-ready-toleration-seconds=5'],
  controllerManagerArgs: ['--node-monitor-period=1s', '--node-monitor-grace-period=10s', '--node-eviction-rate=10'],
  kubeletConfig: { nodeLeaseDurationSeconds: 8, nodeStatusUpdateFrequency: '2s' },
} satisfies LabOptions;

/** Starts a real Kubernetes in network namespaces, and returns once every node is Ready. Needs root. */
export async function startLab(options: LabOptions = {}, parentDir = tmpdir()): Promise<Lab> {
  const [kubectl, kubelet] = [await program('kubectl'), await program('kubelet')];
  const dir = await mkdtemp(join(parentDir, 'holdfast-lab-'));
  const destroy = deferCleanup([...script('destroy'), dir]);
  await mkdir(join(dir, 'log'));
  const { authority } = await writeControlPlaneFiles(dir, 'https://127.0.0.1:6443', [CLOUD_ADDRESS]);
  // An edge's cgroups are named like its folder, so that name must be unique on this machine.
  const folder = (index: number) => (index === 0 ? dir : join(dir, `${basename(dir)}-${index + 1}`));
  const edges = Array.from(
    { length: options.edges ?? 1 },
    (_, i) => new Edge(folder(i), i, authority, kubelet, options),
  );
  const lab = new Lab(dir, authority, edges, kubectl, destroy);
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
  /** The first edge, and its containers. A method that is given no edge means this one. */
  readonly edge: Edge;
  readonly containers: Containers;
  readonly #network: Network;
  readonly #kubectl: string[];

  constructor(
    /** Every machine sees it. Holds ca, server and admin (.crt and .key), admin.conf and the first kubelet.conf. */
    readonly dir: string,
    readonly authority: KeyPair,
    readonly edges: Edge[],
    kubectlProgram: string,
    private readonly destroy: () => Promise<void>,
  ) {
    this.cloud = new Cloud(dir);
    this.edge = edges[0] as Edge;
    this.containers = this.edge.containers;
    this.#network = new Network(this.cloud, edges.length);
    this.#kubectl = [kubectlProgram, `--kubeconfig=${dir}/admin.conf`, `--cache-dir=${dir}/kubectl-cache`];
  }

  async start(options: LabOptions): Promise<void> {
    await this.cloud.powerOn();
    await this.#network.start();
    for (const edge of this.edges) {
      await edge.install();
      await this.#powerOn(edge);
    }
    await this.cloud.boot(options, (args) => this.kubectl(args));
    await Promise.all(this.edges.map((edge) => edge.firstBoot()));
    await waitFor('the controllers', () =>
      this.kubectl(['get', 'serviceaccount/default', 'configmap/kube-root-ca.crt']),
    );
    if (options.flannel) await this.apply(...this.onEachEdge(await flannel()));
    for (const { name } of this.edges) await this.waitUntilReady(`node/${name}`);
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

  /** There is no scheduler, so each further edge gets its own copy of the Pods and DaemonSets, named NAME-EDGE. */
  onEachEdge(objects: KubeJson[]): KubeJson[] {
    const workloads = objects.filter(({ kind }) => kind === 'Pod' || kind === 'DaemonSet');
    const copies = this.edges.slice(1).flatMap(({ name }) =>
      structuredClone(workloads).map((copy) => {
        copy.metadata.name += `-${name}`;
        (copy.spec.template ?? copy).spec.nodeName = name;
        return copy;
      }),
    );
    return [...objects, ...copies];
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

  /**
   * Silently drops every packet between the cloud and the edges, or `only` one at the address that it has now. The rules
   * are in the cloud, so they outlast a reboot.
   */
  async dropLink(only?: Edge): Promise<void> {
    const address = only?.address ?? '0.0.0.0/0';
    await this.#iptables(`--table raw --append PREROUTING --in-interface eth0 --source ${address} --jump DROP`);
    await this.#iptables(`--table raw --append OUTPUT --out-interface eth0 --destination ${address} --jump DROP`);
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
    await this.cutPower(this.edge);
    await changes.whileOff?.();
    if (changes.newPodAddresses) this.edge.podAddressBlock += 1;
    this.edge.address = changes.nodeAddress ?? this.edge.address;
    await this.boot(this.edge);
  }

  async cutPower(edge: Edge): Promise<void> {
    // Cable first: a machine that loses power closes no connections.
    await this.#network.unplug(edge);
    await edge.powerOff();
  }

  /** Boots an edge that is off, at its `address`. Returns once kubelet has been started. */
  async boot(edge: Edge): Promise<void> {
    await this.#powerOn(edge);
    await edge.boot();
  }

  /** Where a path under the edge's /var/lib or /var/log is on this machine. */
  onDisk(edgePath: string): string {
    return this.edge.onDisk(edgePath);
  }

  logTails(): string {
    const tails = (lines: number, ...services: Service[]) =>
      services.filter(({ starts }) => starts > 0).map(({ logFile }) => logTail(logFile, lines));
    return [
      ...tails(8, ...this.cloud.services.values()),
      ...this.edges.flatMap(({ name, containerd, kubelet, hub }) => [
        `=== ${name}`,
        ...tails(8, containerd),
        ...tails(40, kubelet, hub),
      ]),
    ].join('\n');
  }

  async stop(): Promise<void> {
    await Promise.all([...this.edges.map((edge) => edge.powerOff()), this.cloud.powerOff(), this.#network.stop()]);
    await this.destroy();
  }

  async #powerOn(edge: Edge): Promise<void> {
    await edge.powerOn();
    await this.#network.plug(edge);
  }

  #kubectlCommand(args: string[], env: NodeJS.ProcessEnv = {}): string[] {
    return ['env', ...Object.entries(env).map(([name, value]) => `${name}=${value}`), ...this.#kubectl, ...args];
  }

  #iptables(args: string): Promise<string> {
    return this.cloud.run(['iptables', '--wait', ...args.split(' ')]);
  }
}
