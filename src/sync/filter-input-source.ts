import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { NodeIdentity } from '../cache/owner.js';
import { type FilterInputs, type NeighbourFacts, POOL_LABEL, TOPOLOGY_ANNOTATION } from '../filters/filter.js';
import type { FilterSet } from '../filters/filter-set.js';
import { readAnnotations, readLabels } from '../kube/codecs.js';
import type { PodAddress } from '../kube/pod.js';
import { addressAfterPatch } from '../kube/pod-status-patch.js';
import { namedIn, parseScope, type Scope, scopeText, wholeResource } from '../kube/scope.js';
import type { KubeletReplay } from '../node/kubelet-replay.js';
import type { Mending } from '../node/mending/mending.js';
import { OWN_NODE } from '../node/needs.js';
import type { NodePods } from '../node/node-pods.js';
import type { Upstream } from '../upstream/upstream.js';
import type { ClusterCheck } from './cluster-check.js';
import { type FeedValues, followValues } from './feeds/feed-values.js';
import type { Feeds } from './feeds/feeds.js';
import { MemberSource } from './member-source.js';
import type { ReportedAddresses } from './reported-addresses.js';

const SERVICES = wholeResource({ group: '', version: 'v1', resource: 'services' });
// As protobuf, so that kubelet and kube-proxy share this feed.
const SERVICE_FORM = { encoding: 'protobuf', form: 'full' } as const;
const ZONE_LABEL = 'topology.kubernetes.io/zone';
const NODES = wholeResource({ group: '', version: 'v1', resource: 'nodes' });

/** Undefined if no label can have this value. */
export const nodesOfPool = (pool: string): Scope | undefined =>
  parseScope({ ...scopeText(NODES), labels: `${POOL_LABEL}=${pool}` });

export interface FilterInputOptions extends Pick<FilterInputs, 'pool'> {
  readonly filters: FilterSet;
  readonly node: NodeIdentity;
  readonly pods: NodePods;
  readonly upstream: Upstream;
  readonly feeds: Feeds;
  readonly clusterCheck: ClusterCheck;
  readonly addresses: ReportedAddresses;
  readonly mending: Mending;
  /** A site needs the pool, whether or not a filter does. */
  readonly inSite: boolean;
  /** How long corrected endpoints outlast the outage. */
  readonly handoverMs: number;
  replayAs(identity: string): KubeletReplay;
  /** Known only once the hub listens. */
  hub(): Pick<FilterInputs, 'podAddress' | 'hubCa' | 'operatorCertificate'>;
}

/** Gathers what filters know besides the object. `current` is a new object after every `change`. */
export class FilterInputSource extends EventEmitter<{ change: []; podReported: [uid: string, PodAddress] }> {
  current: FilterInputs;
  #identity: string | undefined;
  #topology: FeedValues<string> | undefined;
  #ownPool: FeedValues<string> | undefined;
  #members: { readonly pool: string; readonly nodes: FeedValues<true> | undefined } | undefined;
  #localPods: ReadonlyMap<string, PodAddress> = new Map();
  #localMembers: MemberSource | undefined;
  #neighbours: ReadonlyMap<string, NeighbourFacts> = new Map();
  #handover: NodeJS.Timeout | undefined;

