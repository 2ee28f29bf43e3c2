import {
  createHash,
  createPrivateKey,
  createPublicKey,
  generateKeyPairSync,
  type KeyObject,
  X509Certificate,
} from 'node:crypto';

export interface KeyPair {
  readonly leaf: X509Certificate;
  /** The leaf and its chain, never the key. */
  readonly cert: string;
  readonly key: string;
}

export interface PairFault {
  readonly fault: string;
  /** The files are sound, and `fault` says what to do. */
  readonly hasCure?: true;
}

// The object identifiers of ML-DSA's three sizes, in DER.
const ML_DSA = /06096086480165030403(11|12|13)/;
// OpenSSL's trust settings for a certificate, in DER: it may vouch for clients.
const TRUSTED_FOR_CLIENTS = Buffer.from('300c300a06082b06010505070302', 'hex');

/** The readable certificates in a text that may also hold keys and comments, and whether one more is damaged. */
export function certificatesIn(pem: string): { certificates: X509Certificate[]; damaged: boolean } {
  const certificates: X509Certificate[] = [];
  let damaged = false;
  for (const [block] of pem.matchAll(/-----BEGIN CERTIFICATE-----[^-]*(?:-----END CERTIFICATE-----)?/g)) {
    try {
      certificates.push(new X509Certificate(block));
    } catch {
      damaged = true;
    }
  }
  return { certificates, damaged };
}

export function pemOf(certificates: readonly X509Certificate[]): string {
  return certificates.map((certificate) => certificate.toString()).join('');
}

/**
 * The CAs with which a TLS server checks its clients. As in Go, one that is no root is trusted too. Node's servers
 * drop the option for that, so each such certificate carries OpenSSL's trust settings instead.
 */
export function clientCasIn(pem: string): string[] {
  return certificatesIn(pem).certificates.map((certificate) => {
    if (certificate.subject === certificate.issuer) return certificate.toString();
    const body = Buffer.concat([certificate.raw, TRUSTED_FOR_CLIENTS])
      .toString('base64')
      .replace(/.{1,64}/g, '$&\n');
    return `-----BEGIN TRUSTED CERTIFICATE-----\n${body}-----END TRUSTED CERTIFICATE-----\n`;
  });
}

/** As in Go, the first block whose label ends in PRIVATE KEY counts, and its content says what form it has. */
export function privateKeyIn(pem: string): KeyObject | undefined {
  const [, , body = ''] = /-----BEGIN ((?:[\w -]+ )?PRIVATE KEY)-----([\s\S]*?)-----END \1-----/.exec(pem) ?? [];
  for (const type of ['pkcs8', 'pkcs1', 'sec1'] as const) {
    try {
      return createPrivateKey({ key: Buffer.from(body, 'base64'), format: 'der', type });
    } catch {
      // It may be in the next form.
    }
  }
  return undefined;
}

/** Undefined if this Node.js does not know the algorithm. */
function publicKeyOf(cert: X509Certificate): KeyObject | undefined {
  try {
    return cert.publicKey;
  } catch {
    return undefined;
  }
}

/** Why this Node.js cannot use a certificate that is whole, if it cannot. */
export function unloadableKeyOf(cert: X509Certificate): string | undefined {
  if (publicKeyOf(cert)) return undefined;
  return ML_DSA.test(cert.raw.toString('hex'))
    ? `Node.js ${process.version} cannot load an ML-DSA key; run the hub from its tarball, or on the latest Node.js 24`
    : `Node.js ${process.version} cannot load a key of this algorithm; use an RSA, ECDSA or Ed25519 key`;
}

export function pemOfKey(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString();
}

export function publicPemOf(privateKey: string): string {
  return createPublicKey(privateKey).export({ type: 'spki', format: 'pem' }).toString();
}

export function newKey(): string {
  return pemOfKey(generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey);
}

/** Dates are not checked: the clock may be wrong, and judging them is the peer's job. */
export function keyPairIn(certPem: string, keyPem: string): KeyPair | PairFault {
  const { certificates, damaged } = certificatesIn(certPem);
  const [leaf] = certificates;
  if (damaged) return { fault: 'the certificate is cut short or damaged' };
  if (leaf === undefined) return { fault: 'there is no PEM certificate' };
  const unloadable = unloadableKeyOf(leaf);
  if (unloadable !== undefined) return { fault: unloadable, hasCure: true };
  const key = privateKeyIn(keyPem);
  if (key === undefined) return { fault: 'there is no whole, unencrypted PEM private key' };
  if (!leaf.checkPrivateKey(key)) return { fault: 'the key does not match the certificate' };
  return { leaf, cert: pemOf(certificates), key: pemOfKey(key) };
}

export function expiryMsOf(cert: X509Certificate): number {
  return Date.parse(cert.validTo);
}

/** SHA-256 of the public key (SPKI), in hex. It outlives a renewal that keeps the key. */
export function keyIdOf(cert: X509Certificate): string {
  return createHash('sha256')
    .update(publicKeyOf(cert)?.export({ type: 'spki', format: 'der' }) ?? cert.raw)
    .digest('hex');
}

/** The distinct key ids of a CA bundle, in its order. */
export function caKeyIds(pem: string): string[] {
  return [...new Set(certificatesIn(pem).certificates.map(keyIdOf))];
}
