import { knownType } from '../../kube/document/unknown-fields.js';

// The allow-list. For each field here, either the verdict checks it, or someone has judged that it cannot keep a pod
// that has run from starting again offline. Any other field makes the verdict unknown.
//
// test/cluster/pod-fields.test.ts fails when the newest Kubernetes has a field that is not here. Before you add it, read
// what kubelet does with it: if it reads from the API, add a row to needs.ts; if it can refuse the pod, add a check.

/** Volumes whose data comes from another machine, or from a program that the hub cannot judge. */
export const EXTERNAL_VOLUMES = knownType(`
  gcePersistentDisk=3 awsElasticBlockStore=4 gitRepo=5 nfs=7 iscsi=8 glusterfs=9 rbd=11 flexVolume=12 cinder=13
  cephfs=14 flocker=15 fc=17 azureFile=18 vsphereVolume=20 quobyte=21 azureDisk=22 photonPersistentDisk=23
  portworxVolume=24 scaleIO=25 storageos=27`).numbers;

const NAME = [1, knownType('name=1')] as const;
const KEY_TO_PATH = { inside: { items: knownType('key=1 path=2 mode=3 user=4') } };
const DOWNWARD_FILES = { inside: { items: knownType('path=1 fieldRef=2 resourceFieldRef=3 mode=4 user=5') } };
const PROJECTED_KEYS = knownType('items=2 optional=4', { ...KEY_TO_PATH, inlined: NAME });

const PROJECTION = knownType(
  'secret=1 downwardAPI=2 configMap=3 serviceAccountToken=4 clusterTrustBundle=5 podCertificate=6',
  {
    union: true,
    inside: {
      secret: PROJECTED_KEYS,
      configMap: PROJECTED_KEYS,
      downwardAPI: knownType('items=1', DOWNWARD_FILES),
      serviceAccountToken: knownType('audience=1 expirationSeconds=2 path=3 user=4'),
      clusterTrustBundle: knownType('name=1 signerName=2 labelSelector=3 path=4 optional=5 user=6'),
    },
  },
);

const VOLUME_SOURCE = knownType(
  `hostPath=1 emptyDir=2 secret=6 persistentVolumeClaim=10 downwardAPI=16 configMap=19 projected=26 csi=28 ephemeral=29
   image=30 ${Array.from(EXTERNAL_VOLUMES, ([name, number]) => `${name}=${number}`).join(' ')}`,
  {
    union: true,
    inside: {
      hostPath: knownType('path=1 type=2'),
      emptyDir: knownType('medium=1 sizeLimit=2 mode=3'),
      secret: knownType('secretName=1 items=2 defaultMode=3 optional=4 defaultUser=5', KEY_TO_PATH),
      persistentVolumeClaim: knownType('claimName=1 readOnly=2'),
      downwardAPI: knownType('items=1 defaultMode=2 defaultUser=3', DOWNWARD_FILES),
      configMap: knownType('items=2 defaultMode=3 optional=4 defaultUser=5', { ...KEY_TO_PATH, inlined: NAME }),
      projected: knownType('sources=1 defaultMode=2 defaultUser=3', { inside: { sources: PROJECTION } }),
      ephemeral: knownType('volumeClaimTemplate=1'),
      image: knownType('reference=1 pullPolicy=2'),
    },
  },
);

const ONE_KEY = knownType('key=2 optional=3', { inlined: NAME });
const ALL_KEYS = knownType('optional=2', { inlined: NAME });
const ENV_SOURCE = knownType('fieldRef=1 resourceFieldRef=2 configMapKeyRef=3 secretKeyRef=4 fileKeyRef=5', {
  union: true,
  inside: { configMapKeyRef: ONE_KEY, secretKeyRef: ONE_KEY },
});
const RESOURCES = knownType('limits=1 requests=2 claims=3');
const HOOK = knownType('exec=1 httpGet=2 tcpSocket=3 sleep=4', { union: true });
const PROBE = knownType(
  `initialDelaySeconds=2 timeoutSeconds=3 periodSeconds=4 successThreshold=5 failureThreshold=6
   terminationGracePeriodSeconds=7`,
  { inlined: [1, knownType('exec=1 httpGet=2 tcpSocket=3 grpc=4', { union: true })] },
);

