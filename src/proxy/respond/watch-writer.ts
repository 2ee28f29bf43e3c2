import type { WatchBatch } from '../../cache/lookup/local-watch.js';
import { readView } from '../../cache/store/snapshot.js';
import type { FilterChain } from '../../filters/filter.js';
import type { Codec, EventType, TypedItem, WatchEvent } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import type { WatchRequest } from '../../kube/request.js';
import { plainVersion } from '../../kube/resource-version.js';
import { objectKey } from '../../kube/scope.js';
import { Refusal } from '../../kube/status.js';
import type { WatchAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { chainFor, MIXED } from '../request-filters.js';
import type { Downstream } from './downstream.js';
import type { PodGate } from './pod-gate.js';

// Past this, a hidden object's changes arrive as deletions of something that the client does not have.
const MAX_HIDDEN_KEYS = 10_000;
const REFILTERED = "what holdfast's filters show has changed; list again";

/** By name alone: kubelet would take the deletion of a pod that has only changed as an order to kill it. */
function onlyIn(some: readonly TypedItem[], others: readonly TypedItem[], codec: Codec): Buffer[] {
  const keys = new Set(others.map(({ item }) => objectKey(codec.meta(item))));
  return some.map(({ item }) => item).filter((item) => !keys.has(objectKey(codec.meta(item))));
}

/** Sends one client whole events, filtered, and keeps its objects true to the filters when their inputs change. */
export class WatchWriter {
  #chain: FilterChain | undefined;
  #corrected: boolean;
  #hidden = new Set<string>();
  #resourceVersion: string | undefined;
  #lastSent = '';
  #turn: Promise<unknown> = Promise.resolve();
  #refilterWaits = false;
  private readonly codec: Codec;

  constructor(
    readonly exchange: Exchange<WatchRequest>,
    private readonly out: Downstream,
    private readonly answer: WatchAnswer,
    private readonly gate: PodGate | undefined,
  ) {
    this.codec = codecs[answer.representation.encoding];
    const { filters, request } = exchange;
    this.#chain = chainFor(filters, answer.representation.form);
    this.#corrected = filters.corrects();
    if (request.start !== 'version') return;
    this.#resourceVersion = this.#lastSent = request.resourceVersion;
    const { hidden } = filters.recall() ?? {};
    if (hidden?.resourceVersion === request.resourceVersion) this.#hidden = new Set(hidden.keys);
  }

  /** Sends the whole response. Meanwhile this writer is a member of `open`. */
  async run(open: Set<WatchWriter>): Promise<void> {
    const { filters, request } = this.exchange;
    const { out } = this;
    const { status, headers, batches } = this.answer;
    out.head(status, headers);
    const shown = request.start === 'version' ? filters.recall() : undefined;
    if (shown && shown.fingerprint !== this.#fingerprint) return this.expire(REFILTERED);
    filters.remember({ fingerprint: this.#fingerprint });
    open.add(this);
    try {
      this.#restUnlessListing();
      for await (const batch of batches) await this.#inTurn(() => this.#send(batch));
      await this.#turn;
      out.end();
    } catch (error) {
      // The caller has too many watches that are busy at once. It resumes this one when there is room.
      if (!(error instanceof Refusal && error.code === 429) || this.#resourceVersion === undefined) throw error;
      out.end();
    } finally {
      open.delete(this);
      if (this.#hidden.size > 0 && filters.recall()?.fingerprint === this.#fingerprint) {
        filters.remember({
          fingerprint: this.#fingerprint,
          hidden: { resourceVersion: this.#lastSent, keys: this.#hidden },
        });
      }
    }
  }

  /** Ends cleanly where the client can resume, since an error would make it list again. */
  end(): void {
    const { out } = this;
    if (this.#resourceVersion === undefined && this.exchange.request.start === 'streaming-list') out.abort();
    else out.end();
    out.release();
  }

  /** Makes the client list again. */
  expire(why: string): void {
    const { out } = this;
    out.write([this.codec.errorEvent(410, 'Expired', why).frame]).catch(() => {});
    out.end();
    out.release();
  }

  inputsChanged(): void {
    if (!this.exchange.filters.concerned || this.#refilterWaits) return;
    this.#refilterWaits = true;
    this.#inTurn(() => this.#refilter()).catch(() => this.expire(REFILTERED));
  }

  get #fingerprint(): string {
    return this.#chain?.fingerprint ?? '';
  }

  /** It is among initial events that have a known end. */
  get #listing(): boolean {
    const { start } = this.exchange.request;
    return this.#resourceVersion === undefined && (start === 'streaming-list' || this.answer.source !== 'upstream');
  }

  #restUnlessListing(): void {
    if (!this.#listing) this.exchange.quota.rest();
  }

  #inTurn(step: () => Promise<void>): Promise<void> {
    const result = this.#turn.then(step);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #send(batch: WatchBatch): Promise<void> {
    if (batch.bytes) await this.exchange.quota.hold(batch.bytes);
    const { events, resourceVersion } = batch;
    if (this.gate) await this.gate.beforeBatch(this.codec, batch);
    const chain = this.#chain;
    const sent = chain ? events.flatMap((event) => this.#filter(chain, event) ?? []) : events;
    const last = chain && sent.at(-1);
    if (last && last.event !== 'ERROR') this.#lastSent = plainVersion(this.codec.meta(last.item).resourceVersion);
    const endsListing = this.#listing && resourceVersion !== undefined;
    const added = endsListing ? chain?.added?.(this.codec.encoding) : undefined;
    const all = added ? [...added.map((one) => this.codec.watchEvent('ADDED', one)), ...sent] : sent;
    this.#resourceVersion = resourceVersion;
    await this.out.write(all.map(({ frame }) => frame));
    this.#restUnlessListing();
    if (this.#refilterWaits && resourceVersion !== undefined) await this.#refilter();
  }

  #filter(chain: FilterChain, given: WatchEvent): WatchEvent | undefined {
    const { event, type, item } = given;
    if (event === 'BOOKMARK' || event === 'ERROR') return given;
    const shown = chain.apply(this.codec.encoding, item);
    const key = !shown || this.#hidden.size > 0 ? objectKey(this.codec.meta(item)) : '';
    const lacked = this.#hidden.delete(key) || event === 'ADDED';
    if (!shown && event !== 'DELETED') this.#hide(key);
    if (!shown) return lacked ? undefined : this.codec.watchEvent('DELETED', { type, item });
    const seen = lacked && event === 'MODIFIED' ? 'ADDED' : event;
    return shown === item && seen === event ? given : this.codec.watchEvent(seen, { type, item: shown });
  }

  #hide(key: string): void {
    if (this.#hidden.size < MAX_HIDDEN_KEYS) this.#hidden.add(key);
  }

  /** Sends the difference as events where it can, because client-go waits longer after each 410, up to a minute. */
  async #refilter(): Promise<void> {
    const { codec, exchange } = this;
    const { objects, representation } = this.answer;
    const resourceVersion = this.#resourceVersion;
    // The initial events of a streaming list all get the same filters. `#send` comes back here after them.
    if (this.#listing) return;
    this.#refilterWaits = false;
    const [before, after] = [this.#chain, chainFor(exchange.filters, representation.form)];
    const correctionsEnded = this.#corrected && !exchange.filters.corrects();
    this.#corrected = exchange.filters.corrects();
    if (before?.fingerprint === after?.fingerprint) return;
    // A view that is behind the client would take its objects back in time.
    if (correctionsEnded || resourceVersion === undefined || !objects?.view.reaches(resourceVersion))
      return this.expire(REFILTERED);

    exchange.filters.remember({ fingerprint: MIXED });
    const type = objects.view.itemType;
    const frameOf = (event: EventType, item: Buffer): Buffer => {
      this.#lastSent = resourceVersion;
      // Clients resume from the version of the last event that they saw.
      const current = codec.withResourceVersion(item, resourceVersion);
      return codec.watchEvent(event, { type, item: exchange.filters.stamp(codec.encoding, current) }).frame;
    };
    const changeOf = (item: Buffer): Buffer[] => {
      const [was, is] = [before, after].map((chain) => (chain ? chain.apply(codec.encoding, item) : item));
      if (was && is ? was.equals(is) : was === is) return [];
      const key = objectKey(codec.meta(item));
      if (is) this.#hidden.delete(key);
      else this.#hide(key);
      return [frameOf(!is ? 'DELETED' : was ? 'MODIFIED' : 'ADDED', is ?? item)];
    };
    // An added object may have the name of one in the view, so it leaves before that comes, and comes after it has left.
    const [wereAdded = [], areAdded = []] = [before, after].map((chain) => chain?.added?.(codec.encoding));
    await this.out.write(onlyIn(wereAdded, areAdded, codec).map((item) => frameOf('DELETED', item)));
    for await (const items of readView(objects.view, objects.slice, exchange.quota.holder)) {
      // The view may be ahead of the client, and so hold pods that kubelet has not seen yet.
      await this.gate?.beforeResending(objects.view, items);
      await this.out.write(items.flatMap(changeOf));
    }
    await this.out.write(onlyIn(areAdded, wereAdded, codec).map((item) => frameOf('ADDED', item)));
    exchange.quota.rest();
    this.#chain = after;
    // With no chain, nothing would keep this set up to date.
    if (!after) this.#hidden.clear();
    exchange.filters.remember({ fingerprint: this.#fingerprint });
  }
}
