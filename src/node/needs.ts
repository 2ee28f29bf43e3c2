import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { bytesMap, inlined, message, string, stringMap } from '../kube/document/fields.js';
import type { Pod, PodReference } from '../kube/pod.js';
import type { Resource } from '../kube/scope.js';
import type { Problem, Reason } from './verdict/findings.js';

/** As a name, every object of the resource. It can only be kept, since there is no telling which one to check. */
export const ANY = '*';

export interface CachedObject {
  readonly encoding: Encoding;
  readonly item: Buffer;
}

/** Which object kubelet asks for. With no name, it asks for the whole list. */
export interface Target {
  readonly namespace?: string;
  readonly name?: string;
  readonly fieldSelector?: string;
  /** The pod starts once kubelet has been told that the object does not exist. */
  readonly optional?: boolean;
  /** For a token. The empty string is the API server's own audience. */
  readonly audience?: string;
}

/** One request that kubelet will make during a boot. */
export interface Need extends Target {
  readonly rule: NeedRule;
  readonly pod?: Pod | undefined;
}

/** One kind of thing that kubelet reads during a boot. */
export interface NeedRule {
  readonly kind: string;
  readonly resource: Resource;
  /** A `list` with a name is a list of one, by field selector, which kubelet then watches. */
  readonly verb: 'list' | 'get' | 'token';
  /** What the verdict says if the cache cannot answer. With none, it is kept from eviction but not checked. */
  readonly ifMissing?: Reason;
  /** A kubelet whose `configMapAndSecretChangeDetectionStrategy` is not Watch gets the object instead. */
  readonly mayBeGot?: boolean;
  ofNode?(nodeName: string): Target[];
  ofPod?(pod: Pod): Target[];
  /** What is wrong with an object that is there. */
  inspect?(object: CachedObject, need: Need): Problem[];
  /** What kubelet reads next, by a name that it finds in this object. */
  readonly follow?: { readonly rule: NeedRule; targets(object: CachedObject): Target[] };
}

// Field numbers are those of k8s.io/api/core/v1/generated.proto.
const CONFIG_MAP = { data: stringMap(2), binaryData: bytesMap(3) };
const SECRET = { data: bytesMap(2) };
const CLAIM = { spec: message(2, { volumeName: string(3) }) };
const VOLUME_SOURCE = { hostPath: message(3, {}), local: message(20, {}), csi: message(22, { driver: string(1) }) };
const VOLUME = { spec: message(2, inlined(2, VOLUME_SOURCE)) };

const v1 = (resource: string, group = ''): Resource => ({ group, version: 'v1', resource });
const inPod = ({ namespace }: Pod, references: readonly PodReference[]): Target[] =>
  references.map(({ name, optional }) => ({ namespace, name, optional }));
const volumeNameOf = ({ encoding, item }: CachedObject): string =>
  new Document(CLAIM, encoding, item).get('spec').get('volumeName');

function missingKeys({ rule, pod, name }: Need, has: (key: string) => boolean): Problem[] {
  const wanted = (pod?.keys ?? []).filter((one) => one.resource === rule.resource.resource && one.name === name);
  const missing = [...new Set(wanted.map(({ key }) => key))].filter((key) => !has(key));
  return missing.map((key) => ['NotInCluster', `key ${key} of ${rule.kind} ${name} does not exist`]);
}

const PERSISTENT_VOLUMES: NeedRule = {
  kind: 'PersistentVolume',
  resource: v1('persistentvolumes'),
  verb: 'get',
  ifMissing: 'NotCached',
  inspect({ encoding, item }, { name }) {
    const spec = new Document(VOLUME, encoding, item).get('spec');
    if (spec.has('local') || spec.has('hostPath')) return [];
    const source = spec.has('csi') ? `CSI driver ${spec.get('csi').get('driver')}` : 'storage outside this node';
    return [['ExternalVolume', `PersistentVolume ${name} depends on ${source}`]];
  },
};

export const POD_LIST: NeedRule = {
  kind: 'Pod',
  resource: v1('pods'),
  verb: 'list',
  ifMissing: 'PodsNotCached',
  ofNode: (nodeName) => [{ fieldSelector: `spec.nodeName=${nodeName}` }],
};

/**
 * All that kubelet reads in order to boot. Each row is never evicted, survives a 403, is refilled when it is missing,
 * is checked by the verdict, and is deleted with its last pod. To add a need, add a row here and a case to
 * test/fast/node/needs.test.ts.
 */
