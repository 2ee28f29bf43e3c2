import { Bell } from '../../base/bell.js';
import { Budget, type Claim } from '../../base/budget.js';
import { MIB } from '../../base/sizes.js';
import { within } from '../../base/timeout.js';
import type { WatchEvent } from '../../kube/codec.js';
import type { WatchRequest } from '../../kube/request.js';
import { isExplicitVersion, newest } from '../../kube/resource-version.js';
import type { Availability } from '../availability.js';
import { type Change, changesIn } from '../store/history.js';
import type { View, ViewEvent } from '../store/view.js';
import type { ListRecorder } from './list-recorder.js';
import type { ListRecording } from './list-recording.js';

// Changes kept while the view is refilled, so that a busy watch can still join on to the new list.
const MAX_BACKLOG_BYTES = MIB;
const LATE_LIST_MS = 3000;
// All the watches of this process share it. One whose backlog does not fit needs a newer list.
const BACKLOGS = new Budget({ node: 16 * MIB, oneCaller: 2 * MIB, allCallers: 4 * MIB });

type Phase =
  /** The opening objects of a streaming list. */
  | { readonly is: 'listing'; readonly list: ListRecording }
  /**
   * `backlog` holds every change after `from`, up to `to`. A watch that states no version begins at an unknown one,
   * with objects in any order and no word of deletions. A list that is asked for after `awaitsListSinceMs` is at least
   * as new as that beginning, and the watch has every change after the list, in order.
   */
  | {
      readonly is: 'following';
      from: string;
      to: string;
      backlog: Change[];
      bytes: number;
      awaitsListSinceMs?: number;
    };

const following = (resourceVersion: string): Phase & { is: 'following' } => ({
  is: 'following',
  from: resourceVersion,
  to: resourceVersion,
  backlog: [],
  bytes: 0,
});

const awaitingList = (): Phase => ({ ...following(''), awaitsListSinceMs: performance.now() });

/** Applies a client's watch to the view behind it, and says when that view needs a list of the hub's own. */
export class WatchRecorder {
  /** Rings when `gap` may have changed. */
  readonly bell = new Bell();
  #phase: Phase;
  readonly #unfollow: () => void;
  readonly #backlog: Claim;
  /** The list that this watch follows on from, while it is still being recorded. */
  #lateList: Promise<unknown> | undefined;

  /** Make it once the API server has answered. `startedMs` is when the request came, by `performance.now()`. */
  constructor(
    readonly view: View,
    request: Pick<WatchRequest, 'start' | 'resourceVersion'>,
    startedMs: number,
    private readonly lists: ListRecorder,
    private readonly availability: Availability,
  ) {
    this.#unfollow = view.follow(this.#viewChanged);
    this.#backlog = BACKLOGS.claim(view.holder);
    this.#lateList = lists.late
      .settled((key) => key === view.key)
      ?.then(() => {
        this.#lateList = undefined;
        this.#apply();
      });
    view.touch();
    if (request.start === 'streaming-list') {
      const consistentAtMs = request.resourceVersion === '' ? startedMs : undefined;
      this.#phase = { is: 'listing', list: lists.begin(view, { reader: 'client', consistentAtMs }) };
    } else if (request.start === 'version') this.#phase = following(request.resourceVersion);
    else this.#phase = awaitingList();
    // This watch has been allowed, but that does not give back a right to list.
    if (view.state?.forbidden && view.state.forbidden !== 'list') view.amend({ forbidden: undefined });
    this.#apply();
  }

  get recording(): boolean {
    return this.availability.records(this.view.key.identity);
  }

