import { Backoff } from '../../base/backoff.js';
import type { Pod } from '../../kube/pod.js';

// kubelet forgets a pod that has left its list at its next housekeeping, which it does every two seconds.
const FIRST_PAUSE_MS = 8000;
// These two are those of kubelet's back-off for a container that crashes.
const LONGEST_PAUSE_MS = 5 * 60_000;
const RECOVERED_AFTER_MS = 10 * 60_000;
// kubelet removes such a pod's dead containers once a minute. One that it found would count as the pod's only run.
const CONTAINER_GC_MS = 70_000;
// A Job's default backoffLimit. A node may not read the Job.
const MAX_JOB_RETRIES = 6;

interface Restart {
  readonly backoff: Backoff;
  count: number;
  /** Set while the pod is hidden. */
  pause?: NodeJS.Timeout | undefined;
  shownAtMs: number;
}

/**
 * Starts pods afresh. kubelet never runs a pod again that it has ended, for as long as it remembers its uid. So the pod
 * is taken out of kubelet's list, and put back after a pause. It keeps its uid, and with that its tokens and endpoints.
 */
export class Restarts {
  // At most one for each pod on the node.
  readonly #byUid = new Map<string, Restart>();

  constructor(private readonly changed: () => void) {}

  get uids(): string[] {
    return [...this.#byUid.keys()];
  }

  isPaused(uid: string): boolean {
    return this.#byUid.get(uid)?.pause !== undefined;
  }

  /** Returns how long the pod is hidden, or undefined if it is so already or has had all its tries. */
  begin({ uid, controller, runsForEver }: Pod): number | undefined {
    const restart = this.#byUid.get(uid) ?? {
      backoff: new Backoff(FIRST_PAUSE_MS, LONGEST_PAUSE_MS),
      count: 0,
      shownAtMs: 0,
    };
    if (restart.pause || (controller?.kind === 'Job' && restart.count >= MAX_JOB_RETRIES)) return undefined;
    if (performance.now() - restart.shownAtMs > RECOVERED_AFTER_MS) restart.backoff.reset();
    const pauseMs = Math.max(restart.backoff.nextMs(), runsForEver ? 0 : CONTAINER_GC_MS);
    restart.count++;
    restart.pause = setTimeout(() => {
      restart.pause = undefined;
      restart.shownAtMs = performance.now();
      this.changed();
    }, pauseMs).unref();
    this.#byUid.set(uid, restart);
    return pauseMs;
  }

  forget(uid: string): void {
    clearTimeout(this.#byUid.get(uid)?.pause);
    this.#byUid.delete(uid);
  }
}
