import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { coreDns, deployed, kubeProxy } from '../test/support/lab/add-ons.js';
import { type Lab, startLab } from '../test/support/lab/lab.js';
import { API_SERVER_URL, HUB_POD_ADDRESS, NODE_NAME } from '../test/support/lab/layout.js';
import { labPod } from '../test/support/lab/pods.js';
import { waitFor } from '../test/support/real/processes.js';
import { ENDPOINT_SLICE, NAMESPACE, render, SERVICE } from './data/templates.js';
import type { SubjectName } from './subjects/program.js';
import { installYurtHub } from './subjects/yurthub.js';

const SERVICES = 2000;
const POD_NAMES = Array.from({ length: 10 }, (_, index) => `web-${index}`);
/** With kube-proxy, flannel and CoreDNS. */
const POD_COUNT = POD_NAMES.length + 3;
/** YurtHub's shared watch may never end a streaming list's opening, and kubelet then starts no container. */
const NO_STREAMING_LISTS = { featureGates: { WatchListClient: false } };
const PATIENCE_MS = 600_000;
/** An idle node uses less than half of this. */
const QUIET = { ms: 15_000, bytes: 30_000, tries: 4 };

/** With addresses, since kubelet and kube-proxy skip headless Services. With no selector, no controller touches them. */
function servicesAndSlices(): string {
  const { clusterIP, selector, ...spec } = SERVICE.object.spec as Record<string, unknown>;
  const { ownerReferences, ...metadata } = ENDPOINT_SLICE.object.metadata;
  const pair = [
    { ...SERVICE.object, apiVersion: 'v1', kind: 'Service', spec },
    { ...ENDPOINT_SLICE.object, apiVersion: 'discovery.k8s.io/v1', kind: 'EndpointSlice', metadata },
  ];
  const template = pair.map((object) => JSON.stringify(object).replace(NODE_NAME, 'edge-3')).join('\n');
  return Array.from({ length: SERVICES }, (_, index) => render(template, index, 0)).join('\n');
}

const podWithConfig = (name: string) => [
  { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name }, data: { PORT: '8080' } },
  labPod(name, ['sleep', '86400'], { container: { envFrom: [{ configMapRef: { name } }] } }),
];

/** A real node with its add-ons and ten pods, in a cluster of its own, with one subject between the two. */
export class RealNode {
  private constructor(
    readonly name: SubjectName,
    private readonly lab: Lab,
  ) {}

  static async start(name: SubjectName, dir: string, yurtHubBinary = ''): Promise<RealNode> {
    const kubeletConfig = name === 'yurthub' ? NO_STREAMING_LISTS : {};
    const options = name === 'holdfast' ? {} : ({ hub: false, kubeletConfig } as const);
    const node = new RealNode(name, await startLab({ flannel: true, ...options }, dir));
    try {
      if (name === 'yurthub') await node.#useYurtHub(yurtHubBinary);
      await node.#populate();
      return node;
    } catch (cause) {
      const logs = node.lab.logTails();
      await node.stop();
      throw new Error(`The node did not start.\n${logs}`, { cause });
    }
  }

  /** Ethernet frames in both directions, since the latest boot. */
  async linkBytes(): Promise<number> {
    const devices = await readFile(`/proc/${this.lab.cloud.pid}/net/dev`, 'utf8');
    const counts = /eth0:(.*)/.exec(devices)?.[1]?.trim().split(/\s+/) ?? [];
    return Number(counts[0]) + Number(counts[8]);
  }

  /** A power cut with the link up. Resolves when the cloud has heard that every pod is ready again. */
  async reboot(): Promise<void> {
    const before = await this.#readyContainers();
    await this.lab.reboot();
    await this.#allReady(before);
  }

  /** Throws if a container has restarted or the node is not Ready, since it was then not idle. */
  async whileIdle(wait: () => Promise<unknown>): Promise<void> {
    const before = await this.#readyContainers();
    await wait();
    if (`${await this.#readyContainers()}` !== `${before}`) throw new Error('A pod changed while the node was idle');
    await this.lab.waitUntilReady(`node/${NODE_NAME}`);
  }

