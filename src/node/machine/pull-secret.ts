import { createHash } from 'node:crypto';
import { Document } from '../../kube/document/document.js';
import { bytesMap, metadata, string } from '../../kube/document/fields.js';
import type { CachedObject } from '../need.js';

const SECRET = { metadata, data: bytesMap(2), type: string(3) };

interface Login {
  readonly username?: string;
  readonly password?: string;
  readonly email?: string;
  readonly auth?: string;
}

/** One login of a pull Secret, in the terms of kubelet's records. */
export interface SecretCredential {
  readonly uid: string;
  readonly credentialHash: string;
}

/** The logins that kubelet would find in a Secret for a repository. */
export function credentialsIn({ encoding, item }: CachedObject, repository: string): SecretCredential[] {
  const secret = new Document(SECRET, encoding, item);
  const uid = secret.get('metadata').get('uid');
  return Object.entries(loginsOf(secret))
    .filter(([registry]) => covers(registry, repository))
    .map(([, login]) => ({ uid, credentialHash: hashOf(login) }));
}

function loginsOf(secret: Document<typeof SECRET>): Record<string, Login> {
  const read = (key: string) => JSON.parse(secret.get('data').get(key)?.toString() || '{}');
  if (secret.get('type') === 'kubernetes.io/dockerconfigjson') return read('.dockerconfigjson')?.auths ?? {};
  return secret.get('type') === 'kubernetes.io/dockercfg' ? (read('.dockercfg') ?? {}) : {};
}

/** A registry may be written as a URL, with `*` for one label of the host, and with the start of a path. */
function covers(registry: string, repository: string): boolean {
  const [, host = '', path = ''] = /^(?:https?:\/\/)?([^/]*)(?:\/v[12](?=\/))?(.*)$/.exec(registry) ?? [];
  const [, first = '', rest = ''] = /^([^/]*)(.*)$/.exec(repository) ?? [];
  const onDockerHub = !rest || !/[.:]|^localhost$/.test(first);
  const target = onDockerHub
    ? { host: 'docker.io', path: `/${rest ? '' : 'library/'}${repository}` }
    : { host: first, path: rest };
  if (host === 'index.docker.io' && target.host === 'docker.io') return path === '' || path === '/';
  const [patterns, labels] = [host.split(/[.:]/), target.host.split(/[.:]/)];
  const fitting = patterns.every((pattern, at) => fits(pattern, labels[at] ?? ''));
  return patterns.length === labels.length && fitting && target.path.startsWith(path);
}

function fits(pattern: string, label: string): boolean {
  const [start = '', end] = pattern.split('*');
  return end === undefined ? label === start : label.startsWith(start) && label.slice(start.length).endsWith(end);
}

/** kubelet hashes the login as Go writes it in JSON: no empty fields, and some characters escaped for HTML. */
function hashOf({ auth, email, ...given }: Login): string {
  const [, user, secret] = /^([^:]*):(.*)$/s.exec(Buffer.from(auth ?? '', 'base64').toString()) ?? [];
  const [username, password] = auth ? [user, secret] : [given.username, given.password];
  const json = JSON.stringify({ username, password, email }, (_, value) => value || undefined);
  const escaped = json.replace(/[<>&\u2028\u2029]/g, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, '0')}`);
  return createHash('sha256').update(escaped).digest('hex');
}
