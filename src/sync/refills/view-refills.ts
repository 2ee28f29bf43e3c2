import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import type { WatchRecorder } from '../../cache/record/watch-recorder.js';
import type { View } from '../../cache/store/view.js';
import { resourceName } from '../../kube/scope.js';
import type { Principal } from '../../upstream/upstream.js';
import { listInto, type Sources } from '../own-list.js';

// For each lane, so that pods cannot keep the node's views cold. After a wipe, kubelet alone asks for hundreds.
const MAX_AT_ONCE = 4;
const BUSY_RETRY_MS = 100;
const DISK_RETRY_MS = 1000;
const FIRST_GAP_MS = 1000;
const LONGEST_GAP_MS = 5 * 60_000;

/** Lists for a client that only watches: a running kubelet never lists again, and its views would stay cold. */
export class Refills {
  readonly #running = { node: new Map<View, Promise<void>>(), caller: new Map<View, Promise<void>>() };

  constructor(
    private readonly sources: Sources,
    private readonly log: Logger,
  ) {}

  /** Keeps the view behind a watch filled, with the watcher's credential, until `signal`. */
  async follow(recorder: WatchRecorder, as: Principal, signal: AbortSignal): Promise<void> {
    const { cache } = this.sources;
    const backoff = new Backoff(FIRST_GAP_MS, LONGEST_GAP_MS);
    const pause = (ms: number): Promise<void> => sleep(ms, undefined, { signal, ref: false }).catch(() => {});
    signal.addEventListener('abort', recorder.bell.ring);
    while (!signal.aborted) {
      recorder.retry();
      if (!cache.recording) await pause(DISK_RETRY_MS);
      else if (recorder.gap === undefined) await recorder.bell.wait();
      else {
        const refill = this.start(recorder.view, as);
        await refill;
        // Also after a success: a view that is lost again and again must not be listed in a tight loop.
        await pause(refill ? backoff.nextMs() : BUSY_RETRY_MS);
      }
    }
  }

  /** Undefined if too many are under way. Never rejects. */
  start(view: View, as: Principal): Promise<void> | undefined {
    const running = this.#running[as.lane];
    if (!running.has(view) && running.size < MAX_AT_ONCE && !view.unwanted) {
      const about = { resource: resourceName(view.key.scope), namespace: view.key.scope.namespace };
      const refill = listInto(this.sources, as, view)
        .then(() => this.log.debug(about, 'refilled a view'))
        .catch((error: Error) => this.log.debug({ ...about, cause: error.message }, 'could not refill a view'))
        .finally(() => running.delete(view));
      running.set(view, refill);
    }
    return running.get(view);
  }
}
