import { once } from 'node:events';
import { connect } from 'node:tls';
import { type Address, addressText } from '../../base/address.js';
import { readText } from '../../base/unit-file.js';
import type { ServeOptions } from '../../hub/settings.js';
import { readPod } from '../../kube/pod.js';
import type { ContainerRuntime } from '../../node/machine/container-runtime.js';
import { pkiPath } from '../../pki/authority.js';
import {
  type Container,
  caOf,
  isConnected,
  ownPodUid,
  recentConnections,
  runningContainers,
} from '../machine/pod-processes.js';
import { type Node, type PodMove, type PodRestart, until } from '../node.js';
import { Cluster } from './cluster.js';

const HANDSHAKE_TIMEOUT_MS = 10_000;

interface Pod {
  readonly metadata: { name: string; namespace: string; uid: string; deletionTimestamp?: string };
  readonly spec: {
    restartPolicy: string;
    hostNetwork?: boolean;
    terminationGracePeriodSeconds: number;
    containers: { env?: { name: string }[] }[];
    initContainers?: { restartPolicy?: string }[];
  };
  readonly status: { podIPs?: { ip: string }[]; containerStatuses?: { containerID?: string; ready: boolean }[] };
}

const nameOf = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;
const isKubeProxy = (pod: Pod): boolean => /^kube-system\/kube-proxy(-|$)/.test(nameOf(pod));
/** The node's boot depends on these, so they are moved even if they are between two connections just now. */
const isAgent = (pod: Pod): boolean =>
  isKubeProxy(pod) || readPod('json', Buffer.from(JSON.stringify(pod))).installsCni;
/**
 * Once kube-proxy uses the hub it sends the API's ClusterIP there too, and a pod with only the old CA would fail. So it
 * goes in last and comes out first. Before the other pods go those on the node's network, such as the CNI agent.
 */
const turnOf = (pod: Pod, { direction }: PodMove): number =>
  isKubeProxy(pod) ? (direction === 'in' ? 2 : -1) : pod.spec.hostNetwork ? 0 : 1;

const hubAddressOf = ({ podAddress: host, proxySecurePort: port }: ServeOptions): Address | undefined =>
  host ? { host, port } : undefined;
const filters = (options: ServeOptions, name: string): boolean =>
  options.enableResourceFilter && !options.disabledResourceFilters?.includes(name);

/** The fingerprint of whoever answers there, if anyone does. Nothing is sent. */
async function certificateAt(address: Address): Promise<string | undefined> {
  const socket = connect({ ...address, rejectUnauthorized: false });
  return once(socket, 'secureConnect', { signal: AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS) })
    .then(
      () => socket.getPeerCertificate().fingerprint256,
      () => undefined,
    )
    .finally(() => socket.destroy());
}

export async function apiClusterIp(cluster: Cluster): Promise<Address> {
  type Service = { spec: { clusterIP: string; ports: [{ port: number }] } };
  const { spec } = await cluster.ask<Service>('/api/v1/namespaces/default/services/kubernetes');
  return { host: spec.clusterIP, port: spec.ports[0].port };
}

/**
 * Moves pods by restarting their containers, which then get the API's new address and CA. Unlike a pod that is deleted,
 * each stays on this node and keeps its emptyDirs, and needs no controller.
 */
export class PodMover {
  constructor(
    private readonly node: Node,
    private readonly options: ServeOptions,
    private readonly withRuntime: (work: (runtime: ContainerRuntime) => Promise<void>) => Promise<void>,
  ) {}