  stop(): Promise<void> {
    return this.lab.stop();
  }

  async #populate(): Promise<void> {
    const { lab } = this;
    const namespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE } };
    await lab.apply(namespace, await deployed('rbac.yaml'));
    await lab.kubectl(['label', 'node', NODE_NAME, 'openyurt.io/is-edge-worker=true']);
    const create = ['create', '--validate=false', `--namespace=${NAMESPACE}`, '--filename=-'];
    await lab.kubectl(create, { input: servicesAndSlices(), timeoutMs: PATIENCE_MS });
    const plain = this.name === 'yurthub';
    const proxy = await kubeProxy('iptables', plain ? NO_STREAMING_LISTS : {});
    const dns = await coreDns(plain ? [{ name: 'KUBE_FEATURE_WatchListClient', value: 'false' }] : []);
    await lab.apply(...proxy, ...dns, ...POD_NAMES.flatMap(podWithConfig));
    // flannel's first container was started before its route to the API server existed, and is waiting to try again.
    await lab.kubectl(['delete', 'pods', '--all', '--namespace=kube-flannel', '--grace-period=1']);
    await this.#allReady([]);
  }

  /** It takes Holdfast's place in the lab, where it has the same pod address and admin port. */
  async #useYurtHub(binary: string): Promise<void> {
    const { lab } = this;
    const { hub, kubelet } = lab.edge;
    const flags = await installYurtHub(lab.authority, API_SERVER_URL, lab.dir);
    const reads = ['--verb=get,list,watch', '--resource=configmaps,endpointslices.discovery.k8s.io'];
    await lab.kubectl(['create', 'clusterrole', 'yurthub', ...reads]);
    await lab.kubectl(['create', 'clusterrolebinding', 'yurthub', '--clusterrole=yurthub', '--group=system:nodes']);
    // This filter decodes pods with older types. With it, kubelet patches every pod's status again and again.
    flags.push('--disabled-resource-filters=serviceenvupdater');
    hub.command = () => [binary, ...flags, '--nodepool-name=shared', `--bind-proxy-address=${HUB_POD_ADDRESS}`];
    hub.start();
    await hub.ready();

    const kubeconfig = join(lab.dir, 'kubelet-yurthub.conf');
    const clusters = [{ name: 'a', cluster: { server: `http://${HUB_POD_ADDRESS}:10261` } }];
    const contexts = [{ name: 'a', context: { cluster: 'a' } }];
    await writeFile(kubeconfig, JSON.stringify({ clusters, contexts, 'current-context': 'a' }));
    const { command } = kubelet;
    kubelet.command = () => [...command(), `--kubeconfig=${kubeconfig}`];
    await kubelet.restart();
  }

  async #readyContainers(): Promise<string[]> {
    const each = '{range .items[*].status.containerStatuses[?(@.ready==true)]}{.containerID} {end}';
    const ids = await this.lab.kubectl(['get', 'pods', '--all-namespaces', `--output=jsonpath=${each}`]);
    return ids.split(' ').filter(Boolean);
  }

  /** A ready kube-proxy or flannel may not have read anything yet, so their work is looked for too. */
  async #allReady(former: string[]): Promise<void> {
    const { edge } = this.lab;
    const allNew = async () =>
      (await this.#readyContainers()).filter((id) => !former.includes(id)).length === POD_COUNT;
    await waitFor('every pod to be ready', allNew, PATIENCE_MS);
    const rules = () => edge.run(['iptables', '--wait', '--table', 'nat', '--list-rules', 'KUBE-SERVICES']);
    await waitFor("kube-proxy's rules", async () => (await rules()).split('\n').length > SERVICES, PATIENCE_MS);
    await edge.run(['test', '-f', '/run/flannel/subnet.env']);
    // kubelet sends its last events and statuses after the pods are ready.
    for (let tries = 0; tries < QUIET.tries; tries++) {
      const before = await this.linkBytes();
      await sleep(QUIET.ms);
      if ((await this.linkBytes()) - before < QUIET.bytes) return;
    }
  }
}
