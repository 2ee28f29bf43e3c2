import { Bell } from '../../base/bell.js';
import type { Cache } from '../../hub/wire-cache.js';
import type { WatchEvent } from '../../kube/codec.js';
import type { WatchRequest } from '../../kube/request.js';
import { isExplicitVersion, isNewer, newest } from '../../kube/resource-version.js';
import { isPodView } from '../../node/pod-list.js';
import { type Change, changesIn } from '../store/history.js';
import type { View, ViewEvent } from '../store/view.js';
import type { ViewKey } from '../store/view-rows.js';
import { ListRecorder } from './list-recorder.js';

// Changes kept while the view is refilled, so that a busy watch can still join on to the new list.
const MAX_BACKLOG_BYTES = 1024 * 1024;

type Phase =
  /** The opening objects of a streaming list. */
  | { readonly is: 'listing'; readonly list: ListRecorder }
  /** `backlog` holds every change after `from`, up to `position`. */
  | { readonly is: 'following'; from: string; position: string; backlog: Change[]; bytes: number }
  /** Its events have no known order and omit deletions, so they can advance nothing. */
  | { readonly is: 'unordered'; highest: string };

const following = (version: string): Phase => ({
  is: 'following',
  from: version,
  position: version,
  backlog: [],
  bytes: 0,
});

/** Applies a client's watch to the view behind it, and says when that view needs a list of the hub's own. */
export class WatchRecorder {
  readonly view: View;
  /** Rings when `gap` may have changed. */
  readonly bell = new Bell();
  #phase: Phase;

  constructor(
    private readonly cache: Cache,
    key: ViewKey,
    request: WatchRequest,
  ) {
    this.view = cache.views.open(key);
    this.view.listeners.add(this.#viewChanged);
    this.view.touch(cache.tick());
    if (request.start === 'streaming-list') this.#phase = { is: 'listing', list: new ListRecorder(cache, key) };
    else if (request.start === 'version') this.#phase = following(request.resourceVersion);
    else this.#phase = { is: 'unordered', highest: '' };
    if (this.view.state?.suspended && this.view.state.suspended !== 'list') this.view.amend({ suspended: undefined });
    this.#apply();
  }

  /** The version that a list must have at least ("" for any) before this watch is recorded, if it needs one. */
  get gap(): string | undefined {
    const phase = this.#phase;
    if (phase.is === 'listing' || this.view.unwanted) return undefined;
    const needed = phase.is === 'following' ? phase.from : phase.highest;
    return this.view.reaches(needed) ? undefined : needed;
  }

  /** Whether the view holds all that the client has been sent. */
  get current(): boolean {
    return this.#phase.is === 'following' && this.view.reaches(this.#phase.position);
  }

  /** The client must not see the events before this resolves. */
  async record(events: readonly WatchEvent[]): Promise<void> {
    const rest = this.#phase.is === 'listing' ? await this.#list(this.#phase.list, events) : events;
    const { changes, version } = changesIn(this.view.codec, rest);
    const phase = this.#phase;
    if (version === undefined || phase.is === 'listing') return;
    const highest = changes.map((change) => change.version).reduce(newest, '');
    if (phase.is === 'unordered') {
      if (isPodView(this.view.key, this.cache.node)) phase.highest = newest(phase.highest, highest);
    } else if (isExplicitVersion(version) && !isNewer(phase.position, version)) {
      phase.position = version;
      phase.backlog.push(...changes);
      phase.bytes += changes.reduce((sum, change) => sum + change.item.length, 0);
    }
    this.#apply();
    if (changes.length > 0) await this.cache.guard.beforeSending(this.view, highest);
  }

  /** Also called now and then while the store is refusing writes, so that a quiet watch catches up. */
  retry(): void {
    if (this.#phase.is === 'following' && this.#phase.from !== this.#phase.position) this.#apply();
  }

  close(): void {
    if (this.#phase.is === 'listing') this.#phase.list.abandon();
    this.view.listeners.delete(this.#viewChanged);
    this.#apply();
  }

  /** Returns the events that follow the list. */
  async #list(list: ListRecorder, events: readonly WatchEvent[]): Promise<readonly WatchEvent[]> {
    const { codec } = this.view;
    const found = events.findIndex(({ event }) => event !== 'ADDED');
    const end = found < 0 ? events.length : found;
    await list.add(events.slice(0, end).map(({ item }) => item));
    const closing = events[end];
    if (!closing) return [];
    if (closing.event === 'BOOKMARK' && codec.endsInitialEvents(closing)) {
      const version = codec.meta(closing.item).resourceVersion;
      await list.finish(codec.makeListMeta({ ...closing.type, kind: `${closing.type.kind}List` }, version));
      this.#phase = following(version);
    } else {
      // A server that does not know streaming lists sends an ordinary watch.
      list.abandon();
      this.#phase = { is: 'unordered', highest: '' };
    }
    this.#apply();
    return events.slice(end + 1);
  }

  readonly #viewChanged = (event: ViewEvent): void => {
    // Not at once: other listeners must hear of this change before the next.
    if (event.type !== 'advanced') queueMicrotask(() => this.#apply());
  };

  #apply(): void {
    const phase = this.#phase;
    if (phase.is === 'following') {
      const joins = this.cache.recording && this.view.reaches(phase.from);
      if (joins) this.view.advance(phase.backlog, phase.position);
      if (joins || phase.bytes > MAX_BACKLOG_BYTES) Object.assign(phase, following(phase.position));
    }
    if (this.gap !== undefined || !this.cache.recording) this.bell.ring();
  }
}
