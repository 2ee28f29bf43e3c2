import { resolve } from 'node:path';
import { stringify } from 'yaml';
import { InputError } from '../base/input-error.js';
import type { Log } from '../base/log.js';
import { loadAuthority, pkiPath } from './authority.js';
import { loadCredential } from './credential-loader.js';
import { readSmallFile } from './files.js';
import { kubeconfigError, type Source } from './kubeconfig.js';
import { ensureKubeletToken, needsKubeletToken } from './kubelet-token.js';
import { caKeyIds, certificatesIn, pemOf } from './pem.js';
import { readOperatorFile } from './serving-certificate.js';

export interface KubeletKubeconfigOptions {
  readonly kubeconfig: string;
  readonly rootDir: string;
  /** The hub's URL. */
  readonly server: string;
  /** The operator's serving certificate, if the hub is given one. */
  readonly certFile?: string | undefined;
}

// Standard output is the kubeconfig, and a command has no log.
const WARNINGS_ONLY: Log = {
  info: () => {},
  warn: (_fields, message) => void process.stderr.write(`holdfast: ${message}\n`),
};

/**
 * The kubeconfig, as YAML, that sends kubelet to the hub. Start kubelet with it and `--rotate-certificates=false`: a
 * kubelet that rotates drops its kubeconfig's token, and shows nothing once the certificate in its cert dir has expired.
 */
export async function kubeletKubeconfig(options: KubeletKubeconfigOptions): Promise<string> {
  const path = resolve(options.kubeconfig);
  const { kubeconfig, credential } = await loadCredential(path);
  if (new URL(kubeconfig.server).origin === new URL(options.server).origin || (await trustsOnlyHub())) {
    throw kubeconfigError(path, 'already points at the hub; give --kubeconfig the one that points at the API server');
  }
  const trust =
    options.certFile === undefined
      ? { path: await storedCaPath(options.rootDir) }
      : { text: credential.ca + (await operatorChain(options.certFile)) };
  const { client, token, tokenFile } = kubeconfig;
  const user = {
    // The first release knows kubelet only by its certificate, so that stays for a downgrade.
    ...(client && { ...field('client-certificate', client.cert), ...field('client-key', client.key) }),
    ...(needsKubeletToken(kubeconfig) ? { tokenFile: await storedTokenPath(options.rootDir) } : { token, tokenFile }),
  };
  return kubeconfigText('holdfast', { server: options.server, ...field('certificate-authority', trust) }, user);

  async function trustsOnlyHub(): Promise<boolean> {
    const hubCa = await readSmallFile(pkiPath(options.rootDir, 'ca.crt'));
    const hubKeyIds = 'text' in hubCa ? caKeyIds(hubCa.text) : [];
    return caKeyIds(credential.ca).every((keyId) => hubKeyIds.includes(keyId));
  }
}

export function kubeconfigText(name: string, cluster: object, user: object): string {
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster }],
    users: [{ name: 'node', user }],
    contexts: [{ name, context: { cluster: name, user: 'node' } }],
    'current-context': name,
  };
  // kubelet reads YAML 1.1, in which more words need quotes.
  return stringify(config, { version: '1.1', lineWidth: 0 });
}

async function storedCaPath(rootDir: string): Promise<string> {
  const { problem } = await loadAuthority(rootDir, WARNINGS_ONLY);
  if (problem !== undefined) throw new InputError(problem);
  return pkiPath(rootDir, 'ca.crt');
}

async function storedTokenPath(rootDir: string): Promise<string> {
  const path = pkiPath(rootDir, 'kubelet.token');
  const problem = await ensureKubeletToken(path);
  if (problem !== undefined) throw new InputError(problem);
  return path;
}

/** Certificates only, since the file may hold the key too. Go accepts any of them as a root, even the leaf. */
async function operatorChain(certFile: string): Promise<string> {
  const { certificates } = certificatesIn(await readOperatorFile('--tls-cert-file', certFile));
  if (certificates.length > 0) return pemOf(certificates);
  throw new InputError(`--tls-cert-file ${certFile} holds no PEM certificate; name the file that the hub serves`);
}

function field(name: string, source: Source): Record<string, string> {
  return 'path' in source ? { [name]: source.path } : { [`${name}-data`]: Buffer.from(source.text).toString('base64') };
}
