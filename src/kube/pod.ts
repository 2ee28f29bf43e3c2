import { isIP } from 'node:net';
import { type Encoding, WireError } from './codec.js';
import { Document } from './document/document.js';
import { CONTAINER_LISTS, type OptionalReference, POD } from './document/pod-schema.js';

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

/** What a pod needs in order to start, and where it can be reached. */
export interface Pod {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly serviceAccount: string;
  /** The API's copy of a static pod. */
  readonly mirror: boolean;
  readonly finished: boolean;
  readonly hostNetwork: boolean;
  /** Each name once, here and in `secrets`. */
  readonly configMaps: readonly PodReference[];
  readonly secrets: readonly PodReference[];
  /** One for each projected token; '' is the API server's own audience. */
  readonly tokenAudiences: readonly string[];
  /** The lifetime that each of those asks for. */
  readonly tokenSeconds: readonly number[];
  readonly claims: readonly string[];
  /** The drivers of inline CSI volumes. */
  readonly csiDrivers: readonly string[];
  /** The containers with `imagePullPolicy: Always`, but for ephemeral ones, which never start again. */
  readonly alwaysPulls: readonly string[];
  readonly address: PodAddress;
}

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

  for (const volume of spec.get('volumes')) {
    configMaps.addFrom(volume.get('configMap'));
    secrets.add(volume.get('secret').get('secretName'), volume.get('secret').get('optional'));
    secrets.add(volume.get('csi').get('nodePublishSecretRef').get('name'));
    secrets.add(volume.get('azureFile').get('secretName'));
    for (const driver of DRIVERS_WITH_SECRET_REF) secrets.add(volume.get(driver).get('secretRef').get('name'));
    for (const source of volume.get('projected').get('sources')) {
      configMaps.addFrom(source.get('configMap'));
      secrets.addFrom(source.get('secret'));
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

  const ips = status.get('podIPs').map((entry) => entry.get('ip'));
  return {
    namespace: meta.get('namespace'),
    name: meta.get('name'),
    uid: meta.get('uid'),
    serviceAccount: spec.get('serviceAccountName'),
    mirror: meta.get('annotations').has('kubernetes.io/config.mirror'),
    finished: ['Succeeded', 'Failed'].includes(status.get('phase')),
    hostNetwork: spec.get('hostNetwork'),
    configMaps: [...configMaps.byName.values()],
    secrets: [...secrets.byName.values()],
    tokenAudiences,
    tokenSeconds,
    claims: [...claims],
    csiDrivers: [...csiDrivers],
    alwaysPulls: [...spec.get('initContainers'), ...spec.get('containers')]
      .filter((each) => each.get('imagePullPolicy') === 'Always')
      .map((each) => each.get('name')),
    address: {
      ips: withPrimary(ips, status.get('podIP')),
      ready: status.get('conditions').some((each) => each.get('type') === 'Ready' && each.get('status') === 'True'),
    },
  };
}

/** Where `podIP` and `podIPs` disagree, the API server believes `podIP`. */
function withPrimary(ips: readonly string[], primary: string): readonly string[] {
  return primary && ips[0] !== primary ? [primary] : ips;
}

type JsonObject = Readonly<Record<string, unknown>>;

/**
 * Applies kubelet's strategic merge patch of a pod's status. kubelet reads the pod and sends what differs, so
 * `before` is the address in the pod that it was given, not the result of an earlier patch that was refused.
 */
export function addressAfterPatch(before: PodAddress, patch: Buffer): PodAddress {
  const { status } = asObject(parse(patch), 'the body');
  if (status === undefined) return before;
  const nothing = { ips: [], ready: false };
  if (status === null) return nothing;
  const changes = asObject(status, 'status');
  if (changes.$patch === 'delete') return nothing;
  const base = changes.$patch === 'replace' ? nothing : before;
  return { ips: ipsAfter(base.ips, changes), ready: readyAfter(base.ready, changes.conditions) };
}

function ipsAfter(before: readonly string[], status: JsonObject): readonly string[] {
  const { podIP, podIPs, '$setElementOrder/podIPs': order } = status;
  let ips = before;
  if (podIPs === null) {
    ips = podIP === undefined ? before.slice(0, 1) : [];
  } else if (podIPs !== undefined) {
    const entries = asList(podIPs, 'podIPs');
    const marked = (directive: unknown) => entries.filter((entry) => entry.$patch === directive);
    const deleted = marked('delete').map((entry) => asIp(entry.ip));
    const kept = marked('replace').length > 0 ? [] : before.filter((ip) => !deleted.includes(ip));
    ips = [...new Set([...marked(undefined).map((entry) => asIp(entry.ip)), ...kept])];
  }
  // The order names every element of the list that kubelet wants, changed or not.
  if (order !== undefined) ips = asList(order, '$setElementOrder/podIPs').map((entry) => asIp(entry.ip));
  return withPrimary(ips, (podIP ?? '') === '' ? '' : asIp(podIP));
}

function readyAfter(before: boolean, conditions: unknown): boolean {
  if (conditions === undefined) return before;
  if (conditions === null) return false;
  const entries = asList(conditions, 'conditions');
  const ready = entries.find((entry) => entry.type === 'Ready');
  if (ready?.$patch === 'delete') return false;
  // An entry without a status changes only the condition's times or reason.
  if (ready?.status === undefined) return before && !entries.some((entry) => entry.$patch === 'replace');
  if (ready.status !== null && typeof ready.status !== 'string') throw malformed('the Ready status is not a string');
  return ready.status === 'True';
}

const malformed = (why: string): WireError => new WireError('MALFORMED', `malformed pod status patch: ${why}`);

function parse(patch: Buffer): unknown {
  try {
    return JSON.parse(patch.toString());
  } catch {
    throw malformed('it is not JSON');
  }
}

function asObject(value: unknown, what: string): JsonObject {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw malformed(`${what} is not an object`);
  return value as JsonObject;
}

function asList(value: unknown, what: string): JsonObject[] {
  if (!Array.isArray(value)) throw malformed(`${what} is not a list`);
  return value.map((entry) => asObject(entry, `an entry of ${what}`));
}

function asIp(value: unknown): string {
  if (typeof value !== 'string' || !isIP(value)) throw malformed('a pod IP is not an IP address');
  return value;
}
