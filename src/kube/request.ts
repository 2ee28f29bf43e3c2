import { type Accept, parseAccept } from './media.js';
import { isExplicitVersion, plainVersion } from './resource-version.js';
import { namedIn, parseScope, type Scope } from './scope.js';

type Headers = Readonly<Record<string, string | string[] | undefined>>;

interface Common {
  readonly method: string;
  readonly url: string;
  /** The User-Agent's product, lowercased. It chooses filters, never data. */
  readonly client: string;
  readonly accept: Accept;
  readonly acceptsGzip: boolean;
  /** False if the hub cannot be sure what the API server would answer. */
  readonly cacheable: boolean;
  readonly impersonated: boolean;
  readonly timeoutMs: number | undefined;
  /** How much of each object a Table's rows carry. */
  readonly includeObject: string | null;
}

export interface ListRequest extends Common {
  readonly verb: 'list';
  readonly scope: Scope;
  /** "" demands a consistent read, "0" takes any version. */
  readonly resourceVersion: string;
  readonly exact: boolean;
  readonly continue: string;
}

export interface WatchRequest extends Common {
  readonly verb: 'watch';
  readonly scope: Scope;
  readonly resourceVersion: string;
  /**
   * `version`: the changes after `resourceVersion`. `streaming-list`: the objects, then a closing bookmark.
   * `objects`: the objects with nothing to mark their end. `now`: changes from an unstated moment.
   */
  readonly start: 'version' | 'streaming-list' | 'objects' | 'now';
  readonly bookmarks: boolean;
}

export interface ObjectRequest extends Common {
  readonly verb: 'get' | 'create' | 'update' | 'patch' | 'delete';
  readonly scope: Scope;
  /** "" when an object is created or a collection deleted. */
  readonly name: string;
  readonly subresource: string;
  /** "" demands a consistent read. */
  readonly resourceVersion: string;
}

export interface PathRequest extends Common {
  /** `discovery` is a read of a document in which the server describes itself. */
  readonly verb: 'discovery' | 'other';
  readonly path: string;
}

export type ResourceRequest = ListRequest | WatchRequest | ObjectRequest;
export type KubeRequest = ResourceRequest | PathRequest;

const WRITES = new Map<string, ObjectRequest['verb']>([
  ['POST', 'create'],
  ['PUT', 'update'],
  ['PATCH', 'patch'],
  ['DELETE', 'delete'],
]);

// Any other parameter (dryRun, or one from a later Kubernetes) may change what the reply means.
const UNDERSTOOD = new Set(
  `allowWatchBookmarks continue fieldManager fieldSelector fieldValidation force includeObject labelSelector limit
   pretty resourceVersion resourceVersionMatch sendInitialEvents timeout timeoutSeconds watch`.split(/\s+/),
);

// Health checks are left out. They ask how the server is now, which no earlier answer tells.
const DESCRIBES_SERVER =
  /^\/(?:version|openapi\/v2|openapi\/v3(?:\/.+)?|openid\/v1\/jwks|\.well-known\/openid-configuration)$/;

