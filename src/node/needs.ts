import type { Pod, PodReference } from '../kube/pod.js';
import type { Resource } from '../kube/scope.js';
import { ANY, type CachedObject, type Need, type NeedRule, type Target } from './need.js';
import {
  inspectConfigMap,
  inspectResourceClaim,
  inspectSecret,
  inspectVolume,
  trustBundleTargets,
  volumeNameOf,
} from './needed-objects.js';

const v1 = (resource: string, group = ''): Resource => ({ group, version: 'v1', resource });
const inPod = ({ namespace }: Pod, references: readonly PodReference[]): Target[] =>
  references.map(({ name, optional }) => ({ namespace, name, optional }));

const PERSISTENT_VOLUMES: NeedRule = {
  kind: 'PersistentVolume',
  resource: v1('persistentvolumes'),
  verb: 'get',
  ifMissing: 'NotCached',
  inspect: inspectVolume,
};

// With an empty list of Nodes, kubelet refuses every pod that has a node selector.
export const OWN_NODE: NeedRule = {
  kind: 'Node',
  resource: v1('nodes'),
  verb: 'list',
  ifMissing: 'NodeNotCached',
  ofNode: (name) => [{ name }],
};

// kubelet only warns about a pull Secret that it cannot read. The check of images says when that matters.
export const PULL_SECRETS: NeedRule = {
  kind: 'Secret',
  resource: v1('secrets'),
  verb: 'list',
  ofPod: (pod) =>
    inPod(
      pod,
      pod.secrets.filter(({ pullOnly }) => pullOnly),
    ),
};

const CSI_DRIVERS = { kind: 'CSIDriver', resource: v1('csidrivers', 'storage.k8s.io'), olderVersions: ['v1beta1'] };

// kubelet starts pods without its CSINode, but no CSI driver can register. Told that there is none, it exits.
export const CSI_NODE: NeedRule = {
  kind: 'CSINode',
  resource: v1('csinodes', 'storage.k8s.io'),
  olderVersions: ['v1beta1'],
  verb: 'get',
  ofNode: (name) => [{ name }],
};

const RUNTIME_CLASSES = {
  kind: 'RuntimeClass',
  resource: v1('runtimeclasses', 'node.k8s.io'),
  olderVersions: ['v1beta1'],
};

/** kubelet asks which API version has ClusterTrustBundles before it lists them. */
const trustBundleDiscovery = (version: string): NeedRule => ({
  kind: 'discovery',
  resource: { group: 'certificates.k8s.io', version, resource: '' },
  verb: 'discovery',
  ifMissing: 'NotCached',
  ofPod: ({ trustBundles }) => (trustBundles.length > 0 ? [{}] : []),
});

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
  OWN_NODE,
  POD_LIST,
  {
    kind: 'Service',
    resource: v1('services'),
    verb: 'list',
    ifMissing: 'ServicesNotCached',
    ofNode: () => [{ fieldSelector: 'spec.clusterIP!=None' }],
  },
  { ...CSI_DRIVERS, verb: 'list', ofNode: () => [{}] },
  { ...CSI_DRIVERS, verb: 'list', ifMissing: 'NotCached', ofPod: (pod) => (pod.csiDrivers.length > 0 ? [{}] : []) },
  CSI_NODE,
  { ...RUNTIME_CLASSES, verb: 'list', ofNode: () => [{}] },
  {
    kind: 'ConfigMap',
    resource: v1('configmaps'),
    verb: 'list',
    ifMissing: 'NotCached',
    mayBeGot: true,
    ofPod: (pod) => inPod(pod, pod.configMaps),
    inspect: inspectConfigMap,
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
    inspect: inspectSecret,
  },
  PULL_SECRETS,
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
  // For a credential provider, which pulls images as the pod's account.
  {
    kind: 'ServiceAccount',
    resource: v1('serviceaccounts'),
    since: { major: 1, minor: 34 },
    verb: 'get',
    ofPod: ({ namespace, serviceAccount: name }) => (name ? [{ namespace, name }] : []),
  },
  {
    ...RUNTIME_CLASSES,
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
  {
    kind: 'ResourceClaim',
    resource: v1('resourceclaims', 'resource.k8s.io'),
    olderVersions: ['v1beta1'],
    verb: 'get',
    ifMissing: 'NotCached',
    ofPod: ({ namespace, resourceClaims }) => resourceClaims.map((name) => ({ namespace, name })),
    inspect: inspectResourceClaim,
  },
  trustBundleDiscovery('v1'),
  trustBundleDiscovery('v1beta1'),
  {
    kind: 'ClusterTrustBundle',
    resource: v1('clustertrustbundles', 'certificates.k8s.io'),
    olderVersions: ['v1beta1'],
    verb: 'list',
    ifMissing: 'NotCached',
    ofPod: trustBundleTargets,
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
