import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseAllDocuments, stringify } from 'yaml';
import { program } from '../real/programs.js';
import { API_SERVER_URL, CNI_BIN_DIR, CNI_CONF_DIR, IMAGE, NODE_NAME, POD_CIDR } from './layout.js';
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

export type ProxyMode = 'iptables' | 'nftables';

/** kube-proxy as kubeadm sets it up, with a kubeconfig that names the API server itself. */
export async function kubeProxy(mode: ProxyMode = 'iptables', moreConfig: object = {}) {
  const metadata = { name: 'kube-proxy', namespace: 'kube-system' };
  const config = {
    apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
    kind: 'KubeProxyConfiguration',
    clientConnection: { kubeconfig: '/var/lib/kube-proxy/kubeconfig.conf' },
    clusterCIDR: POD_CIDR,
    mode,
    // The rest keeps it from changing the host's settings.
    conntrack: { maxPerCore: 0, tcpEstablishedTimeout: '0s', tcpCloseWaitTimeout: '0s' },
    iptables: { localhostNodePorts: false },
    oomScoreAdj: 0,
    ...moreConfig,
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

/**
 * A manifest with one DaemonSet, changed only because the lab has no registry and no scheduler. `files` are mounted
 * where its images would have them.
 */
async function forTheLab(manifest: string, files: Record<string, string> = {}) {
  const objects = parseAllDocuments(manifest).map((document) => document.toJS());
  const { env, volumeMounts, volumes } = await hostPrograms(files);
  const { spec } = objects.find(({ kind }) => kind === 'DaemonSet').spec.template;
  for (const container of [...(spec.initContainers ?? []), ...spec.containers]) {
    Object.assign(container, { image: IMAGE, env: [...env, ...(container.env ?? [])] });
    container.volumeMounts.push(...volumeMounts);
  }
  spec.volumes.push(...volumes);
  spec.nodeName = NODE_NAME;
  return { objects, spec };
}

/** deploy/coredns.yaml. */
export async function coreDns(env: object[] = []) {
  const { objects, spec } = await forTheLab(await deployed('coredns.yaml'));
  spec.containers[0].command = ['coredns'];
  spec.containers[0].env.push(...env);
  return objects;
}

/** flannel's own manifest. */
export async function flannel() {
  const { objects, spec } = await forTheLab(await readFile(await program('kube-flannel.yml'), 'utf8'), {
    '/opt/bin/flanneld': await program('flanneld'),
    '/opt/bin/install-conf': await program('flannel-install-conf'),
    '/flannel': await program('flannel-cni'),
  });
  // The edge shares /opt and /etc with this machine, so flannel must install itself elsewhere.
  const volume = (name: string) => spec.volumes.find((each: { name: string }) => each.name === name);
  volume('cni-plugin').hostPath.path = CNI_BIN_DIR;
  volume('cni').hostPath.path = CNI_CONF_DIR;
  return objects;
}
