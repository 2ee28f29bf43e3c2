import { type Ca, createCa, type KeyPair } from '../pki.js';
import { aggregate } from './aggregator.js';
import { Auth } from './auth.js';
import { Exchange } from './exchange.js';
import { Listener } from './listener.js';
import { type KubeObject, mergePatch, service } from './objects.js';
import type { LoggedRequest, User } from './request.js';
import { type Resource, Resources } from './resources.js';
import { serveRest } from './rest.js';
import { ApiError, noSuchPath, notFound } from './status.js';
import { keyOf, Store } from './store.js';
import { echoUpgrade, PodLogs } from './streams.js';
import { type OpenWatch, Watches } from './watches.js';

export * from './objects.js';
export { ApiError, type Exchange, type LoggedRequest };

/** Beyond this many, the older half of the request log is dropped. */
const MAX_LOGGED_REQUESTS = 100_000;
const AGGREGATED = 'application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList';
const DOCUMENTS = {
  '/openapi/v3': { paths: { version: { serverRelativeURL: '/openapi/v3/version?hash=1' } } },
  '/openapi/v3/version': { openapi: '3.0.0' },
  '/openid/v1/jwks': { keys: [] },
  '/.well-known/openid-configuration': { issuer: 'https://kubernetes.default.svc' },
};

export interface FakeOptions {
  /** Signs the serving certificate and vouches for clients. A new one by default. */
  ca?: Ca;
  serving?: KeyPair;
  /** The version before the first write; 100 by default. */
  startVersion?: bigint;
  gitVersion?: string;
  /** 128 KiB by default, as on the real server. */
  gzipAboveBytes?: number;
  http1Only?: boolean;
  /** For one HTTP/2 connection; 100 by default, as on the real server. */
  maxStreams?: number;
}

/** Text that the URL contains, or a pattern for it; these never pick the hub's own requests. A function sees them all. */
export type RequestFilter = string | RegExp | ((request: LoggedRequest) => unknown);
/** Answers through `exchange`, or calls `proceed` for the usual answer, now or later, or does neither and so stalls. */
export type Interceptor = (exchange: Exchange, proceed: () => void) => unknown;

function picks(filter: RequestFilter, request: LoggedRequest): boolean {
  if (typeof filter === 'function') return !!filter(request);
  return !request.fromHub && (typeof filter === 'string' ? request.url.includes(filter) : filter.test(request.url));
}

/** A Kubernetes API server with state, small enough to start for each test. */
export class FakeApiServer {
  readonly resources = new Resources();
  readonly auth = new Auth((resource, name) => this.get(resource, name));
  readonly logs = new PodLogs();
  readonly listener: Listener;
  readonly watchService: Watches;
  /** Every request, oldest first. */
  readonly log: LoggedRequest[] = [];
  gzipAboveBytes: number;
  gitVersion: string;

  readonly #store: Store;
  readonly #intercepts = new Set<{ filter: RequestFilter; handler: Interceptor; times: number }>();

