import { LRUCache } from 'lru-cache';
import { shortId } from '../base/short-id.js';
import { within } from '../base/timeout.js';
import { type FilterChain, type FilterTarget, PROXY_NAME_LABEL } from '../filters/filter.js';
import { type FilterSet, IDLE } from '../filters/filter-set.js';
import type { Encoding } from '../kube/codec.js';
import type { Representation } from '../kube/media.js';
import type { KubeRequest, ResourceRequest } from '../kube/request.js';
import { scopeText, selectedName } from '../kube/scope.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';
import type { FilterInputSource } from '../sync/filter-input-source.js';

// A client that has been forgotten is taken to be up to date.
const MAX_REMEMBERED = 2048;
const MAX_HIDDEN_KEYS = 100_000;
const INPUTS_TIMEOUT_MS = 1000;

/** How one client was last shown one collection. Only the fingerprint survives a restart. */
export interface Shown {
  readonly fingerprint: string;
  /** Keys of objects that the client is known not to have, if it is at `resourceVersion`. */
  readonly hidden?: { readonly resourceVersion: string; readonly keys: ReadonlySet<string> } | undefined;
}

/** As a fingerprint, it lets no watch resume: the client's objects were made under more than one set of inputs. */
export const MIXED = 'mixed';

/** The filters of one request. */
export interface RequestFilters {
  /** Whether `chain` can ever be other than idle. */
  readonly concerned: boolean;
  /** Under the inputs of this moment. */
  chain(): FilterChain;
  /** Whether those inputs include corrections whose end makes the client list again. */
  corrects(): boolean;
  /** Gives an object that the hub has changed a resourceVersion by which clients can tell. */
  stamp(encoding: Encoding, item: Buffer): Buffer;
  recall(): Shown | undefined;
  remember(shown: Shown): void;
}

const NO_FILTERS: RequestFilters = {
  concerned: false,
  chain: () => IDLE,
  corrects: () => false,
  stamp: (_encoding, item) => item,
  recall: () => undefined,
  remember() {},
};

/** The chain to run on objects of this form. Filters need whole objects, and say so when they cannot have them. */
export function chainFor(filters: RequestFilters, form: Representation['form'] | undefined): FilterChain | undefined {
  const chain = filters.chain();
  if (!chain.idle && form !== 'full') chain.skip('representation');
  return chain.idle || form !== 'full' ? undefined : chain;
}

function targetOf(request: ResourceRequest): FilterTarget {
  const { group, version, resource, namespace } = request.scope;
  const name = 'name' in request ? request.name : selectedName(request.scope);
  const asProxy = request.scope.labels.some(({ key }) => key === PROXY_NAME_LABEL);
  return { client: request.client, group, version, resource, namespace, name, asProxy };
}

/** Picks each request's filters, and remembers them so that a watch cannot resume across a change in them. */
export class Filtering {
  readonly #fingerprints: Table<string>;
  readonly #hidden = new LRUCache<string, NonNullable<Shown['hidden']>>({
    max: MAX_REMEMBERED,
    maxSize: MAX_HIDDEN_KEYS,
    maxEntrySize: MAX_HIDDEN_KEYS / 10,
    sizeCalculation: ({ keys }) => 1 + keys.size,
  });

  constructor(
    private readonly filters: FilterSet,
    private readonly inputs: FilterInputSource,
    store: Store,
  ) {
    // Clients still hold what they were shown after the store has been emptied.
    this.#fingerprints = new Table(store, {
      prefix: 'shown/',
      maxRows: MAX_REMEMBERED,
      whenFull: 'evict',
      outlivesStore: true,
    });
  }

  /** @param who Tells this client from others that make the same request. */
  async forRequest(request: KubeRequest, who: string, podList = false): Promise<RequestFilters> {
    if (request.verb !== 'list' && request.verb !== 'watch' && (request.verb !== 'get' || request.subresource)) {
      return NO_FILTERS;
    }
    const target = { ...targetOf(request), podList };
    const concerned = this.filters.concerns(target);
    // A watch may have been shown its list by a filter that has since been switched off.
    if (!concerned && request.verb === 'get') return NO_FILTERS;
    if (concerned) await within(INPUTS_TIMEOUT_MS, this.inputs.settled());
    // Metadata is never filtered, so it must not share a record with the same client's whole objects.
    const partial = request.accept.representations[0]?.form === 'metadata';
    const key = shortId(partial ? `${who} metadata` : who, request.client, scopeText(request.scope));
    // kubelet watches each Secret by itself, and nearly none of them is ever filtered.
    const worthARow = (shown: Shown): boolean =>
      shown.fingerprint !== '' || this.#fingerprints.has(key) || (concerned && target.resource !== 'secrets');
    return {
      concerned,
      chain: () => (concerned ? this.filters.chain(target, this.inputs.current) : IDLE),
      corrects: () => this.inputs.current.localPods.size > 0 && target.resource !== 'nodes',
      stamp: (encoding, item) => this.filters.versions.stamp(encoding, item),
      recall: () => this.#recall(key),
      remember: (shown) => worthARow(shown) && this.#remember(key, shown),
    };
  }

  #recall(key: string): Shown | undefined {
    const fingerprint = this.#fingerprints.get(key);
    return fingerprint === undefined ? undefined : { fingerprint, hidden: this.#hidden.get(key) };
  }

  #remember(key: string, { fingerprint, hidden }: Shown): void {
    this.#fingerprints.set(key, fingerprint);
    this.#hidden.set(key, hidden);
  }
}
