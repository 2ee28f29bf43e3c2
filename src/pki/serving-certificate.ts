import { X509Certificate } from 'node:crypto';
import { isIPv6 } from 'node:net';
import { replaceFile } from '../base/files.js';
import { InputError } from '../base/input-error.js';
import type { Log } from '../base/log.js';
import { loadAuthority, pkiPath, unsavedAuthority } from './authority.js';
import { readSmallFile, reasonOf } from './files.js';
import { issue } from './issuer.js';
import { expiryMsOf, type KeyPair, keyPairIn, newKey } from './pem.js';

export interface ServingCertificate {
  readonly cert: string;
  readonly key: string;
  /** The hub's own CA, as PEM. */
  readonly ca: string | undefined;
  readonly expiresAtMs: number;
  readonly problem: string | undefined;
}

export interface ServingCertificateOptions {
  readonly rootDir: string;
  /** IPv4 and IPv6 addresses, and DNS names. */
  readonly names: readonly string[];
  readonly certFile?: string | undefined;
  /** By default `certFile`, which then holds both. */
  readonly keyFile?: string | undefined;
  readonly log: Log;
}

const STANDARD_NAMES = [
  'localhost',
  '127.0.0.1',
  '::1',
  'kubernetes',
  'kubernetes.default',
  'kubernetes.default.svc',
  'kubernetes.default.svc.cluster.local',
];

/** Names from earlier certificates are kept, since the ClusterIP is not known yet at start. The oldest go first. */
export const MAX_EARLIER_NAMES = 32;

/** On a bad disk this sets `problem` and still returns a certificate, because kubelet needs the hub to keep running. */
export async function loadServingCertificate(options: ServingCertificateOptions): Promise<ServingCertificate> {
  const { rootDir, certFile, keyFile, log } = options;
  if (certFile !== undefined) {
    const pair = await readOperatorPair(certFile, keyFile ?? certFile);
    const authority = await loadAuthority(rootDir, log);
    if (authority.problem !== undefined) log.warn({ problem: authority.problem }, "the hub's own CA needs attention");
    return served(pair, authority.state === 'absent' ? undefined : authority.cert, undefined);
  }
  if (keyFile !== undefined) {
    throw new InputError('--tls-private-key-file is set without --tls-cert-file; give both, or neither');
  }
  const certificate = await loadSelfIssued(rootDir, wantedNames(options.names, log), log);
  const { problem } = certificate;
  if (problem !== undefined) log.warn({ problem }, 'the serving certificate needs attention');
  return certificate;
}

async function loadSelfIssued(rootDir: string, wanted: string[], log: Log): Promise<ServingCertificate> {
  const authority = await loadAuthority(rootDir, log);
  const path = pkiPath(rootDir, 'serving.pem');
  const stored = authority.state === 'absent' ? undefined : await readStored(path, authority.cert, log);
  const held = stored === undefined ? [] : namesOf(stored.leaf);
  const names = [...wanted, ...held.filter((name) => !wanted.includes(name)).slice(0, MAX_EARLIER_NAMES)];

  if (authority.state !== 'stored') {
    // A certificate that kubelet trusts but that lacks a name is worth more than one that nobody trusts.
    if (authority.state === 'keyless' && stored !== undefined) return served(stored, authority.cert, authority.problem);
    const { cert, key } = await unsavedAuthority(rootDir);
    const pair = await issue({ kind: 'serving', key: newKey(), names, authority: { cert, key } });
    return served(pair, cert, `${authority.problem} (until then the hub uses a temporary CA)`);
  }

  if (stored !== undefined && wanted.every((name) => held.includes(name))) {
    return served(stored, authority.cert, authority.problem);
  }
  let pair = stored;
  try {
    pair = await issue({ kind: 'serving', key: newKey(), names, authority });
    await replaceFile(path, pair.cert + pair.key, 0o600);
    log.info({ names }, 'issued a serving certificate');
    return served(pair, authority.cert, authority.problem);
  } catch (error) {
    if (pair === undefined) throw error;
    return served(pair, authority.cert, authority.problem ?? `cannot update ${path} (${reasonOf(error)})`);
  }
}

async function readStored(path: string, ca: string, log: Log): Promise<KeyPair | undefined> {
  const file = await readSmallFile(path);
  if ('failure' in file && file.missing) return undefined;
  const pair = 'text' in file ? keyPairIn(file.text, file.text) : { fault: file.failure };
  if (!('fault' in pair) && pair.leaf.verify(new X509Certificate(ca).publicKey)) return pair;
  const reason = 'fault' in pair ? pair.fault : "the hub's CA did not sign it";
  log.warn({ file: path, reason }, 'the stored serving certificate is not usable');
  return undefined;
}

export async function readOperatorPair(certFile: string, keyFile: string): Promise<KeyPair> {
  const cert = await readOperatorFile('--tls-cert-file', certFile);
  const key = keyFile === certFile ? cert : await readOperatorFile('--tls-private-key-file', keyFile);
  const pair = keyPairIn(cert, key);
  if (!('fault' in pair)) return pair;
  throw new InputError(
    `cannot serve ${certFile} with the key in ${keyFile}: ${pair.fault}${pair.hasCure ? '' : '; give --tls-cert-file and --tls-private-key-file a matching PEM pair'}`,
  );
}

export async function readOperatorFile(flag: string, path: string): Promise<string> {
  const file = await readSmallFile(path);
  if ('text' in file) return file.text;
  throw new InputError(`${flag} ${path} cannot be read (${file.failure}); correct the path or its permissions`);
}

function wantedNames(names: readonly string[], log: Log): string[] {
  const wanted = new Set(STANDARD_NAMES);
  for (const name of names.map(canonicalName)) {
    // One malformed name would make Go refuse the whole certificate.
    if (isIPv6(name) || /^(\*\.)?[\w-]+(\.[\w-]+)*$/.test(name)) wanted.add(name);
    else log.warn({ name }, 'left out of the serving certificate: neither an IP address nor a DNS name');
  }
  return [...wanted];
}

function namesOf(leaf: X509Certificate): string[] {
  return (leaf.subjectAltName?.split(', ') ?? []).map((entry) => canonicalName(entry.slice(entry.indexOf(':') + 1)));
}

/** One spelling for each name, or the certificate would be issued again at every start. */
function canonicalName(name: string): string {
  const address = name.replace(/^\[(.*)\]$/, '$1').replace(/%.*/, '');
  return isIPv6(address)
    ? new URL(`https://[${address}]`).hostname.slice(1, -1)
    : name.toLowerCase().replace(/\.$/, '');
}

function served({ leaf, cert, key }: KeyPair, ca: string | undefined, problem: string | undefined): ServingCertificate {
  return { cert, key, ca, expiresAtMs: expiryMsOf(leaf), problem };
}
