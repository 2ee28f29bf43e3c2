import { Bell } from '../../base/bell.js';
import { changesIn } from '../../cache/store/history.js';
import type { View } from '../../cache/store/view.js';
import { codecs } from '../../kube/codecs.js';
import { isNewer } from '../../kube/resource-version.js';
import { namedIn } from '../../kube/scope.js';
import { ListWatch } from '../../upstream/list-watch.js';
import { AS_NODE, type Upstream } from '../../upstream/upstream.js';

// The API server sends a bookmark two seconds before a watch's timeout, so this one comes after about a second.
export const SHORT_WATCH_SECONDS = 3;
const CHECK_TIMEOUT_MS = 6000;
const LAGGING_MS = 1000;
// It selects nothing, or at most an object for each namespace.
const UNUSED_NAME = 'holdfast-freshness-check';

/**
 * Proves that a feed's view is as new as a consistent read would be, without listing it. A consistent list of nothing
 * gives etcd's version. The feed's own watch would not say for a minute that it has reached that, because it is quiet
 * while only other resources change. So a short second watch asks for a bookmark, and for the changes before it.
 */
export class Freshness {
  #running: Promise<unknown> = Promise.resolve();
  #next: Promise<boolean> | undefined;

  /** @param lagging Is called when the API server has told of a change that the feed is slow to bring. */
  constructor(
    private readonly view: View,
    private readonly upstream: Upstream,
    private readonly lagging: () => void,
  ) {}

  /** True once the view has every change that was made before this call. Never rejects. */
  confirm(): Promise<boolean> {
    // A check that has begun may have missed a write, so callers share the one after it.
    this.#next ??= this.#running.then(() => {
      this.#next = undefined;
      const over = new AbortController();
      const timer = setTimeout(() => over.abort(), CHECK_TIMEOUT_MS).unref();
      const check = this.#check(over.signal).catch(() => false);
      this.#running = check.then(() => {
        clearTimeout(timer);
        over.abort();
      });
      return check;
    });
    return this.#next;
  }

  async #check(signal: AbortSignal): Promise<boolean> {
    const { view } = this;
    const before = view.state?.resourceVersion;
    const wanted = await this.latestVersion(signal);
    // A server that is behind the view has been restored from a backup.
    if (!before || isNewer(before, wanted)) return false;
    if (view.reaches(wanted)) return true;
    const progress = await this.#watchUntil(before, wanted, signal);
    if (!progress || !(await this.#whenReached(progress.changedAt, signal))) return false;
    view.advance([], progress.resourceVersion);
    return true;
  }

  /** etcd's, by a consistent list of nothing. */
  async latestVersion(signal?: AbortSignal): Promise<string> {
    const { scope, representation } = this.view.key;
    const source = new ListWatch(this.upstream, AS_NODE, { scope: namedIn(scope, UNUSED_NAME), representation });
    let resourceVersion = '';
    for await (const part of source.list(undefined, signal)) if ('meta' in part) ({ resourceVersion } = part.meta);
    return resourceVersion;
  }

  /** Nothing changed after `changedAt`, up to `resourceVersion`. Undefined if the watch ends short of `wanted`. */
  async #watchUntil(from: string, wanted: string, signal: AbortSignal) {
    // The feed brings the objects themselves.
    const representation = { encoding: 'json', form: 'metadata' } as const;
    const source = new ListWatch(this.upstream, AS_NODE, { scope: this.view.key.scope, representation });
    let changedAt = from;
    for await (const events of await source.watch(from, SHORT_WATCH_SECONDS, signal)) {
      const { changes, resourceVersion } = changesIn(codecs.json, events);
      changedAt = changes.at(-1)?.resourceVersion ?? changedAt;
      if (resourceVersion && !isNewer(wanted, resourceVersion)) return { changedAt, resourceVersion };
    }
    return undefined;
  }

  async #whenReached(resourceVersion: string, signal: AbortSignal): Promise<boolean> {
    const bell = new Bell();
    const unfollow = this.view.follow(bell.ring);
    signal.addEventListener('abort', bell.ring);
    const timer = setTimeout(this.lagging, LAGGING_MS).unref();
    while (!this.view.reaches(resourceVersion) && !signal.aborted) await bell.wait();
    clearTimeout(timer);
    unfollow();
    return this.view.reaches(resourceVersion);
  }
}
