import { IMAGE, NODE_NAME } from '../../support/lab/layout.js';

export const REGISTRY = '127.0.0.1:5000';

/** One way to write a pod, and one thing that may happen to it after it has started. */
export interface Shape {
  container?: object;
  spec?: object;
  /** What the pod refers to. */
  objects?: object[];
  kind?: 'StatefulSet' | 'Deployment' | 'static';
  /** kubectl commands that run once every pod does. */
  later?: string[];
  /** Objects that are created after those. */
  anew?: object[];
  /** The reason that the verdict gives for it. With none, it says yes. */
  says?: string;
}

const v1 = (kind, name, fields = {}, apiVersion = 'v1') => ({ apiVersion, kind, metadata: { name }, ...fields });
const configMap = (name) => v1('ConfigMap', name, { data: { a: '1', b: '2' } });
const secret = (name) => v1('Secret', name, { stringData: { a: '1', b: '2' } });
const mounting = (source, more = {}) => ({
  container: { volumeMounts: [{ name: 'v', mountPath: '/v', ...more }] },
  spec: { volumes: [{ name: 'v', ...source }] },
});
const projecting = (source) => mounting({ projected: { sources: [source] } });
const withEnv = (valueFrom) => ({ container: { env: [{ name: 'A', valueFrom }] } });
const helper = (fields = {}) => ({ name: 'helper', image: IMAGE, command: ['true'], ...fields });
const onLabel = (key) => ({ nodeSelectorTerms: [{ matchExpressions: [{ key, operator: 'In', values: ['yes'] }] }] });
const requiring = (key) => ({
  affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: onLabel(key) } },
});

const STORAGE = { accessModes: ['ReadWriteOnce'], storageClassName: 'lab' };
const CLAIM = { ...STORAGE, resources: { requests: { storage: '1Mi' } } };
const volumeFor = (claim, source) =>
  v1('PersistentVolume', claim, {
    spec: { ...STORAGE, capacity: { storage: '1Mi' }, claimRef: { namespace: 'default', name: claim }, ...source },
  });
const claiming = (claimName, source) => ({
  ...mounting({ persistentVolumeClaim: { claimName } }),
  objects: [
    v1('PersistentVolumeClaim', claimName, { spec: { ...CLAIM, volumeName: claimName } }),
    volumeFor(claimName, source),
  ],
});
const local = (label) => ({ local: { path: '/var/log' }, nodeAffinity: { required: onLabel(label) } });

const login = (name, password) => {
  const auths = { [`http://${REGISTRY}/v2/`]: { auth: btoa(`lab:${password}`) } };
  const stringData = { '.dockerconfigjson': JSON.stringify({ auths }) };
  return v1('Secret', name, { type: 'kubernetes.io/dockerconfigjson', stringData });
};
// Go escapes these characters in the JSON that kubelet hashes.
const PASSWORD = 'good<&>';
const pulling = (name) => ({
  container: { image: `${REGISTRY}/private/${name}:1` },
  spec: { imagePullSecrets: [{ name }] },
  objects: [login(name, PASSWORD)],
});

const bundle = (name, trustBundle, signerName?) => ({
  ...v1('ClusterTrustBundle', name, { spec: { signerName, trustBundle } }, 'certificates.k8s.io/v1'),
  metadata: { name, labels: { live: 'yes' } },
});

export const NODE_LABELS = ['stays=yes', 'goes=yes'];
export const TAINT = 'maintenance';

