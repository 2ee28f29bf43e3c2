// A program of its own: an Order comes in as JSON on standard input, and what it asks for goes out as PEM.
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
      /** With none, it signs itself. */
      readonly authority?: { readonly cert: string; readonly key: string };
    };

/** A request that the cluster sign a node's client certificate. */
export interface RequestOrder {
  readonly kind: 'request';
  readonly key: string;
  readonly nodeName: string;
}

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
  const extensions = [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    new x509.SubjectAlternativeNameExtension(order.names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
  ];
  const subject = 'CN=holdfast';
  if (!order.authority) return { subject, issuer: subject, issuerKey: order.key, extensions };
  const { subjectName: issuer, publicKey } = new x509.X509Certificate(order.authority.cert);
  const issuerId = await x509.AuthorityKeyIdentifierExtension.create(publicKey);
  return { subject, issuer, issuerKey: order.authority.key, extensions: [...extensions, issuerId] };
}

function signingKeyOf(key: string): Promise<webcrypto.CryptoKey> {
  const pkcs8 = createPrivateKey(key).export({ type: 'pkcs8', format: 'der' });
  return webcrypto.subtle.importKey('pkcs8', pkcs8, ALGORITHM, false, ['sign']);
}

async function request({ key, nodeName }: RequestOrder): Promise<string> {
  const spki = createPublicKey(key).export({ type: 'spki', format: 'der' });
  const publicKey = await webcrypto.subtle.importKey('spki', spki, ALGORITHM, true, ['verify']);
  const made = await x509.Pkcs10CertificateRequestGenerator.create({
    name: [{ O: ['system:nodes'] }, { CN: [`system:node:${nodeName}`] }],
    keys: { publicKey, privateKey: await signingKeyOf(key) },
    signingAlgorithm: ALGORITHM,
  });
  return `${made.toString('pem')}\n`;
}

async function sign(order: Order): Promise<string> {
  const { subject, issuer, issuerKey, extensions } = await profileOf(order);
  const publicKey = new x509.PublicKey(createPublicKey(order.key).export({ type: 'spki', format: 'pem' }).toString());
  const certificate = await x509.X509CertificateGenerator.create({
    ...VALIDITY,
    subject,
    issuer,
    publicKey,
    signingKey: await signingKeyOf(issuerKey),
    signingAlgorithm: ALGORITHM,
    extensions: [...extensions, await x509.SubjectKeyIdentifierExtension.create(publicKey)],
  });
  return `${certificate.toString('pem')}\n`;
}

const order = (await json(process.stdin)) as Order | RequestOrder;
process.stdout.write(await (order.kind === 'request' ? request(order) : sign(order)));
