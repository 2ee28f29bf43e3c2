import { bytesMap, inlined, message, string, stringMap } from '../../kube/document/fields.js';
import type { PodReference } from '../../kube/pod.js';
import { objectKey } from '../../kube/scope.js';
import type { KubeletReplay } from '../kubelet-replay.js';
import type { BootPod, KeyNeed } from './boot-pod.js';
import { type Finding, finding, type Reason } from './findings.js';

// Numbers are from core/v1/generated.proto.
const CONFIG_MAP = { data: stringMap(2), binaryData: bytesMap(3) };
const SECRET = { data: bytesMap(2) };
const CLAIM = { spec: message(2, { volumeName: string(3) }) };
const VOLUME_SOURCE = { hostPath: message(3, {}), local: message(20, {}), csi: message(22, { driver: string(1) }) };
const VOLUME = { spec: message(2, inlined(2, VOLUME_SOURCE)) };
const KINDS = { configmaps: 'ConfigMap', secrets: 'Secret' } as const;

type Problem = readonly [Reason, string];
/** `got` is an object that only a kubelet whose `configMapAndSecretChangeDetectionStrategy` is not Watch would find. */
type Keys = ReadonlySet<string> | 'absent' | 'uncached' | 'got';

const lacking = (how: 'absent' | 'uncached', what: string): Problem =>
  how === 'absent' ? ['NotInCluster', `${what} does not exist`] : ['NotCached', `${what} is not in the cache`];

/** Finds what would keep pods from starting offline. One serves one verdict, and reads a shared object once. */
export class PodCheck {
  readonly #keys = new Map<string, Keys>();

  constructor(private readonly kubelet: KubeletReplay) {}

  async findings(pod: BootPod): Promise<Finding[]> {
    const problems = pod.alwaysPulls.map(
      (name): Problem => ['ImagePullAlways', `container ${name} has imagePullPolicy: Always`],
    );
    // A static pod starts from its file, and can refer to no object.
    if (!pod.mirror) for await (const problem of this.#needs(pod)) problems.push(problem);
    return problems.map(([reason, text]) => finding(reason, text, objectKey(pod)));
  }

  async *#needs(pod: BootPod): AsyncGenerator<Problem> {
    for (const reference of pod.configMaps) yield* await this.#reference(pod, 'configmaps', reference);
    for (const reference of pod.secrets) yield* await this.#reference(pod, 'secrets', reference);
    for (const audience of new Set(pod.tokenAudiences)) {
      if (await this.kubelet.hasToken(pod, audience)) continue;
      yield lacking(
        'uncached',
        `its token for service account ${pod.serviceAccount}${audience && ` and audience ${audience}`}`,
      );
    }
    if (pod.runtimeClass) {
      const found = await this.kubelet.listOne({}, '/apis/node.k8s.io/v1/runtimeclasses', pod.runtimeClass);
      if (typeof found === 'string') yield lacking(found, `RuntimeClass ${pod.runtimeClass}`);
    }
    for (const claim of pod.claims) yield* await this.#claim(pod, claim);
    for (const driver of pod.csiDrivers) yield ['ExternalVolume', `a volume depends on CSI driver ${driver}`];
    if (pod.mountsNetworkStorage) yield ['ExternalVolume', 'a volume depends on an NFS or iSCSI server'];
  }

  async #reference(pod: BootPod, resource: KeyNeed['resource'], reference: PodReference): Promise<Problem[]> {
    const { name, optional, pullOnly } = reference;
    if (pullOnly) return [];
    const what = `${KINDS[resource]} ${name}`;
    const path = `/api/v1/namespaces/${pod.namespace}/${resource}`;
    const keys = this.#keys.get(`${path}/${name}`) ?? (await this.#readKeys(resource, path, name));
    this.#keys.set(`${path}/${name}`, keys);
    if (keys === 'got') return [['CheckFailed', `${what} is cached only for a kubelet that reads it without a watch`]];
    // Even for an optional object, kubelet must be told that there is none.
    if (typeof keys === 'string') return keys === 'absent' && optional ? [] : [lacking(keys, what)];
    const wanted = pod.keys.filter((need) => need.resource === resource && need.name === name).map(({ key }) => key);
    return [...new Set(wanted)]
      .filter((key) => !keys.has(key))
      .map((key) => lacking('absent', `key ${key} of ${what}`));
  }

  async #readKeys(resource: KeyNeed['resource'], path: string, name: string): Promise<Keys> {
    if (!this.kubelet.holds(path, `metadata.name=${name}`)) {
      return typeof (await this.kubelet.get({}, path, name)) === 'string' ? 'uncached' : 'got';
    }
    if (resource === 'secrets') {
      const secret = await this.kubelet.listOne(SECRET, path, name);
      return typeof secret === 'string' ? secret : new Set(secret.get('data').keys());
    }
    const map = await this.kubelet.listOne(CONFIG_MAP, path, name);
    return typeof map === 'string' ? map : new Set([...map.get('data').keys(), ...map.get('binaryData').keys()]);
  }

  async #claim({ namespace }: BootPod, name: string): Promise<Problem[]> {
    const claim = await this.kubelet.get(CLAIM, `/api/v1/namespaces/${namespace}/persistentvolumeclaims`, name);
    if (typeof claim === 'string') return [lacking(claim, `PersistentVolumeClaim ${name}`)];
    const volumeName = claim.get('spec').get('volumeName');
    if (!volumeName) return [['NotInCluster', `PersistentVolumeClaim ${name} is not bound`]];
    const volume = await this.kubelet.get(VOLUME, '/api/v1/persistentvolumes', volumeName);
    if (typeof volume === 'string') return [lacking(volume, `PersistentVolume ${volumeName}`)];
    const spec = volume.get('spec');
    if (spec.has('local') || spec.has('hostPath')) return [];
    const source = spec.has('csi') ? `CSI driver ${spec.get('csi').get('driver')}` : 'storage outside this node';
    return [['ExternalVolume', `PersistentVolume ${volumeName} depends on ${source}`]];
  }
}
