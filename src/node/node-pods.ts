import { EventEmitter } from 'node:events';
import { Tally } from '../base/tally.js';
import type { NodeIdentity } from '../cache/owner.js';
import { Projection } from '../cache/store/projection.js';
import { readObject } from '../cache/store/snapshot.js';
import type { View } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { accountOf, type Pod, readPod } from '../kube/pod.js';
import { objectKey } from '../kube/scope.js';
import type { StoreClient } from '../storage/store.js';
import type { CachedObject } from './need.js';
import { isPodView } from './pod-list.js';

interface Events {
  /** One pod has come, changed or gone. No listener may go through all the others, of which there may be a thousand. */
  change: [before: Pod | undefined, after: Pod | undefined];
  /** Comes after `change`. */
  deleted: [Pod];
  /** The whole view has been read, and its changes announced. */
  listed: [];
}

/** The pods of this node, as its pod view last showed them. */
export class NodePods extends EventEmitter<Events> implements StoreClient {
  #projection: Projection<Pod> | undefined;
  readonly #byKey = new Map<string, Pod>();
  readonly #byUid = new Map<string, Pod>();
  readonly #accounts = new Tally();

  constructor(
    private readonly views: Views,
    private readonly node: NodeIdentity,
  ) {
    super();
    views.on('change', (view, event) => {
      if (event.type === 'replaced' || event.type === 'advanced') this.#consider(view);
    });
  }

  /** The view that they come from. */
  get view(): View | undefined {
    return this.#projection?.view;
  }

  get known(): boolean {
    return this.#projection?.values !== undefined;
  }

  get all(): Pod[] {
    return [...this.#byUid.values()];
  }

  has(uid: string): boolean {
    return this.#byUid.has(uid);
  }

  named(namespace: string, name: string): Pod | undefined {
    return this.#byKey.get(`${namespace}/${name}`);
  }

  withUid(uid: string): Pod | undefined {
    return this.#byUid.get(uid);
  }

  /** The whole object, from the disk. */
  async read(pod: Pod): Promise<CachedObject | undefined> {
    const { view } = this;
    const item = view?.state && (await readObject(view, objectKey(pod)));
    return item && { encoding: view.codec.encoding, item };
  }

  /** @param account NAMESPACE/NAME. */
  useAccount(account: string): boolean {
    return this.#accounts.has(account);
  }

  async settled(): Promise<void> {
    await this.#projection?.settled();
  }

  async load(): Promise<void> {
    this.#choose();
    await this.settled();
  }

  /** The node's credential may come after the store has opened, and a read may have failed. */
  review(): void {
    if (this.#projection) this.#projection.retry();
    else this.#choose();
  }

  /** The pods go on running when the store is emptied. */
  clear(): void {}

  #choose(): void {
    for (const view of this.views.all.sort((a, b) => a.used - b.used)) this.#consider(view);
  }

  #consider(view: View): void {
    const { encoding, form } = view.key.representation;
    if (view === this.view || form !== 'full' || !isPodView(view.key, this.node)) return;
    this.#projection?.close();
    this.#projection = new Projection(
      view,
      (item) => readPod(encoding, item),
      (key) => this.#update(key),
    );
  }

  #update(only: string | undefined): void {
    const pods = this.#projection?.values;
    if (!pods) return;
    const keys = only ? [only] : [...new Set([...this.#byKey.keys(), ...pods.keys()])];
    const changes = keys.map((key) => ({ key, before: this.#byKey.get(key), after: pods.get(key) }));
    // Every change is made before any is announced, so that no listener sees a list that is half read.
    for (const { key, before, after } of changes) {
      if (before) {
        this.#byKey.delete(key);
        if (before.uid !== after?.uid) this.#byUid.delete(before.uid);
        this.#accounts.remove(accountOf(before));
      }
      if (!after) continue;
      this.#byKey.set(key, after);
      this.#byUid.set(after.uid, after);
      this.#accounts.add(accountOf(after));
    }
    for (const { before, after } of changes) this.emit('change', before, after);
    if (!only) this.emit('listed');
    for (const { before } of changes) if (before && !this.has(before.uid)) this.emit('deleted', before);
  }
}
