import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import { jsonCodec, readJsonStatus } from '../kube/json/codec.js';
import { inflated } from '../upstream/body.js';
import { ApiError, type ClusterApi } from './cluster-api.js';

// Kubernetes supports 150,000 pods. A longer list is an error, and a watch that passes this lists again.
const MAX_ITEMS = 500_000;
const PAGE_SIZE = 500;
const PAGE_TIMEOUT_MS = 90_000;
const WATCH_SECONDS = 300;
const STABLE_AFTER_MS = 1000;

export interface MirrorOptions<T> {
  readonly api: ClusterApi;
  readonly log: Log;
  readonly resource: 'nodes' | 'pods';
  readonly fieldSelector?: string;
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
  #version: string | undefined;
  readonly #stop = new AbortController();

  constructor(private readonly options: MirrorOptions<T>) {
    super();
    this.listed = new Promise((resolve) => {
      this.#onListed = resolve;
    });
    void this.#run();
  }

  stop(): void {
    this.#stop.abort();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    const { log, resource } = this.options;
    const backoff = new Backoff(100, 5000);
    while (!signal.aborted) {
      const startedMs = performance.now();
      try {
        await this.#watch(this.#version ?? (await this.#list()));
        if (performance.now() - startedMs > STABLE_AFTER_MS) backoff.reset();
      } catch (error) {
        if (signal.aborted) return;
        // A broken watch is never resumed: besides a 410, it may mean an etcd that was restored to an earlier version.
        this.#version = undefined;
        const { message } = error as Error;
        if (message !== this.problem) log.warn({ resource, reason: message }, 'will list again');
        if (this.problem === undefined && performance.now() - startedMs > STABLE_AFTER_MS) backoff.reset();
        this.problem = message;
      }
      await sleep(backoff.nextMs(), undefined, { signal }).catch(() => {});
    }
  }

  async #list(): Promise<string> {
    const next = new Map<string, T>();
    let page = { continue: '', resourceVersion: '' };
    do {
      const decoder = jsonCodec.listDecoder();
      await this.#get({ limit: `${PAGE_SIZE}`, continue: page.continue }, PAGE_TIMEOUT_MS, async (body) => {
        for await (const chunk of body) for (const item of decoder.push(chunk)) this.#put(next, item);
      });
      page = decoder.end();
    } while (page.continue);
    const before = this.items;
    this.items = next;
    for (const key of new Set([...before.keys(), ...next.keys()])) this.emit('change', key, before.get(key));
    this.#onListed();
    return page.resourceVersion;
  }

  async #watch(resourceVersion: string): Promise<void> {
    this.#version = resourceVersion;
    const query = { watch: 'true', resourceVersion, allowWatchBookmarks: 'true', timeoutSeconds: `${WATCH_SECONDS}` };
    await this.#get(query, 2 * WATCH_SECONDS * 1000, async (body) => {
      this.problem = undefined;
      this.emit('current');
      const decoder = jsonCodec.watchDecoder();
      for await (const chunk of body) {
        for (const { event, item } of decoder.push(chunk)) {
          if (event === 'ERROR') throw new ApiError(readJsonStatus(item));
          this.#version = jsonCodec.meta(item).resourceVersion;
          if (event === 'BOOKMARK') continue;
          const key = keyOf(item);
          const before = this.items.get(key);
          if (event === 'DELETED') this.items.delete(key);
          else this.#put(this.items, item);
          this.emit('change', key, before);
        }
      }
      decoder.end();
    });
  }

  #put(items: Map<string, T>, item: Buffer): void {
    if (items.size >= MAX_ITEMS) throw new Error(`there are more than ${MAX_ITEMS} ${this.options.resource}`);
    items.set(keyOf(item), this.options.read(item));
  }

  async #get(
    query: Record<string, string>,
    timeoutMs: number,
    consume: (body: AsyncIterable<Buffer>) => Promise<void>,
  ): Promise<void> {
    const { api, resource, fieldSelector = '' } = this.options;
    const url = `/api/v1/${resource}?${new URLSearchParams({ ...query, fieldSelector })}`;
    const reply = await api.get(url, { longRunning: 'watch' in query, timeoutMs });
    const cancel = (): void => void reply.body.destroy();
    this.#stop.signal.addEventListener('abort', cancel);
    try {
      this.#stop.signal.throwIfAborted();
      await consume(inflated(reply));
    } finally {
      this.#stop.signal.removeEventListener('abort', cancel);
      cancel();
    }
  }
}

function keyOf(item: Buffer): string {
  const { namespace, name } = jsonCodec.meta(item);
  return namespace ? `${namespace}/${name}` : name;
}
