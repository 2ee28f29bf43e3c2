// A program of its own: an Order comes in as JSON on standard input, and the certificate goes out as PEM.
import 'reflect-metadata';
import { createPrivateKey, createPublicKey, randomBytes, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import { json } from 'node:stream/consumers';
import * as x509 from '@peculiar/x509';

export type Order =
  | { readonly kind: 'authority'; readonly key: string }
  | {
      readonly kind: 'serving';
      readonly key: string;
      readonly names: readonly string[];
      readonly authority: { readonly cert: string; readonly key: string };
    };

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
// A node with no battery boots in 1970. The end is RFC 5280's date for "never" (section 4.1.2.5).
const VALIDITY = { notBefore: new Date(0), notAfter: new Date('9999-12-31T23:59:59Z') };

async function profileOf(order: Order) {
  if (order.kind === 'authority') {
    // Clients look issuers up by name, so no two hubs' CAs may share one.
    const subject = `CN=holdfast-ca-${randomBytes(8).toString('hex')}`;
    const extensions = [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ];
    return { subject, issuer: subject, issuerKey: order.key, extensions };
  }
  const authority = new x509.X509Certificate(order.authority.cert);
  const extensions = [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    new x509.SubjectAlternativeNameExtension(order.names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
    await x509.AuthorityKeyIdentifierExtension.create(authority.publicKey),
  ];
  return { subject: 'CN=holdfast', issuer: authority.subjectName, issuerKey: order.authority.key, extensions };
}

async function sign(order: Order): Promise<string> {
  const { subject, issuer, issuerKey, extensions } = await profileOf(order);
  const publicKey = new x509.PublicKey(createPublicKey(order.key).export({ type: 'spki', format: 'pem' }).toString());
  const pkcs8 = createPrivateKey(issuerKey).export({ type: 'pkcs8', format: 'der' });
  const certificate = await x509.X509CertificateGenerator.create({
    ...VALIDITY,
    subject,
    issuer,
    publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', pkcs8, ALGORITHM, false, ['sign']),
    signingAlgorithm: ALGORITHM,
    extensions: [...extensions, await x509.SubjectKeyIdentifierExtension.create(publicKey)],
  });
  return `${certificate.toString('pem')}\n`;
}

process.stdout.write(await sign((await json(process.stdin)) as Order));
