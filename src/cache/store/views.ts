import { EventEmitter } from 'node:events';
import { type GroupResource, parseScope, resourceName, selectedName } from '../../kube/scope.js';
import type { Store, StoreClient } from '../../storage/store.js';
import type { UseClock } from './use-clock.js';
import { View, type ViewEvent } from './view.js';
import {
  decodeStored,
  HEADERS,
  type Header,
  ID_LENGTH,
  INDEX,
  indexRow,
  OBJECTS,
  parseObjectRow,
  type Stored,
  type ViewKey,
  viewId,
} from './view-rows.js';

/** kubelet has a view for each Secret and ConfigMap, so those of one object are kept apart from the wider ones. */
const familyOf = (identity: string, resource: GroupResource, namespace = '', name = ''): string =>
  `${identity} ${resourceName(resource)} ${name && namespace} ${name}`;

const familyOfView = ({ identity, scope }: ViewKey): string =>
  familyOf(identity, scope, scope.namespace, selectedName(scope));

/** Every view, by key. Eviction bounds those with content; the rest last only while something uses them. */
export class Views extends EventEmitter<{ change: [View, ViewEvent] }> implements StoreClient {
  readonly #byId = new Map<string, View>();
  readonly #byFamily = new Map<string, Set<View>>();
  readonly #maybeEmpty = new Set<View>();

  constructor(
    private readonly store: Store,
    private readonly clock: UseClock,
  ) {
    super();
  }

  get all(): View[] {
    return [...this.#byId.values()].filter((view) => view.state);
  }

  /** The caller must retain or follow the view before it next yields, or `tidy` may forget it. */
  open(key: ViewKey): View {
    const id = viewId(key);
    const known = this.#byId.get(id);
    if (known) return known;
    const view = new View(id, key, this.store, this.clock, this.#changed);
    const family = familyOfView(key);
    this.#maybeEmpty.add(view);
    this.#byId.set(id, view);
    this.#byFamily.set(family, (this.#byFamily.get(family) ?? new Set()).add(view));
    return view;
  }

  /** One identity's filled views that may hold all of a collection, or the named object, in every API version. */
  of(identity: string, resource: GroupResource & { readonly namespace?: string }, name = ''): View[] {
    const families = new Set([
      familyOf(identity, resource),
      familyOf(identity, resource, '', name),
      familyOf(identity, resource, resource.namespace, name),
    ]);
    return [...families].flatMap((family) => [...(this.#byFamily.get(family) ?? [])]).filter((view) => view.state);
  }

  tidy(): void {
    for (const view of this.#maybeEmpty) {
      if (view.state || view.unused) this.#maybeEmpty.delete(view);
      if (!view.unused) continue;
      const family = familyOfView(view.key);
      this.#byId.delete(view.id);
      this.#byFamily.get(family)?.delete(view);
      if (this.#byFamily.get(family)?.size === 0) this.#byFamily.delete(family);
    }
  }

  readonly #changed = (view: View, event: ViewEvent): void => {
    if (event.type === 'dropped' && this.#byId.get(view.id) === view) this.#maybeEmpty.add(view);
    this.emit('change', view, event);
  };

  async load(): Promise<void> {
    const indexes = new Map<string, Map<string, Stored>>();
    await this.store.scan(INDEX, (row, value) => {
      const id = row.slice(0, ID_LENGTH);
      indexes.set(id, (indexes.get(id) ?? new Map()).set(row.slice(ID_LENGTH + 1), decodeStored(value)));
    });
    await this.store.scanJson<Header>(HEADERS, (id, header) => {
      const scope = parseScope(header.scope);
      const view = scope && this.open({ identity: header.identity, scope, representation: header.representation });
      if (view?.id !== id) return this.store.delete(HEADERS + id);
      if (!view.restore(header, indexes.get(id) ?? new Map())) {
        this.store.reportDamage(`a view of ${resourceName(header.scope)} has lost part of its index`);
      }
      indexes.delete(id);
    });
    if (indexes.size > 0) this.store.reportDamage('a view has lost its header');
    for (const [id, index] of indexes) for (const key of index.keys()) this.store.delete(indexRow(id, key));
  }

  /** Tells the followers of each view that it has content now. They may have started while the store was closed. */
  announceRestored(): void {
    for (const view of this.all) view.announceRestored();
  }

  clear(): void {
    for (const view of this.#byId.values()) view.forget();
  }

  /** Deletes the objects of lists that were still being staged when the hub was killed. */
  sweep(): Promise<void> {
    return this.store.sweep(OBJECTS, (row) => {
      const { id, key, stored } = parseObjectRow(row);
      return this.#byId.get(id)?.refersTo(key, stored) ?? false;
    });
  }
}
