import type { Claim } from '../../base/budget.js';
import type { FilterChain } from '../../filters/filter.js';
import type { Codec, ListMeta } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import type { ListRequest } from '../../kube/request.js';
import { objectKey } from '../../kube/scope.js';
import { Refusal } from '../../kube/status.js';
import type { ListAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { SPOOL_BYTES } from '../quotas.js';
import { chainFor, MIXED, type Shown } from '../request-filters.js';
import type { Downstream } from './downstream.js';
import type { PodGate } from './pod-gate.js';

const WRITE_BYTES = 512 * 1024;

type Write = (parts: readonly Buffer[]) => Promise<void>;

/** Sends a list as it came if no filter touches it, and otherwise item by item. */
export async function writeList(
  exchange: Exchange<ListRequest>,
  out: Downstream,
  answer: ListAnswer,
  gate: PodGate | undefined,
  signal: AbortSignal,
): Promise<void> {
  const chain = chainFor(exchange.filters, answer.representation.form);
  const verbatim = !chain && answer.bytes !== undefined;
  const headers =
    verbatim && answer.bytes === 'gzip' ? { ...answer.headers, 'content-encoding': 'gzip' } : answer.headers;
  const write: Write = (parts) => {
    signal.throwIfAborted();
    // The headers wait for the first bytes, so that another backend can still answer if those never come.
    if (!out.started) out.head(answer.status, headers);
    return out.write(parts);
  };
  const framer = verbatim ? undefined : new ListFramer(codecs[answer.representation.encoding], chain, write, out);
  let hidden: Shown['hidden'];
  try {
    for await (const chunk of answer.chunks) {
      if ('bytes' in chunk) {
        if (verbatim) await write(chunk.bytes);
      } else if ('items' in chunk) await framer?.add(chunk.items, chunk.head);
      else if ('unreadable' in chunk) {
        if (!verbatim) throw chunk.unreadable;
        await gate?.beforeUnrecorded();
      } else {
        // A client acts on a list only when it has seen the end of the last page.
        if (!chunk.meta.continue) await gate?.before(chunk.meta.resourceVersion);
        hidden = await framer?.finish(chunk.meta);
      }
    }
  } finally {
    framer?.close();
  }
  signal.throwIfAborted();
  rememberList(exchange, chain, hidden);
  out.end();
}

/** Filters a list's items and frames them again. It must be closed. */
class ListFramer {
  readonly #hidden = new Set<string>();
  // In memory, so that a list needs no writable disk.
  readonly #spool: Buffer[] = [];
  readonly #spoolBytes: Claim | undefined;
  #written = 0;
  #headSent = false;

  constructor(
    private readonly codec: Codec,
    private readonly chain: FilterChain | undefined,
    private readonly write: Write,
    { quota }: Downstream,
  ) {
    this.#spoolBytes = quota?.claimSpool();
  }

  /** A protobuf list states its length before its first item, so its items are spooled if that is not known yet. */
  async add(items: readonly Buffer[], head: Buffer | undefined): Promise<void> {
    const shown = this.chain ? this.#filter(this.chain, items) : items;
    if (head && (!this.chain || this.codec.encoding === 'json')) return this.#send(head, shown);
    if (!this.#spoolBytes?.grow(shown.reduce((sum, item) => sum + item.length, 0))) {
      const limits = `${SPOOL_BYTES.oneCaller} bytes for one identity, ${SPOOL_BYTES.allCallers} for all but the node`;
      throw new Refusal(503, `holdfast cannot hold more filtered lists for this caller (${limits}); use "limit"`);
    }
    for (const item of shown) this.#spool.push(item);
  }

  /** Returns what the filters hid. */
  async finish(meta: ListMeta): Promise<Shown['hidden']> {
    const lengths = this.#spool.map((item) => item.length);
    const { head, tail } = this.codec.frameList(meta, lengths);
    let [from, bytes] = [0, 0];
    for (const [at, length] of lengths.entries()) {
      bytes += length;
      if (bytes < WRITE_BYTES) continue;
      await this.#send(head, this.#spool.slice(from, at + 1));
      [from, bytes] = [at + 1, 0];
    }
    await this.#send(head, this.#spool.slice(from));
    await this.write([tail]);
    return { resourceVersion: meta.resourceVersion, keys: this.#hidden };
  }

  close(): void {
    this.#spoolBytes?.release();
  }

  #filter(chain: FilterChain, items: readonly Buffer[]): Buffer[] {
    return items.flatMap((item) => {
      const shown = chain.apply(this.codec.encoding, item);
      if (!shown) this.#hidden.add(objectKey(this.codec.meta(item)));
      return shown ? [shown] : [];
    });
  }

  #send(head: Buffer, items: readonly Buffer[]): Promise<void> {
    const parts = this.#headSent ? [] : [head];
    this.#headSent = true;
    for (const item of items) parts.push(this.codec.itemPrefix(this.#written++, item.length), item);
    return this.write(parts);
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
