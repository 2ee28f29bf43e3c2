import type { WatchBatch } from '../../cache/lookup/local-watch.js';
import type { View } from '../../cache/store/view.js';
import type { Codec } from '../../kube/codec.js';
import { newest } from '../../kube/resource-version.js';
import type { PodGuard } from '../../node/pod-guard.js';
import { PodOrders } from '../../node/stored-pods.js';
import type { Answer } from '../answer.js';
import type { Exchange } from '../exchange.js';

/** Every byte of kubelet's pod list passes here before it is written, whichever backend it came from. */
export class PodGate {
  #listing = true;
  /** The pods that have passed since kubelet last had something to act on. */
  #orders: PodOrders | undefined;
  #release: Promise<() => void> | undefined;

  private constructor(
    private readonly guard: PodGuard,
    private readonly exchange: Exchange,
    private readonly answer: Answer,
    private readonly view: View | undefined,
  ) {}

  /** Undefined if the answer cannot show kubelet a pod. A Table is for people, and kubelet cannot run its rows. */
  static for(guard: PodGuard, exchange: Exchange, answer: Answer): PodGate | undefined {
    if (!exchange.podList || answer.status !== 200) return undefined;
    const view = answer.kind === 'list' ? answer.view : answer.kind === 'watch' ? answer.objects?.view : undefined;
    return !view && exchange.request.accept.prefersTable ? undefined : new PodGate(guard, exchange, answer, view);
  }

  /** Notes some of a list's items. Of a later page the gate knows too little, so there it takes every pod for new. */
  listed(items: readonly Buffer[]): void {
    const { request } = this.exchange;
    if (!this.view || (request.verb === 'list' && request.continue)) return;
    this.#orders ??= new PodOrders(this.view.codec.encoding, true);
    for (const item of items) this.#orders.add(item);
  }

  /** Resolves when the pods up to this resourceVersion may be sent. */
  before(resourceVersion: string): Promise<void> {
    const sent = this.#orders;
    this.#orders = undefined;
    if (!this.view) return this.beforeUnrecorded();
    return this.guard.beforeSending(this.view, this.answer.source === 'upstream' ? resourceVersion : undefined, sent);
  }

  /** A client acts on a streaming list only at its closing bookmark, and on any other event at once. */
  async beforeBatch(codec: Codec, { events, resourceVersion }: WatchBatch): Promise<void> {
    const { request } = this.exchange;
    const streaming = request.verb === 'watch' && request.start === 'streaming-list';
    this.#orders ??= new PodOrders(codec.encoding, streaming && this.#listing);
    for (const { event, item } of events) {
      if (event !== 'BOOKMARK' && event !== 'ERROR') this.#orders.add(item, event === 'DELETED');
    }
    // A server that does not know streaming lists sends an ordinary watch, with no such bookmark.
    this.#listing &&= resourceVersion === undefined && events.every(({ event }) => event === 'ADDED');
    if (this.#listing && streaming) return;
    const telling = events.filter((one) =>
      one.event === 'BOOKMARK' ? codec.endsInitialEvents(one) : one.event !== 'ERROR',
    );
    if (telling.length > 0)
      await this.before(telling.map(({ item }) => codec.meta(item).resourceVersion).reduce(newest));
  }

  /** For pods that are read from the view and sent again. */
  beforeResending(view: View, items: readonly Buffer[]): Promise<void> {
    const sent = new PodOrders(view.codec.encoding, false);
    for (const item of items) sent.add(item);
    return this.guard.beforeSending(view, undefined, sent);
  }

  /** For pods that are not on their way to the disk. */
  async beforeUnrecorded(): Promise<void> {
    const { request } = this.exchange;
    if ('scope' in request) this.#release ??= this.guard.beforeSendingUnrecorded(request.scope);
    await this.#release;
  }

  async close(): Promise<void> {
    (await this.#release)?.();
  }
}