// No escapes of dots or slashes: on those, this parser and the server's might disagree.
const PLAIN_SEGMENT = /^(?!\.\.?$)(?:[\w.:@+~=,-]|%(?:3a|40))+$/i;
const DURATION_MS: Readonly<Record<string, number>> = { h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

function header(headers: Headers, name: string): string | undefined {
  const value = headers[name];
  return Array.isArray(value) ? value.join(',') : value;
}

/** Go's conversion: a flag that is present is true unless it says "0" or "false". */
export function queryFlag(query: URLSearchParams, name: string): boolean | undefined {
  const value = query.get(name);
  return value === null ? undefined : value !== '0' && value.toLowerCase() !== 'false';
}

function timeoutMs(query: URLSearchParams): number | undefined {
  let total = Number(query.get('timeoutSeconds')) * 1000;
  if (total > 0) return total;
  total = 0;
  for (const [, amount, unit = ''] of (query.get('timeout') ?? '').matchAll(/(\d{1,9}(?:\.\d{1,9})?)(ms|h|m|s)/g)) {
    total += Number(amount) * (DURATION_MS[unit] ?? 0);
  }
  return total || undefined;
}

function watchStart(query: URLSearchParams, resourceVersion: string): WatchRequest['start'] {
  const initial = queryFlag(query, 'sendInitialEvents');
  if (initial) return queryFlag(query, 'allowWatchBookmarks') ? 'streaming-list' : 'objects';
  if (isExplicitVersion(resourceVersion)) return 'version';
  return initial === false ? 'now' : 'objects';
}

/** The one place that reads a request's URL and User-Agent. */
export function parseRequest(method: string, given: string, headers: Headers): KubeRequest {
  // A client may resume from an object that the hub has edited, and the API server is asked in its own spelling.
  const url = given.replace(/(?<=[?&]resourceVersion=)0\d+(?=&|$)/, plainVersion);
  const mark = url.indexOf('?');
  const path = mark < 0 ? url : url.slice(0, mark);
  const search = mark < 0 ? '' : url.slice(mark + 1);
  // With its mark, since URLSearchParams strips one and Go takes a second for part of a name.
  const query = new URLSearchParams(`?${search}`);
  const names = [...query.keys()];
  const resourceVersion = query.get('resourceVersion') ?? '';
  const impersonated = Object.keys(headers).some((name) => name.startsWith('impersonate-'));
  const accept = parseAccept(header(headers, 'accept'));
  // The server redirects a request with any other hash to its current schema, so the hash selects nothing.
  const understood = (name: string): boolean =>
    UNDERSTOOD.has(name) || (name === 'hash' && path.startsWith('/openapi/v3/'));
  const plainQuery =
    // Go drops a parameter that has a semicolon or a broken escape; URLSearchParams keeps it.
    !/[;#]|%(?![\da-f]{2})/i.test(search) &&
    names.every((name, at) => understood(name) && names.indexOf(name) === at) &&
    (resourceVersion === '' || resourceVersion === '0' || isExplicitVersion(resourceVersion));
  const common: Common = {
    method,
    url,
    client: (header(headers, 'user-agent') ?? '').split('/', 1)[0]?.toLowerCase() ?? '',
    accept,
    acceptsGzip: /(?:^|,)\s*gzip\s*(?:,|$|;\s*q=(?!0(?:\.0*)?\s*(?:,|$)))/.test(
      header(headers, 'accept-encoding') ?? '',
    ),
    timeoutMs: timeoutMs(query),
    includeObject: query.get('includeObject'),
    impersonated,
    cacheable: plainQuery && accept.understood,
  };
  const other = (): PathRequest => ({ ...common, verb: 'other', path, cacheable: false });

  const [lead, ...encoded] = path.replace(/\/$/, '').split('/');
  if (lead !== '' || !encoded.every((segment) => PLAIN_SEGMENT.test(segment))) return other();
  const [root, ...rest] = encoded.map(decodeURIComponent);
  const isApi = root === 'api' || root === 'apis';
  const group = root === 'apis' ? rest.shift() : '';
  const version = rest.shift();
  if (!isApi || group === undefined || version === undefined || rest.length === 0) {
    const tidy = `/${encoded.join('/')}`;
    const discovers = method === 'GET' && (isApi || DESCRIBES_SERVER.test(tidy));
    // The whole Accept header is a part of its key.
    return discovers ? { ...common, verb: 'discovery', path: tidy, cacheable: plainQuery } : other();
  }

  const legacyWatch = rest[0] === 'watch' && rest.shift() !== undefined;
  const inNamespace = rest[0] === 'namespaces' && rest.length > 2 && rest[2] !== 'status' && rest[2] !== 'finalize';
  const namespace = inNamespace ? (rest.splice(0, 2)[1] ?? '') : '';
  const [resource, name = '', subresource = ''] = rest;
  if (resource === undefined || rest.length > 3 || subresource === 'proxy') return other();
  const unselected = { group, version, resource, namespace, labels: [], fields: [] };

  const verb = method === 'GET' ? 'get' : WRITES.get(method);
  if (!verb || (legacyWatch && (verb !== 'get' || subresource))) return other();
  const labels = query.get('labelSelector') ?? '';
  const fields = query.get('fieldSelector') ?? '';
  if (verb !== 'get' || (name && !legacyWatch)) {
    // An aggregated API may apply a selector to a get.
    const cacheable = common.cacheable && !(name && (labels || fields));
    return { verb, scope: unselected, name, subresource, resourceVersion, ...common, cacheable };
  }

  const selected = name ? namedIn(unselected, name) : parseScope({ ...unselected, labels, fields });
  const cacheable = common.cacheable && selected !== undefined && !(name && (labels || fields));
  const collection = { ...common, cacheable, scope: selected ?? unselected, resourceVersion };
  if (legacyWatch || queryFlag(query, 'watch')) {
    const bookmarks = queryFlag(query, 'allowWatchBookmarks') ?? false;
    return { ...collection, verb: 'watch', start: watchStart(query, resourceVersion), bookmarks };
  }
  // A version with a limit and no stated match is an exact read, for compatibility with old clients.
  const match = query.get('resourceVersionMatch') || (Number(query.get('limit')) > 0 ? 'Exact' : '');
  const exact = match === 'Exact' && isExplicitVersion(resourceVersion);
  return { ...collection, verb: 'list', exact, continue: query.get('continue') ?? '' };
}

export function isTokenRequest(request: KubeRequest): boolean {
  return request.verb === 'create' && request.scope.resource === 'serviceaccounts' && request.subresource === 'token';
}

/** Whether the answer may rightly be quiet for any length of time. */
export function isLongRunning(request: KubeRequest): boolean {
  return (
    request.verb === 'watch' || request.verb === 'other' || (request.verb === 'get' && request.subresource === 'log')
  );
}

/** Whether this upgrade is a watch over a WebSocket, in a form whose events the hub can tell apart. */
export function isWebSocketWatch({ verb, accept }: KubeRequest, upgrade: string | undefined): boolean {
  const readable = accept.representations.length > 0 || accept.prefersTable;
  return verb === 'watch' && upgrade?.toLowerCase() === 'websocket' && readable;
}

/** A list, and a watch from its version, that together say what a streaming list would. */
export interface ListThenWatch {
  readonly listUrl: string;
  watchUrl(resourceVersion: string): string;
}

/** Undefined unless this is a streaming list as client-go words it. The server may refuse any other. */
export function asListThenWatch({ url, start }: WatchRequest): ListThenWatch | undefined {
  const [path] = url.split('?', 1);
  const query = new URLSearchParams(url.slice(path?.length));
  const usual =
    queryFlag(query, 'watch') && query.get('resourceVersionMatch') === 'NotOlderThan' && !query.has('continue');
  if (start !== 'streaming-list' || !usual || path?.includes('/watch/')) return undefined;
  // With no limit, a list that names a version and no match is one that is not older.
  for (const name of ['sendInitialEvents', 'resourceVersionMatch', 'limit']) query.delete(name);
  const list = new URLSearchParams(query);
  for (const name of ['watch', 'allowWatchBookmarks', 'timeout', 'timeoutSeconds']) list.delete(name);
  return {
    listUrl: list.size > 0 ? `${path}?${list}` : `${path}`,
    watchUrl(resourceVersion) {
      query.set('resourceVersion', resourceVersion);
      return `${path}?${query}`;
    },
  };
}
