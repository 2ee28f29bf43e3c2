import 'reflect-metadata';
import { createPrivateKey, generateKeyPairSync, KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

/** A certificate and its key, in PEM. The names are those of Node's TLS options. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface Validity {
  notBefore?: Date;
  notAfter?: Date;
}

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;

const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
export const days = (count: number) => new Date(Date.now() + count * DAY_MS);
const toPem = (certificate: x509.X509Certificate, key: webcrypto.CryptoKey): KeyPair => ({
  cert: `${certificate.toString('pem')}\n`,
  // SEC1, as kubeadm writes it. The signer in old controller managers reads nothing else.
  key: KeyObject.from(key).export({ type: 'sec1', format: 'pem' }).toString(),
});

export async function createAuthority(): Promise<KeyPair> {
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: 'CN=kubernetes',
    keys,
    signingAlgorithm: ALGORITHM,
    notBefore: days(-3650),
    notAfter: days(3650),
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.digitalSignature, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return toPem(certificate, keys.privateKey);
}

/** A client certificate, or a serving certificate when `hosts` are given. Valid for a year unless told otherwise. */
export async function issueCertificate(
  authority: KeyPair,
  subject: { commonName: string; organizations?: string[]; hosts?: string[] } & Validity,
): Promise<KeyPair> {
  const { commonName, organizations = [], hosts, notBefore = days(-1), notAfter = days(365) } = subject;
  const keys = await newKeys();
  const authorityKey = createPrivateKey(authority.key).export({ type: 'pkcs8', format: 'der' });
  const names = hosts?.map((value) => ({ type: isIP(value) ? ('ip' as const) : ('dns' as const), value }));
  const certificate = await x509.X509CertificateGenerator.create({
    subject: [...organizations.map((organization) => ({ O: [organization] })), { CN: [commonName] }],
    issuer: new x509.X509Certificate(authority.cert).subjectName,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', authorityKey, ALGORITHM, false, ['sign']),
    signingAlgorithm: ALGORITHM,
    notBefore,
    notAfter,
    extensions: [
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([names ? x509.ExtendedKeyUsage.serverAuth : x509.ExtendedKeyUsage.clientAuth]),
      ...(names ? [new x509.SubjectAlternativeNameExtension(names)] : []),
    ],
  });
  return toPem(certificate, keys.privateKey);
}

/** RSA in PKCS#1, the one form that every API server from 1.16 on reads. */
export function createServiceAccountKey(): string {
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  return privateKey.export({ type: 'pkcs1', format: 'pem' }).toString();
}
