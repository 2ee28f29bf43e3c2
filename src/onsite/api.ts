import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { collect } from '../kube/limits.js';
import {
  type KubeRequest,
  type ListRequest,
  type ObjectRequest,
  parseRequest,
  type WatchRequest,
} from '../kube/request.js';
import { namedIn, resourceName } from '../kube/scope.js';
import { notFound, notServed, Refusal, restartHint } from '../kube/status.js';
import { Collection } from './collection.js';
import { accessReview, discoveryAt, STREAMS, versionInfo } from './discovery.js';
import { sendLog } from './logs.js';
import type { ApiObject, PodObject } from './objects.js';
import { RESOURCES, type ResourceName, tableOf } from './resources.js';
import type { Site } from './site.js';
import { joinStream } from './streams.js';

const MAX_REVIEW_BYTES = 64 * 1024;
const LONGEST_WATCH_MS = 3_600_000;
const JSON_TYPE = { 'content-type': 'application/json' };

const refusalOf = (error: unknown): Refusal =>
  error instanceof Refusal ? error : new Refusal(503, (error as Error).message);

export function refuse(response: ServerResponse, error: unknown): void {
  const refusal = refusalOf(error);
  // A log that breaks off must not look complete.
  if (response.headersSent) response.destroy();
  else response.writeHead(refusal.code, JSON_TYPE).end(refusal.body());
}

/** One object, in the form that the client asked for. */
function shown(name: ResourceName, { accept, includeObject }: KubeRequest, object: ApiObject): object {
  const { resourceVersion } = object.metadata;
  return accept.prefersTable ? tableOf(RESOURCES[name], [object], resourceVersion, includeObject) : object;
}

/** The part of the Kubernetes API that one node can answer by itself. It changes no object. */
export class OnSiteApi {
  readonly #collections: Record<ResourceName, Collection>;

  constructor(private readonly site: Site) {
    this.#collections = {
      pods: new Collection(() => site.pods()),
      nodes: new Collection(() => site.nodes()),
      events: new Collection(() => site.events()),
      namespaces: new Collection(() => site.namespaces()),
    };
  }

  /** Never rejects. */
  async answer(client: IncomingMessage, response: ServerResponse): Promise<void> {
    const gone = new AbortController();
    response.once('close', () => gone.abort());
    try {
      const body = await this.#route(client, response, gone.signal);
      if (body) response.writeHead(200, JSON_TYPE).end(JSON.stringify(body));
    } catch (error) {
      refuse(response, error);
    }
  }

  /** Undefined if it has answered with a stream. */
  async #route(client: IncomingMessage, response: ServerResponse, signal: AbortSignal): Promise<unknown> {
    const request = parseRequest(client.method ?? '', client.url ?? '', client.headers);
    if ('path' in request) {
      if (request.path === '/version') return versionInfo((await this.site.facts()).serverVersion);
      const document = discoveryAt(request.path);
      if (document) return document;
      throw notServed();
    }
    const resource = resourceName(request.scope);
    if (request.verb === 'create' && resource === 'selfsubjectaccessreviews.authorization.k8s.io')
      return accessReview(client.headers['content-type'], await collect(client, MAX_REVIEW_BYTES));
    if (resource === 'secrets') throw new Refusal(403, 'holdfast does not show Secrets on site');
    if (!Object.hasOwn(RESOURCES, resource)) throw notServed();
    const name = resource as ResourceName;

    if (request.verb === 'list' || request.verb === 'watch') {
      // Otherwise a selector that cannot be read would be ignored.
      if (!request.cacheable) throw new Refusal(400, 'holdfast cannot read a selector or parameter of this request');
      return request.verb === 'list' ? this.#list(name, request) : this.#watch(name, request, response, signal);
    }
    const query = new URL(request.url, 'https://localhost').searchParams;
    const stream = name === 'pods' && STREAMS.find((one) => one === request.subresource);
    if (stream) return joinStream(this.site, stream, await this.#get<PodObject>(name, request), query, client);
    if (request.verb !== 'get') {
      throw new Refusal(403, `only the API server can ${request.verb} ${resource}${restartHint(request)}`);
    }
    if (name === 'pods' && request.subresource === 'log')
      return sendLog(this.site, await this.#get<PodObject>(name, request), query, response, signal);
    if (request.subresource && request.subresource !== 'status') throw notServed();
    return shown(name, request, await this.#get(name, request));
  }

  async #get<T extends ApiObject>(name: ResourceName, request: ObjectRequest): Promise<T> {
    const [object] = (await this.#collections[name].list(namedIn(request.scope, request.name))).items;
    if (object) return object as T;
    // kubectl asks for the namespace of an object that is not found, and would report a 404 in place of the first.
    if (name === 'namespaces') throw new Refusal(403, `no pod of the namespace ${request.name} is on this node`);
    throw notFound(request.scope, request.name);
  }

  async #list(name: ResourceName, { scope, accept, includeObject }: ListRequest): Promise<object> {
    const { resourceVersion, items } = await this.#collections[name].list(scope);
    if (accept.prefersTable) return tableOf(RESOURCES[name], items, resourceVersion, includeObject);
    return { kind: `${RESOURCES[name].kind}List`, apiVersion: 'v1', metadata: { resourceVersion }, items };
  }

  async #watch(name: ResourceName, request: WatchRequest, response: ServerResponse, gone: AbortSignal): Promise<void> {
    const over = new AbortController();
    const { signal } = over;
    const timer = setTimeout(() => over.abort(), Math.min(request.timeoutMs ?? LONGEST_WATCH_MS, LONGEST_WATCH_MS));
    gone.addEventListener('abort', () => over.abort());
    response.writeHead(200, JSON_TYPE).flushHeaders();
    try {
      for await (const { type, object } of this.#collections[name].watch(request, RESOURCES[name].kind, signal)) {
        const event = { type, object: type === 'BOOKMARK' ? object : shown(name, request, object) };
        if (!response.write(`${JSON.stringify(event)}\n`)) await once(response, 'drain', { signal });
      }
    } catch (error) {
      if (!signal.aborted) response.write(`{"type":"ERROR","object":${refusalOf(error).body().toString().trim()}}\n`);
    }
    clearTimeout(timer);
    response.end();
  }
}
