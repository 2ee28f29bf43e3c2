import { LRUCache } from 'lru-cache';
import type { Access } from '../kube/reviews.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';

// Past either limit a right is not remembered, so the hub forwards that caller's requests and cannot answer them offline.
const MAX_RIGHTS = 4096;
const MAX_PER_IDENTITY = 64;
const MAX_DENIALS = 1024;

const keyOf = (identity: string, { verb, group, resource, subresource = '', namespace, name }: Access): string =>
  JSON.stringify([identity, group, resource, subresource, namespace, name, verb]);

const prefixOf = (...parts: string[]): string => `${JSON.stringify(parts).slice(0, -1)},`;

/** Remembers what the API server allows each identity to do, so that the hub can authorize the requests that it answers. */
export class Rights {
  readonly #granted: Table<true>;
  readonly #confirmedMs = new LRUCache<string, number>({ max: MAX_RIGHTS });
  readonly #denied: LRUCache<string, true>;
  readonly #asking = new Map<string, Promise<boolean>>();

  constructor(
    store: Store,
    private readonly reviewIntervalMs: number,
  ) {
    this.#denied = new LRUCache({ max: MAX_DENIALS, ttl: reviewIntervalMs });
    this.#granted = new Table(store, {
      prefix: 'right/',
      maxRows: MAX_RIGHTS,
      whenFull: 'refuse',
      outlivesStore: false,
    });
  }

  /** Whether a recent answer allows it. Asks if there is none; `ask` gives undefined if the server did not say. */
  async confirm(identity: string, access: Access, ask: () => Promise<boolean | undefined>): Promise<boolean> {
    const key = keyOf(identity, access);
    const ageMs = performance.now() - (this.#confirmedMs.get(key) ?? Number.NEGATIVE_INFINITY);
    if (this.#granted.has(key) && ageMs < this.reviewIntervalMs) return true;
    if (this.#denied.has(key)) return false;
    const asking =
      this.#asking.get(key) ??
      ask()
        .then((allowed) => this.#answered(identity, key, allowed))
        .finally(() => this.#asking.delete(key));
    this.#asking.set(key, asking);
    return asking;
  }

  /** Records a right that the API server showed by allowing or forbidding a real request. */
  record(identity: string, access: Access, allowed: boolean): void {
    this.#answered(identity, keyOf(identity, access), allowed);
  }

  /** Whether the last answer, however old, allowed it. A right to all namespaces or all names covers each one. */
  remembers(identity: string, access: Access): boolean {
    const granted = (namespace: string, name: string): boolean =>
      this.#granted.has(keyOf(identity, { ...access, namespace, name }));
    return granted('', '') || granted(access.namespace, '') || granted(access.namespace, access.name);
  }

  /** Forgets all of an identity's rights, or only those to one resource. */
  forget(identity: string, of?: Pick<Access, 'group' | 'resource'>): void {
    const prefix = of ? prefixOf(identity, of.group, of.resource) : prefixOf(identity);
    this.#granted.deleteWhere(prefix, (_, key) => key.startsWith(prefix));
  }

  #answered(identity: string, key: string, allowed: boolean | undefined): boolean {
    if (allowed === false) {
      this.#denied.set(key, true);
      this.#granted.delete(key);
    }
    if (!allowed) return false;
    if (!this.#granted.has(key) && this.#countOf(identity) >= MAX_PER_IDENTITY) return false;
    if (!this.#granted.set(key, true)) return false;
    this.#confirmedMs.set(key, performance.now());
    return true;
  }

  #countOf(identity: string): number {
    const prefix = prefixOf(identity);
    return this.#granted.keys().filter((key) => key.startsWith(prefix)).length;
  }
}
