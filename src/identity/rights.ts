import { LRUCache } from 'lru-cache';
import type { Access } from '../kube/reviews.js';
import type { Store, StoreClient } from '../storage/store.js';

const ROWS = 'right/';
// Past either limit a right is not remembered, and its caller goes to the API server itself.
const MAX_RIGHTS = 4096;
const MAX_PER_IDENTITY = 64;
const MAX_DENIALS = 1024;

const keyOf = (identity: string, { verb, group, resource, subresource = '', namespace, name }: Access): string =>
  JSON.stringify([identity, group, resource, subresource, namespace, name, verb]);

const prefixOf = (...parts: string[]): string => `${JSON.stringify(parts).slice(0, -1)},`;

/** What the API server has said that each identity may do, for the answers that the hub gives in its place. */
export class Rights implements StoreClient {
  // When each was last confirmed.
  readonly #granted = new Map<string, number>();
  readonly #denied: LRUCache<string, true>;
  readonly #asking = new Map<string, Promise<boolean>>();

  constructor(
    private readonly store: Store,
    private readonly reviewIntervalMs: number,
  ) {
    this.#denied = new LRUCache({ max: MAX_DENIALS, ttl: reviewIntervalMs });
    store.attach(this);
  }

  /** Whether a recent answer allows it. Asks if there is none; `ask` gives undefined if the server did not say. */
  async confirm(identity: string, access: Access, ask: () => Promise<boolean | undefined>): Promise<boolean> {
    const key = keyOf(identity, access);
    if (performance.now() - (this.#granted.get(key) ?? Number.NEGATIVE_INFINITY) < this.reviewIntervalMs) return true;
    if (this.#denied.has(key)) return false;
    const asking =
      this.#asking.get(key) ??
      ask()
        .then((allowed) => this.#answered(identity, key, allowed))
        .finally(() => this.#asking.delete(key));
    this.#asking.set(key, asking);
    return asking;
  }

  /** What a request's own outcome has shown. */
  record(identity: string, access: Access, allowed: boolean): void {
    this.#answered(identity, keyOf(identity, access), allowed);
  }

  /** The last answer, however old. A right to all namespaces or all names covers each one. */
  remembers(identity: string, access: Access): boolean {
    const granted = (namespace: string, name: string): boolean =>
      this.#granted.has(keyOf(identity, { ...access, namespace, name }));
    return granted('', '') || granted(access.namespace, '') || granted(access.namespace, access.name);
  }

  /** All of an identity's rights, or those to one resource. */
  forget(identity: string, of?: Pick<Access, 'group' | 'resource'>): void {
    for (const key of this.#under(of ? prefixOf(identity, of.group, of.resource) : prefixOf(identity))) {
      this.#delete(key);
    }
  }

  load(): Promise<void> {
    return this.store.scan(ROWS, (key) => this.#granted.set(key, Number.NEGATIVE_INFINITY));
  }

  clear(): void {
    this.#granted.clear();
  }

  #answered(identity: string, key: string, allowed: boolean | undefined): boolean {
    if (allowed === false) {
      this.#denied.set(key, true);
      this.#delete(key);
    }
    if (!allowed) return false;
    if (!this.#granted.has(key)) {
      if (this.#granted.size >= MAX_RIGHTS || this.#under(prefixOf(identity)).length >= MAX_PER_IDENTITY) return false;
      this.store.putJson(ROWS + key, true);
    }
    this.#granted.set(key, performance.now());
    return true;
  }

  #under(prefix: string): string[] {
    return [...this.#granted.keys()].filter((key) => key.startsWith(prefix));
  }

  #delete(key: string): void {
    if (this.#granted.delete(key)) this.store.delete(ROWS + key);
  }
}
