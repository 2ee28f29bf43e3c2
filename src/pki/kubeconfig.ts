import { dirname, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { parseDocument } from 'yaml';
import { InputError } from '../base/input-error.js';
import { type ExecConfig, readExecConfig } from './exec-config.js';
import type { FileContent } from './files.js';
import { type Fields, isFields, isSet, isTrue, list, text, texts } from './kubeconfig-fields.js';

/** Text that the kubeconfig holds, or the absolute path of a file that it names. */
export type Source = { readonly text: string } | { readonly path: string };

/** The cluster and user of a kubeconfig's current context. */
export interface Kubeconfig {
  /** An https URL, with any path prefix and no trailing slash. */
  readonly server: string;
  readonly tlsServerName: string | undefined;
  /** An http, https or socks5 URL, as it was written. It may hold a password. */
  readonly proxyUrl: string | undefined;
  /** Undefined if the system's CAs are to be trusted. */
  readonly ca: Source | undefined;
  readonly client: { readonly cert: Source; readonly key: Source } | undefined;
  readonly token: string | undefined;
  readonly tokenFile: string | undefined;
  /** The Authorization header for a username and password. */
  readonly basicAuth: string | undefined;
  /** As in client-go, it is used only if the user has no other credential. */
  readonly exec: ExecConfig | undefined;
  /** The Impersonate-* headers for `as` and its companions. */
  readonly impersonation: Readonly<Record<string, string | string[]>> | undefined;
  /** What to correct so that kubectl would take the file too. A release accepted these, so none may stop a start. */
  readonly corrections: readonly string[];
}

const USE_CREDENTIAL = 'give the user client-certificate and client-key, a token, or an exec plugin';
// The first release took any empty value in these fields for none.
const EMPTY: Fields = { 'proxy-url': '', username: '', password: '', as: '', 'as-uid': '', 'as-groups': [] };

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
    if (!isSet(root.clusters)) {
      throw new InputError("lists no clusters; point --kubeconfig at the node's kubeconfig, such as kubelet.conf");
    }
    const corrections: string[] = [];
    const context = entry(root, 'context', currentContextName(root, corrections));
    const cluster = withoutWrongEmpties(entry(root, 'cluster', text(context, 'cluster')), corrections);
    const directory = dirname(path);
    const user = withoutWrongEmpties(entry(root, 'user', text(context, 'user')), corrections);
    return {
      ...readCluster(cluster, directory, corrections),
      ...readUser(user, cluster, directory, corrections),
      corrections,
    };
  } catch (error) {
    throw error instanceof InputError ? kubeconfigError(path, error.message) : error;
  }
}

export function parseYaml(source: string): Fields {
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
  return isFields(root) ? root : {};
}

function currentContextName(root: Fields, corrections: string[]): string | undefined {
  const current = text(root, 'current-context');
  if (current !== undefined) return current;
  const [only, ...others] = list(root, 'contexts');
  if (only === undefined) throw new InputError('has no contexts; add one with `kubectl config set-context`');
  if (others.length > 0) {
    throw new InputError('has several contexts and no current-context; choose one with `kubectl config use-context`');
  }
  corrections.push('set current-context to the name of its one context');
  return text(only, 'name');
}

function withoutWrongEmpties(fields: Fields, corrections: string[]): Fields {
  const wrong = Object.keys(EMPTY).filter(
    (field) => !isSet(fields[field]) && !isDeepStrictEqual(fields[field] ?? EMPTY[field], EMPTY[field]),
  );
  corrections.push(...wrong.map((field) => `remove the empty ${field}`));
  return Object.fromEntries(Object.entries(fields).filter(([field]) => !wrong.includes(field)));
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
  corrections: string[],
): Pick<Kubeconfig, 'server' | 'tlsServerName' | 'proxyUrl' | 'ca'> {
  const server = serverUrl(text(cluster, 'server'), corrections);
  if (isTrue(cluster['insecure-skip-tls-verify'])) {
    throw new InputError(
      "insecure-skip-tls-verify would let anyone pose as the API server; remove it and set certificate-authority to the cluster's CA",
    );
  }
  const ca = pemSource(cluster, 'certificate-authority', directory);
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

function serverUrl(server: string | undefined, corrections: string[]): string {
  if (server === undefined) throw new InputError('the cluster has no server; set it to https://HOST:PORT');
  // kubectl takes a bare HOST:PORT for plain HTTP.
  const withScheme = server.includes('://') ? server : `https://${server}`;
  if (withScheme !== server) corrections.push('begin server with https://');
  if (!URL.canParse(withScheme)) throw new InputError('server is not a URL; write it as https://HOST:PORT');
  const url = new URL(withScheme);
  if (url.protocol !== 'https:') {
    throw new InputError(`server uses ${url.protocol}//, which cannot protect credentials; use its https:// address`);
  }
  if (url.username !== '' || url.password !== '') {
    throw new InputError(
      'basic authentication in the server URL is not supported; give the user a username and password',
    );
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}

type User = Pick<Kubeconfig, 'client' | 'token' | 'tokenFile' | 'basicAuth' | 'exec' | 'impersonation'>;

function readUser(user: Fields, cluster: Fields, directory: string, corrections: string[]): User {
  if (isSet(user['auth-provider'])) {
    throw new InputError(`an auth-provider is not supported; remove it and ${USE_CREDENTIAL}`);
  }
  const client = readClient(user, directory, corrections);
  const token = text(user, 'token')?.trim() || undefined;
  const tokenFile = filePath(user, 'tokenFile', 'token', directory);
  if (token !== undefined && !isToken(token)) {
    throw new InputError('token has a space, a line break or a character outside ASCII; paste it again as one word');
  }
  const [username, password = ''] = [text(user, 'username'), text(user, 'password')];
  const basicAuth = username && `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
  if (basicAuth && (token ?? tokenFile)) throw new InputError('the user has both a token and a username; remove one');
  const exec = isSet(user.exec) ? readExecConfig(user.exec, cluster, directory) : undefined;
  const other = client ?? token ?? tokenFile ?? basicAuth;
  if (!other && !exec) throw new InputError(`the user has no credential; ${USE_CREDENTIAL}`);
  return {
    client,
    token,
    tokenFile,
    basicAuth,
    exec: other ? undefined : exec,
    impersonation: readImpersonation(user),
  };
}

function readClient(user: Fields, directory: string, corrections: string[]): Kubeconfig['client'] {
  const cert = pemSource(user, 'client-certificate', directory);
  const key = pemSource(user, 'client-key', directory);
  if (cert === undefined) return undefined;
  if (key === undefined)
    corrections.push('set client-key or client-key-data, even if the certificate has the key beside it');
  return { cert, key: key ?? cert };
}

function readImpersonation(user: Fields): Kubeconfig['impersonation'] {
  const extra = isFields(user['as-user-extra']) ? user['as-user-extra'] : {};
  const wanted: [string, string[]][] = [
    ['user', [text(user, 'as') ?? []].flat()],
    ['uid', [text(user, 'as-uid') ?? []].flat()],
    ['group', texts(user, 'as-groups')],
    ...Object.keys(extra).map((key): [string, string[]] => [`extra-${encodeURIComponent(key)}`, texts(extra, key)]),
  ];
  const given = wanted.filter(([, values]) => values.length > 0);
  if (given.length === 0) return undefined;
  if (!isSet(user.as)) throw new InputError('as-uid, as-groups or as-user-extra is set without as; name the user');
  return Object.fromEntries(
    given.map(([name, values]) => [`impersonate-${name}`, values.length > 1 ? values : values.join()]),
  );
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
