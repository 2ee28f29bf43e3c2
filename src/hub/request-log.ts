import { LRUCache } from 'lru-cache';
import type { Logger } from 'pino';
import { resourceName } from '../kube/scope.js';
import { type Outcome, wasUnanswered } from '../proxy/pipeline.js';

// Offline, a client may retry ten times a second, so each kind of refusal is logged once in this time.
const REPEAT_AFTER_MS = 10 * 60_000;
const MAX_KINDS = 256;

/** Logs each request at debug level, and at info level why one got a 503. */
export function requestLog(log: Logger): (outcome: Outcome) => void {
  const logged = new LRUCache<string, true>({ max: MAX_KINDS, ttl: REPEAT_AFTER_MS });
  const debug = log.isLevelEnabled('debug');
  return (ended) => {
    const unanswered = wasUnanswered(ended);
    if (!debug && !unanswered) return;
    const { request, elapsedMs, declines, podList: _, ...outcome } = ended;
    // The URL is left out, because its query may hold a command line or a token.
    const about = 'scope' in request && { resource: resourceName(request.scope), namespace: request.scope.namespace };
    const asked = { verb: request.verb, ...about, client: request.client };
    const declined = Object.fromEntries(declines.map(({ backend, reason }) => [backend, reason]));
    log.debug(
      { ...asked, ...outcome, ...(declines.length > 0 && { declined }), ms: Math.round(elapsedMs) },
      'answered',
    );
    const kind = JSON.stringify([asked, declined]);
    // Once the memory is full, new kinds go unlogged, so that no caller can flood the log by varying its requests.
    if (!unanswered || logged.has(kind)) return;
    if (logged.size >= MAX_KINDS && !logged.purgeStale()) return;
    logged.set(kind, true);
    log.info({ ...asked, caller: outcome.caller, declined }, 'could not answer a request');
  };
}
