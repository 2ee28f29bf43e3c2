import type { OutgoingHttpHeaders } from 'node:http';
import { localWatch, type WatchBatch } from '../../cache/lookup/local-watch.js';
import type { Source } from '../../cache/lookup/lookup.js';
import { readingBytes } from '../../cache/store/layout-reader.js';
import { Snapshot } from '../../cache/store/snapshot.js';
import type { WatchRequest } from '../../kube/request.js';
import type { ListAnswer, ListChunk, WatchAnswer } from '../answer.js';
import type { AnswerSource } from '../exchange.js';
import { LONGEST_TIMER_MS } from './link-return.js';

// As at the API server, for a watch that names no timeout.
const DEFAULT_WATCH_MS = 30 * 60_000;

export interface Origin {
  readonly source: AnswerSource;
  headersFor(contentType: string): OutgoingHttpHeaders;
}

/** Its chunks throw `StoreError` if the disk fails. */
export function listFromView({ view, slice, reader }: Source, { source, headersFor }: Origin): ListAnswer {
  const { codec, key } = view;
  async function* chunks(): AsyncGenerator<ListChunk> {
    const snapshot = new Snapshot(view, slice, reader);
    try {
      const head = await snapshot.head();
      // Not spread, which would cut every block into its items.
      for await (const run of snapshot.runs()) yield Object.assign(run, { head });
      yield { meta: snapshot.meta };
    } finally {
      snapshot.release();
    }
  }
  const headers = headersFor(codec.contentType);
  const workingBytes = (): number => readingBytes(view);
  return {
    kind: 'list',
    source,
    status: 200,
    headers,
    representation: key.representation,
    view,
    workingBytes,
    chunks: chunks(),
  };
}

/** @param until Arranges for the watch to be ended, and returns what undoes that. */
export function watchFromView(
  objects: Source,
  { source, headersFor }: Origin,
  request: WatchRequest,
  signal: AbortSignal,
  until: (end: () => void) => () => void,
): WatchAnswer {
  const { codec, key } = objects.view;
  async function* batches(): AsyncGenerator<WatchBatch> {
    // The watch ends between batches, so never in the middle of its initial events.
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const timeoutMs = request.timeoutMs ?? DEFAULT_WATCH_MS * (1 + Math.random());
    const timeout = setTimeout(end, Math.min(timeoutMs, LONGEST_TIMER_MS));
    const undo = until(end);
    signal.addEventListener('abort', end);
    try {
      if (!signal.aborted) yield* localWatch(objects, request, ending.signal);
    } finally {
      clearTimeout(timeout);
      undo();
    }
  }
  const headers = headersFor(codec.watchContentType);
  return {
    kind: 'watch',
    source,
    status: 200,
    headers,
    representation: key.representation,
    objects,
    workingBytes: () => (request.start === 'version' ? 0 : readingBytes(objects.view)),
    batches: batches(),
  };
}
