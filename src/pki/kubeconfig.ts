import { dirname, resolve } from 'node:path';
import { parseDocument } from 'yaml';
import { InputError } from '../base/input-error.js';
import type { FileContent } from './files.js';

/** Text that the kubeconfig holds, or the absolute path of a file that it names. */
export type Source = { readonly text: string } | { readonly path: string };

/** The cluster and user of a kubeconfig's current context. */
export interface Kubeconfig {
  /** An https URL, with any path prefix and no trailing slash. */
  readonly server: string;
  readonly tlsServerName: string | undefined;
  /** An http, https or socks5 URL, as it was written. It may hold a password. */
  readonly proxyUrl: string | undefined;
  readonly ca: Source;
  readonly client: { readonly cert: Source; readonly key: Source } | undefined;
  readonly token: string | undefined;
  readonly tokenFile: string | undefined;
}

type Fields = Readonly<Record<string, unknown>>;

const USE_CREDENTIAL = 'give the user client-certificate and client-key, or a token';
const UNSUPPORTED_USER_FIELDS: Readonly<Record<string, string>> = {
  exec: 'an exec plugin',
  'auth-provider': 'an auth-provider',
  username: 'basic authentication (username)',
  password: 'basic authentication (password)',
  as: 'impersonation (as)',
  'as-uid': 'impersonation (as-uid)',
  'as-groups': 'impersonation (as-groups)',
  'as-user-extra': 'impersonation (as-user-extra)',
};

export function kubeconfigError(path: string, message: string): InputError {
  return new InputError(`kubeconfig ${path}: ${message}`);
}

/** Reads no other file. `path` is absolute. */
export function parseKubeconfig(path: string, content: FileContent): Kubeconfig {
  try {
    if ('failure' in content) {
      throw new InputError(`cannot be read (${content.failure}); point --kubeconfig at the node's kubeconfig`);
    }
    const root = parseYaml(content.text);
    const context = entry(root, 'context', currentContextName(root));
    const cluster = entry(root, 'cluster', text(context, 'cluster'));
    const directory = dirname(path);
    return { ...readCluster(cluster, directory), ...readUser(entry(root, 'user', text(context, 'user')), directory) };
  } catch (error) {
    throw error instanceof InputError ? kubeconfigError(path, error.message) : error;
  }
}

function parseYaml(source: string): Fields {
  if (source.includes('\0')) throw new InputError('is not UTF-8 text; save it as UTF-8');
  // As in kubectl, a repeated key's last value wins and later documents are ignored. The parser's own messages quote
  // the source, keys and tokens included, so only a position is passed on.
  const document = parseDocument(source, { merge: true, uniqueKeys: false, logLevel: 'silent' });
  const [error] = document.errors;
  if (error !== undefined) {
    const line = error.linePos?.[0].line ?? 1;
    throw new InputError(`is not valid YAML or JSON at line ${line}; check the indentation and quotes there`);
  }
  let root: unknown;
  try {
    root = document.toJS();
  } catch {
    throw new InputError('has a YAML alias that cannot be resolved; write its value out');
  }
  if (!isFields(root) || !isSet(root.clusters)) {
    throw new InputError("lists no clusters; point --kubeconfig at the node's kubeconfig, such as kubelet.conf");
  }
  return root;
}

function currentContextName(root: Fields): string | undefined {
  const current = text(root, 'current-context');
  if (current !== undefined) return current;
  const [only, ...others] = list(root, 'contexts');
  if (only === undefined) throw new InputError('has no contexts; add one with `kubectl config set-context`');
  if (others.length > 0) {
    throw new InputError('has several contexts and no current-context; choose one with `kubectl config use-context`');
  }
  return text(only, 'name');
}

function entry(root: Fields, kind: 'context' | 'cluster' | 'user', name: string | undefined): Fields {
  const [found, ...others] = list(root, `${kind}s`).filter((item) => (item.name || undefined) === name);
  if (found === undefined && name === undefined) throw new InputError(`the context names no ${kind}; add one to it`);
  if (found === undefined) throw new InputError(`has no ${kind} named "${name}"; add it, or correct the name`);
  if (others.length > 0) throw new InputError(`has more than one ${kind} named "${name}"; remove all but one`);
  const fields = found[kind];
  return isFields(fields) ? fields : {};
}

