import type { Kubeconfig } from './kubeconfig.js';

/** What the kubeconfig says at one moment. PEM fields hold text, never paths. */
export interface Credential extends Partial<Pick<Kubeconfig, 'basicAuth' | 'exec' | 'impersonation'>> {
  readonly server: string;
  readonly tlsServerName?: string | undefined;
  /** It may hold a password. */
  readonly proxyUrl?: string | undefined;
  readonly ca: string;
  /** `ca` holds the system's CAs, because the kubeconfig names none. They vouch for no client. */
  readonly systemCa?: true | undefined;
  /** Both absent while the files that the kubeconfig names have not been written yet. */
  readonly certificate?: ClientCertificate | undefined;
  readonly token?: string | undefined;
  /** The key id of the kubeconfig's own certificate, which `certificate` may have replaced. */
  readonly statedKeyId?: string | undefined;
  /** The link in kubelet's cert dir where a later certificate is looked for. */
  readonly rotatedPair?: string | undefined;
  /** What kubelet shows the hub, unless the kubeconfig has only a token. */
  readonly kubeletToken?: string | undefined;
}

export interface ClientCertificate {
  readonly cert: string;
  readonly key: string;
  /** As `X509Certificate.subject` prints it. */
  readonly subject: string;
  /** SHA-256 of the public key (SPKI), in hex. */
  readonly keyId: string;
  readonly expiresAtMs: number;
  /** NAME, if the common name is `system:node:NAME`. */
  readonly nodeName?: string | undefined;
}

export interface CredentialSource {
  /** The last good credential. A new object whenever anything in it changes. */
  readonly current: Credential;
  /** Why the files on disk are not in use, if they are not. */
  readonly problem: string | undefined;
  /** Reads the files again now. Never rejects. */
  refresh(): Promise<void>;
  onChange(listener: () => void): void;
}

/** The CAs that sign the cluster's clients, as far as the kubeconfig says. */
export function clusterCaOf({ ca, systemCa }: Credential): string {
  return systemCa ? '' : ca;
}

/** A subject in one order, since signers differ in that. */
export function sortedSubject(subject: string): string {
  return subject.split('\n').sort().join();
}

/** NAME, if the user is `system:node:NAME`. */
export function nodeNameOf(user: string): string | undefined {
  return /^system:node:([^,]+)$/.exec(user)?.[1];
}
