import { crc32 } from 'node:zlib';
import { readView } from '../cache/store/snapshot.js';
import type { View, ViewEvent } from '../cache/store/view.js';
import type { Encoding } from '../kube/codec.js';
import { isTerminating } from '../kube/deletion.js';
import { Document } from '../kube/document/document.js';
import { message, metadata, string } from '../kube/document/fields.js';
import { FINISHED_PHASES } from '../kube/pod.js';
import type { Store } from '../storage/store.js';

const ORDERS = { metadata, spec: message(2, {}), status: message(3, { phase: string(1) }) };

/** Some pods, each by its name and uid, with a checksum of what tells kubelet whether and how to run it. */
export class PodOrders {
  /** Undefined for a pod that was deleted. */
  readonly sums = new Map<string, number | undefined>();
  /** Some pod could not be read. */
  unsure = false;

  /** @param whole These are all the pods that there are, so any other has been deleted. */
  constructor(
    private readonly encoding: Encoding,
    readonly whole: boolean,
  ) {}

  add(item: Buffer, deleted = false): void {
    try {
      const pod = new Document(ORDERS, this.encoding, item);
      const ended = FINISHED_PHASES.includes(pod.get('status').get('phase'));
      const sum = crc32(pod.get('spec').bytes, Number(ended) + 2 * Number(isTerminating(this.encoding, item)));
      const meta = pod.get('metadata');
      this.sums.set(`${meta.get('name')} ${meta.get('uid')}`, deleted ? undefined : sum);
    } catch {
      this.unsure = true;
    }
  }
}

/**
 * How something that kubelet is sent differs from the disk. `change` is a pod that has a new spec, has ended or is
 * being deleted. A pod's labels, annotations and the rest of its status are `nothing`.
 */
export type News = 'nothing' | 'change' | 'new pod';

interface OnDisk {
  readonly sums: Map<string, number>;
  /** Resolves to whether the latest change became durable. Undefined once it has. */
  saving?: Promise<boolean> | undefined;
}

/** What the disk has, durably, of each of kubelet's pod views. */
export class StoredPods {
  readonly #byView = new WeakMap<View, OnDisk>();

  constructor(private readonly store: Store) {}

  /** Resolves to whether all that is news in this view is durable. */
  saved(view: View): Promise<boolean> {
    return this.#byView.get(view)?.saving ?? Promise.resolve(true);
  }

  newsIn(view: View, sent: PodOrders | undefined): News {
    const sums = this.#byView.get(view)?.sums;
    if (!sent || sent.unsure || !sums) return 'new pod';
    let news: News = sent.whole && sent.sums.size !== sums.size ? 'change' : 'nothing';
    for (const [pod, sum] of sent.sums) {
      if (sum !== undefined && !sums.has(pod)) return 'new pod';
      if (sum !== sums.get(pod)) news = 'change';
    }
    return news;
  }

  viewChanged(view: View, event: ViewEvent): void {
    if (event.type === 'dropped') this.#byView.delete(view);
    else if (event.type === 'restored') this.#save(view, ordersIn(view), Promise.resolve(true));
    else if (event.type === 'replaced') this.#save(view, ordersIn(view), this.store.nodeFlushed());
    if (event.type !== 'advanced' || event.changes.length === 0) return;
    const orders = new PodOrders(view.codec.encoding, false);
    for (const change of event.changes) orders.add(change.item, change.event === 'DELETED');
    if (this.#byView.get(view)?.saving || this.newsIn(view, orders) !== 'nothing') {
      this.#save(view, Promise.resolve(orders), this.store.nodeFlushed());
    }
  }

  #save(view: View, reading: Promise<PodOrders>, flushed: Promise<boolean>): void {
    const onDisk: OnDisk = this.#byView.get(view) ?? { sums: new Map() };
    this.#byView.set(view, onDisk);
    const saving = Promise.all([reading, flushed, onDisk.saving]).then(([orders, durable]) => {
      if (!durable) return false;
      if (orders.whole) onDisk.sums.clear();
      for (const [pod, sum] of orders.sums) {
        if (sum === undefined) onDisk.sums.delete(pod);
        else onDisk.sums.set(pod, sum);
      }
      if (onDisk.saving === saving) onDisk.saving = undefined;
      return true;
    });
    onDisk.saving = saving;
  }
}

/** Never rejects. A pod that could not be read only counts as new when it is next sent. */
async function ordersIn(view: View): Promise<PodOrders> {
  const orders = new PodOrders(view.codec.encoding, true);
  try {
    for await (const items of readView(view)) for (const item of items) orders.add(item);
  } catch {
    // The store has reported the failure.
  }
  return orders;
}
