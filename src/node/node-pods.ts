import { EventEmitter } from 'node:events';
import type { NodeIdentity } from '../cache/owner.js';
import { Projection } from '../cache/store/projection.js';
import type { View } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { type Pod, readPod } from '../kube/pod.js';
import type { StoreClient } from '../storage/store.js';
import { isPodView } from './pod-list.js';

/** The pods of this node, as its pod view last showed them. */
export class NodePods extends EventEmitter<{ change: []; deleted: [Pod] }> implements StoreClient {
  #projection: Projection<Pod> | undefined;
  #byUid = new Map<string, Pod>();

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
    return this.#projection?.values?.get(`${namespace}/${name}`);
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
      () => this.#update(),
    );
  }

  #update(): void {
    const pods = this.#projection?.values;
    if (!pods) return;
    const before = this.#byUid;
    this.#byUid = new Map(Array.from(pods.values(), (pod) => [pod.uid, pod]));
    this.emit('change');
    for (const pod of before.values()) if (!this.has(pod.uid)) this.emit('deleted', pod);
  }
}
