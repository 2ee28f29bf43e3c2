import type { Document } from './document.js';
import { bool, inlined, int, message, metadata, repeated, string } from './fields.js';
import { LABEL_SELECTOR } from './selector-schema.js';

// Field numbers are those of k8s.io/api/core/v1/generated.proto.

const LOCAL_REFERENCE = { name: string(1) };
const reference = (optionalNumber: number) => ({ ...inlined(1, LOCAL_REFERENCE), optional: bool(optionalNumber) });
const withSecretRef = (number: number) => ({ secretRef: message(number, LOCAL_REFERENCE) });

/** Some or all of a ConfigMap's or a Secret's keys, as files. */
export const KEYS_AS_FILES = { items: repeated(message(2, { key: string(1) })), optional: bool(4) };
export const KEY_AS_VARIABLE = { ...reference(3), key: string(2) };
const MOUNTED = { ...inlined(1, LOCAL_REFERENCE), ...KEYS_AS_FILES };

export type OptionalReference = Document<ReturnType<typeof reference>>;

export const CONTAINER = {
  name: string(1),
  env: repeated(
    message(7, {
      name: string(1),
      value: string(2),
      valueFrom: message(3, {
        configMapKeyRef: message(3, KEY_AS_VARIABLE),
        secretKeyRef: message(4, KEY_AS_VARIABLE),
      }),
    }),
  ),
  envFrom: repeated(message(19, { configMapRef: message(2, reference(2)), secretRef: message(3, reference(2)) })),
};

export const TRUST_BUNDLE = {
  name: string(1),
  signerName: string(2),
  labelSelector: message(3, LABEL_SELECTOR),
  optional: bool(5),
};

const PROJECTION = {
  secret: message(1, MOUNTED),
  configMap: message(3, MOUNTED),
  serviceAccountToken: message(4, { audience: string(1), expirationSeconds: int(2) }),
  clusterTrustBundle: message(5, TRUST_BUNDLE),
};

const VOLUME = {
  name: string(1),
  ...inlined(2, {
    secret: message(6, { secretName: string(1), ...KEYS_AS_FILES }),
    iscsi: message(8, withSecretRef(10)),
    persistentVolumeClaim: message(10, { claimName: string(1) }),
    rbd: message(11, withSecretRef(7)),
    flexVolume: message(12, withSecretRef(3)),
    cinder: message(13, withSecretRef(4)),
    cephfs: message(14, withSecretRef(5)),
    azureFile: message(18, { secretName: string(1) }),
    configMap: message(19, MOUNTED),
    scaleIO: message(25, withSecretRef(3)),
    projected: message(26, { sources: repeated(message(1, PROJECTION)) }),
    storageos: message(27, withSecretRef(5)),
    csi: message(28, { driver: string(1), nodePublishSecretRef: message(5, LOCAL_REFERENCE) }),
    ephemeral: message(29, {}),
    hostPath: message(1, { path: string(1) }),
  }),
};

export const OWNERS = {
  ownerReferences: repeated(message(13, { kind: string(1), name: string(3), controller: bool(6) })),
};

export const POD = {
  metadata,
  spec: message(2, {
    volumes: repeated(message(1, VOLUME)),
    containers: repeated(message(2, CONTAINER)),
    restartPolicy: string(3),
    serviceAccountName: string(8),
    hostNetwork: bool(11),
    imagePullSecrets: repeated(message(15, LOCAL_REFERENCE)),
    initContainers: repeated(message(20, CONTAINER)),
    runtimeClassName: string(29),
    ephemeralContainers: repeated(message(34, inlined(1, CONTAINER))),
    resourceClaims: repeated(message(39, { resourceClaimName: string(3) })),
  }),
  status: message(3, {
    phase: string(1),
    conditions: repeated(message(2, { type: string(1), status: string(2) })),
    podIP: string(6),
    containerStatuses: repeated(message(8, { state: message(2, { running: message(2, {}) }) })),
    podIPs: repeated(message(12, { ip: string(1) })),
    resourceClaimStatuses: repeated(message(15, { resourceClaimName: string(2) })),
    extendedResourceClaimStatus: message(18, { resourceClaimName: string(2) }),
  }),
};

export const CONTAINER_LISTS = ['initContainers', 'containers', 'ephemeralContainers'] as const;
