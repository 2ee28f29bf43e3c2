import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { type ConnectionOptions, DEFAULT_CIPHERS, type PeerCertificate } from 'node:tls';
import { LRUCache } from 'lru-cache';
import type { TlsIdentity } from '../exchange.js';

/** Whom a TLS client believes, and what it shows. */
export interface Trust extends Pick<TlsIdentity, 'ca' | 'certificate'> {
  /** The DNS name or IP address, without brackets, that the server's certificate must have. */
  readonly name: string;
}

// Level 1 is Go's floor: no SHA-1, and no RSA key under 1024 bits. Node's default differs between its releases.
const CIPHERS = `${DEFAULT_CIPHERS}:@SECLEVEL=1`;
const MAX_NARROWER_BUNDLES = 8;
const MAX_NAMES_SHOWN = 300;

const OTHER_CA =
  "the kubeconfig's CA did not sign the server's certificate, or its key identifier is not the one that the certificate names; put the signer's certificate in certificate-authority";
const WRONG_DATE = "check this machine's clock, and then the dates of the server's certificate and its CA";
const CURES: Readonly<Record<string, string>> = {
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: OTHER_CA,
  UNABLE_TO_GET_ISSUER_CERT: OTHER_CA,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: OTHER_CA,
  SELF_SIGNED_CERT_IN_CHAIN: OTHER_CA,
  DEPTH_ZERO_SELF_SIGNED_CERT: OTHER_CA,
  CERT_SIGNATURE_FAILURE: OTHER_CA,
  CERT_HAS_EXPIRED: WRONG_DATE,
  CERT_NOT_YET_VALID: WRONG_DATE,
  // Node reports only the last of OpenSSL's objections, so to overlook this one would overlook an unknown CA too.
  INVALID_PURPOSE:
    "issue the server's certificate again with no nsCertType, the extended key usage serverAuth and the key usage digitalSignature, from a CA that may sign such certificates",
};

/** By server name: the part of the CA bundle that last verified it, where the whole did not. */
const narrowed = new LRUCache<string, { readonly whole: string; readonly part: string }>({ max: 16 });

/** All that a TLS client needs but its socket and ALPN. */
export function trustOptions({ ca, name, certificate }: Trust): ConnectionOptions {
  const host = name.replace(/^\[(.*)\]$/, '$1');
  return {
    servername: isIP(host) ? '' : host.replace(/\.$/, ''),
    checkServerIdentity: (_, peer) => checkName(host, peer),
    ca,
    // As in Go, every certificate in the bundle is trusted, whether or not it is a root.
    allowPartialTrustChain: true,
    ciphers: CIPHERS,
    cert: certificate?.cert,
    key: certificate?.key,
  };
}

/**
 * Go tries every CA that could have signed a certificate, and OpenSSL only the first. So a handshake that may have
 * failed on the wrong one is made again with a part of the bundle. OpenSSL verifies each attempt in full.
 * @param connect Opens a new connection each time. The `cause` of its error is the TLS socket's own.
 */
export async function tryingEachCa<T>(whole: string, name: string, connect: (ca: string) => Promise<T>): Promise<T> {
  const known = narrowed.get(name);
  const bundles = new Set([known?.whole === whole ? known.part : whole, whole]);
  let verdict: unknown;
  for (const part of bundles) {
    try {
      const connected = await connect(part);
      if (part === whole) narrowed.delete(name);
      else narrowed.set(name, { whole, part });
      return connected;
    } catch (error) {
      const code = ((error as Error).cause as NodeJS.ErrnoException | undefined)?.code ?? '';
      if (!Object.hasOwn(CURES, code)) throw error;
      if (part !== whole) continue;
      verdict = error;
      for (const narrower of narrowerBundles(whole, code).slice(0, MAX_NARROWER_BUNDLES)) bundles.add(narrower);
    }
  }
  throw verdict;
}

function narrowerBundles(bundle: string, code: string): string[] {
  const all = bundle.split(/(?=-----BEGIN CERTIFICATE-----)/).map((pem) => new X509Certificate(pem));
  let parts: X509Certificate[][] = [];
  if (code === 'CERT_SIGNATURE_FAILURE') {
    parts = all.map((kept) => all.filter((other) => other === kept || other.subject !== kept.subject));
  } else if (CURES[code] === WRONG_DATE) {
    // The server may send the renewal of an intermediate that has expired in the bundle.
    parts = [all.filter((one) => Date.parse(one.validFrom) <= Date.now() && Date.now() <= Date.parse(one.validTo))];
  }
  return parts.filter(({ length }) => length > 0 && length < all.length).map((part) => part.join(''));
}

/** OpenSSL's check, set to Go's rules. Node's own falls back on the common name, and changes between its releases. */
function checkName(name: string, { raw }: PeerCertificate): Error | undefined {
  const certificate = new X509Certificate(raw);
  const rules = { subject: 'never', partialWildcards: false } as const;
  // To OpenSSL a leading dot stands for any subdomain, and Node throws on a NUL or an IPv6 zone.
  const matches =
    /^[^.\0%][^\0%]*$/.test(name) &&
    (isIP(name)
      ? certificate.checkIP(name)
      : (certificate.checkHost(name, rules) ?? certificate.checkHost(name.replace(/\.$/, ''), rules)));
  if (matches) return undefined;
  const names = certificate.subjectAltName?.slice(0, MAX_NAMES_SHOWN) ?? 'no subject alternative name';
  const message = `the name ${name} does not match the server's certificate, which has ${names}`;
  return Object.assign(new Error(message), { code: 'ERR_TLS_CERT_ALTNAME_INVALID' });
}

/** Why the server's certificate was refused, and the cure. Undefined for any other error. */
export function explainTrustError({ code = '', message }: NodeJS.ErrnoException): string | undefined {
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') {
    return `${message}; use one of its names as the address or as tls-server-name, or issue it again with this very name`;
  }
  if (Object.hasOwn(CURES, code)) return `${message}; ${CURES[code]}`;
  if (/too weak|key too small/.test(message)) {
    return `${message}; issue the certificate again with SHA-256 and a key of at least 2048 bits`;
  }
  return undefined;
}
