import { X509Certificate } from 'node:crypto';
import { rotatedPairOf } from './cert-dir.js';
import { type ClientCertificate, type Credential, nodeNameOf, sortedSubject } from './credential.js';
import { type FileContent, readSmallFile } from './files.js';
import { isToken, type Kubeconfig, kubeconfigError, parseKubeconfig, type Source } from './kubeconfig.js';
import { ensureKubeletToken, needsKubeletToken } from './kubelet-token.js';
import { certificatesIn, expiryMsOf, type KeyPair, keyIdOf, keyPairIn, pemOf, unloadableKeyOf } from './pem.js';

// Where the distributions keep their CAs, in the order in which Go looks.
const SYSTEM_CA_FILES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/pki/tls/cacert.pem',
  '/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem',
  '/etc/ssl/cert.pem',
];

/** The paths of files that belong to a node's credential, though its kubeconfig does not name them. */
export interface NodeFiles {
  /** kubelet's --cert-dir, where the node's certificate is rotated. */
  readonly certDir?: string;
  readonly kubeletToken?: string;
  /** Stands for the kubeconfig's own file, which is then not read. */
  readonly kubeconfigText?: string;
}

export interface LoadedCredential {
  readonly kubeconfig: Kubeconfig;
  /** Lacks the parts whose files are not usable. */
  readonly credential: Credential;
  readonly problem: string | undefined;
}

/** What each file held when it was read, by path: a kubeconfig, the four files that it can name, and `NodeFiles`. */
export type FilesRead = Map<string, FileContent>;

type Read = (source: Source) => Promise<FileContent>;
type Part<T> = { readonly value?: T | undefined; readonly problem?: string };

/** Throws InputError for what only the operator can fix. A file that kubelet may still write only sets `problem`. */
export async function loadCredential(
  path: string,
  files: FilesRead = new Map(),
  node: NodeFiles = {},
): Promise<LoadedCredential> {
  // Each path is read once, so that a combined PEM cannot be rotated between its certificate and its key.
  const read: Read = async (source) => {
    if ('text' in source) return source;
    const content = files.get(source.path) ?? (await readSmallFile(source.path));
    files.set(source.path, content);
    return content;
  };
  const kubeconfig = parseKubeconfig(path, await read(node.kubeconfigText ? { text: node.kubeconfigText } : { path }));
  const ca = await loadCa(path, kubeconfig.ca ?? (await systemCaFile(path, read)), read);
  const certificate = await loadCertificate(path, kubeconfig.client, read);
  const rotatedPair = node.certDir && rotatedPairOf(kubeconfig, node.certDir);
  const token = await loadToken(kubeconfig, read);
  const local =
    node.kubeletToken && needsKubeletToken(kubeconfig) ? await loadKubeletToken(node.kubeletToken, read) : {};
  const { server, tlsServerName, proxyUrl, basicAuth, exec, impersonation } = kubeconfig;
  const credential: Credential = {
    ...{ server, tlsServerName, proxyUrl, basicAuth, exec, impersonation },
    ca: ca.value,
    systemCa: kubeconfig.ca ? undefined : true,
    certificate: await preferRotated(certificate.value, rotatedPair, read),
    statedKeyId: rotatedPair && certificate.value?.keyId,
    rotatedPair,
    token: token.value,
    kubeletToken: local.value,
  };
  return { kubeconfig, credential, problem: certificate.problem ?? token.problem ?? local.problem ?? ca.problem };
}

async function systemCaFile(path: string, read: Read): Promise<Source> {
  const { SSL_CERT_FILE } = process.env;
  for (const file of SSL_CERT_FILE ? [SSL_CERT_FILE] : SYSTEM_CA_FILES) {
    if ('text' in (await read({ path: file }))) return { path: file };
  }
  throw kubeconfigError(path, 'the cluster has no CA, and nor has this system; set certificate-authority');
}