  /** The version that a list must have at least ("" for any) before this watch is recorded, if it needs one. */
  get gap(): string | undefined {
    const phase = this.#phase;
    if (phase.is === 'listing' || this.view.evicted || this.#lateList) return undefined;
    return this.joined ? undefined : phase.from;
  }

  /** Whether the view holds all that came before this watch's next change. */
  get joined(): boolean {
    const phase = this.#phase;
    return phase.is === 'following' && phase.awaitsListSinceMs === undefined && this.view.reaches(phase.from);
  }

  async record(events: readonly WatchEvent[]): Promise<void> {
    const rest = this.#phase.is === 'listing' ? await this.#list(this.#phase.list, events) : events;
    const { changes, resourceVersion } = changesIn(this.view.codec, rest);
    const bytes = changes.reduce((sum, change) => sum + change.item.length, 0);
    // A backlog that overflowed would make the list that is being recorded useless.
    const held = this.#phase.is === 'following' ? this.#phase.bytes : 0;
    if (this.#lateList && held + bytes > MAX_BACKLOG_BYTES) await within(LATE_LIST_MS, this.#lateList);
    const phase = this.#phase;
    if (resourceVersion === undefined || phase.is === 'listing') return;
    const versions = [...changes.map((change) => change.resourceVersion), resourceVersion];
    if (versions.every(isExplicitVersion)) {
      phase.to = versions.reduce(newest, phase.to);
      for (const change of changes) phase.backlog.push(change);
      phase.bytes += bytes;
    } else if (changes.length > 0) {
      // Some aggregated APIs state no versions, so only a list can tell what their changes have led to.
      this.#phase = awaitingList();
    }
    this.#apply();
  }

  /** Also called now and then while the store is refusing writes, so that a quiet watch catches up. */
  retry(): void {
    const phase = this.#phase;
    if (phase.is === 'following' && (phase.from !== phase.to || phase.awaitsListSinceMs !== undefined)) this.#apply();
  }

  close(): void {
    if (this.#phase.is === 'listing') this.#phase.list.abandon();
    // The changes that it has seen still belong after that list.
    if (this.#lateList) {
      void this.#lateList.then(() => this.close());
      return;
    }
    this.#unfollow();
    this.#apply();
    this.#phase = awaitingList();
    this.#backlog.release();
  }

  /** Returns the events that follow the list. */
  async #list(list: ListRecording, events: readonly WatchEvent[]): Promise<readonly WatchEvent[]> {
    const { codec } = this.view;
    const found = events.findIndex(({ event }) => event !== 'ADDED');
    const end = found < 0 ? events.length : found;
    await list.add(events.slice(0, end).map(({ item }) => item));
    const closing = events[end];
    if (!closing) return [];
    if (closing.event === 'BOOKMARK' && codec.endsInitialEvents(closing)) {
      const resourceVersion = codec.meta(closing.item).resourceVersion;
      await list.sort();
      list.finish(codec.makeListMeta({ ...closing.type, kind: `${closing.type.kind}List` }, resourceVersion));
      this.#phase = following(resourceVersion);
    } else {
      // A server that does not know streaming lists sends an ordinary watch.
      list.abandon();
      this.#phase = awaitingList();
    }
    this.#apply();
    return events.slice(end + 1);
  }

  readonly #viewChanged = (event: ViewEvent): void => {
    // Deferred, because the view's other followers must hear of this change before the next one is made.
    if (event.type !== 'advanced') queueMicrotask(() => this.#apply());
  };

  #apply(): void {
    const phase = this.#phase;
    if (phase.is === 'following') {
      const { awaitsListSinceMs: sinceMs } = phase;
      const listed = sinceMs === undefined ? undefined : this.lists.versionSince(this.view, sinceMs);
      if (listed !== undefined)
        Object.assign(phase, { from: newest(phase.from, listed), awaitsListSinceMs: undefined });
      const joins = this.recording && this.joined;
      if (joins) this.view.advance(phase.backlog, phase.to);
      this.#backlog.release();
      const dropped = joins || phase.bytes > MAX_BACKLOG_BYTES || !this.#backlog.grow(phase.bytes);
      if (dropped) Object.assign(phase, following(newest(phase.from, phase.to)));
    }
    if (this.gap !== undefined || !this.recording) this.bell.ring();
  }
}