  constructor(
    readonly ca: Ca,
    options: FakeOptions & { serving: KeyPair },
  ) {
    this.gzipAboveBytes = options.gzipAboveBytes ?? 128 * 1024;
    this.gitVersion = options.gitVersion ?? 'v1.34.3';
    this.#store = new Store(options.startVersion ?? 100n);
    this.#store.listeners.add(({ before, after }) => {
      const object = after ?? before;
      if (object?.kind === 'CustomResourceDefinition') this.resources.defineCustom(object, !after);
    });
    this.watchService = new Watches(this.#store);
    this.listener = new Listener({
      ...options,
      clientCa: ca.cert,
      auth: this.auth,
      handle: (request, response, socket) => this.#handle(new Exchange(request, response, this.gzipAboveBytes, socket)),
    });
    const ports = [{ name: 'https', protocol: 'TCP', port: 443, targetPort: 6443 }];
    const labels = { component: 'apiserver', provider: 'kubernetes' };
    this.put(
      service('kubernetes', {
        metadata: { labels },
        spec: { clusterIP: '10.96.0.1', clusterIPs: ['10.96.0.1'], ports },
      }),
    );
  }

  get port(): number {
    return this.listener.port;
  }

  get url(): string {
    return `https://127.0.0.1:${this.port}`;
  }

  get resourceVersion(): string {
    return `${this.#store.version}`;
  }

  get openConnections(): number {
    return this.listener.connections.size;
  }

  /** Creates or replaces an object, with no checks. A new kind defines its resource. Returns what was stored. */
  put(object: KubeObject): KubeObject {
    return structuredClone(this.#store.put(this.resources.of(object), object));
  }

  /** `resource` is the plural in URLs. `name` is 'NAMESPACE/NAME', or 'NAME' in the default namespace or in none. */
  get(resource: string, name: string): KubeObject | undefined {
    return structuredClone(this.#store.get(...this.#locate(resource, name)));
  }

  patch(resource: string, name: string, patch: object): KubeObject {
    const current = this.get(resource, name);
    if (!current) throw notFound(resource, name);
    return this.put(mergePatch(current, patch));
  }

  remove(resource: string, name: string): KubeObject {
    const removed = this.#store.remove(...this.#locate(resource, name));
    if (!removed) throw notFound(resource, name);
    return structuredClone(removed);
  }

  /** Makes every version before the current one too old to watch or page from. Open watches go on. */
  compact(): void {
    this.#store.compact();
  }

  /** Restores etcd to an earlier version, and ends the open watches as the restart that goes with it would. */
  rewind(resourceVersion: string): void {
    for (const watch of this.watches(() => true)) watch.end();
    this.#store.rewind(BigInt(resourceVersion));
  }

  /** Sends a bookmark on every watch that allows them. Unlike a real server, this one sends none every minute. */
  bookmark(): void {
    for (const watch of this.watchService.open) watch.bookmark();
  }

  /** With no filter, all but the hub's own. */
  requests(filter: RequestFilter = ''): LoggedRequest[] {
    return this.log.filter((request) => picks(filter, request));
  }

  /** The open watches. With no filter, all but the hub's own. */
  watches(filter: RequestFilter = ''): OpenWatch[] {
    return [...this.watchService.open].filter(({ request }) => picks(filter, request));
  }

  /** Takes matching requests before any credential is checked. The newest intercept wins. Returns its removal. */
  intercept(filter: RequestFilter, handler: Interceptor, { times = Infinity } = {}): () => void {
    const intercept = { filter, handler, times };
    this.#intercepts.add(intercept);
    return () => void this.#intercepts.delete(intercept);
  }

  async close(): Promise<void> {
    for (const watch of this.watchService.open) watch.abort();
    await this.listener.close();
  }

  #locate(resourceName: string, name: string): [Resource, string] {
    const resource = this.resources.find(resourceName);
    if (!resource)
      throw new Error(`There is no resource "${resourceName}": use the plural, or put an object of it first`);
    return [resource, resource.namespaced && !name.includes('/') ? `default/${name}` : name];
  }

  #handle(exchange: Exchange): void {
    if (this.log.push(exchange.request) > MAX_LOGGED_REQUESTS) this.log.splice(0, MAX_LOGGED_REQUESTS / 2);
    // Anything but an ApiError is a bug in the test or in this server, and is left to fail the run.
    const guarded = async (step: () => unknown) => {
      try {
        await step();
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        exchange.fail(error);
      }
    };
    const proceed = () =>
      void guarded(() => exchange.request.open && this.#route(exchange, this.#admit(exchange.request)));
    const intercept = [...this.#intercepts].findLast(({ filter }) => picks(filter, exchange.request));
    if (intercept && --intercept.times <= 0) this.#intercepts.delete(intercept);
    if (intercept) void guarded(() => intercept.handler(exchange, proceed));
    else proceed();
  }

  #admit(request: LoggedRequest): User {
    let { user } = request;
    if (!user) throw new ApiError(401);
    const forbidden = (who: User, verb: string, what?: string) =>
      new ApiError(403, `forbidden: User "${who.username}" cannot ${verb} "${what}"`);
    const { 'impersonate-user': name, 'impersonate-group': groups } = request.headers;
    if (typeof name === 'string') {
      const attributes = { verb: 'impersonate', path: '', group: '', resource: 'users', name };
      if (!this.auth.authorize(user, attributes)) throw forbidden(user, 'impersonate', name);
      const implied = name.startsWith('system:serviceaccount:') ? ['system:serviceaccounts'] : [];
      user = { username: name, groups: [...(groups ? `${groups}`.split(/,\s*/) : implied), 'system:authenticated'] };
    }
    if (!this.auth.authorize(user, request)) throw forbidden(user, request.verb, request.resource ?? request.path);
    return user;
  }

  #route(exchange: Exchange, user: User): void {
    const { request, upgradeSocket } = exchange;
    const apiService = this.get('apiservices', `${request.version}.${request.group}`);
    if (upgradeSocket) echoUpgrade(exchange, upgradeSocket);
    else if (apiService) aggregate(exchange, apiService.spec.service.port);
    else if (!request.resource) this.#serveNonResource(exchange);
    else if (!this.auth.serve(exchange, user)) this.#serveResource(exchange);
  }

  #serveResource(exchange: Exchange): void {
    const { request } = exchange;
    const { group, version, subresource, verb } = request;
    const resource = this.resources.find(request.resource, group ? `${group}/${version}` : version);
    if (!resource || (request.namespace && !resource.namespaced)) throw noSuchPath();
    exchange.custom = resource.custom;
    if (resource.name === 'pods' && subresource === 'log') {
      if (!this.#store.get(resource, keyOf(request))) throw notFound('pods', request.name);
      this.logs.serve(exchange);
    } else if (subresource && subresource !== 'status') throw noSuchPath();
    else if (verb === 'watch') this.watchService.serve(resource, exchange);
    else serveRest(this.#store, resource, exchange);
  }

  #serveNonResource(exchange: Exchange): void {
    const { path, headers } = exchange.request;
    const [major, minor] = this.gitVersion.slice(1).split('.');
    if (/^\/(livez|readyz|healthz)$/.test(path)) {
      exchange.sendBytes(200, 'ok', { 'content-type': 'text/plain; charset=utf-8' });
    } else if (path in DOCUMENTS) {
      const etag = `"${this.gitVersion}"`;
      if (headers['if-none-match'] === etag) exchange.sendBytes(304, '', { etag });
      else exchange.sendBytes(200, JSON.stringify(DOCUMENTS[path]), { etag });
    } else if (path === '/version') {
      exchange.sendBytes(200, JSON.stringify({ major, minor, gitVersion: this.gitVersion, platform: 'linux/amd64' }));
    } else if (/^\/apis?$/.test(path) && headers.accept?.includes(AGGREGATED)) {
      const document = this.resources.aggregatedDiscovery(path === '/api');
      exchange.sendBytes(200, JSON.stringify(document), { 'content-type': AGGREGATED, vary: 'Accept' });
    } else {
      const document = this.resources.discovery(path);
      if (document) exchange.sendBytes(200, JSON.stringify(document));
      else exchange.sendBytes(404, '404 page not found\n', { 'content-type': 'text/plain; charset=utf-8' });
    }
  }
}

/** Starts a server on a free loopback port. It holds the default/kubernetes Service and nothing else. */
export async function startFakeApiServer(options: FakeOptions = {}): Promise<FakeApiServer> {
  const ca = options.ca ?? (await createCa());
  const api = new FakeApiServer(ca, { ...options, serving: options.serving ?? (await ca.server()) });
  await api.listener.listen();
  return api;
}
