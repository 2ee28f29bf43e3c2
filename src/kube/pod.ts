import type { Encoding } from './codec.js';
import { isTerminating } from './deletion.js';
import { Document } from './document/document.js';
import {
  CONTAINER_LISTS,
  type KEY_AS_VARIABLE,
  type KEYS_AS_FILES,
  type OptionalReference,
  OWNERS,
  POD,
  TRUST_BUNDLE,
} from './document/pod-schema.js';

const COPES_ANNOTATION = 'holdfast/copes-offline';
// Calico's CNI plugin empties it when it takes the pod's network down.
const CALICO_IP_ANNOTATION = 'cni.projectcalico.org/podIP';

export const FINISHED_PHASES = ['Succeeded', 'Failed'];

export interface PodAddress {
  /** The primary address first. */
  readonly ips: readonly string[];
  readonly ready: boolean;
}

/** A ConfigMap or Secret in the pod's namespace. */
export interface PodReference {
  readonly name: string;
  /** The pod starts without it. */
  readonly optional: boolean;
  /** Used for nothing but pulling images. */
  readonly pullOnly?: boolean;
}

/** A key of a ConfigMap or Secret without which the pod does not start. */
export interface RequiredKey {
  readonly resource: 'configmaps' | 'secrets';
  readonly name: string;
  readonly key: string;
}

export interface Controller {
  readonly kind: string;
  readonly name: string;
}

/** What a pod needs in order to start, and where it can be reached. */
export interface Pod {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly serviceAccount: string;
  /** The API's copy of a static pod. */
  readonly mirror: boolean;
  readonly controller: Controller | undefined;
  /** Pods of one workload stand in for each other. */
  readonly workload: string;
  /** Its restartPolicy is Always, so it never ends by itself. */
  readonly runsForEver: boolean;
  /** Its phase is Running. */
  readonly started: boolean;
  /** So is each of its containers. */
  readonly running: boolean;
  readonly finished: boolean;
  readonly terminating: boolean;
  /** Its annotation says that it works offline although some of its requests fail. */
  readonly copesOffline: boolean;
  readonly hostNetwork: boolean;
  readonly networkedByCalico: boolean;
  /** It mounts the folder in which the runtime finds its CNI configuration, as a network plugin's agent does. */
  readonly installsCni: boolean;
  /** Each name once, here and in `secrets`. */
  readonly configMaps: readonly PodReference[];
  readonly secrets: readonly PodReference[];
  readonly keys: readonly RequiredKey[];
  readonly runtimeClass: string;
  /** One for each projected token; '' is the API server's own audience. */
  readonly tokenAudiences: readonly string[];
  /** The lifetime that each of those asks for. */
  readonly tokenSeconds: readonly number[];
  readonly claims: readonly string[];
  /** The drivers of inline CSI volumes. */
  readonly csiDrivers: readonly string[];
  /** Those that the pod names, and those that were made for it. */
  readonly resourceClaims: readonly string[];
  readonly trustBundles: readonly Document<typeof TRUST_BUNDLE>[];
  readonly address: PodAddress;
}

/** Its service account, as NAMESPACE/NAME. */
export const accountOf = ({ namespace, serviceAccount }: Pod): string => `${namespace}/${serviceAccount}`;

/** The cluster still wants it to run. */
export const isLive = ({ finished, terminating }: Pod): boolean => !finished && !terminating;

class References {
  readonly byName = new Map<string, PodReference>();

  /** One use that needs the object outweighs any number that do not. */
  add(name: string, optional = false): void {
    if (name) this.byName.set(name, { name, optional: optional && (this.byName.get(name)?.optional ?? true) });
  }

  addFrom(reference: OptionalReference): void {
    this.add(reference.get('name'), reference.get('optional'));
  }
}

const DRIVERS_WITH_SECRET_REF = ['iscsi', 'rbd', 'flexVolume', 'cinder', 'cephfs', 'scaleIO', 'storageos'] as const;

