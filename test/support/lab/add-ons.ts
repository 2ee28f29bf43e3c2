import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseAllDocuments, stringify } from 'yaml';
import { API_SERVER_URL, IMAGE, NODE_NAME, POD_CIDR } from './layout.js';
import { hostProgramPod, hostPrograms } from './pods.js';

const ACCOUNT_FILES = '/var/run/secrets/kubernetes.io/serviceaccount';
const RBAC = 'rbac.authorization.k8s.io';

export const deployed = (name: string) => readFile(join(import.meta.dirname, '../../../deploy', name), 'utf8');

/** A service account and its binding to the ClusterRole `role`. */
function account(name: string, namespace: string, role: string) {
  return [
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name, namespace } },
    {
      apiVersion: `${RBAC}/v1`,
      kind: 'ClusterRoleBinding',
      metadata: { name },
      roleRef: { apiGroup: RBAC, kind: 'ClusterRole', name: role },
      subjects: [{ kind: 'ServiceAccount', name, namespace }],
    },
  ];
}

/** A service account in `default` that has these rights throughout the cluster. */
export const accountWith = (name: string, rules: object[]) => [
  { apiVersion: `${RBAC}/v1`, kind: 'ClusterRole', metadata: { name }, rules },
  ...account(name, 'default', name),
];

/** kube-proxy as kubeadm sets it up, with a kubeconfig that names the API server itself. */
export async function kubeProxy() {
  const metadata = { name: 'kube-proxy', namespace: 'kube-system' };
  const config = {
    apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
    kind: 'KubeProxyConfiguration',
    clientConnection: { kubeconfig: '/var/lib/kube-proxy/kubeconfig.conf' },
    clusterCIDR: POD_CIDR,
    // The rest keeps it from changing the host's settings.
    conntrack: { maxPerCore: 0, tcpEstablishedTimeout: '0s', tcpCloseWaitTimeout: '0s' },
    iptables: { localhostNodePorts: false },
    oomScoreAdj: 0,
  };
  const kubeconfig = {
    clusters: [{ name: 'a', cluster: { server: API_SERVER_URL, 'certificate-authority': `${ACCOUNT_FILES}/ca.crt` } }],
    users: [{ name: 'a', user: { tokenFile: `${ACCOUNT_FILES}/token` } }],
    contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
    'current-context': 'a',
  };
  const data = { 'config.conf': stringify(config), 'kubeconfig.conf': stringify(kubeconfig) };
  return [
    ...account(metadata.name, metadata.namespace, 'system:node-proxier'),
    { apiVersion: 'v1', kind: 'ConfigMap', metadata, data },
    await hostProgramPod('kube-proxy', ['kube-proxy', '--config=/var/lib/kube-proxy/config.conf'], {
      metadata,
      container: {
        securityContext: { capabilities: { add: ['NET_ADMIN'] } },
        volumeMounts: [{ name: 'config', mountPath: '/var/lib/kube-proxy' }],
      },
      spec: {
        hostNetwork: true,
        serviceAccountName: 'kube-proxy',
        volumes: [{ name: 'config', configMap: { name: 'kube-proxy' } }],
      },
    }),
  ];
}

/** deploy/coredns.yaml, changed only because the lab has no registry and no scheduler. */
export async function coreDns() {
  const objects = parseAllDocuments(await deployed('coredns.yaml')).map((document) => document.toJS());
  const { env, volumeMounts, volumes } = await hostPrograms();
  const { spec } = objects.find(({ kind }) => kind === 'DaemonSet').spec.template;
  const [container] = spec.containers;
  Object.assign(container, { image: IMAGE, command: ['coredns'], env });
  container.volumeMounts.push(...volumeMounts);
  spec.volumes.push(...volumes);
  spec.nodeName = NODE_NAME;
  return objects;
}

/** The pod `flannel`, which runs the stand-in with the rights and variables of flannel's own manifest. */
export async function flannelStandIn() {
  const source = await readFile(join(import.meta.dirname, 'scripts/flannel-stand-in.mjs'), 'utf8');
  const field = (name: string, fieldPath: string) => ({ name, valueFrom: { fieldRef: { fieldPath } } });
  return [
    ...accountWith('flannel', [
      { apiGroups: [''], resources: ['pods'], verbs: ['get'] },
      { apiGroups: [''], resources: ['nodes'], verbs: ['get', 'list', 'watch'] },
      { apiGroups: [''], resources: ['nodes/status'], verbs: ['patch'] },
    ]),
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'flannel' }, data: { 'main.mjs': source } },
    await hostProgramPod('flannel', ['node', '/flannel/main.mjs'], {
      container: {
        env: [field('POD_NAME', 'metadata.name'), field('POD_NAMESPACE', 'metadata.namespace')],
        volumeMounts: [{ name: 'source', mountPath: '/flannel' }],
      },
      spec: {
        hostNetwork: true,
        serviceAccountName: 'flannel',
        tolerations: [{ operator: 'Exists' }],
        volumes: [{ name: 'source', configMap: { name: 'flannel' } }],
      },
    }),
  ];
}
