import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { get } from 'node:https';
import { InputError } from '../base/input-error.js';
import { collect } from '../kube/limits.js';
import { reasonOf } from '../pki/files.js';
import { certificatesIn, keyIdOf, pemOf } from '../pki/pem.js';
import { readOperatorFile } from '../pki/serving-certificate.js';

const CLUSTER_INFO = '/api/v1/namespaces/kube-public/configmaps/cluster-info';
const TIMEOUT_MS = 30_000;
const MAX_REPLY_BYTES = 4 * 1024 * 1024;

export async function readClusterCa(path: string): Promise<string> {
  const { certificates } = certificatesIn(await readOperatorFile('--certificate-authority', path));
  if (certificates.length > 0) return pemOf(certificates);
  throw new InputError(`--certificate-authority ${path} holds no PEM certificate; name the cluster's CA`);
}

/**
 * Finds the cluster's CAs as `kubeadm join` does. Nothing vouches for the server yet, so it is sent no credential, and
 * all that is kept of its answer is the certificates whose keys have one of these hashes.
 */
export async function discoverClusterCa(server: URL, keyIds: readonly string[]): Promise<string> {
  const text = await clusterInfoOf(server).catch((error: unknown) => {
    throw new InputError(
      `cannot read cluster-info from ${server.host} (${reasonOf(error)}); give --certificate-authority`,
    );
  });
  const bundles = Array.from(text.matchAll(/certificate-authority-data: "?([\w+/=]+)/g), ([, data = '']) => data);
  const found = bundles.flatMap((data) => certificatesIn(Buffer.from(data, 'base64').toString()).certificates);
  const pinned = found.filter((certificate) => keyIds.includes(keyIdOf(certificate)));
  if (pinned.length > 0) return pemOf(pinned);
  throw new InputError(`no CA of ${server.host} has that hash; check the address and --discovery-token-ca-cert-hash`);
}

async function clusterInfoOf(server: URL): Promise<string> {
  const options = { rejectUnauthorized: false, agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const [reply] = (await once(get(new URL(CLUSTER_INFO, server), options), 'response')) as [IncomingMessage];
  const body = await collect(reply, MAX_REPLY_BYTES);
  if (reply.statusCode !== 200) throw new Error(`it answers ${reply.statusCode}`);
  return String(JSON.parse(body.toString()).data?.kubeconfig);
}
