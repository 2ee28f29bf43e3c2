import type { ClientCertificate, Credential } from './credential.js';
import { type FileContent, readSmallFile } from './files.js';
import { isToken, type Kubeconfig, kubeconfigError, parseKubeconfig, type Source } from './kubeconfig.js';
import { certificatesIn, expiryMsOf, type KeyPair, keyIdOf, keyPairIn, pemOf } from './pem.js';

export interface LoadedCredential {
  readonly kubeconfig: Kubeconfig;
  /** Lacks the parts whose files are not usable. */
  readonly credential: Credential;
  readonly problem: string | undefined;
}

/** What each file held when it was read, by path: a kubeconfig and the four files that it can name. */
export type FilesRead = Map<string, FileContent>;

type Read = (source: Source) => Promise<FileContent>;
type Part<T> = { readonly value?: T | undefined; readonly problem?: string };

/** Throws InputError for what only the operator can fix. A file that kubelet may still write only sets `problem`. */
export async function loadCredential(path: string, files: FilesRead = new Map()): Promise<LoadedCredential> {
  // Each path is read once, so that a combined PEM cannot be rotated between its certificate and its key.
  const read: Read = async (source) => {
    if ('text' in source) return source;
    const content = files.get(source.path) ?? (await readSmallFile(source.path));
    files.set(source.path, content);
    return content;
  };
  const kubeconfig = parseKubeconfig(path, await read({ path }));
  const ca = await loadCa(path, kubeconfig.ca, read);
  const certificate = await loadCertificate(path, kubeconfig.client, read);
  const token = await loadToken(kubeconfig, read);
  const { server, tlsServerName, proxyUrl } = kubeconfig;
  return {
    kubeconfig,
    credential: { server, tlsServerName, proxyUrl, ca: ca.value, certificate: certificate.value, token: token.value },
    problem: certificate.problem ?? token.problem ?? ca.problem,
  };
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
  if (!('fault' in pair)) return { value: describe(pair) };
  const problem = `${certName} and ${keyName} are not usable: ${pair.fault}`;
  if ('path' in client.cert || 'path' in client.key) return { problem };
  throw kubeconfigError(path, `${problem}; copy both again from where they were issued`);
}

function describe({ leaf, cert, key }: KeyPair): ClientCertificate {
  const commonName = String(leaf.toLegacyObject().subject?.CN);
  const nodeName = /^system:node:([^,]+)$/.exec(commonName)?.[1];
  return { cert, key, subject: leaf.subject ?? '', keyId: keyIdOf(leaf), expiresAtMs: expiryMsOf(leaf), nodeName };
}

/** As in client-go, a readable tokenFile wins over an inline token. */
async function loadToken({ token, tokenFile }: Kubeconfig, read: Read): Promise<Part<string>> {
  if (tokenFile === undefined) return { value: token };
  const content = await read({ path: tokenFile });
  if ('text' in content && isToken(content.text.trim())) return { value: content.text.trim() };
  const fault = 'failure' in content ? `cannot be read (${content.failure})` : 'does not hold one token';
  return { value: token, problem: `tokenFile ${tokenFile} ${fault}` };
}

function nameOf(source: Source, field: string): string {
  return 'path' in source ? `${field} ${source.path}` : `${field}-data`;
}
