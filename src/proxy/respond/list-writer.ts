import { sizeOf } from '../../base/sizes.js';
import type { FilterChain } from '../../filters/filter.js';
import type { Codec, ListMeta } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import type { ListRequest } from '../../kube/request.js';
import { objectKey } from '../../kube/scope.js';
import type { ListAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { chainFor, MIXED, type Shown } from '../request-filters.js';
import type { Downstream } from './downstream.js';
import type { PodGate } from './pod-gate.js';
import { Spool } from './spool.js';

type Write = (parts: readonly Buffer[]) => Promise<void>;

/** Sends a list as it came if no filter touches it, and otherwise item by item. */
export async function writeList(
  exchange: Exchange<ListRequest>,
  out: Downstream,
  answer: ListAnswer,
  gate: PodGate | undefined,
  signal: AbortSignal,
): Promise<void> {
  const chain = answer.untouched ? undefined : chainFor(exchange.filters, answer.representation.form);
  const verbatim = !chain && answer.bytes !== undefined;
  const headers =
    verbatim && answer.bytes === 'gzip' ? { ...answer.headers, 'content-encoding': 'gzip' } : answer.headers;
  const write: Write = (parts) => {
    signal.throwIfAborted();
    // The headers wait for the first bytes, so that another backend can still answer if those never come.
    if (!out.started) out.head(answer.status, headers);
    return out.write(parts);
  };
  const { quota } = exchange;
  const codec = codecs[answer.representation.encoding];
  const framer = verbatim ? undefined : new ListFramer(codec, chain, write, new Spool(quota));
  let hidden: Shown['hidden'];
  for await (const chunk of answer.chunks) {
    if ('bytes' in chunk) {
      // Until an item is whole, the decoder holds what has come of it.
      await (verbatim ? write(chunk.bytes) : quota.pass(sizeOf(chunk.bytes)));
    } else if ('items' in chunk) {
      gate?.listed(chunk.items);
      if (chunk.framed && chunk.head && !chain) {
        await framer?.addFramed(chunk.framed, chunk.head);
        continue;
      }
      // A filter or a selector may leave little to write of what was read from the disk.
      if (!answer.bytes) await quota.pass(sizeOf(chunk.items));
      await framer?.add(chunk.items, chunk.head);
    } else if ('unreadable' in chunk) {
      if (!verbatim) throw chunk.unreadable;
      await gate?.beforeUnrecorded();
    } else {
      gate?.listed([]);
      // A client acts on a list only when it has seen the end of the last page.
      if (!chunk.meta.continue) await gate?.before(chunk.meta.resourceVersion);
      hidden = await framer?.finish(chunk.meta);
    }
  }
  signal.throwIfAborted();
  rememberList(exchange, chain, hidden);
  out.end();
}

/** Filters a list's items and frames them again. */
class ListFramer {
  readonly #hidden = new Set<string>();
  readonly #spooledLengths: number[] = [];
  #written = 0;
  #headSent = false;

  constructor(
    private readonly codec: Codec,
    private readonly chain: FilterChain | undefined,
    private readonly write: Write,
    private readonly spool: Spool,
  ) {}

  /** A protobuf list states its length before its first item, so its items are spooled if that is not known yet. */
  add(items: readonly Buffer[], head: Buffer | undefined): Promise<void> {
    return this.#frame(this.chain ? this.#filter(this.chain, items) : items, head);
  }

  async #frame(shown: readonly Buffer[], head: Buffer | undefined): Promise<void> {
    const parts: Buffer[] = [];
    for (const item of shown) parts.push(this.codec.itemPrefix(this.#written++, item.length), item);
    if (head && (!this.chain || this.codec.encoding === 'json')) return this.#send(head, parts);
    for (const item of shown) this.#spooledLengths.push(item.length);
    await this.spool.add(parts);
  }

  /** Only for a list that no filter touches. The first item of a JSON list has no comma before it. */
  addFramed(framed: Buffer, head: Buffer): Promise<void> {
    const first = this.#written++ === 0 && this.codec.encoding === 'json';
    return this.#send(head, [first ? framed.subarray(1) : framed]);
  }

  /** Returns what the filters hid. */
  async finish(meta: ListMeta): Promise<Shown['hidden']> {
    const added = (meta.continue ? undefined : this.chain?.added?.(this.codec.encoding)) ?? [];
    if (added.length > 0)
      await this.#frame(
        added.map(({ item }) => item),
        undefined,
      );
    const { head, tail } = this.codec.frameList(meta, this.#spooledLengths);
    for (const parts of this.spool.take()) await this.#send(head, parts);
    await this.write([tail]);
    return { resourceVersion: meta.resourceVersion, keys: this.#hidden };
  }

  #filter(chain: FilterChain, items: readonly Buffer[]): Buffer[] {
    const all: Buffer[] = [];
    for (const item of items) {
      const shown = chain.apply(this.codec.encoding, item);
      if (shown) all.push(shown);
      else this.#hidden.add(objectKey(this.codec.meta(item)));
    }
    return all;
  }

  #send(head: Buffer, parts: readonly Buffer[]): Promise<void> {
    const all = this.#headSent ? parts : [head, ...parts];
    this.#headSent = true;
    return this.write(all);
  }
}

/** Notes how a list, or a page of one, was filtered, for the watch that follows it. */
function rememberList(
  { filters, request }: Exchange<ListRequest>,
  chain: FilterChain | undefined,
  hidden: Shown['hidden'],
): void {
  const fingerprint = chain?.fingerprint ?? '';
  const before = request.continue ? filters.recall() : undefined;
  if (before && before.fingerprint !== fingerprint) filters.remember({ fingerprint: MIXED });
  else if (!hidden || before?.hidden?.resourceVersion !== hidden.resourceVersion)
    filters.remember({ fingerprint, hidden });
  else filters.remember({ fingerprint, hidden: { ...hidden, keys: new Set([...before.hidden.keys, ...hidden.keys]) } });
}
