import type { OutgoingHttpHeaders } from 'node:http';
import type { FilterChain } from '../../filters/filter.js';
import type { Codec, ListMeta } from '../../kube/codec.js';
import type { Representation } from '../../kube/media.js';
import type { ListRequest } from '../../kube/request.js';
import { objectKey } from '../../kube/scope.js';
import { Refusal } from '../../kube/status.js';
import type { Exchange } from '../exchange.js';
import type { RequestFilters } from '../request-filters.js';

// In memory, so that it needs no writable disk. All the lists that are being spooled share this.
const MAX_SPOOLED_BYTES = 256 * 1024 * 1024;
const WRITE_BYTES = 512 * 1024;
let spooledBytes = 0;

/** The chain to run on objects of this form. Filters need whole objects, and say so when they cannot have them. */
export function chainFor(lens: RequestFilters, form: Representation['form'] | undefined): FilterChain | undefined {
  const chain = lens.chain();
  if (!chain.idle && form !== 'full') chain.skip('representation');
  return chain.idle || form !== 'full' ? undefined : chain;
}

/** Filters a list's items and frames them again. It must be closed. */
export class ListWriter {
  readonly #hidden = new Set<string>();
  #spool: Buffer[] = [];
  #spoolBytes = 0;
  #written = 0;

  constructor(
    private readonly exchange: Exchange<ListRequest>,
    private readonly codec: Codec,
    private readonly chain: FilterChain | undefined,
    private readonly headers: OutgoingHttpHeaders,
  ) {}

  /** With no `head` the items are spooled: a protobuf list states its length before its first item. */
  async add(items: readonly Buffer[], head: Buffer | undefined): Promise<void> {
    const shown = this.chain ? this.#filter(this.chain, items) : items;
    if (head) return this.#write(head, shown);
    const bytes = shown.reduce((sum, item) => sum + item.length, 0);
    for (const item of shown) this.#spool.push(item);
    this.#spoolBytes += bytes;
    spooledBytes += bytes;
    if (spooledBytes <= MAX_SPOOLED_BYTES) return;
    throw new Refusal(503, `holdfast cannot hold more than ${MAX_SPOOLED_BYTES} bytes of filtered lists; use "limit"`);
  }

  async finish(shell: ListMeta): Promise<void> {
    const { out, lens, request } = this.exchange;
    const lengths = this.#spool.map((item) => item.length);
    const { head, tail } = this.codec.frameList(shell, lengths);
    let [from, bytes] = [0, 0];
    for (const [at, length] of lengths.entries()) {
      bytes += length;
      if (bytes < WRITE_BYTES) continue;
      await this.#write(head, this.#spool.slice(from, at + 1));
      [from, bytes] = [at + 1, 0];
    }
    await this.#write(head, this.#spool.slice(from));
    await out.write([tail]);
    rememberList(lens, request, this.chain, { version: shell.resourceVersion, keys: this.#hidden });
    out.end();
  }

  close(): void {
    spooledBytes -= this.#spoolBytes;
    this.#spoolBytes = 0;
    this.#spool = [];
  }

  #filter(chain: FilterChain, items: readonly Buffer[]): Buffer[] {
    return items.flatMap((item) => {
      const shown = chain.apply(this.codec.encoding, item);
      if (!shown) this.#hidden.add(objectKey(this.codec.meta(item)));
      return shown ? [shown] : [];
    });
  }

  #write(head: Buffer, items: readonly Buffer[]): Promise<void> {
    const { out } = this.exchange;
    const parts = out.started ? [] : [head];
    if (!out.started) out.head(200, this.headers);
    for (const item of items) parts.push(this.codec.itemPrefix(this.#written++, item.length), item);
    return out.write(parts);
  }
}

/** No watch may resume from this: the client's objects were made under more than one set of inputs. */
export const MIXED = 'mixed';

/** Notes how a list, or a page of one, was filtered, for the watch that follows it. */
export function rememberList(
  lens: RequestFilters,
  request: ListRequest,
  chain: FilterChain | undefined,
  hidden?: { version: string; keys: ReadonlySet<string> },
): void {
  const fingerprint = chain?.fingerprint ?? '';
  const before = request.continue ? lens.recall() : undefined;
  if (before && before.fingerprint !== fingerprint) lens.remember({ fingerprint: MIXED });
  else if (!hidden || before?.hidden?.version !== hidden.version) lens.remember({ fingerprint, hidden });
  else lens.remember({ fingerprint, hidden: { ...hidden, keys: new Set([...before.hidden.keys, ...hidden.keys]) } });
}
