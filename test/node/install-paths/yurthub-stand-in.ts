import type { Lab } from '../../support/lab/lab.js';
import { API_SERVER_URL, EDGE_ADDRESS, HOLDFAST, HUB_POD_ADDRESS, NODE_NAME } from '../../support/lab/layout.js';
import { issueCertificate } from '../../support/real/authority.js';
import { kubeconfigText } from '../../support/real/kubeconfig.js';
import { API_CLUSTER_IP } from './callers.js';
import { KUBEADM_FLAGS, type KubeadmNode } from './kubeadm-node.js';
import { UNITS } from './systemctl.js';

/** The name in YurtHub's serving certificate. */
export const YURTHUB = `system:node:${NODE_NAME}`;

const PKI = '/var/lib/yurthub/pki';

/**
 * Puts the node behind a hub that pods cannot tell from YurtHub: it has a cluster-signed certificate, and adds no CA
 * to theirs. The node gets the marks of both ways in which OpenYurt sets one up, so that every step of the move counts.
 */
export async function installYurtHubStandIn({ authority }: Lab, node: KubeadmNode): Promise<void> {
  const issue = async (file: string, subject: { organizations: string[]; hosts?: string[] }) => {
    const { cert, key } = await issueCertificate(authority, { commonName: YURTHUB, ...subject });
    await node.write(`${PKI}/${file}`, cert + key);
  };
  const hosts = [API_CLUSTER_IP, HUB_POD_ADDRESS, '127.0.0.1', EDGE_ADDRESS, 'kubernetes.default.svc'];
  await issue('yurthub-server-current.pem', { organizations: ['system:nodes'], hosts });
  await issue('yurthub-current.pem', { organizations: ['system:nodes', 'openyurt:yurthub'] });
  await node.write(`${PKI}/ca.crt`, authority.cert);

  const kubeconfig = (server: string) =>
    kubeconfigText(server, authority.cert, { pemFile: `${PKI}/yurthub-current.pem` });
  await node.write('/var/lib/yurthub/yurthub.conf', kubeconfig(API_SERVER_URL));
  await node.write(
    `${UNITS}/yurthub.service`,
    `[Service]
Environment=HOLDFAST_UNIT=/dev/null HOLDFAST_RENEW_CERTIFICATE=false
Environment=HOLDFAST_KUBECONFIG=/var/lib/yurthub/yurthub.conf HOLDFAST_ROOT_DIR=/var/lib/yurthub/stand-in
Environment=HOLDFAST_TLS_CERT_FILE=${PKI}/yurthub-server-current.pem HOLDFAST_DISABLED_RESOURCE_FILTERS=rootca
ExecStartPre=ip address add ${HUB_POD_ADDRESS}/32 dev lo
ExecStart=${HOLDFAST.join(' ')} serve --pod-address ${HUB_POD_ADDRESS} --server-addr=${API_SERVER_URL}
ExecStopPost=ip address del ${HUB_POD_ADDRESS}/32 dev lo
`,
  );

  // What `yurtadm join` left before v1.7.
  await node.write(
    '/etc/kubernetes/kubelet.conf',
    JSON.stringify({
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'default-cluster', cluster: { server: 'http://127.0.0.1:10261' } }],
      contexts: [{ name: 'default-context', context: { cluster: 'default-cluster', user: 'default-auth' } }],
      'current-context': 'default-context',
    }),
  );
  const joined = '--rotate-certificates=false';
  // What converting a node adds. The stand-in has no plain-HTTP port, so this names its other one.
  await node.write('/var/lib/openyurt/kubelet.conf', kubeconfig('https://127.0.0.1:10268'));
  const converted = ' --kubeconfig=/var/lib/openyurt/kubelet.conf --bootstrap-kubeconfig= ';
  await node.write(KUBEADM_FLAGS, `KUBELET_KUBEADM_ARGS="${joined} ${converted}"\n`);
  await node.shell('rm /var/lib/kubelet/pki/kubelet-client-*\nsystemctl enable --now yurthub');
}
