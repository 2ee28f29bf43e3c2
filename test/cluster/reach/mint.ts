import 'reflect-metadata';
import { createPrivateKey, KeyObject, randomBytes, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

// Certificates of any shape, including those that no careful CA would issue.

const DAY_MS = 86_400_000;
const P256 = { name: 'ECDSA', namedCurve: 'P-256' };
export const rsa = (modulusLength: number) => ({
  name: 'RSASSA-PKCS1-v1_5',
  modulusLength,
  publicExponent: new Uint8Array([1, 0, 1]),
  hash: 'SHA-256',
});
export const { ExtendedKeyUsage: Eku, KeyUsageFlags: Ku } = x509;

export interface Minted {
  cert: string;
  key: string;
  keys?: webcrypto.CryptoKeyPair;
  keyId?: string | false;
}

export interface Shape {
  subject?: string;
  /** Self-signed without it. */
  signer?: Minted;
  /** A renewal keeps the key. */
  renews?: Minted;
  algorithm?: object;
  hash?: string;
  /** From and until, in days from now. */
  days?: [number, number];
  isCa?: boolean;
  pathLength?: number;
  names?: string[];
  keyUsage?: number;
  extendedKeyUsage?: string[];
  /** In hex. Children name it as their authority's. Only CAs have one by default. */
  keyId?: string | false;
  extensions?: x509.Extension[];
}

export const extension = (oid: string, hex: string, critical = false) =>
  new x509.Extension(oid, critical, Buffer.from(hex, 'hex'));
const der = (tag: string, hex: string) => tag + (hex.length / 2).toString(16).padStart(2, '0') + hex;
export const permitting = (domain: string) =>
  extension('2.5.29.30', der('30', der('a0', der('30', der('82', Buffer.from(domain).toString('hex'))))), true);

export async function mint(shape: Shape): Promise<Minted> {
  const { subject = 'CN=kube-apiserver', signer, renews, isCa, names, keyUsage, extendedKeyUsage } = shape;
  const keys = renews?.keys ?? (await webcrypto.subtle.generateKey(shape.algorithm ?? P256, true, ['sign', 'verify']));
  const keyId = shape.keyId ?? renews?.keyId ?? (isCa ? randomBytes(20).toString('hex') : false);
  const signingKey = signer ? (signer.keys?.privateKey ?? (await importKey(signer.key))) : keys.privateKey;
  const [from, until] = (shape.days ?? [-1, 365]).map((days) => new Date(Date.now() + days * DAY_MS));
  const certificate = await x509.X509CertificateGenerator.create({
    subject,
    issuer: signer ? new x509.X509Certificate(signer.cert).subjectName : subject,
    publicKey: keys.publicKey,
    signingKey,
    signingAlgorithm: { ...signingKey.algorithm, hash: shape.hash ?? 'SHA-256' },
    notBefore: from,
    notAfter: until,
    extensions: [
      isCa !== undefined && new x509.BasicConstraintsExtension(isCa, shape.pathLength, true),
      keyId && new x509.SubjectKeyIdentifierExtension(keyId),
      signer?.keyId && new x509.AuthorityKeyIdentifierExtension(signer.keyId),
      names &&
        new x509.SubjectAlternativeNameExtension(names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
      keyUsage && new x509.KeyUsagesExtension(keyUsage, true),
      extendedKeyUsage && new x509.ExtendedKeyUsageExtension(extendedKeyUsage),
      ...(shape.extensions ?? []),
    ].filter(Boolean),
  });
  const key = KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
  return { cert: `${certificate.toString('pem')}\n`, key, keys, keyId };
}

function importKey(pem: string) {
  const pkcs8 = createPrivateKey(pem).export({ type: 'pkcs8', format: 'der' });
  return webcrypto.subtle.importKey('pkcs8', pkcs8, P256, false, ['sign']);
}

export const mintCa = (name: string, shape: Shape = {}) => mint({ subject: `CN=${name}`, isCa: true, ...shape });
