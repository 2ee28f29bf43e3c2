import { LRUCache } from 'lru-cache';
import { shortId } from '../base/short-id.js';
import { within } from '../base/timeout.js';
import type { FilterChain, FilterTarget } from '../filters/filter.js';
import { type FilterSet, IDLE } from '../filters/filter-set.js';
import type { KubeRequest, ResourceRequest } from '../kube/request.js';
import { scopeText, selectedName } from '../kube/scope.js';
import type { Store, StoreClient } from '../storage/store.js';
import type { FilterInputSource } from '../sync/filter-input-source.js';

const ROWS = 'shown/';
// A client that has been forgotten is taken to be up to date.
const MAX_REMEMBERED = 2048;
const MAX_HIDDEN_KEYS = 100_000;
const INPUTS_TIMEOUT_MS = 1000;

/** How one client was last shown one collection. Only the fingerprint survives a restart. */
export interface Shown {
  readonly fingerprint: string;
  /** Keys of objects that the client is known not to have, if it is at `version`. */
  readonly hidden?: { readonly version: string; readonly keys: ReadonlySet<string> } | undefined;
}

/** The filters of one request. */
export interface RequestFilters {
  /** Whether `chain` can ever be other than idle. */
  readonly concerned: boolean;
  /** Under the inputs of this moment. */
  chain(): FilterChain;
  /** Whether those inputs include corrections that only hold offline. */
  corrects(): boolean;
  recall(): Shown | undefined;
  remember(shown: Shown): void;
}

const CLEAR: RequestFilters = {
  concerned: false,
  chain: () => IDLE,
  corrects: () => false,
  recall: () => undefined,
  remember() {},
};

function targetOf(request: ResourceRequest): FilterTarget {
  const { group, version, resource, namespace } = request.scope;
  const name = 'name' in request ? request.name : selectedName(request.scope);
  return { client: request.client, group, version, resource, namespace, name };
}

/** Picks each request's filters, and remembers them so that a watch cannot resume across a change in them. */
export class Filtering implements StoreClient {
  readonly #shown = new LRUCache<string, Shown>({
    max: MAX_REMEMBERED,
    maxSize: MAX_HIDDEN_KEYS,
    sizeCalculation: ({ hidden }) => 1 + (hidden?.keys.size ?? 0),
    dispose: (_, key, reason) => reason === 'evict' && this.store.delete(ROWS + key),
  });

  constructor(
    private readonly filters: FilterSet,
    private readonly inputs: FilterInputSource,
    private readonly store: Store,
  ) {
    store.attach(this);
  }

  /** @param who Tells this client from others that make the same request. */
  async lens(request: KubeRequest, who: string): Promise<RequestFilters> {
    if (request.verb !== 'list' && request.verb !== 'watch' && (request.verb !== 'get' || request.subresource)) {
      return CLEAR;
    }
    const target = targetOf(request);
    const concerned = this.filters.concerns(target);
    // A watch may have been shown its list by a filter that has since been switched off.
    if (!concerned && request.verb === 'get') return CLEAR;
    if (concerned) await within(INPUTS_TIMEOUT_MS, this.inputs.settled());
    // Metadata is never filtered, so it must not share a record with the same client's whole objects.
    const partial = request.accept.representations[0]?.form === 'metadata';
    const key = shortId(partial ? `${who} metadata` : who, request.client, scopeText(request.scope));
    // kubelet watches each Secret by itself, and nearly none of them is ever filtered.
    const worthARow = (shown: Shown): boolean =>
      shown.fingerprint !== '' || this.#shown.has(key) || (concerned && target.resource !== 'secrets');
    return {
      concerned,
      chain: () => (concerned ? this.filters.chain(target, this.inputs.current) : IDLE),
      corrects: () => this.inputs.current.localPods.size > 0,
      recall: () => this.#shown.get(key),
      remember: (shown) => worthARow(shown) && this.#remember(key, shown),
    };
  }

  load(): Promise<void> {
    return this.store.scanJson<string>(ROWS, (key, fingerprint) => {
      if (!this.#shown.has(key)) this.#shown.set(key, { fingerprint });
    });
  }

  /** Clients still hold what they were shown. */
  clear(): void {}

  #remember(key: string, shown: Shown): void {
    const { fingerprint, hidden } = shown;
    if (this.#shown.get(key)?.fingerprint !== fingerprint) this.store.putJson(ROWS + key, fingerprint);
    this.#shown.set(key, (hidden?.keys.size ?? 0) < MAX_HIDDEN_KEYS / 10 ? shown : { fingerprint });
  }
}
