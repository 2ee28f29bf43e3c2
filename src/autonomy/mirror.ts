import { EventEmitter } from 'node:events';
import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import type { WatchEvent } from '../kube/codec.js';
import { jsonCodec } from '../kube/json/codec.js';
import { parseScope, type Scope, type ScopeText } from '../kube/scope.js';
import type { ListPart } from '../upstream/list-watch.js';
import { Reflector, type Sink } from '../upstream/reflector.js';
import { type ClusterApi, explain } from './cluster-api.js';

// Kubernetes supports 150,000 pods. A longer list is an error, and a watch that passes this lists again.
const MAX_ITEMS = 500_000;
const WATCH_SECONDS = 300;
const STEADY_MS = 1000;

export interface MirrorOptions<T> {
  readonly api: ClusterApi;
  readonly log: Log;
  readonly resource: 'nodes' | 'pods';
  readonly only?: Partial<Pick<ScopeText, 'namespace' | 'labels' | 'fields'>>;
  /** Keeps the little that is needed of an object's JSON. */
  read(item: Buffer): T;
}

/** One collection, kept in memory by list and watch. Keys are NAME or NAMESPACE/NAME. */
export class Mirror<T> extends EventEmitter<{ change: [key: string, before: T | undefined]; current: [] }> {
  items = new Map<string, T>();
  /** Why `items` may be out of date. Unset while a watch is open. */
  problem: string | undefined = 'not listed yet';
  readonly listed: Promise<void>;
  #onListed = (): void => {};
  #resourceVersion: string | undefined;
  readonly #reflector: Reflector;

  constructor(private readonly options: MirrorOptions<T>) {
    super();
    this.listed = new Promise((resolve) => {
      this.#onListed = resolve;
    });
    const { api, resource, only } = options;
    const source = api.listWatch(parseScope({ group: '', version: 'v1', resource, ...only }) as Scope);
    const backoff = new Backoff(100, 5000);
    const pace = { watchSeconds: WATCH_SECONDS, steadyMs: STEADY_MS, retries: backoff, refusals: backoff };
    this.#reflector = new Reflector(source, this.#sink(), pace);
    this.#reflector.start();
  }

  stop(): void {
    this.#reflector.stop();
  }

  #sink(): Sink {
    const { log, resource } = this.options;
    return {
      resumeFrom: () => this.#resourceVersion,
      replace: (list) => this.#replace(list),
      apply: async (events) => this.#apply(events),
      watching: () => {
        this.problem = undefined;
        this.emit('current');
      },
      failed: (error) => {
        if (!error) return;
        // A broken watch is never resumed, because etcd may have been restored to an earlier resourceVersion.
        this.#resourceVersion = undefined;
        if (explain(error) !== this.problem) log.warn({ resource, reason: explain(error) }, 'will list again');
        this.problem = explain(error);
      },
    };
  }

  async #replace(list: AsyncIterable<ListPart>): Promise<void> {
    const next = new Map<string, T>();
    for await (const part of list) {
      if ('meta' in part) this.#resourceVersion = part.meta.resourceVersion;
      else for (const item of part.items) this.#put(next, item);
    }
    const before = this.items;
    this.items = next;
    for (const key of new Set([...before.keys(), ...next.keys()])) this.emit('change', key, before.get(key));
    this.#onListed();
  }

  #apply(events: readonly WatchEvent[]): void {
    for (const { event, item } of events) {
      this.#resourceVersion = jsonCodec.meta(item).resourceVersion;
      if (event === 'BOOKMARK') continue;
      const key = keyOf(item);
      const before = this.items.get(key);
      if (event === 'DELETED') this.items.delete(key);
      else this.#put(this.items, item);
      this.emit('change', key, before);
    }
  }

  #put(items: Map<string, T>, item: Buffer): void {
    if (items.size >= MAX_ITEMS) throw new Error(`there are more than ${MAX_ITEMS} ${this.options.resource}`);
    items.set(keyOf(item), this.options.read(item));
  }
}

function keyOf(item: Buffer): string {
  const { namespace, name } = jsonCodec.meta(item);
  return namespace ? `${namespace}/${name}` : name;
}
