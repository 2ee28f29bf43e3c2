import type { Logger } from 'pino';
import type { Availability } from '../cache/availability.js';
import type { Eviction } from '../cache/eviction.js';
import type { Entries } from '../cache/store/entries.js';
import { scrub } from '../cache/store/scrub.js';
import type { Views } from '../cache/store/views.js';
import type { NodePods } from '../node/node-pods.js';
import type { PodCleanup } from '../node/pod-cleanup.js';
import type { PodGuard } from '../node/pod-guard.js';
import type { Store } from '../storage/store.js';

const TICK_MS = 1000;
// Bookmarks and last-use times wait this long for the disk.
const LAZY_SAVE_MS = 10 * 60_000;
const FIRST_SCRUB_MS = 3000;
const SCRUB_MS = 24 * 3_600_000;

export interface UpkeepOptions {
  readonly store: Store;
  readonly views: Views;
  readonly entries: Entries;
  readonly availability: Availability;
  readonly guard: PodGuard;
  readonly pods: NodePods;
  readonly podCleanup: PodCleanup;
  readonly eviction: Eviction;
  readonly log: Logger;
}

/** The cache's periodic work. */
export class Upkeep {
  #timers: NodeJS.Timeout[] = [];

  constructor(private readonly options: UpkeepOptions) {}

  start(): void {
    const { store, views, entries, log } = this.options;
    const scrubIfOpen = (): void => {
      // The store may open late.
      if (!store.loaded) firstScrub.refresh();
      else void scrub(views, entries).catch((error) => log.warn({ cause: error.message }, 'scrub failed'));
    };
    const firstScrub = setTimeout(scrubIfOpen, FIRST_SCRUB_MS);
    this.#timers = [
      setInterval(() => this.#tick(), TICK_MS),
      setInterval(() => this.#save(), LAZY_SAVE_MS),
      firstScrub,
      setInterval(scrubIfOpen, SCRUB_MS),
    ].map((timer) => timer.unref());
  }

  stop(): void {
    for (const timer of this.#timers) clearTimeout(timer);
    this.#save();
  }

  #tick(): void {
    const { views, availability, guard, pods, podCleanup, eviction } = this.options;
    void guard.review();
    views.tidy();
    if (!availability.serving) return;
    pods.review();
    podCleanup.run();
    eviction.run();
    void views.fold();
  }

  #save(): void {
    const { store, views } = this.options;
    for (const view of views.all) if (store.accepts(view.holder)) view.save();
  }
}
