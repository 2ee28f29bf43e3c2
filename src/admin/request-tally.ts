import { isLongRunning, type KubeRequest } from '../kube/request.js';
import type { AnswerSource } from '../proxy/exchange.js';
import type { Outcome } from '../proxy/pipeline.js';
import type { Reason } from '../proxy/reasons.js';

export const LATENCY_BOUNDS_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10];

export type Result = 'success' | 'client_error' | 'server_error' | 'aborted' | 'cancelled';

function resultOf({ status, aborted }: Outcome): Result {
  if (aborted) return 'aborted';
  if (status === 0) return 'cancelled';
  return status < 400 ? 'success' : status < 500 ? 'client_error' : 'server_error';
}

class SourceTally {
  // The usual series exist from the start, or `increase()` would miss the first of each.
  readonly requests = new Map<KubeRequest['verb'], Partial<Record<Result, number>>>(
    (['get', 'list', 'watch'] as const).map((verb) => [verb, { success: 0, server_error: 0 }]),
  );
  /** Not cumulative. The last is for what is over every bound. */
  readonly buckets = new Float64Array(LATENCY_BOUNDS_SECONDS.length + 1);
  seconds = 0;
  bytes = 0;
}

/** Plain numbers, since every request passes here. Each label comes from a closed set. */
export class RequestTally {
  readonly sources: Record<AnswerSource, SourceTally> = {
    upstream: new SourceTally(),
    shared: new SourceTally(),
    cache: new SourceTally(),
    hub: new SourceTally(),
  };
  // The usual series exists from the start here too.
  readonly declines = new Map<string, { backend: string; reason: Reason; count: number }>([
    ['cache never-seen', { backend: 'cache', reason: 'never-seen', count: 0 }],
  ]);

  note(outcome: Outcome): void {
    const { request } = outcome;
    for (const { backend, reason } of outcome.declines) {
      const key = `${backend} ${reason}`;
      this.declines.set(key, { backend, reason, count: (this.declines.get(key)?.count ?? 0) + 1 });
    }
    const tally = this.sources[outcome.source];
    const results = tally.requests.get(request.verb) ?? {};
    const result = resultOf(outcome);
    results[result] = (results[result] ?? 0) + 1;
    tally.requests.set(request.verb, results);
    tally.bytes += outcome.bytes;
    if (isLongRunning(request)) return;
    const seconds = outcome.elapsedMs / 1000;
    let bucket = 0;
    while (seconds > (LATENCY_BOUNDS_SECONDS[bucket] ?? Number.POSITIVE_INFINITY)) bucket++;
    tally.buckets[bucket] = (tally.buckets[bucket] ?? 0) + 1;
    tally.seconds += seconds;
  }
}