export const NEED_RULES: readonly NeedRule[] = [
  // With an empty list of Nodes, kubelet refuses every pod that has a node selector.
  { kind: 'Node', resource: v1('nodes'), verb: 'list', ifMissing: 'NodeNotCached', ofNode: (name) => [{ name }] },
  POD_LIST,
  {
    kind: 'Service',
    resource: v1('services'),
    verb: 'list',
    ifMissing: 'ServicesNotCached',
    ofNode: () => [{ fieldSelector: 'spec.clusterIP!=None' }],
  },
  { kind: 'CSIDriver', resource: v1('csidrivers', 'storage.k8s.io'), verb: 'list', ofNode: () => [{}] },
  { kind: 'CSINode', resource: v1('csinodes', 'storage.k8s.io'), verb: 'get', ofNode: (name) => [{ name }] },
  { kind: 'RuntimeClass', resource: v1('runtimeclasses', 'node.k8s.io'), verb: 'list', ofNode: () => [{}] },
  {
    kind: 'ConfigMap',
    resource: v1('configmaps'),
    verb: 'list',
    ifMissing: 'NotCached',
    mayBeGot: true,
    ofPod: (pod) => inPod(pod, pod.configMaps),
    inspect({ encoding, item }, need) {
      const map = new Document(CONFIG_MAP, encoding, item);
      return missingKeys(need, (key) => map.get('data').has(key) || map.get('binaryData').has(key));
    },
  },
  {
    kind: 'Secret',
    resource: v1('secrets'),
    verb: 'list',
    ifMissing: 'NotCached',
    mayBeGot: true,
    ofPod: (pod) =>
      inPod(
        pod,
        pod.secrets.filter(({ pullOnly }) => !pullOnly),
      ),
    inspect({ encoding, item }, need) {
      const secret = new Document(SECRET, encoding, item);
      return missingKeys(need, (key) => secret.get('data').has(key));
    },
  },
  // kubelet only warns about a pull Secret that it cannot read.
  {
    kind: 'Secret',
    resource: v1('secrets'),
    verb: 'list',
    ofPod: (pod) =>
      inPod(
        pod,
        pod.secrets.filter(({ pullOnly }) => pullOnly),
      ),
  },
  {
    kind: 'token',
    resource: v1('serviceaccounts'),
    verb: 'token',
    ifMissing: 'NotCached',
    ofPod: ({ namespace, serviceAccount: name, tokenAudiences }) =>
      [...new Set(tokenAudiences)].map((audience) => ({ namespace, name, audience })),
  },
  // kubelet also asks for tokens that the pod's spec does not show, for example on behalf of a CSI driver.
  {
    kind: 'token',
    resource: v1('serviceaccounts'),
    verb: 'token',
    ofPod: ({ namespace, serviceAccount: name }) => [{ namespace, name }],
  },
  {
    kind: 'RuntimeClass',
    resource: v1('runtimeclasses', 'node.k8s.io'),
    verb: 'list',
    ifMissing: 'NotCached',
    ofPod: ({ runtimeClass: name }) => (name ? [{ name }] : []),
  },
  {
    kind: 'PersistentVolumeClaim',
    resource: v1('persistentvolumeclaims'),
    verb: 'get',
    ifMissing: 'NotCached',
    ofPod: ({ namespace, claims }) => claims.map((name) => ({ namespace, name })),
    inspect: (claim, { name }) =>
      volumeNameOf(claim) ? [] : [['NotInCluster', `PersistentVolumeClaim ${name} is not bound`]],
    follow: {
      rule: PERSISTENT_VOLUMES,
      targets: (claim) => (volumeNameOf(claim) ? [{ name: volumeNameOf(claim) }] : []),
    },
  },
  {
    kind: 'VolumeAttachment',
    resource: v1('volumeattachments', 'storage.k8s.io'),
    verb: 'get',
    ofPod: ({ claims }) => (claims.length > 0 ? [{ name: ANY }] : []),
  },
];

export function needsOfNode(nodeName: string): Need[] {
  return NEED_RULES.flatMap((rule) => rule.ofNode?.(nodeName).map((target) => ({ ...target, rule })) ?? []);
}

/** A static pod starts from its file, and can refer to no object. */
export function needsOfPod(pod: Pod): Need[] {
  if (pod.mirror) return [];
  return NEED_RULES.flatMap((rule) => rule.ofPod?.(pod).map((target) => ({ ...target, rule, pod })) ?? []);
}

/** What kubelet reads because of what it found in the answer to `need`. */
export function needsFollowing({ rule: { follow }, pod }: Need, object: CachedObject): Need[] {
  return follow?.targets(object).map((target) => ({ ...target, rule: follow.rule, pod })) ?? [];
}
