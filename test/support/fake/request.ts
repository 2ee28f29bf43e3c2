import type { IncomingHttpHeaders } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';

export interface User {
  username: string;
  uid?: string;
  groups: string[];
  extra?: Record<string, string[]>;
}

/** What a request asks for, in the terms of Kubernetes authorization. Outside the resource URLs, `resource` is unset. */
export interface Attributes {
  verb: string;
  path: string;
  group?: string;
  version?: string;
  resource?: string;
  subresource?: string;
  namespace?: string;
  /** From the path, or from a `metadata.name` field selector. */
  name?: string;
}

export interface LoggedRequest extends Attributes {
  method: string;
  url: string;
  query: URLSearchParams;
  headers: IncomingHttpHeaders;
  rawHeaders: string[];
  httpVersion: string;
  /** For an upgrade, whatever came after the headers, whether or not it was accepted. */
  body: Buffer;
  /** Unset if the credential was bad. */
  user?: User;
  token?: string;
  /** The client certificate that the connection showed, if any. */
  certificate?: { commonName: string; serialNumber: string };
  connection: number;
  /** Made by the hub for itself, going by the User-Agent. */
  fromHub: boolean;
  /** `Date.now()` at its arrival. */
  at: number;
  /** Unset until the response has begun. */
  status?: number;
  /** Until the response ends or the caller leaves. */
  open: boolean;
}

const RESOURCE_URL = /^\/(?:api|apis\/([^/]+))\/([^/]+)\/(watch\/)?(?:namespaces\/([^/]+)\/(?!status$))?([^/].*)$/;
const WRITE_VERBS: Record<string, string> = { POST: 'create', PUT: 'update', PATCH: 'patch' };

export function parseUrl(method: string, url: string): Attributes & { query: URLSearchParams } {
  const [rawPath = '', ...search] = url.split('?');
  const query = new URLSearchParams(search.join('?'));
  const path = percentDecode(rawPath).replace(/(.)\/$/, '$1');
  const [, group = '', version, watchPrefix, namespace, rest] = RESOURCE_URL.exec(path) ?? [];
  if (!rest) return { verb: method.toLowerCase(), path, query };
  const [resource, name, subresource] = rest.split('/');
  const target = { path, query, group, version, resource, subresource, namespace, name };
  if (method === 'DELETE') return { ...target, verb: name ? 'delete' : 'deletecollection' };
  if (method !== 'GET' && method !== 'HEAD') return { ...target, verb: WRITE_VERBS[method] ?? method.toLowerCase() };
  if (name && !watchPrefix) return { ...target, verb: 'get' };
  const selected = /(?:^|,)metadata\.name==?([^,]+)/.exec(query.get('fieldSelector') ?? '')?.[1];
  const watch = watchPrefix || !/^(0|false)$/i.test(query.get('watch') ?? 'false');
  return { ...target, name: name ?? selected, verb: watch ? 'watch' : 'list' };
}
