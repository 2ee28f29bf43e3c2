import { TIMED_OUT, within } from '../base/timeout.js';
import type { View } from '../cache/store/view.js';
import type { Cache } from '../hub/wire-cache.js';
import { acceptHeader, encodingOf, formOf } from '../kube/media.js';
import { collectionUrl } from '../kube/scope.js';
import { inflated } from '../upstream/body.js';
import type { UpstreamReply } from '../upstream/exchange.js';
import type { Principal, Upstream } from '../upstream/upstream.js';

// The API server gives up on a list after a minute.
const NO_PROGRESS_MS = 70_000;
const DISK_TIMEOUT_MS = 10_000;

/** The API server answered, and not with what was asked for. Asking again soon will not help. */
export class Declined extends Error {
  constructor(
    readonly status: number,
    message = `the API server answered ${status}`,
  ) {
    super(message);
  }
}

export interface Sources {
  readonly cache: Cache;
  readonly upstream: Upstream;
}

/** Opens a list or watch of the view's collection, in the view's representation. */
export async function openCollection(
  upstream: Upstream,
  as: Principal,
  view: View,
  parameters: Record<string, string>,
  signal: AbortSignal,
): Promise<UpstreamReply> {
  const { scope, representation } = view.key;
  const longRunning = 'watch' in parameters;
  const headers = { accept: acceptHeader(representation, longRunning ? 'watch' : 'list'), 'accept-encoding': 'gzip' };
  const url = collectionUrl(scope, parameters);
  const reply = await upstream.open(as, { method: 'GET', url, headers, longRunning, signal });
  const { status } = reply;
  if (status === 200 && encodingOf(reply.headers['content-type']) === representation.encoding) return reply;
  reply.body.destroy();
  if (status === 200) throw new Declined(406, `the API server does not offer it as ${representation.encoding}`);
  throw status < 500 && status !== 429 ? new Declined(status) : new Error(`the API server answered ${status}`);
}

/** Fills a view with a list of the hub's own. No client waits on it, so it goes at the disk's pace. */
export async function listInto(
  { cache, upstream }: Sources,
  as: Principal,
  view: View,
  parameters: Record<string, string> = {},
): Promise<void> {
  const draft = cache.draft(view);
  if (!draft) throw new Error('the cache is not recording');
  const stalled = new AbortController();
  const watchdog = setTimeout(() => stalled.abort(), NO_PROGRESS_MS).unref();
  try {
    const decoder = view.codec.listDecoder();
    for await (const chunk of inflated(await openCollection(upstream, as, view, parameters, stalled.signal))) {
      watchdog.refresh();
      draft.add(decoder.push(chunk));
      const stuck = cache.store.crowded && (await within(DISK_TIMEOUT_MS, cache.store.room())) === TIMED_OUT;
      if (stuck || !draft.open) throw new Error('the cache cannot take the list');
    }
    const shell = decoder.end();
    if (shell.continue || formOf(shell.kind) !== view.key.representation.form) {
      throw new Declined(406, `the API server did not send the whole list in the form asked for`);
    }
    if (!cache.recording) throw new Error('the cache is not recording');
    if (!draft.commit(shell)) cache.emit('olderList');
  } finally {
    clearTimeout(watchdog);
    stalled.abort();
    draft.discard();
  }
}
