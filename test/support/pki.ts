import 'reflect-metadata';
import { KeyObject, randomBytes, webcrypto } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { dirname } from 'node:path';
import * as x509 from '@peculiar/x509';
import { stringify } from 'yaml';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;

/** A certificate and its private key, both as PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** By default from a day ago until a year from now. */
export interface Validity {
  notBefore?: Date;
  notAfter?: Date;
}

export interface Ca extends KeyPair {
  /** For localhost and 127.0.0.1, unless `hosts` names others. */
  server(options?: Validity & { hosts?: string[]; commonName?: string }): Promise<KeyPair>;
  /** Kubernetes reads the common name as the user and the organizations as the groups. */
  client(options: Validity & { commonName: string; organizations?: string[] }): Promise<KeyPair>;
  /** The client certificate of a kubelet. */
  node(name: string, validity?: Validity): Promise<KeyPair>;
}

const generateKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
const keyPem = (key: webcrypto.CryptoKey) => KeyObject.from(key).export({ type: 'pkcs8', format: 'pem' }).toString();

function commonFields(validity: Validity) {
  return {
    serialNumber: `01${randomBytes(12).toString('hex')}`,
    notBefore: validity.notBefore ?? new Date(Date.now() - DAY_MS),
    notAfter: validity.notAfter ?? new Date(Date.now() + 365 * DAY_MS),
    signingAlgorithm: ALGORITHM,
  };
}

export async function createCa(name = 'kubernetes', validity: Validity = {}): Promise<Ca> {
  const keys = await generateKeys();
  const root = await x509.X509CertificateGenerator.createSelfSigned({
    ...commonFields(validity),
    name: [{ CN: [name] }],
    keys,
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.digitalSignature, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });

  async function issue(subject: x509.JsonName, valid: Validity, extensions: x509.Extension[]): Promise<KeyPair> {
    const leaf = await generateKeys();
    const certificate = await x509.X509CertificateGenerator.create({
      ...commonFields(valid),
      subject,
      issuer: root.subjectName,
      publicKey: leaf.publicKey,
      signingKey: keys.privateKey,
      extensions: [
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        await x509.AuthorityKeyIdentifierExtension.create(keys.publicKey),
        ...extensions,
      ],
    });
    return { cert: `${certificate.toString('pem')}\n`, key: keyPem(leaf.privateKey) };
  }

  const client: Ca['client'] = ({ commonName, organizations = [], ...valid }) =>
    issue([...organizations.map((group) => ({ O: [group] })), { CN: [commonName] }], valid, [
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.clientAuth]),
    ]);

  return {
    cert: `${root.toString('pem')}\n`,
    key: keyPem(keys.privateKey),
    client,
    node: (node, valid) => client({ commonName: `system:node:${node}`, organizations: ['system:nodes'], ...valid }),
    server: ({ hosts = ['localhost', '127.0.0.1'], commonName = 'kube-apiserver', ...valid } = {}) =>
      issue([{ CN: [commonName] }], valid, [
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        new x509.SubjectAlternativeNameExtension(hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
      ]),
  };
}

/** `ca`, `cert` and `key` are PEM and go inline; the `File` forms are written as the paths given. */
export interface KubeconfigOptions {
  server: string;
  ca?: string;
  cert?: string;
  key?: string;
  token?: string;
  caFile?: string;
  certFile?: string;
  keyFile?: string;
}

/** Writes a kubeconfig with one context, and returns its path. */
export async function writeKubeconfig(path: string, options: KubeconfigOptions): Promise<string> {
  const inline = (pem?: string) => pem && Buffer.from(pem).toString('base64');
  const cluster = {
    server: options.server,
    'certificate-authority': options.caFile,
    'certificate-authority-data': inline(options.ca),
  };
  const user = {
    'client-certificate': options.certFile,
    'client-certificate-data': inline(options.cert),
    'client-key': options.keyFile,
    'client-key-data': inline(options.key),
    token: options.token,
  };
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'default', cluster }],
    users: [{ name: 'default', user }],
    contexts: [{ name: 'default', context: { cluster: 'default', user: 'default' } }],
    'current-context': 'default',
  };
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, stringify(config, { lineWidth: 0 }), { mode: 0o600 });
  return path;
}
