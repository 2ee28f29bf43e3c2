import type { Source, WatchBatch } from '../../cache/lookup/local-watch.js';
import { readView } from '../../cache/store/snapshot.js';
import type { FilterChain } from '../../filters/filter.js';
import type { Codec, EventType, WatchEvent } from '../../kube/codec.js';
import type { Representation } from '../../kube/media.js';
import type { WatchRequest } from '../../kube/request.js';
import { objectKey } from '../../kube/scope.js';
import type { Exchange } from '../exchange.js';
import { chainFor, MIXED } from './list-writer.js';

// Past this, a hidden object's changes arrive as deletions of something that the client does not have.
const MAX_HIDDEN_KEYS = 10_000;
const REFILTERED = "what holdfast's filters show has changed; list again";

/** The watches that are being sent to clients. Quotas bound their number. */
export type OpenWatches = Set<WatchWriter>;

/** Sends one client whole events, filtered, and keeps its objects true to the filters when their inputs change. */
export class WatchWriter {
  #chain: FilterChain | undefined;
  #corrected: boolean;
  #hidden = new Set<string>();
  #position: string | undefined;
  #lastSent = '';
  #turn: Promise<unknown> = Promise.resolve();
  #refilterWaits = false;

  /** @param source Where the client's objects can be read again, if anywhere. */
  constructor(
    readonly exchange: Exchange<WatchRequest>,
    private readonly codec: Codec,
    private readonly form: Representation['form'],
    private readonly source: Source | undefined,
  ) {
    const { lens, request } = exchange;
    this.#chain = chainFor(lens, form);
    this.#corrected = lens.corrects();
    if (request.start !== 'version') return;
    this.#position = this.#lastSent = request.resourceVersion;
    const { hidden } = lens.recall() ?? {};
    if (hidden?.version === request.resourceVersion) this.#hidden = new Set(hidden.keys);
  }

  /** Sends the batches and ends the response. The headers have gone out already. */
  async run(batches: AsyncIterable<WatchBatch>, open: OpenWatches): Promise<void> {
    const { lens, request, out } = this.exchange;
    const shown = request.start === 'version' ? lens.recall() : undefined;
    if (shown && shown.fingerprint !== this.#fingerprint) return this.expire(REFILTERED);
    lens.remember({ fingerprint: this.#fingerprint });
    open.add(this);
    try {
      for await (const batch of batches) await this.#inTurn(() => this.#send(batch));
      await this.#turn;
      out.end();
    } finally {
      open.delete(this);
      if (this.#hidden.size > 0 && lens.recall()?.fingerprint === this.#fingerprint) {
        lens.remember({ fingerprint: this.#fingerprint, hidden: { version: this.#lastSent, keys: this.#hidden } });
      }
    }
  }

  /** Ends cleanly where the client can resume, since an error would make it list again. */
  end(): void {
    const { out, request } = this.exchange;
    if (this.#position === undefined && request.start === 'streaming-list') out.abort();
    else out.end();
    out.release();
  }

  /** Makes the client list again. */
  expire(why: string): void {
    const { out } = this.exchange;
    out.write([this.codec.errorEvent(410, 'Expired', why).frame]).catch(() => {});
    out.end();
    out.release();
  }

  inputsChanged(): void {
    if (!this.exchange.lens.concerned || this.#refilterWaits) return;
    this.#refilterWaits = true;
    this.#inTurn(() => this.#refilter()).catch(() => this.expire(REFILTERED));
  }

  get #fingerprint(): string {
    return this.#chain?.fingerprint ?? '';
  }

  #inTurn(step: () => Promise<void>): Promise<void> {
    const result = this.#turn.then(step);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #send({ events, position }: WatchBatch): Promise<void> {
    const chain = this.#chain;
    const sent = chain ? events.flatMap((event) => this.#filter(chain, event) ?? []) : events;
    const last = chain && sent.at(-1);
    if (last && last.event !== 'ERROR') this.#lastSent = this.codec.meta(last.item).resourceVersion;
    this.#position = position;
    await this.exchange.out.write(sent.map(({ frame }) => frame));
    if (this.#refilterWaits && position !== undefined) await this.#refilter();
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

  /** Events are sent in preference to a 410, after each of which client-go waits longer, up to a minute. */
  async #refilter(): Promise<void> {
    const { codec, source, exchange } = this;
    const position = this.#position;
    // The opening objects of a streaming list all get the same filters. `#send` comes back here after them.
    if (position === undefined && (exchange.request.start === 'streaming-list' || exchange.source !== 'upstream'))
      return;
    this.#refilterWaits = false;
    const [before, after] = [this.#chain, chainFor(exchange.lens, this.form)];
    const correctionsEnded = this.#corrected && !exchange.lens.corrects();
    this.#corrected = exchange.lens.corrects();
    if (before?.fingerprint === after?.fingerprint) return;
    // A view that is behind the client would take its objects back in time.
    if (correctionsEnded || position === undefined || !source?.view.reaches(position)) return this.expire(REFILTERED);

    exchange.lens.remember({ fingerprint: MIXED });
    const type = source.view.itemType;
    const changeOf = (item: Buffer): Buffer[] => {
      const [was, is] = [before, after].map((chain) => (chain ? chain.apply(codec.encoding, item) : item));
      if (was && is ? was.equals(is) : was === is) return [];
      const key = objectKey(codec.meta(item));
      if (is) this.#hidden.delete(key);
      else this.#hide(key);
      const event: EventType = !is ? 'DELETED' : was ? 'MODIFIED' : 'ADDED';
      this.#lastSent = position;
      // Clients resume from the version of the last event that they saw.
      return [codec.watchEvent(event, { type, item: codec.withResourceVersion(is ?? item, position) }).frame];
    };
    for await (const items of readView(source.view, source.slice)) await exchange.out.write(items.flatMap(changeOf));
    this.#chain = after;
    // With no chain nothing keeps the set true.
    if (!after) this.#hidden.clear();
    exchange.lens.remember({ fingerprint: this.#fingerprint });
  }
}