const CONTAINER = knownType(
  `name=1 image=2 command=3 args=4 workingDir=5 ports=6 env=7 resources=8 volumeMounts=9 livenessProbe=10
   readinessProbe=11 lifecycle=12 terminationMessagePath=13 imagePullPolicy=14 securityContext=15 stdin=16 stdinOnce=17
   tty=18 envFrom=19 terminationMessagePolicy=20 volumeDevices=21 startupProbe=22 resizePolicy=23 restartPolicy=24
   restartPolicyRules=25`,
  {
    inside: {
      env: knownType('name=1 value=2 valueFrom=3', { inside: { valueFrom: ENV_SOURCE } }),
      envFrom: knownType('prefix=1 configMapRef=2 secretRef=3', {
        inside: { configMapRef: ALL_KEYS, secretRef: ALL_KEYS },
      }),
      resources: RESOURCES,
      volumeMounts: knownType(
        'name=1 readOnly=2 mountPath=3 subPath=4 mountPropagation=5 subPathExpr=6 recursiveReadOnly=7 bindMountOptions=8',
      ),
      ...{ livenessProbe: PROBE, readinessProbe: PROBE, startupProbe: PROBE },
      lifecycle: knownType('postStart=1 preStop=2 stopSignal=3', { inside: { postStart: HOOK } }),
      securityContext: knownType(
        `capabilities=1 privileged=2 seLinuxOptions=3 runAsUser=4 runAsNonRoot=5 readOnlyRootFilesystem=6
         allowPrivilegeEscalation=7 runAsGroup=8 procMount=9 windowsOptions=10 seccompProfile=11 appArmorProfile=12`,
      ),
    },
  },
);

// Ephemeral containers are known as a whole, because they never start again.
export const POD_SPEC = knownType(
  `volumes=1 containers=2 restartPolicy=3 terminationGracePeriodSeconds=4 activeDeadlineSeconds=5 dnsPolicy=6
   nodeSelector=7 serviceAccountName=8 serviceAccount=9 nodeName=10 hostNetwork=11 hostPID=12 hostIPC=13
   securityContext=14 imagePullSecrets=15 hostname=16 subdomain=17 affinity=18 schedulerName=19 initContainers=20
   automountServiceAccountToken=21 tolerations=22 hostAliases=23 priorityClassName=24 priority=25 dnsConfig=26
   shareProcessNamespace=27 readinessGates=28 runtimeClassName=29 enableServiceLinks=30 preemptionPolicy=31 overhead=32
   topologySpreadConstraints=33 ephemeralContainers=34 setHostnameAsFQDN=35 os=36 hostUsers=37 schedulingGates=38
   resourceClaims=39 resources=40 hostnameOverride=41 schedulingGroup=43 evictionResponders=44`,
  {
    inside: {
      volumes: knownType('name=1', { inlined: [2, VOLUME_SOURCE] }),
      ...{ containers: CONTAINER, initContainers: CONTAINER },
      securityContext: knownType(
        `seLinuxOptions=1 runAsUser=2 runAsNonRoot=3 supplementalGroups=4 fsGroup=5 runAsGroup=6 sysctls=7
         windowsOptions=8 fsGroupChangePolicy=9 seccompProfile=10 appArmorProfile=11 supplementalGroupsPolicy=12
         seLinuxChangePolicy=13`,
      ),
      affinity: knownType('nodeAffinity=1 podAffinity=2 podAntiAffinity=3', {
        inside: {
          nodeAffinity: knownType(
            'requiredDuringSchedulingIgnoredDuringExecution=1 preferredDuringSchedulingIgnoredDuringExecution=2',
          ),
        },
      }),
      tolerations: knownType('key=1 operator=2 value=3 effect=4 tolerationSeconds=5'),
      resourceClaims: knownType('name=1 resourceClaimName=3 resourceClaimTemplateName=4'),
      resources: RESOURCES,
    },
  },
);
