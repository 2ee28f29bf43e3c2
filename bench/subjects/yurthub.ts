import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { reservePort } from '../../test/support/ports.js';
import { issueCertificate, type KeyPair } from '../../test/support/real/authority.js';
import type { ClusterClient } from '../../test/support/real/cluster-client.js';
import { kubeconfigText } from '../../test/support/real/kubeconfig.js';
import { Daemon } from '../../test/support/real/processes.js';
import { NODE_NAME, type Program, type Setting } from './program.js';

const USER = `system:node:${NODE_NAME}`;
const UNSHARED_POOL = 'unshared';
/** With these names in its serving certificate, it does not ask the cluster for another. */
const SERVING_HOSTS = [
  ...['127.0.0.1', '169.254.2.1', '10.96.0.1'],
  ...['', '.default', '.default.svc', '.default.svc.cluster.local'].map((suffix) => `kubernetes${suffix}`),
];
/** It keeps a journal under /var/lib whatever its flags say, so it gets a /var/lib of its own. */
const PRIVATE_VAR_LIB = [
  'unshare',
  '--map-root-user',
  '--mount',
  'sh',
  '-c',
  'mount --bind "$0" /var/lib && exec "$@"',
];

/** No flag turns its sharing off, but a pool whose ConfigMap names no resources shares none. */
export async function createUnsharedPool(cluster: ClusterClient): Promise<void> {
  const name = `leader-hub-${UNSHARED_POOL}`;
  await cluster.request('POST', '/api/v1/namespaces/kube-system/configmaps', {
    metadata: { name, labels: { 'openyurt.io/configmap-name': name } },
    data: { 'pool-scoped-metadata': '' },
  });
}

/** Gives it certificates, so that it asks the cluster for none. Returns the flags that every setting needs. */
export async function installYurtHub(authority: KeyPair, serverUrl: string, dir: string): Promise<string[]> {
  const rootDir = join(dir, 'yurthub');
  const bootstrapFile = join(dir, 'yurthub-bootstrap.conf');
  const issue = (organizations: string[], hosts?: string[]) =>
    issueCertificate(authority, { commonName: USER, organizations, hosts });
  const place = (file: string, { cert, key }: KeyPair) => writeFile(join(rootDir, 'pki', file), cert + key);
  const clientKeys = await issue(['system:nodes', 'openyurt:yurthub']);
  await mkdir(join(rootDir, 'pki'), { recursive: true });
  await place('yurthub-current.pem', clientKeys);
  await place('yurthub-server-current.pem', await issue(['system:nodes'], SERVING_HOSTS));
  await writeFile(bootstrapFile, kubeconfigText(serverUrl, authority.cert, clientKeys));
  return [
    `--server-addr=${serverUrl}`,
    `--node-name=${NODE_NAME}`,
    '--node-ip=127.0.0.1',
    '--enable-dummy-if=false',
    '--enable-node-pool=false',
    `--bootstrap-file=${bootstrapFile}`,
    '--discovery-token-unsafe-skip-ca-verification=true',
    `--root-dir=${rootDir}`,
    `--disk-cache-path=${join(dir, 'cache')}`,
  ];
}

/** Clients use its plain HTTP port, as kubelet does. That is its cheapest path. */
export async function yurtHub(binary: string, setting: Setting): Promise<Program> {
  const { cluster, serverUrl, dir, logFile, sharing } = setting;
  const [adminPort, proxyPort, securePort, multiplexerPort] = await Promise.all(
    Array.from({ length: 4 }, () => reservePort()),
  );
  const flags = [
    ...(await installYurtHub(cluster.access.authority, serverUrl, dir)),
    `--nodepool-name=${sharing ? 'shared' : UNSHARED_POOL}`,
    `--serve-port=${adminPort}`,
    `--proxy-port=${proxyPort}`,
    `--proxy-secure-port=${securePort}`,
    `--multiplexer-port=${multiplexerPort}`,
  ];
  const isReady = async () => (await fetch(`http://127.0.0.1:${adminPort}/v1/readyz`)).ok;
  const daemon = new Daemon([...PRIVATE_VAR_LIB, dir, binary, ...flags], logFile, isReady);
  return {
    url: `http://127.0.0.1:${proxyPort}`,
    ca: '',
    get pid() {
      return daemon.pid;
    },
    start: () => daemon.start(),
    kill: () => daemon.stop(),
  };
}