export const shapes = (ca: string): Record<string, Shape> => ({
  plain: {},
  'no-token': { spec: { automountServiceAccountToken: false } },
  'host-network': { spec: { hostNetwork: true } },
  static: { kind: 'static' },
  'runtime-class': {
    spec: { runtimeClassName: 'runc' },
    objects: [v1('RuntimeClass', 'runc', { handler: 'runc' }, 'node.k8s.io/v1')],
  },

  'init-container': { spec: { initContainers: [helper()] } },
  sidecar: { spec: { initContainers: [helper({ restartPolicy: 'Always', command: ['sleep', '1d'] })] } },
  'on-failure': { spec: { restartPolicy: 'OnFailure' } },
  never: { spec: { restartPolicy: 'Never' }, says: 'RestartPolicyNever' },
  'container-never': { container: { restartPolicy: 'Never' }, says: 'RestartPolicyNever' },

  'empty-dir': mounting({ emptyDir: { medium: 'Memory' } }),
  'host-path': mounting({ hostPath: { path: '/var/log', type: 'Directory' } }),
  'downward-api': mounting({ downwardAPI: { items: [{ path: 'a', fieldRef: { fieldPath: 'metadata.name' } }] } }),
  'config-map': { ...mounting({ configMap: { name: 'kept' } }, { subPath: 'a' }), objects: [configMap('kept')] },
  secret: { ...mounting({ secret: { secretName: 'kept' } }), objects: [secret('kept')] },
  'optional-absent': mounting({ secret: { secretName: 'none', optional: true } }),
  'secret-deleted': {
    ...{ ...mounting({ secret: { secretName: 'deleted' } }), objects: [secret('deleted')] },
    ...{ later: ['delete secret deleted'], says: 'NotInCluster' },
  },
  'key-removed': {
    ...{
      ...projecting({ configMap: { name: 'edited', items: [{ key: 'b', path: 'b' }] } }),
      objects: [configMap('edited')],
    },
    ...{ later: ['patch configmap edited --patch={"data":{"b":null}}'], says: 'NotInCluster' },
  },
  'host-path-claim': claiming('host-path', { hostPath: { path: '/var/log' } }),
  'local-claim': claiming('local', local('stays')),
  'local-claim-unlabelled': { ...claiming('unlabelled', local('goes')), says: 'NodeAffinity' },
  ephemeral: {
    ...mounting({ ephemeral: { volumeClaimTemplate: { spec: { ...CLAIM, volumeName: 'ephemeral-v' } } } }),
    objects: [volumeFor('ephemeral-v', { hostPath: { path: '/var/log' } })],
  },
  csi: {
    ...mounting({ csi: { driver: 'csi.lab.invalid' } }),
    objects: [
      v1('CSIDriver', 'csi.lab.invalid', { spec: { volumeLifecycleModes: ['Ephemeral'] } }, 'storage.k8s.io/v1'),
    ],
    says: 'ExternalVolume',
  },

  'projected-secret': projecting({ secret: { name: 'kept' } }),
  'projected-token': projecting({ serviceAccountToken: { path: 'token', audience: 'vault' } }),
  'bundle-by-name': {
    ...projecting({ clusterTrustBundle: { name: 'kept', path: 'ca' } }),
    objects: [bundle('kept', ca)],
  },
  'bundle-by-signer': {
    ...projecting({
      clusterTrustBundle: { signerName: 'lab.invalid/a', labelSelector: { matchLabels: { live: 'yes' } }, path: 'ca' },
    }),
    objects: [bundle('lab.invalid:a:1', ca, 'lab.invalid/a')],
  },
  'bundle-deleted': {
    ...{ ...projecting({ clusterTrustBundle: { name: 'deleted', path: 'ca' } }), objects: [bundle('deleted', ca)] },
    ...{ later: ['delete clustertrustbundle deleted'], says: 'NotInCluster' },
  },
  'pod-certificate': {
    ...projecting({ podCertificate: { signerName: 'lab.invalid/a', keyType: 'ECDSAP256', credentialBundlePath: 'a' } }),
    says: 'PodCertificate',
  },

  'env-key': withEnv({ secretKeyRef: { name: 'kept', key: 'a' } }),
  'env-field': withEnv({ fieldRef: { fieldPath: 'status.podIP' } }),
  'env-file': {
    ...withEnv({ fileKeyRef: { volumeName: 'v', path: 'env', key: 'A' } }),
    spec: {
      volumes: [{ name: 'v', emptyDir: {} }],
      initContainers: [
        helper({ command: ['sh', '-c', `echo "A='1'" >/v/env`], volumeMounts: [{ name: 'v', mountPath: '/v' }] }),
      ],
    },
  },
  'env-from': { container: { envFrom: [{ configMapRef: { name: 'kept' } }] } },
  'env-from-deleted': {
    ...{ container: { envFrom: [{ configMapRef: { name: 'deleted' } }] }, objects: [configMap('deleted')] },
    ...{ later: ['delete configmap deleted'], says: 'NotInCluster' },
  },

  pulled: { container: { image: `${REGISTRY}/public:1` } },
  latest: { container: { image: `${REGISTRY}/public` }, says: 'ImagePullAlways' },
  'init-always': { spec: { initContainers: [helper({ image: `${REGISTRY}/public` })] }, says: 'ImagePullAlways' },
  'image-removed': { container: { image: `${REGISTRY}/removed:1` }, says: 'ImageMissing' },
  'pull-secret': pulling('pull'),
  'pull-secret-edited': {
    ...pulling('pull-edited'),
    anew: [login('pull-edited', 'good-2')],
  },
  'pull-secret-same-anew': {
    ...pulling('pull-same'),
    later: ['delete secret pull-same'],
    anew: [login('pull-same', PASSWORD)],
  },
  'pull-secret-other-anew': {
    ...{ ...pulling('pull-other'), later: ['delete secret pull-other'], anew: [login('pull-other', 'good-2')] },
    says: 'ImageCredentials',
  },
  'pull-secret-deleted': {
    ...pulling('pull-deleted'),
    later: ['delete secret pull-deleted'],
    says: 'ImageCredentials',
  },
  'credential-provider': { container: { image: `${REGISTRY}/private/provided:1` }, says: 'ImageCredentials' },

  'device-plugin': { container: { resources: { limits: { 'lab.invalid/camera': 1 } } }, says: 'DevicePlugin' },
  'device-plugin-deployment': { kind: 'Deployment', container: { resources: { limits: { 'lab.invalid/camera': 1 } } } },
  'counted-resource': { container: { resources: { limits: { 'lab.invalid/seat': 1 } } } },
  'resource-claim': {
    container: { resources: { claims: [{ name: 'device' }] } },
    spec: { resourceClaims: [{ name: 'device', resourceClaimName: 'device' }] },
    says: 'DeviceDriver',
  },

  'node-selector': { spec: { nodeSelector: { stays: 'yes' } } },
  'node-selector-unlabelled': {
    spec: { nodeSelector: { goes: 'yes' } },
    later: [`label node ${NODE_NAME} goes-`],
    says: 'NodeAffinity',
  },
  affinity: { spec: requiring('stays') },
  'affinity-unlabelled': { spec: requiring('goes'), says: 'NodeAffinity' },
  intolerant: {
    spec: { tolerations: [] },
    later: [`taint node ${NODE_NAME} ${TAINT}:NoExecute`],
    says: 'TaintNotTolerated',
  },

  // The grace period holds each rollout half way, as a lost link would. The node is annotated for autonomy.
  'stateful-rollout': {
    ...{ kind: 'StatefulSet', spec: { terminationGracePeriodSeconds: 3600 } },
    later: ['set env statefulset/stateful-rollout B=1'],
  },
  'recreate-rollout': {
    ...{ kind: 'Deployment', spec: { terminationGracePeriodSeconds: 3600 } },
    later: ['set env deployment/recreate-rollout B=1'],
  },
});
