import { EventEmitter } from 'node:events';
import { type GroupResource, parseScope, resourceName, selectedName } from '../../kube/scope.js';
import type { Store, StoreClient } from '../../storage/store.js';
import { fold, needsFolding } from './fold.js';
import { Segment } from './segment.js';
import type { UseClock } from './use-clock.js';
import { View, type ViewEvent } from './view.js';
import { ViewIndex } from './view-index.js';
import {
  BLOCKS,
  decodeLogged,
  HEADERS,
  type Header,
  ID_LENGTH,
  INDEX,
  indexRow,
  LAYOUTS,
  type Logged,
  OBJECTS,
  parseObjectRow,
  parseSegmentRow,
  SEGMENTS,
  type ViewKey,
  viewId,
} from './view-rows.js';

// LevelDB reads a row's value to get at its key, and the node's reads wait meanwhile.
const BLOCKS_SWEPT_AT_ONCE = 16;

/** kubelet has a view for each Secret and ConfigMap, so those of one object are kept apart from the wider ones. */
const familyOf = (identity: string, resource: GroupResource, namespace = '', name = ''): string =>
  `${identity} ${resourceName(resource)} ${name && namespace} ${name}`;

const familyOfView = ({ identity, scope }: ViewKey): string =>
  familyOf(identity, scope, scope.namespace, selectedName(scope));

/** Every view, by key. Eviction bounds those with content; the rest last only while something uses them. */
export class Views extends EventEmitter<{ change: [View, ViewEvent]; folded: [View] }> implements StoreClient {
  readonly #byId = new Map<string, View>();
  readonly #byFamily = new Map<string, Set<View>>();
  readonly #maybeEmpty = new Set<View>();
  readonly #toFold = new Set<View>();
  #folding: Promise<void> | undefined;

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

  /** Folds the logs that have grown long, one at a time. Never rejects: what is left waits for the next call. */
  fold(): Promise<void> {
    this.#folding ??= this.#foldAll().finally(() => {
      this.#folding = undefined;
    });
    return this.#folding;
  }

  async #foldAll(): Promise<void> {
    for (const view of [...this.#toFold]) {
      if (!this.store.space.roomy || !this.store.accepts(view.holder)) continue;
      // The store has reported a read that failed.
      await fold(view).catch(() => {});
      if (view.state) this.emit('folded', view);
      if (!needsFolding(view.index)) this.#toFold.delete(view);
    }
  }

  readonly #changed = (view: View, event: ViewEvent): void => {
    if (needsFolding(view.index)) this.#toFold.add(view);
    else this.#toFold.delete(view);
    if (event.type === 'dropped' && this.#byId.get(view.id) === view) this.#maybeEmpty.add(view);
    this.emit('change', view, event);
  };

  async load(): Promise<void> {
    const { store } = this;
    const logs = new Map<string, Map<string, Logged>>();
    const layouts = new Map<string, string[]>();
    const tables = new Map<string, Segment>();
    await store.scan(INDEX, (row, value) => {
      const id = row.slice(0, ID_LENGTH);
      logs.set(id, (logs.get(id) ?? new Map()).set(row.slice(ID_LENGTH + 1), decodeLogged(value)));
    });
    await store.scan(LAYOUTS, (id, value) => layouts.set(id, value.toString().split(' ')));
    await store.scan(SEGMENTS, (row, value) => {
      const { id, name } = parseSegmentRow(row);
      tables.set(id + name, new Segment(name, value.toString()));
    });
    await store.scanJson<Header>(HEADERS, (id, header) => {
      const scope = parseScope(header.scope);
      const view = scope && this.open({ identity: header.identity, scope, representation: header.representation });
      if (view?.id !== id) return store.delete(HEADERS + id);
      const names = layouts.get(id) ?? [];
      const segments = names.flatMap((name) => tables.get(id + name) ?? []);
      if (!view.restore(header, new ViewIndex(view.codec, segments, logs.get(id)))) {
        store.reportDamage(`a view of ${resourceName(header.scope)} has lost part of its index`);
        if (names.length > 0) store.delete(LAYOUTS + id, view.holder);
      }
      logs.delete(id);
      layouts.delete(id);
    });
    if (logs.size + layouts.size > 0) store.reportDamage('a view has lost its header');
    for (const [id, log] of logs) for (const key of log.keys()) store.delete(indexRow(id, key));
    for (const id of layouts.keys()) store.delete(LAYOUTS + id);
  }

  /** Tells the followers of each view that it has content now. They may have started while the store was closed. */
  announceRestored(): void {
    for (const view of this.all) view.announceRestored();
  }

  clear(): void {
    for (const view of this.#byId.values()) view.forget();
  }

  /** Deletes the objects of lists that were still being staged when the hub was killed. */
  async sweep(): Promise<void> {
    await this.store.sweep(OBJECTS, (row) => {
      const { id, key, stored } = parseObjectRow(row);
      return this.#byId.get(id)?.disk.hasObject(key, stored) ?? false;
    });
    const isLive = (row: string): boolean => {
      const segment = parseSegmentRow(row);
      return this.#byId.get(segment.id)?.disk.findSegment(segment) !== undefined;
    };
    await this.store.sweep(SEGMENTS, isLive);
    await this.store.sweep(BLOCKS, isLive, BLOCKS_SWEPT_AT_ONCE);
  }
}
