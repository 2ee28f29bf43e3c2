import { KIB } from '../base/sizes.js';
import type { Availability } from '../cache/availability.js';
import { changesIn } from '../cache/store/history.js';
import type { View } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { isExplicitVersion, isNewer } from '../kube/resource-version.js';
import { parseScope, scopeText } from '../kube/scope.js';
import { ListWatch } from '../upstream/list-watch.js';
import type { Principal, Upstream } from '../upstream/upstream.js';
import type { ClusterCheck } from './cluster-check.js';
import { SHORT_WATCH_SECONDS } from './feeds/freshness.js';

// Catching up takes two requests and a second or two. A smaller list is sooner had from the API server.
const SMALLEST_VIEW_BYTES = 32 * KIB;
// A long list is gzipped to about a tenth, and changes are not. Past that share of the view, a list costs less.
const MOST_CHANGED = 1 / 10;
const WATCH_TIMEOUT_MS = 6000;
const NO_OBJECT_HAS = 'holdfast-selects-nothing';

export interface CatchUpOptions {
  readonly upstream: Upstream;
  readonly views: Views;
  readonly availability: Availability;
  readonly clusterCheck: ClusterCheck;
}

/** The read that a view is caught up for. */
export interface Occasion {
  readonly as: Principal;
  /** As the client gave it. */
  readonly resourceVersion: string;
  readonly signal: AbortSignal;
  /** Called when the server has answered. The wait for a bookmark that follows is no sign of a slow server. */
  heard(): void;
  /** Waits for the caller's turn at the processor, and for its memory. */
  pass(bytes: number): Promise<void> | undefined;
}

/**
 * Brings a view that was stored before the hub started up to date by its changes alone. The caller's own list, made to
 * select nothing, shows that it still has the right, and tells which version the API server would have answered with.
 * A short watch then takes the view to that version. So the view is never older than the server's own answer.
 */
export class CatchUp {
  readonly #fromDisk = new WeakSet<View>();

  constructor(private readonly options: CatchUpOptions) {
    options.views.on('change', (view, { type }) => {
      if (type === 'restored') this.#fromDisk.add(view);
      else if (type === 'replaced' || type === 'dropped') this.#fromDisk.delete(view);
    });
  }

  isWorthIt(view: View): boolean {
    const large = view.bytes >= SMALLEST_VIEW_BYTES && isExplicitVersion(view.state?.resourceVersion ?? '');
    return large && this.#fromDisk.has(view) && this.options.availability.records(view.key.identity);
  }

  /** False if the view must be listed after all. Never rejects. */
  async run(view: View, occasion: Occasion): Promise<boolean> {
    const over = new AbortController();
    const abort = (): void => over.abort();
    let timer: NodeJS.Timeout | undefined;
    occasion.signal.addEventListener('abort', abort);
    try {
      const from = view.state?.resourceVersion ?? '';
      const wanted = await this.#serversVersion(view, occasion, over.signal);
      // Once only. A client that polls would otherwise wait for a bookmark each time.
      this.#fromDisk.delete(view);
      await this.options.clusterCheck.settled();
      // A server that is behind the view lags, or has been restored from a backup.
      if (!isExplicitVersion(wanted) || isNewer(from, wanted)) return false;
      occasion.heard();
      timer = setTimeout(abort, WATCH_TIMEOUT_MS).unref();
      return view.reaches(wanted) || (await this.#watchUntil(view, from, wanted, occasion, over.signal));
    } catch {
      // A 403 or a 410, most often. The client's own request will bring the server's answer.
      return false;
    } finally {
      clearTimeout(timer);
      occasion.signal.removeEventListener('abort', abort);
      abort();
    }
  }

  async #serversVersion({ key }: View, { as, resourceVersion }: Occasion, signal: AbortSignal): Promise<string> {
    const text = scopeText(key.scope);
    const scope = parseScope({ ...text, labels: [text.labels, NO_OBJECT_HAS].filter(Boolean).join(',') });
    if (!scope) return '';
    const source = new ListWatch(this.options.upstream, as, { ...key, scope }, { foreground: true });
    let version = '';
    for await (const part of source.list(resourceVersion, signal))
      if ('meta' in part) version = part.meta.resourceVersion;
    return version;
  }

  async #watchUntil(
    view: View,
    from: string,
    wanted: string,
    occasion: Occasion,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { upstream, availability } = this.options;
    const source = new ListWatch(upstream, occasion.as, view.key, { foreground: true });
    let allowedBytes = Math.max(SMALLEST_VIEW_BYTES, view.bytes * MOST_CHANGED);
    let reached = from;
    for await (const events of await source.watch(from, SHORT_WATCH_SECONDS, signal)) {
      const bytes = events.reduce((sum, { frame }) => sum + frame.length, 0);
      await occasion.pass(bytes);
      if (!view.reaches(reached) || !availability.records(view.key.identity)) return false;
      const { changes, resourceVersion = reached } = changesIn(view.codec, events);
      view.advance(changes, resourceVersion);
      if (view.reaches(wanted)) return true;
      reached = resourceVersion;
      allowedBytes -= bytes;
      if (allowedBytes < 0) return false;
    }
    return false;
  }
}
