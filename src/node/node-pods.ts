import { EventEmitter } from 'node:events';
import { Tally } from '../base/tally.js';
import type { NodeIdentity } from '../cache/owner.js';
import { Projection } from '../cache/store/projection.js';
import { readObject } from '../cache/store/snapshot.js';
import type { View } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { accountOf, isLive, type Pod, readPod } from '../kube/pod.js';
import { objectKey } from '../kube/scope.js';
import type { StoreClient } from '../storage/store.js';
import type { CachedObject } from './need.js';
import { isPodView } from './pod-list.js';

/** A pod that the cluster has ended, as it would be started again. */
export interface KeptPod {
  readonly pod: Pod;
  readonly object: CachedObject;
  /** kubelet is shown it, in place of any other pod of its name. */
  readonly revived: boolean;
}

interface Events {
  /** The cluster has just ended or deleted a pod. A listener may `keep` it before anything else hears of that. */
  ending: [before: Pod, now: CachedObject];
  /** One pod has come, changed or gone. No listener may go through all the others, of which there may be a thousand. */
  change: [before: Pod | undefined, after: Pod | undefined];
  /** Comes after `change`. */
  deleted: [Pod];
  /** The whole view has been read, and its changes announced. */
  listed: [];
}

/** The pods of this node, as its pod view last showed them. A kept pod still counts, so all that it needs stays. */
export class NodePods extends EventEmitter<Events> implements StoreClient {
  #projection: Projection<Pod> | undefined;
  readonly #listed = new Map<string, Pod>();
  readonly #kept = new Map<string, KeptPod>();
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

  /** Those that kubelet is meant to know of. */
  get all(): Pod[] {
    const revived = [...this.#kept].flatMap(([key, { pod, revived }]) => (revived ? [[key, pod] as const] : []));
    return [...new Map([...this.#listed, ...revived]).values()];
  }

  /** As the cluster has them, by NAMESPACE/NAME. */
  get listed(): ReadonlyMap<string, Pod> {
    return this.#listed;
  }

  get kept(): ReadonlyMap<string, KeptPod> {
    return this.#kept;
  }

  has(uid: string): boolean {
    return this.#byUid.has(uid);
  }

  named(namespace: string, name: string): Pod | undefined {
    return this.revived(namespace, name)?.pod ?? this.#listed.get(`${namespace}/${name}`);
  }

  revived(namespace: string, name: string): KeptPod | undefined {
    const kept = this.#kept.get(`${namespace}/${name}`);
    return kept?.revived ? kept : undefined;
  }

  /** With undefined, the pod of this key is no longer kept. */
  keep(key: string, kept: KeptPod | undefined): void {
    this.#change([key], () => (kept ? this.#kept.set(key, kept) : this.#kept.delete(key)));
  }

  withUid(uid: string): Pod | undefined {
    return this.#byUid.get(uid);
  }

  /** The whole object, from the disk. */
  async read(pod: Pod): Promise<CachedObject | undefined> {
    const kept = this.#kept.get(objectKey(pod));
    if (kept?.pod === pod) return kept.object;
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
      (key, item) => this.#update(key, item && { encoding, item }),
    );
  }

  #update(only: string | undefined, object: CachedObject | undefined): void {
    const pods = this.#projection?.values;
    if (!pods) return;
    const was = only && this.#listed.get(only);
    if (was && object && isLive(was)) {
      const now = pods.get(only);
      if (!now || (now.uid === was.uid && !isLive(now))) this.emit('ending', was, object);
    }
    const keys = only ? [only] : [...new Set([...this.#listed.keys(), ...pods.keys()])];
    const follow = (key: string): unknown => {
      const pod = pods.get(key);
      return pod ? this.#listed.set(key, pod) : this.#listed.delete(key);
    };
    this.#change(keys, follow, !only);
  }

  /** The pods that count under one name, by uid. */
  #under(key: string): [string, Pod][] {
    return [this.#listed.get(key), this.#kept.get(key)?.pod].flatMap((pod) => (pod ? [[pod.uid, pod]] : []));
  }

  #change(keys: readonly string[], apply: (key: string) => unknown, whole = false): void {
    const before = new Map(keys.flatMap((key) => this.#under(key)));
    for (const key of keys) apply(key);
    const after = new Map(keys.flatMap((key) => this.#under(key)));
    // Every change is made before any is announced, so that no listener sees a list that is half read.
    for (const [uid, pod] of before) {
      this.#byUid.delete(uid);
      this.#accounts.remove(accountOf(pod));
    }
    for (const [uid, pod] of after) {
      this.#byUid.set(uid, pod);
      this.#accounts.add(accountOf(pod));
    }
    const gone = [...before.values()].filter(({ uid }) => !after.has(uid));
    for (const pod of gone) this.emit('change', pod, undefined);
    for (const [uid, pod] of after) this.emit('change', before.get(uid), pod);
    if (whole) this.emit('listed');
    for (const pod of gone) this.emit('deleted', pod);
  }
}
