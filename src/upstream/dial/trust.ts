import { isIP } from 'node:net';
import { type ConnectionOptions, checkServerIdentity } from 'node:tls';
import type { TlsIdentity } from '../exchange.js';

/** Whom a TLS client believes, and what it shows. */
export interface Trust extends Pick<TlsIdentity, 'ca' | 'certificate'> {
  /** The DNS name or IP address, without brackets, that the server's certificate must have. */
  readonly name: string;
}

/** All that a TLS client needs but its socket and ALPN. */
export function trustOptions({ ca, name, certificate }: Trust): ConnectionOptions {
  return {
    servername: isIP(name) ? '' : name,
    checkServerIdentity: (_, peer) => checkServerIdentity(name, peer),
    ca,
    cert: certificate?.cert,
    key: certificate?.key,
  };
}

/** Why the server's certificate was refused, and the cure. Undefined for any other error. */
export function explainTrustError(error: NodeJS.ErrnoException): string | undefined {
  if (error.code !== 'ERR_TLS_CERT_ALTNAME_INVALID') return undefined;
  return `${error.message}; dial a name that the certificate has, or set tls-server-name to one`;
}
