import type { OutgoingHttpHeaders } from 'node:http';
import { localWatch, type Source } from '../../cache/lookup/local-watch.js';
import { Snapshot } from '../../cache/store/snapshot.js';
import type { ListRequest, WatchRequest } from '../../kube/request.js';
import type { Exchange, Parts } from '../exchange.js';
import { chainFor, ListWriter } from '../respond/list-writer.js';
import { WatchWriter } from '../respond/watch-writer.js';

// As at the API server, for a watch that names no timeout.
const DEFAULT_WATCH_MS = 30 * 60_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Throws `StoreError` if the disk fails, before the headers if that is at the start. */
export async function listFromView(
  exchange: Exchange<ListRequest>,
  { view, slice }: Source,
  headers: OutgoingHttpHeaders,
): Promise<void> {
  const { codec } = view;
  const chain = chainFor(exchange.lens, view.key.representation.form);
  const snapshot = new Snapshot(view, slice);
  const writer = new ListWriter(exchange, codec, chain, headers);
  try {
    const { shell } = snapshot;
    const lengths = codec.encoding === 'json' ? [] : chain ? undefined : snapshot.lengths;
    const head = lengths && codec.frameList(shell, lengths).head;
    for await (const items of snapshot.batches()) await writer.add(items, head);
    await writer.finish(shell);
  } finally {
    writer.close();
    snapshot.release();
  }
}

/** @param until Arranges for the watch to end, and returns what undoes that. */
export async function watchFromView(
  { watches }: Parts,
  exchange: Exchange<WatchRequest>,
  source: Source,
  headers: OutgoingHttpHeaders,
  until: (end: () => void) => () => void,
): Promise<void> {
  const { request, out } = exchange;
  const { codec, key } = source.view;
  const writer = new WatchWriter(exchange, codec, key.representation.form, source);
  // The watch ends between batches, so never in the middle of its opening objects.
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const timeoutMs = request.timeoutMs ?? DEFAULT_WATCH_MS * (1 + Math.random());
  const timeout = setTimeout(end, Math.min(timeoutMs, LONGEST_TIMER_MS));
  const undo = until(end);
  out.signal.addEventListener('abort', end);
  try {
    out.head(200, headers);
    if (!out.over) await writer.run(localWatch(source, request, ending.signal), watches);
  } finally {
    clearTimeout(timeout);
    undo();
  }
}
