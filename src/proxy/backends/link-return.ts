import type { Upstream } from '../../upstream/upstream.js';
import type { Exchange } from '../exchange.js';

// A whole site regains its uplink at once, and its clients should not all resume in the same moment.
const RESUME_JITTER_MS = 1000;
// client-go lists again after a watch that was empty and lasted less than a second.
const SHORTEST_WATCH_MS = 1100;
// When the server is up but failed this one request, the client tries it again after this long.
const RETRY_UPSTREAM_MS = 5000;
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** A clean end makes the client resume at the API server, with no list. */
export function whenLinkReturns(upstream: Upstream, end: () => void): () => void {
  const startedMs = performance.now();
  const endIfOnline = (): unknown => upstream.online && end();
  let timer = setTimeout(endIfOnline, RETRY_UPSTREAM_MS + Math.random() * RESUME_JITTER_MS);
  const online = (): void => {
    clearTimeout(timer);
    const earliestMs = Math.max(0, SHORTEST_WATCH_MS - (performance.now() - startedMs));
    timer = setTimeout(endIfOnline, earliestMs + Math.random() * RESUME_JITTER_MS);
  };
  upstream.on('online', online);
  return () => {
    clearTimeout(timer);
    upstream.off('online', online);
  };
}

/** How long a watch with nothing to send stays open: until the link returns, its time is up, or its client leaves. */
export async function whileLinkIsDown(
  upstream: Upstream,
  { request, startedMs }: Pick<Exchange, 'request' | 'startedMs'>,
  signal: AbortSignal,
): Promise<void> {
  if (signal.aborted) return;
  let end = (): void => {};
  const ended = new Promise<void>((resolve) => {
    end = resolve;
  });
  const leftMs = startedMs + (request.timeoutMs ?? LONGEST_TIMER_MS) - performance.now();
  const timeout = setTimeout(end, Math.max(0, Math.min(leftMs, LONGEST_TIMER_MS)));
  const undo = whenLinkReturns(upstream, end);
  signal.addEventListener('abort', end);
  await ended;
  clearTimeout(timeout);
  undo();
}
