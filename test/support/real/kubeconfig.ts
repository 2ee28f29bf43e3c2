import { stringify } from 'yaml';
import type { KeyPair } from './authority.js';

const base64 = (text: string) => Buffer.from(text).toString('base64');

/** A certificate, a token, or the path of one PEM that holds both certificate and key, as kubelet's does. */
export type KubeconfigUser = KeyPair | { token: string } | { pemFile: string };

export function kubeconfigText(server: string, ca: string, user: KubeconfigUser): string {
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'test', cluster: { server, 'certificate-authority-data': base64(ca) } }],
    users: [{ name: 'test', user: userFields(user) }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    'current-context': 'test',
  });
}

function userFields(user: KubeconfigUser) {
  if ('token' in user) return { token: user.token };
  if ('pemFile' in user) return { 'client-certificate': user.pemFile, 'client-key': user.pemFile };
  return { 'client-certificate-data': base64(user.cert), 'client-key-data': base64(user.key) };
}
