import { Document } from '../../kube/document/document.js';
import { inlined, int, keys, message, repeated, string, stringMap } from '../../kube/document/fields.js';
import { NODE_SELECTOR } from '../../kube/document/selector-schema.js';
import { type Pod, readPod } from '../../kube/pod.js';
import type { CachedObject } from '../need.js';
import { EXTERNAL_VOLUMES } from './pod-fields.js';

// Field numbers are those of k8s.io/api/core/v1/generated.proto.

const CONTAINER = {
  name: string(1),
  image: string(2),
  resources: message(8, { limits: keys(1) }),
  volumeMounts: repeated(message(9, { name: string(1) })),
  imagePullPolicy: string(14),
  restartPolicy: string(24),
};

const VOLUME = {
  name: string(1),
  ...inlined(2, {
    projected: message(26, { sources: repeated(message(1, { podCertificate: message(6, {}) })) }),
    image: message(30, { reference: string(1), pullPolicy: string(2) }),
  }),
};
const EXTERNAL_SOURCES = inlined(
  2,
  Object.fromEntries(Array.from(EXTERNAL_VOLUMES, ([name, number]) => [name, message(number, {})])),
);

export const TOLERATION = {
  key: string(1),
  operator: string(2),
  value: string(3),
  effect: string(4),
  tolerationSeconds: int(5),
};

const SPEC = {
  volumes: repeated(message(1, VOLUME)),
  containers: repeated(message(2, CONTAINER)),
  restartPolicy: string(3),
  nodeSelector: stringMap(7),
  imagePullSecrets: repeated(message(15, { name: string(1) })),
  affinity: message(18, {
    nodeAffinity: message(1, { requiredDuringSchedulingIgnoredDuringExecution: message(1, NODE_SELECTOR) }),
  }),
  initContainers: repeated(message(20, CONTAINER)),
  tolerations: repeated(message(22, TOLERATION)),
};

const POD = {
  metadata: message(1, { labels: stringMap(11) }),
  spec: message(2, SPEC),
  status: message(3, { reason: string(4) }),
};

/** An image that kubelet makes sure of before a pod runs. */
export interface ImageUse {
  readonly by: 'container' | 'volume';
  /** Of that container or volume. */
  readonly name: string;
  readonly image: string;
  readonly pullPolicy: string;
}

/** What the verdict reads of a pod beyond `Pod`, which the hub keeps in memory. */
export interface BootPod extends Pod {
  readonly spec: Document<typeof SPEC>;
  readonly labels: ReadonlyMap<string, string>;
  /** `status.reason`, such as Evicted. */
  readonly reason: string;
  readonly images: readonly ImageUse[];
  /** Such as "nfs". */
  readonly externalVolumes: readonly string[];
  /** Those that a container asks for, such as nvidia.com/gpu. */
  readonly extendedResources: readonly string[];
}

export function readBootPod({ encoding, item }: CachedObject): BootPod {
  const pod = new Document(POD, encoding, item);
  const [meta, spec] = [pod.get('metadata'), pod.get('spec')];
  const containers = [...spec.get('initContainers'), ...spec.get('containers')];
  const mounted = new Set(containers.flatMap((one) => one.get('volumeMounts').map((mount) => mount.get('name'))));
  // kubelet sets up no volume that nothing mounts.
  const imageVolumes = spec.get('volumes').filter((one) => one.has('image') && mounted.has(one.get('name')));
  const sources = spec.get('volumes').map(({ bytes }) => new Document(EXTERNAL_SOURCES, encoding, bytes));
  const resources = new Set(containers.flatMap((one) => one.get('resources').get('limits')));
  return {
    ...readPod(encoding, item),
    spec,
    labels: meta.get('labels'),
    reason: pod.get('status').get('reason'),
    images: [
      ...containers.map((one) => ({
        by: 'container' as const,
        name: one.get('name'),
        image: one.get('image'),
        pullPolicy: one.get('imagePullPolicy'),
      })),
      ...imageVolumes.map((one) => ({
        by: 'volume' as const,
        name: one.get('name'),
        image: one.get('image').get('reference'),
        pullPolicy: one.get('image').get('pullPolicy'),
      })),
    ],
    externalVolumes: [...EXTERNAL_VOLUMES.keys()].filter((name) => sources.some((source) => source.has(name))),
    // Kubernetes' own, such as cpu and hugepages-2Mi, have no domain.
    extendedResources: [...resources].filter((name) => name.includes('/')),
  };
}
