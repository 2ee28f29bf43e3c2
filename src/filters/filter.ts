import type { Encoding, TypedItem } from '../kube/codec.js';
import type { NodeAddress } from '../kube/document/node-addresses.js';
import type { PodEdits } from '../kube/document/pod-edits.js';
import type { PodAddress } from '../kube/pod.js';
import type { ServerVersion } from '../kube/server-version.js';
import type { Member } from './service-members.js';

export const TOPOLOGY_ANNOTATION = 'openyurt.io/topologyKeys';
export const PROXY_NAME_LABEL = 'service.kubernetes.io/service-proxy-name';
export const POOL_LABEL = 'apps.openyurt.io/nodepool';

export interface LocalMembers {
  /** The pods on this node that each Service selects, by its "namespace/name". */
  readonly byService: ReadonlyMap<string, readonly Member[]>;
  /** This node's. */
  readonly zone: string | undefined;
}

export interface KnownPod extends PodAddress {
  /** Its hub runs it again, though the cluster has ended it. */
  readonly revived?: boolean;
}

export interface NeighbourPod extends KnownPod {
  /** All that the neighbour names. `ips` are those of them that it could own. */
  readonly stated: readonly string[];
}

/** What is believed of another node of the site, in place of what the cloud last said. */
export interface NeighbourFacts {
  /** By uid. Any other pod on that node is not ready. */
  readonly pods?: ReadonlyMap<string, NeighbourPod>;
  /** New InternalIPs, each for the old one of its family. */
  readonly addresses?: readonly string[] | undefined;
  readonly annotations?: Readonly<Record<string, string>> | undefined;
}

/** Everything that filters know besides the object. Immutable: every change makes a new one. */
export interface FilterInputs {
  readonly nodeName: string | undefined;
  /** Where pods reach the hub. */
  readonly podAddress: { readonly ip: string; readonly port: number } | undefined;
  /** The CA of the hub's serving certificate, as PEM. */
  readonly hubCa: string | undefined;
  /** The hub serves the certificate in --tls-cert-file, which its own CA did not sign. */
  readonly operatorCertificate?: boolean;
  readonly serverVersion: ServerVersion | undefined;
  readonly pool: string | undefined;
  /** The names of the nodes in `pool`; undefined when they are not known. */
  readonly poolMembers: ReadonlySet<string> | undefined;
  /** "namespace/name" to the value of TOPOLOGY_ANNOTATION, for the Services that have it. */
  readonly topology: ReadonlyMap<string, string> | undefined;
  /** What kubelet has tried to report during this outage, by pod uid. Empty while online. */
  readonly localPods: ReadonlyMap<string, PodAddress>;
  /** Known only while there are `localPods`. */
  readonly localMembers: LocalMembers | undefined;
  /** What kubelet has tried to report as the node's own addresses, if they are not the cached Node's. */
  readonly nodeAddresses: readonly NodeAddress[] | undefined;
  /** By node name. */
  readonly neighbours?: ReadonlyMap<string, NeighbourFacts> | undefined;
  /** Undefined while no pod is being mended. */
  readonly podEdits?: PodEdits | undefined;
}

/** The inputs that take work to obtain, which is spared when no enabled filter uses them. */
export type FedInput =
  'topology' | 'pool' | 'poolMembers' | 'localPods' | 'localMembers' | 'nodeAddresses' | 'podEdits';

export interface FilterTarget {
  /** The User-Agent, in lower case and cut at the first slash. */
  readonly client: string;
  readonly group: string;
  readonly version: string;
  readonly resource: string;
  /** '' is all namespaces. */
  readonly namespace: string;
  /** '' is any name. */
  readonly name: string;
  /** It selects by the label that assigns Services to a proxy, as only something that routes them does. */
  readonly asProxy?: boolean;
  /** The node itself is reading the list from which kubelet learns which pods to run. */
  readonly podList?: boolean;
}

/** The filters for one request, under one set of inputs. */
export interface FilterChain {
  /** Changes exactly when an input that the chain uses does. Stable across restarts; '' when idle. */
  readonly fingerprint: string;
  /** Nothing can change, so the reply may be forwarded byte for byte. */
  readonly idle: boolean;
  /** undefined hides the object, and the same Buffer means untouched. Never throws. */
  apply(encoding: Encoding, item: Buffer): Buffer | undefined;
  /** Objects that the client is shown besides the collection's own. Never throws. */
  added?(encoding: Encoding): TypedItem[];
  /** Counts a miss for each filter of a chain that could not be run. */
  skip(why: 'representation'): void;
}

/** What a filter will do to the objects of one request. */
export interface Plan {
  /** All the inputs that `edit` depends on, as JSON data in a fixed order. The fingerprint is made from them. */
  readonly settings: unknown;
  /** If set, `edit` changes no object in which none of these strings stands, so such an object is not even parsed. */
  readonly onlyWith?: readonly string[];
  /** Returns the same Buffer to change nothing and undefined to hide the object. */
  edit(encoding: Encoding, item: Buffer): Buffer | undefined;
  /** Objects that the client has been sent before, and is still shown. `edit` must hide any other of the same name. */
  add?(encoding: Encoding): TypedItem[];
}

export interface Resource {
  readonly group: string;
  readonly versions: readonly string[];
  readonly resource: string;
}

/** A filter's work on one resource. */
export interface Rule extends Resource {
  /** Set to see only objects in this namespace, or of this name. */
  readonly namespace?: string;
  readonly name?: string;
  /** undefined when nothing could change. Must depend on its arguments alone, and not on `target.client`. */
  plan(inputs: FilterInputs, target: FilterTarget): Plan | undefined;
}

export interface ServerRange {
  readonly from: ServerVersion;
  readonly before: ServerVersion;
}

/** No upper limit within Kubernetes 1: a field of a released API version keeps its number and its meaning. */
export const SUPPORTED_SERVERS: ServerRange = { from: { major: 1, minor: 16 }, before: { major: 2, minor: 0 } };

export interface Impairment {
  readonly state: 'off' | 'degraded';
  readonly reason: string;
}

export interface Filter {
  readonly name: string;
  /** `*` is every client. */
  readonly clients: readonly string[];
  /** Clients that read for several purposes. Only their requests `asProxy` are filtered. */
  readonly proxyClients?: readonly string[];
  readonly servers: ServerRange;
  readonly rules: readonly Rule[];
  readonly needs?: readonly FedInput[];
  /** It stands in for an update that the cloud cannot make, so what it changes gets a resourceVersion of its own. */
  readonly corrects?: boolean;
  /** Why these inputs keep the filter from some or all of its work. An `off` filter is not asked for plans. */
  impairment?(inputs: FilterInputs): Impairment | undefined;
}

/** The `impairment` of the filters that point pods at the hub. */
export function withoutPodAddress({ podAddress }: FilterInputs): Impairment | undefined {
  return podAddress ? undefined : { state: 'off', reason: '--pod-address is not set' };
}
