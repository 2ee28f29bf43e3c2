import { dirname, resolve } from 'node:path';
import { createFile, replaceFile } from '../base/files.js';
import { InputError } from '../base/input-error.js';
import type { Log } from '../base/log.js';
import { codeOf, type FileContent, readSmallFile, reasonOf } from './files.js';
import { issue } from './issuer.js';
import { certificatesIn, type KeyPair, newKey, pemOfKey, privateKeyIn } from './pem.js';

/** The hub's own CA. */
export type Authority =
  | { readonly state: 'stored'; readonly cert: string; readonly key: string; readonly problem?: string }
  /** Clients still trust `cert`, but nothing new can be signed. */
  | { readonly state: 'keyless'; readonly cert: string; readonly problem: string }
  | { readonly state: 'absent'; readonly problem: string };

// While no CA can be saved, the same temporary one is reused, so that pods that were given it keep trusting the hub.
let unsaved: { readonly path: string; readonly pair: Promise<KeyPair> } | undefined;

export function pkiPath(
  rootDir: string,
  name: 'ca.crt' | 'ca.key' | 'serving.pem' | 'site.pem' | 'kubelet.token',
): string {
  return resolve(rootDir, 'pki', name);
}

/**
 * Reads the CA, making it if there is none. Two files cannot be created atomically, so ca.key holds both the key and
 * the certificate, and the CA exists once that file does. ca.crt is a copy for clients, and can be written again.
 */
export async function loadAuthority(rootDir: string, log: Log): Promise<Authority> {
  const certPath = pkiPath(rootDir, 'ca.crt');
  const keyPath = pkiPath(rootDir, 'ca.key');
  // ca.crt is written last, so it is read first. Otherwise a CA that another process is creating could seem keyless.
  const certFile = await readSmallFile(certPath);
  let keyFile = await readSmallFile(keyPath);
  if (isMissing(certFile) && isMissing(keyFile)) {
    try {
      await createAuthority(rootDir, log);
    } catch (error) {
      if (error instanceof InputError) return { state: 'absent', problem: `cannot make a CA: ${error.message}` };
      const cure = 'make the directory writable, or choose another --root-dir';
      return { state: 'absent', problem: `cannot store a CA in ${dirname(keyPath)} (${reasonOf(error)}); ${cure}` };
    }
    keyFile = await readSmallFile(keyPath);
  }

  const published = certificatesIn(textOf(certFile)).certificates;
  const key = privateKeyIn(textOf(keyFile));
  const candidates = [...certificatesIn(textOf(keyFile)).certificates, ...published];
  const own = key && candidates.find((cert) => cert.ca && cert.checkPrivateKey(key) && cert.verify(cert.publicKey));
  if (key === undefined || own === undefined) {
    const fault = 'failure' in keyFile ? `cannot be read (${keyFile.failure})` : 'is damaged';
    const problem = `${keyPath} ${fault}; restore it, or remove ${dirname(keyPath)} and restart the hub, kubelet and pods`;
    const [cert] = published;
    return cert === undefined ? { state: 'absent', problem } : { state: 'keyless', cert: cert.toString(), problem };
  }

  const authority = { state: 'stored', cert: own.toString(), key: pemOfKey(key) } as const;
  if (published.some((cert) => cert.raw.equals(own.raw))) return authority;
  if (published.some((cert) => cert.verify(cert.publicKey))) {
    return { ...authority, problem: `${certPath} is not the certificate of ca.key; remove it and restart the hub` };
  }
  try {
    await replaceFile(certPath, authority.cert, 0o644);
    if (!isMissing(certFile)) log.warn({ file: certPath }, 'restored the damaged CA certificate from ca.key');
    return authority;
  } catch (error) {
    return { ...authority, problem: `cannot write ${certPath} (${reasonOf(error)}); make the directory writable` };
  }
}

/** A CA that is kept in memory until it can be saved or the process ends. */
export function unsavedAuthority(rootDir: string): Promise<KeyPair> {
  const path = pkiPath(rootDir, 'ca.key');
  if (unsaved?.path === path) return unsaved.pair;
  const pair = issue({ kind: 'authority', key: newKey() });
  unsaved = { path, pair };
  pair.catch(() => forgetUnsaved(path));
  return pair;
}

function forgetUnsaved(path: string): void {
  if (unsaved?.path === path) unsaved = undefined;
}

async function createAuthority(rootDir: string, log: Log): Promise<void> {
  const path = pkiPath(rootDir, 'ca.key');
  const { cert, key } = await unsavedAuthority(rootDir);
  try {
    await createFile(path, key + cert, 0o600);
    log.info({ file: pkiPath(rootDir, 'ca.crt') }, "created the hub's CA");
  } catch (error) {
    const lostRace = codeOf(error) === 'EEXIST' && !isMissing(await readSmallFile(path));
    if (!lostRace) throw error;
  }
  forgetUnsaved(path);
}

function isMissing(file: FileContent): boolean {
  return 'failure' in file && file.missing;
}

function textOf(file: FileContent): string {
  return 'text' in file ? file.text : '';
}