  async find(move: PodMove): Promise<PodRestart[]> {
    const { options } = this;
    const hub = hubAddressOf(options);
    if (!hub || !filters(options, 'masterservice')) return [];
    const stale = runningContainers().filter(
      ({ api }) => (addressText(api) === addressText(hub)) === (move.direction === 'out'),
    );
    if (stale.length === 0) return [];
    const [pods, clusterIp] = await Cluster.use(options, async (cluster) => {
      const url = `/api/v1/pods?fieldSelector=${encodeURIComponent(`spec.nodeName=${cluster.nodeName}`)}`;
      return [(await cluster.ask<{ items: Pod[] }>(url)).items, await apiClusterIp(cluster)] as const;
    });
    const earlier = move.earlier && hubAddressOf(this.node.running(move.earlier).options);
    const given = [hub, clusterIp, earlier ?? []].flat().map(addressText);
    const wasConnected = await recentConnections(this.node.run);

    const callers = pods.filter((pod) => {
      // An address that comes from anywhere else, such as a ConfigMap, would be the same after a restart.
      const declared = pod.spec.containers.some(({ env }) =>
        env?.some(({ name }) => name === 'KUBERNETES_SERVICE_HOST'),
      );
      const moves = ({ podUid, api }: Container): boolean =>
        podUid === pod.metadata.uid &&
        (given.includes(addressText(api)) || (declared && filters(options, 'serviceenvupdater')));
      const known = isAgent(pod) || move.callers?.includes(pod.metadata.uid);
      const addresses = pod.spec.hostNetwork ? [] : (pod.status.podIPs ?? []);
      const calls = (one: Container): boolean =>
        isConnected(one) || addresses.some(({ ip }) => wasConnected(ip, one.api));
      return !pod.metadata.deletionTimestamp && stale.some((one) => moves(one) && (known || calls(one)));
    });
    return callers
      .filter((pod) => this.#mayRestart(pod, move))
      .sort((a, b) => turnOf(a, move) - turnOf(b, move))
      .map((pod) => ({ uid: pod.metadata.uid, name: nameOf(pod) }));
  }

  /** Returns when it runs again. On the way in it must also be as ready as it was. */
  async restart({ uid, name }: PodRestart, { direction }: PodMove): Promise<void> {
    const { timeoutMs } = this.node;
    const [namespace = '', podName = ''] = name.split('/');
    const get = () =>
      Cluster.use(this.options, (cluster) => cluster.ask<Pod>(`/api/v1/namespaces/${namespace}/pods/${podName}`));
    const containers = (): Container[] => runningContainers().filter(({ podUid }) => podUid === uid);
    await this.#volumesAreUpdated(containers, direction === 'in');
    const old = containers().map(({ id }) => id);
    if (old.length === 0) return;
    const pod = await get();
    const { spec, status } = pod;
    await this.withRuntime(async (runtime) => {
      await Promise.all(old.map((id) => runtime.stopContainer(id, spec.terminationGracePeriodSeconds)));
      // Init containers run again only in a new sandbox, and the hub must see their requests too.
      if (!spec.initContainers?.some(({ restartPolicy }) => !restartPolicy)) return;
      for (const { id, ready, podUid } of await runtime.sandboxesOf(namespace, podName)) {
        if (ready && podUid === uid) await runtime.stopSandbox(id);
      }
    });

    const readyIn = ({ containerStatuses = [] }: Pod['status'], except: string[] = []): number =>
      containerStatuses.filter(({ ready, containerID = '' }) => ready && !except.some((id) => containerID.endsWith(id)))
        .length;
    const back = until(timeoutMs, `${name} has not come back`, async () => {
      if (containers().length < old.length) throw new Error('it does not run');
      if (direction === 'in' && readyIn((await get()).status, old) < readyIn(status))
        throw new Error('it is not ready');
    });
    // On the way out there is nowhere else to go, and the other pods must not be left with the hub for this one's sake.
    await (direction === 'in' ? back : back.catch(({ message }: Error) => this.node.say(`  ${message}`)));
    if (direction === 'out' && isKubeProxy(pod)) await this.#clusterIpLeavesHub();
  }

  /** kube-proxy runs for a while before it has rewritten its rules. */
  async #clusterIpLeavesHub(): Promise<void> {
    const hub = hubAddressOf(this.options);
    const clusterIp = await Cluster.use(this.options, apiClusterIp);
    await until(this.node.timeoutMs, 'kube-proxy has not taken effect', async () => {
      const [own, reached] = await Promise.all([hub && certificateAt(hub), certificateAt(clusterIp)]);
      if (own && own === reached) throw new Error("the API's ClusterIP still leads to the hub");
    });
  }

  #mayRestart(pod: Pod, { keep }: PodMove): boolean {
    const kept = (name: string): boolean =>
      name.endsWith('*') ? nameOf(pod).startsWith(name.slice(0, -1)) : nameOf(pod) === name;
    if (keep.some(kept) || pod.metadata.uid === ownPodUid()) return false;
    if (pod.spec.restartPolicy === 'Always') return true;
    this.node.say(`  ${nameOf(pod)} calls the API, but is left alone: a restart could end it for good`);
    return false;
  }

  /** kubelet starts no container before it has set up the pod's volumes again. Waiting for that shortens the gap. */
  async #volumesAreUpdated(containers: () => Container[], withHubCa: boolean): Promise<void> {
    const hubCa = readText(pkiPath(this.options.rootDir, 'ca.crt'))?.trim();
    if (!hubCa || !filters(this.options, 'rootca')) return;
    await until(this.node.timeoutMs / 10, 'ca.crt is not updated', async () => {
      if (containers().some((one) => caOf(one) && caOf(one).includes(hubCa) !== withHubCa)) throw new Error('not yet');
    }).catch(() => {});
  }
}
