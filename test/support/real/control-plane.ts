import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import {
  createAuthority,
  createServiceAccountKey,
  issueCertificate,
  type KeyPair,
  type Validity,
} from './authority.js';
import { kubeconfigText } from './kubeconfig.js';

// What the cluster tier and the node lab have in common: a control plane's files, and the flags that name them.

export async function writeKeyPair(dir: string, name: string, pair: KeyPair): Promise<void> {
  await writeFile(join(dir, `${name}.crt`), pair.cert);
  await writeFile(join(dir, `${name}.key`), pair.key, { mode: 0o600 });
}

/** Writes ca, server and admin (.crt and .key), sa.key and admin.conf into `dir`. */
export async function writeControlPlaneFiles(
  dir: string,
  url: string,
  extraHosts: string[] = [],
  serving: Validity = {},
) {
  const authority = await createAuthority();
  const hosts = ['127.0.0.1', '::1', 'localhost', '10.96.0.1', 'kubernetes.default.svc', ...extraHosts];
  const admin = await issueCertificate(authority, { commonName: 'admin', organizations: ['system:masters'] });
  await writeKeyPair(dir, 'ca', authority);
  await writeKeyPair(dir, 'admin', admin);
  await writeKeyPair(
    dir,
    'server',
    await issueCertificate(authority, { commonName: 'kube-apiserver', hosts, ...serving }),
  );
  await writeFile(join(dir, 'sa.key'), createServiceAccountKey(), { mode: 0o600 });
  await writeFile(join(dir, 'admin.conf'), kubeconfigText(url, authority.cert, admin), { mode: 0o600 });
  return { authority, admin };
}

export const etcdFlags = (dataDir: string, clientUrl: string, peerUrl: string) => [
  `--data-dir=${dataDir}`,
  `--listen-client-urls=${clientUrl}`,
  `--advertise-client-urls=${clientUrl}`,
  `--listen-peer-urls=${peerUrl}`,
  '--unsafe-no-fsync',
  // A lone member still waits out an election before it serves.
  '--heartbeat-interval=20',
  '--election-timeout=100',
];

export const apiServerFlags = (dir: string, etcdUrl: string) => [
  `--etcd-servers=${etcdUrl}`,
  '--service-cluster-ip-range=10.96.0.0/16',
  '--authorization-mode=Node,RBAC',
  '--enable-admission-plugins=NodeRestriction',
  `--client-ca-file=${dir}/ca.crt`,
  `--tls-cert-file=${dir}/server.crt`,
  `--tls-private-key-file=${dir}/server.key`,
  '--service-account-issuer=https://kubernetes.default.svc',
  '--api-audiences=https://kubernetes.default.svc',
  `--service-account-key-file=${dir}/sa.key`,
  `--service-account-signing-key-file=${dir}/sa.key`,
];

export const controllerManagerFlags = (dir: string) => [
  `--kubeconfig=${dir}/admin.conf`,
  '--leader-elect=false',
  '--secure-port=0',
  `--root-ca-file=${dir}/ca.crt`,
  `--service-account-private-key-file=${dir}/sa.key`,
  `--cluster-signing-cert-file=${dir}/ca.crt`,
  `--cluster-signing-key-file=${dir}/ca.key`,
  `--flex-volume-plugin-dir=${dir}/flex`,
];
