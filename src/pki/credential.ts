/** What the kubeconfig says at one moment. PEM fields hold text, never paths. */
export interface Credential {
  readonly server: string;
  readonly tlsServerName?: string | undefined;
  /** It may hold a password. */
  readonly proxyUrl?: string | undefined;
  readonly ca: string;
  /** Both absent while the files that the kubeconfig names have not been written yet. */
  readonly certificate?: ClientCertificate | undefined;
  readonly token?: string | undefined;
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