function readCluster(
  cluster: Fields,
  directory: string,
): Pick<Kubeconfig, 'server' | 'tlsServerName' | 'proxyUrl' | 'ca'> {
  const server = serverUrl(text(cluster, 'server'));
  // kubectl reads YAML 1.1, in which all of these are true.
  if (/^(true|yes|y|on)$/i.test(String(cluster['insecure-skip-tls-verify']))) {
    throw new InputError(
      "insecure-skip-tls-verify would let anyone pose as the API server; remove it and set certificate-authority to the cluster's CA",
    );
  }
  const ca = pemSource(cluster, 'certificate-authority', directory);
  if (ca === undefined) {
    throw new InputError('the cluster has no CA; set certificate-authority or certificate-authority-data');
  }
  return {
    server,
    tlsServerName: text(cluster, 'tls-server-name'),
    proxyUrl: proxyUrl(text(cluster, 'proxy-url')),
    ca,
  };
}

function proxyUrl(url: string | undefined): string | undefined {
  if (url === undefined || (/^(https?|socks5):\/\//i.test(url) && URL.canParse(url))) return url;
  throw new InputError('proxy-url is not an http, https or socks5 URL; write it as http://HOST:PORT');
}

function serverUrl(server: string | undefined): string {
  if (server === undefined) throw new InputError('the cluster has no server; set it to https://HOST:PORT');
  const withScheme = server.includes('://') ? server : `https://${server}`;
  if (!URL.canParse(withScheme)) throw new InputError('server is not a URL; write it as https://HOST:PORT');
  const url = new URL(withScheme);
  if (url.protocol !== 'https:') {
    throw new InputError(`server uses ${url.protocol}//, which cannot protect credentials; use its https:// address`);
  }
  if (url.username !== '' || url.password !== '') {
    throw new InputError(`basic authentication in the server URL is not supported; remove it and ${USE_CREDENTIAL}`);
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}

function readUser(user: Fields, directory: string): Pick<Kubeconfig, 'client' | 'token' | 'tokenFile'> {
  for (const [field, what] of Object.entries(UNSUPPORTED_USER_FIELDS)) {
    if (isSet(user[field])) throw new InputError(`${what} is not supported; remove it and ${USE_CREDENTIAL}`);
  }
  const cert = pemSource(user, 'client-certificate', directory);
  const key = pemSource(user, 'client-key', directory);
  const token = text(user, 'token')?.trim() || undefined;
  const tokenFile = filePath(user, 'tokenFile', 'token', directory);
  if (cert === undefined && token === undefined && tokenFile === undefined) {
    throw new InputError(`the user has no credential; ${USE_CREDENTIAL}`);
  }
  if (token !== undefined && !isToken(token)) {
    throw new InputError('token has a space, a line break or a character outside ASCII; paste it again as one word');
  }
  return { client: cert && { cert, key: key ?? cert }, token, tokenFile };
}

/** Whether it can stand in an Authorization header. */
export function isToken(token: string): boolean {
  return /^[!-~]+$/.test(token);
}

function pemSource(fields: Fields, field: string, directory: string): Source | undefined {
  const data = text(fields, `${field}-data`);
  const path = filePath(fields, field, `${field}-data`, directory);
  if (data === undefined) return path === undefined ? undefined : { path };
  if (path !== undefined) throw new InputError(`both ${field} and ${field}-data are set; remove one`);
  if (data.includes('-----BEGIN')) throw new InputError(`${field}-data holds plain PEM; encode it with base64`);
  return { text: new TextDecoder().decode(Buffer.from(data, 'base64')) };
}

function filePath(fields: Fields, field: string, inlineField: string, directory: string): string | undefined {
  const value = text(fields, field);
  if (value === undefined) return undefined;
  // PEM, PEM in base64, or a JWT. Taken for a path, the secret would be logged as a missing file.
  if (/-----BEGIN|^LS0tLS1|^eyJ[\w-]+\.eyJ|^[\w+=/\s]{256,}$/.test(value) && !value.startsWith('/')) {
    throw new InputError(`${field} holds data where a path belongs; name a file, or use ${inlineField}`);
  }
  return resolve(directory, value);
}

function text(fields: Fields, field: string): string | undefined {
  const value = fields[field];
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value !== 'string') throw new InputError(`${field} is not a string; put its value in quotes`);
  return value;
}

function list(fields: Fields, field: string): Fields[] {
  const value = fields[field] ?? [];
  if (!Array.isArray(value)) throw new InputError(`${field} is not a list; start each of its entries with "- "`);
  return value.filter(isFields);
}

function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Tools write `null`, `""`, `[]` and `{}` for fields that are not in use. */
function isSet(value: unknown): boolean {
  if (value === undefined || value === null || value === '') return false;
  return typeof value !== 'object' || Object.keys(value).length > 0;
}
