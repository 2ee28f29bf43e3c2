import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import { Budget } from '../../base/budget.js';
import type { Availability } from '../../cache/availability.js';
import type { ListRecorder } from '../../cache/record/list-recorder.js';
import { WatchRecorder } from '../../cache/record/watch-recorder.js';
import type { View } from '../../cache/store/view.js';
import { resourceName } from '../../kube/scope.js';
import { ListWatch } from '../../upstream/list-watch.js';
import type { Principal, Upstream } from '../../upstream/upstream.js';
import { listInto } from '../own-list.js';

// After a purge, kubelet alone asks for hundreds of refills.
const AT_ONCE = { node: 4, oneCaller: 4, allCallers: 4 };
const BUSY_RETRY_MS = 100;
const DISK_RETRY_MS = 1000;
const FIRST_GAP_MS = 1000;
const LONGEST_GAP_MS = 5 * 60_000;
// Longer than the API server keeps a watch open that states no timeout.
const WATCH_SECONDS = 2 * 3600;

/** Lists for a client that only watches: a running kubelet never lists again, and its views would stay cold. */
export class ViewRefills {
  readonly #running = new Map<View, Promise<void>>();
  readonly #slots = new Budget(AT_ONCE);

  constructor(
    private readonly upstream: Upstream,
    private readonly lists: ListRecorder,
    private readonly availability: Availability,
    private readonly log: Logger,
  ) {}

  /** Keeps the view behind a watch filled, with the watcher's credential, until `signal`. */
  async follow(recorder: WatchRecorder, as: Principal, signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(FIRST_GAP_MS, LONGEST_GAP_MS);
    const pause = (ms: number): Promise<void> => sleep(ms, undefined, { signal, ref: false }).catch(() => {});
    signal.addEventListener('abort', recorder.bell.ring);
    while (!signal.aborted) {
      recorder.retry();
      if (!recorder.recording) await pause(DISK_RETRY_MS);
      else if (recorder.gap === undefined) await recorder.bell.wait();
      else {
        const refill = this.start(recorder.view, as);
        await refill;
        // Also after a success: a view that is lost again and again must not be listed in a tight loop.
        await pause(refill ? backoff.nextMs() : BUSY_RETRY_MS);
      }
    }
  }

  /**
   * Watches a view's objects for a client whose own watch cannot be recorded, until `signal`. Never rejects.
   * @param resourceVersion Empty to begin with the objects as they are now.
   */
  async watch(view: View, resourceVersion: string, as: Principal, signal: AbortSignal): Promise<void> {
    const release = view.retain();
    let recorder: WatchRecorder | undefined;
    let refilling: Promise<void> | undefined;
    try {
      const batches = await new ListWatch(this.upstream, as, view.key).watch(resourceVersion, WATCH_SECONDS, signal);
      const start = resourceVersion ? 'version' : 'objects';
      recorder = new WatchRecorder(view, { start, resourceVersion }, performance.now(), this.lists, this.availability);
      refilling = this.follow(recorder, as, signal);
      for await (const events of batches) await recorder.record(events);
    } catch (error) {
      const about = { resource: resourceName(view.key.scope), cause: (error as Error).message };
      if (!signal.aborted) this.log.debug(about, 'could not follow the objects of a Table');
    }
    await refilling;
    recorder?.close();
    release();
  }

  /** Undefined if too many are under way. Never rejects. */
  start(view: View, as: Principal): Promise<void> | undefined {
    if (this.#running.has(view) || view.evicted) return this.#running.get(view);
    const freeSlot = this.#slots.tryTake(view.holder);
    if (!freeSlot) return undefined;
    const about = { resource: resourceName(view.key.scope), namespace: view.key.scope.namespace };
    const refill = listInto(this.lists, view, new ListWatch(this.upstream, as, view.key).list(), performance.now())
      .then(() => this.log.debug(about, 'refilled a view'))
      .catch((error: Error) => this.log.debug({ ...about, cause: error.message }, 'could not refill a view'))
      .finally(() => {
        freeSlot();
        this.#running.delete(view);
      });
    this.#running.set(view, refill);
    return refill;
  }
}