async function loadCa(path: string, source: Source, read: Read): Promise<Part<string> & { value: string }> {
  const name = nameOf(source, 'certificate-authority');
  const content = await read(source);
  if ('failure' in content) {
    throw kubeconfigError(path, `${name} cannot be read (${content.failure}); put the cluster's CA certificate there`);
  }
  const { certificates, damaged } = certificatesIn(content.text);
  if (certificates.length === 0) {
    throw kubeconfigError(path, `${name} holds no PEM certificate; put the cluster's CA certificate there`);
  }
  const [unloadable, ...others] = certificates.map(unloadableKeyOf);
  if (unloadable !== undefined && !others.includes(undefined)) {
    throw kubeconfigError(path, `${name} is not usable: ${unloadable}`);
  }
  const value = pemOf(certificates);
  return damaged ? { value, problem: `${name} has a certificate that is cut short or damaged` } : { value };
}

async function loadCertificate(
  path: string,
  client: Kubeconfig['client'],
  read: Read,
): Promise<Part<ClientCertificate>> {
  if (client === undefined) return {};
  const certName = nameOf(client.cert, 'client-certificate');
  const keyName = nameOf(client.key, 'client-key');
  const cert = await read(client.cert);
  if ('failure' in cert) return { problem: `${certName} cannot be read (${cert.failure})` };
  const key = await read(client.key);
  if ('failure' in key) return { problem: `${keyName} cannot be read (${key.failure})` };
  const pair = keyPairIn(cert.text, key.text);
  if (!('fault' in pair)) return { value: clientCertificateOf(pair) };
  const problem = `${certName} and ${keyName} are not usable: ${pair.fault}`;
  if ('path' in client.cert || 'path' in client.key) return { problem };
  throw kubeconfigError(path, pair.hasCure ? problem : `${problem}; copy both again from where they were issued`);
}

export function clientCertificateOf({ leaf, cert, key }: KeyPair): ClientCertificate {
  const nodeName = nodeNameOf(String(leaf.toLegacyObject().subject?.CN));
  return { cert, key, subject: leaf.subject ?? '', keyId: keyIdOf(leaf), expiresAtMs: expiryMsOf(leaf), nodeName };
}

/**
 * A kubeconfig may hold only the node's first certificate, and kubelet prefers the one that it has rotated since. An
 * older one is left from an earlier cluster, and one with another subject is not this kubeconfig's.
 */
async function preferRotated(
  own: ClientCertificate | undefined,
  path: string | undefined,
  read: Read,
): Promise<ClientCertificate | undefined> {
  if (own === undefined || path === undefined) return own;
  const content = await read({ path });
  const pair = 'text' in content ? keyPairIn(content.text, content.text) : undefined;
  if (pair === undefined || 'fault' in pair) return own;
  const rotated = clientCertificateOf(pair);
  const isLater = Date.parse(pair.leaf.validFrom) >= Date.parse(new X509Certificate(own.cert).validFrom);
  const isSpent = rotated.expiresAtMs < Math.min(Date.now(), own.expiresAtMs);
  const isSameUser = sortedSubject(own.subject) === sortedSubject(rotated.subject);
  return isSameUser && isLater && !isSpent ? rotated : own;
}

async function loadKubeletToken(path: string, read: Read): Promise<Part<string>> {
  const problem = await ensureKubeletToken(path);
  const token = await loadToken({ token: undefined, tokenFile: path }, read);
  return problem === undefined ? token : { problem };
}

/** As in client-go, a readable tokenFile wins over an inline token. */
async function loadToken(
  { token, tokenFile }: Pick<Kubeconfig, 'token' | 'tokenFile'>,
  read: Read,
): Promise<Part<string>> {
  if (tokenFile === undefined) return { value: token };
  const content = await read({ path: tokenFile });
  if ('text' in content && isToken(content.text.trim())) return { value: content.text.trim() };
  const fault = 'failure' in content ? `cannot be read (${content.failure})` : 'does not hold one token';
  return { value: token, problem: `tokenFile ${tokenFile} ${fault}` };
}

function nameOf(source: Source, field: string): string {
  return 'path' in source ? `${field} ${source.path}` : `${field}-data`;
}
