import { createHash, createPrivateKey, generateKeyPairSync, type KeyObject, X509Certificate } from 'node:crypto';

export interface KeyPair {
  readonly leaf: X509Certificate;
  /** The leaf and its chain, never the key. */
  readonly cert: string;
  readonly key: string;
}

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

export function privateKeyIn(pem: string): KeyObject | undefined {
  try {
    return createPrivateKey(pem);
  } catch {
    return undefined;
  }
}

export function pemOfKey(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString();
}

export function newKey(): string {
  return pemOfKey(generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey);
}

/** Dates are not checked: the clock may be wrong, and judging them is the peer's job. */
export function keyPairIn(certPem: string, keyPem: string): KeyPair | { readonly fault: string } {
  const { certificates, damaged } = certificatesIn(certPem);
  const [leaf] = certificates;
  if (damaged) return { fault: 'the certificate is cut short or damaged' };
  if (leaf === undefined) return { fault: 'there is no PEM certificate' };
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
    .update(cert.publicKey.export({ type: 'spki', format: 'der' }))
    .digest('hex');
}

/** The distinct key ids of a CA bundle, in its order. */
export function caKeyIds(pem: string): string[] {
  return [...new Set(certificatesIn(pem).certificates.map(keyIdOf))];
}