export function readPod(encoding: Encoding, item: Buffer): Pod {
  const pod = new Document(POD, encoding, item);
  const [meta, spec, status] = [pod.get('metadata'), pod.get('spec'), pod.get('status')];
  const configMaps = new References();
  const secrets = new References();
  const tokenAudiences: string[] = [];
  const tokenSeconds: number[] = [];
  const claims = new Set<string>();
  const csiDrivers = new Set<string>();
  const trustBundles: Document<typeof TRUST_BUNDLE>[] = [];

  for (const volume of spec.get('volumes')) {
    configMaps.addFrom(volume.get('configMap'));
    secrets.add(volume.get('secret').get('secretName'), volume.get('secret').get('optional'));
    secrets.add(volume.get('csi').get('nodePublishSecretRef').get('name'));
    secrets.add(volume.get('azureFile').get('secretName'));
    for (const driver of DRIVERS_WITH_SECRET_REF) secrets.add(volume.get(driver).get('secretRef').get('name'));
    for (const source of volume.get('projected').get('sources')) {
      configMaps.addFrom(source.get('configMap'));
      secrets.addFrom(source.get('secret'));
      if (source.has('clusterTrustBundle')) {
        // The bytes are copied, or they would keep the whole pod in memory.
        trustBundles.push(new Document(TRUST_BUNDLE, encoding, Buffer.from(source.get('clusterTrustBundle').bytes)));
      }
      if (!source.has('serviceAccountToken')) continue;
      tokenAudiences.push(source.get('serviceAccountToken').get('audience'));
      tokenSeconds.push(source.get('serviceAccountToken').get('expirationSeconds'));
    }
    if (volume.has('persistentVolumeClaim')) claims.add(volume.get('persistentVolumeClaim').get('claimName'));
    if (volume.has('ephemeral')) claims.add(`${meta.get('name')}-${volume.get('name')}`);
    if (volume.has('csi')) csiDrivers.add(volume.get('csi').get('driver'));
  }

  const containers = CONTAINER_LISTS.flatMap((list) => spec.get(list));
  for (const container of containers) {
    for (const variable of container.get('env')) {
      const source = variable.get('valueFrom');
      configMaps.addFrom(source.get('configMapKeyRef'));
      secrets.addFrom(source.get('secretKeyRef'));
    }
    for (const source of container.get('envFrom')) {
      configMaps.addFrom(source.get('configMapRef'));
      secrets.addFrom(source.get('secretRef'));
    }
  }

  // kubelet only warns about a missing pull secret.
  for (const name of spec.get('imagePullSecrets').map((secret) => secret.get('name'))) {
    if (name && !secrets.byName.has(name)) secrets.byName.set(name, { name, optional: true, pullOnly: true });
  }

  const resourceClaims = [
    ...spec.get('resourceClaims').map((one) => one.get('resourceClaimName')),
    ...status.get('resourceClaimStatuses').map((one) => one.get('resourceClaimName')),
    status.get('extendedResourceClaimStatus').get('resourceClaimName'),
  ];
  const ips = status.get('podIPs').map((entry) => entry.get('ip'));
  const owners = new Document(OWNERS, encoding, meta.bytes).get('ownerReferences');
  const owner = owners.find((one) => one.get('controller'));
  const controller = owner && { kind: owner.get('kind'), name: owner.get('name') };
  const started = status.get('phase') === 'Running';
  return {
    namespace: meta.get('namespace'),
    name: meta.get('name'),
    uid: meta.get('uid'),
    serviceAccount: spec.get('serviceAccountName'),
    mirror: meta.get('annotations').has('kubernetes.io/config.mirror'),
    controller,
    workload: workloadOf(pod, controller),
    runsForEver: (spec.get('restartPolicy') || 'Always') === 'Always',
    started,
    running: started && status.get('containerStatuses').every((one) => one.get('state').has('running')),
    finished: FINISHED_PHASES.includes(status.get('phase')),
    terminating: isTerminating(encoding, item),
    copesOffline: meta.get('annotations').get(COPES_ANNOTATION) === 'true',
    hostNetwork: spec.get('hostNetwork'),
    networkedByCalico: !spec.get('hostNetwork') && !!meta.get('annotations').get(CALICO_IP_ANNOTATION),
    installsCni: spec.get('volumes').some((volume) => /\/cni\/net\.d\/?$/.test(volume.get('hostPath').get('path'))),
    configMaps: [...configMaps.byName.values()],
    secrets: [...secrets.byName.values()],
    keys: requiredKeys(pod),
    runtimeClass: spec.get('runtimeClassName'),
    tokenAudiences,
    tokenSeconds,
    claims: [...claims],
    csiDrivers: [...csiDrivers],
    resourceClaims: [...new Set(resourceClaims)].filter((name) => name !== ''),
    trustBundles,
    address: {
      ips: withPrimary(ips, status.get('podIP')),
      ready: status.get('conditions').some((each) => each.get('type') === 'Ready' && each.get('status') === 'True'),
    },
  };
}

/** A StatefulSet's pods each have their own identity. */
function workloadOf(pod: Document<typeof POD>, controller: Controller | undefined): string {
  const meta = pod.get('metadata');
  if (!controller || controller.kind === 'StatefulSet') return `${meta.get('namespace')} Pod ${meta.get('name')}`;
  // Each ReplicaSet of a Deployment is named after it, with the hash of its template.
  const hash = controller.kind === 'ReplicaSet' ? meta.get('labels').get('pod-template-hash') : undefined;
  const name = hash ? controller.name.replace(`-${hash}`, '') : controller.name;
  return `${meta.get('namespace')} ${controller.kind} ${name}`;
}

function requiredKeys(pod: Document<typeof POD>): RequiredKey[] {
  const spec = pod.get('spec');
  const keys: RequiredKey[] = [];
  const addItems = (resource: RequiredKey['resource'], name: string, source: Document<typeof KEYS_AS_FILES>): void => {
    if (!name || source.get('optional')) return;
    keys.push(...source.get('items').map((one) => ({ resource, name, key: one.get('key') })));
  };
  const addKey = (resource: RequiredKey['resource'], source: Document<typeof KEY_AS_VARIABLE>): void => {
    const name = source.get('name');
    if (name && !source.get('optional')) keys.push({ resource, name, key: source.get('key') });
  };
  for (const volume of spec.get('volumes')) {
    addItems('secrets', volume.get('secret').get('secretName'), volume.get('secret'));
    addItems('configmaps', volume.get('configMap').get('name'), volume.get('configMap'));
    for (const source of volume.get('projected').get('sources')) {
      addItems('secrets', source.get('secret').get('name'), source.get('secret'));
      addItems('configmaps', source.get('configMap').get('name'), source.get('configMap'));
    }
  }
  for (const variable of [...spec.get('initContainers'), ...spec.get('containers')].flatMap((one) => one.get('env'))) {
    addKey('secrets', variable.get('valueFrom').get('secretKeyRef'));
    addKey('configmaps', variable.get('valueFrom').get('configMapKeyRef'));
  }
  return keys;
}

/** Where `podIP` and `podIPs` disagree, the API server believes `podIP`. */
export function withPrimary(ips: readonly string[], primary: string): readonly string[] {
  return primary && ips[0] !== primary ? [primary] : ips;
}