  constructor(private readonly options: FilterInputOptions) {
    super();
    this.current = this.#gather();
    options.clusterCheck.on('facts', this.update);
    options.addresses.on('change', this.update);
    options.mending.on('change', () => {
      this.#localMembers?.podsChanged();
      this.update();
    });
    // The cloud's endpoints stay wrong until kubelet has reported again, which it tries every ten seconds.
    options.upstream.on('offline', () => clearTimeout(this.#handover));
    options.upstream.on('online', () => {
      this.#handover = setTimeout(() => this.#setLocalPods(new Map()), options.handoverMs).unref();
    });
    options.pods.on('deleted', ({ uid }) =>
      this.#setLocalPods(new Map([...this.#localPods].filter(([other]) => other !== uid))),
    );
  }

  /** Call at start, and whenever the node's credential or name changes. */
  follow(): void {
    const { node, feeds, filters, pool, inSite } = this.options;
    const identity = node.identity && `${node.identity} ${node.name}`;
    if (identity === this.#identity) return;
    this.#identity = identity;
    for (const values of [this.#topology, this.#ownPool, this.#members?.nodes]) values?.discard();
    this.#members = undefined;
    const services = { scope: SERVICES, representation: SERVICE_FORM };
    const topologyOf = (item: Buffer): string | undefined => readAnnotations('protobuf', item).get(TOPOLOGY_ANNOTATION);
    // Selectors are read only in an outage, but from the view that this feed keeps on disk.
    const followed = filters.needs('topology') || filters.needs('localMembers');
    this.#topology = followed ? followValues(feeds, services, topologyOf, this.update) : undefined;
    const name = (inSite || filters.needs('pool')) && !pool && node.name;
    const poolOf = (item: Buffer): string | undefined => readLabels('json', item).get(POOL_LABEL);
    this.#ownPool = name ? this.#followNodes(namedIn(NODES, name), poolOf) : undefined;
    this.update();
  }

  /** Resolves when what the disk holds has been read. */
  async settled(): Promise<void> {
    await this.#topology?.settled();
    await this.#ownPool?.settled();
    await this.#members?.nodes?.settled();
  }

  /** kubelet reports a pod's status. Online, that only keeps a correction up to date. Throws on a malformed patch. */
  statusReported(namespace: string, name: string, patch: Buffer): void {
    const pod = this.options.pods.named(namespace, name);
    if (pod && this.options.inSite) this.emit('podReported', pod.uid, addressAfterPatch(pod.address, patch));
    if (!pod || !this.options.filters.needs('localPods')) return;
    const { online } = this.options.upstream;
    if (online && !this.#localPods.has(pod.uid)) return;
    const address = addressAfterPatch(pod.address, patch);
    // kubelet reports one pod at a time, which on a slow link takes a while.
    if (online && !isDeepStrictEqual(address.ips, pod.address.ips)) this.#handover?.refresh();
    this.#setLocalPods(new Map(this.#localPods).set(pod.uid, address));
  }

  /** Returns whether anything has changed. */
  setNeighbours(neighbours: ReadonlyMap<string, NeighbourFacts>): boolean {
    if (isDeepStrictEqual(neighbours, this.#neighbours)) return false;
    this.#neighbours = neighbours;
    this.update();
    return true;
  }

  readonly update = (): void => {
    const pool = this.#pool;
    if (pool !== this.#members?.pool) {
      this.#members?.nodes?.discard();
      const scope = nodesOfPool(pool ?? '');
      const wanted = scope && this.options.filters.needs('poolMembers') && pool;
      this.#members = pool ? { pool, nodes: wanted ? this.#followNodes(scope, () => true) : undefined } : undefined;
    }
    const inputs = this.#gather();
    if (isDeepStrictEqual(inputs, this.current)) return;
    this.current = inputs;
    this.emit('change');
  };

  get #pool(): string | undefined {
    return this.options.pool || [...(this.#ownPool?.values?.values() ?? [])][0] || undefined;
  }

  #gather(): FilterInputs {
    const { node, clusterCheck, hub } = this.options;
    const nodes = this.#members?.nodes;
    const members = nodes?.values;
    // Until a new pool has been listed the old one stands, or traffic would meanwhile go to every node.
    const former = nodes && !nodes.declined ? this.current.poolMembers : undefined;
    return {
      ...hub(),
      nodeName: node.name,
      serverVersion: clusterCheck.serverVersion,
      pool: this.#pool,
      // A key is "/NAME", since nodes have no namespace.
      poolMembers: members ? new Set(Array.from(members.keys(), (key) => key.slice(1))) : former,
      topology: this.#topology?.values,
      localPods: this.#localPods,
      localMembers: this.#localMembers?.current,
      nodeAddresses: this.options.addresses.current,
      neighbours: this.#neighbours,
      podEdits: this.options.mending.edits,
    };
  }

  /** Metadata alone, because a Node's status is large and changes often. */
  #followNodes<T>(scope: Scope, pick: (item: Buffer) => T | undefined): FeedValues<T> | undefined {
    const representation = { encoding: 'json', form: 'metadata' } as const;
    return followValues(this.options.feeds, { scope, representation }, pick, this.update);
  }

  #setLocalPods(pods: ReadonlyMap<string, PodAddress>): void {
    this.#localPods = pods;
    this.#followMembers();
    this.update();
  }

  #followMembers(): void {
    const { filters, pods, feeds } = this.options;
    const view = this.#localPods.size > 0 && filters.needs('localMembers') ? pods.view : undefined;
    if (view === this.#localMembers?.pods) return;
    this.#localMembers?.close();
    const services = view && feeds.find(SERVICES, SERVICE_FORM)?.view;
    const zone = (): Promise<string | undefined> => this.#zone().catch(() => undefined);
    const revived = () => [...(this.options.mending.edits?.added.values() ?? [])];
    this.#localMembers = view && services && new MemberSource(view, services, revived, zone(), this.update);
  }

  async #zone(): Promise<string | undefined> {
    const { node, replayAs } = this.options;
    if (!node.identity || !node.name) return undefined;
    const lookup = await replayAs(node.identity).get(OWN_NODE.resource, { name: node.name });
    return 'found' in lookup ? readLabels(lookup.found.encoding, lookup.found.item).get(ZONE_LABEL) : undefined;
  }
}
