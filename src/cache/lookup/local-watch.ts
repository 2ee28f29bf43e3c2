import { Bell } from '../../base/bell.js';
import type { WatchEvent } from '../../kube/codec.js';
import type { WatchRequest } from '../../kube/request.js';
import { isNewer } from '../../kube/resource-version.js';
import type { Change } from '../store/history.js';
import { Snapshot } from '../store/snapshot.js';
import type { Source } from './lookup.js';

export interface WatchBatch {
  readonly events: readonly WatchEvent[];
  /** Where the client would resume once it has these events. Undefined during a watch's initial events. */
  readonly resourceVersion: string | undefined;
  /** If set, `events` are made only when they are first asked for, and take about this much memory. */
  readonly bytes?: number;
}

// A watcher that is far behind catches up in batches of about this size.
const BATCH_BYTES = 128 * 1024;

/** A change as one watcher sees it: leaving its selectors is a deletion, and entering them an addition. */
function seenThrough({ view, slice }: Source, change: Change): WatchEvent | [] {
  const { codec, itemType: type } = view;
  const { event, item, previous } = change;
  if (!slice.hasKey(change.key)) return [];
  const is = slice.hasItem?.(item) ?? true;
  const was = event === 'MODIFIED' && previous ? (slice.hasItem?.(previous) ?? true) : is;
  if (is) return codec.watchEvent(was ? event : 'ADDED', { type, item });
  if (!was || !previous) return [];
  return codec.watchEvent('DELETED', { type, item: codec.withResourceVersion(previous, change.resourceVersion) });
}

function* batchesOf(source: Source, changes: readonly Change[], latest: string): Generator<WatchBatch> {
  const batchOf = (some: readonly Change[], bytes: number, resourceVersion: string): WatchBatch => {
    let events: WatchEvent[] | undefined;
    return {
      bytes,
      resourceVersion,
      get events() {
        events ??= some.flatMap((change) => seenThrough(source, change));
        return events;
      },
    };
  };
  let [from, bytes] = [0, 0];
  for (const [at, change] of changes.entries()) {
    if (source.slice.hasKey(change.key)) bytes += change.item.length;
    if (bytes < BATCH_BYTES || at === changes.length - 1) continue;
    yield batchOf(changes.slice(from, at + 1), bytes, change.resourceVersion);
    [from, bytes] = [at + 1, 0];
  }
  yield batchOf(changes.slice(from), bytes, latest);
}

/** Serves a watch from a view, until `signal`, or until it can no longer be served and gets a 410. */
export async function* localWatch(
  source: Source,
  request: WatchRequest,
  signal: AbortSignal,
): AsyncGenerator<WatchBatch> {
  const { view } = source;
  const { codec, itemType: type } = view;
  const bell = new Bell();
  const unfollow = view.follow(bell.ring);
  signal.addEventListener('abort', bell.ring);
  try {
    let resourceVersion = request.start === 'version' ? request.resourceVersion : (view.state?.resourceVersion ?? '');
    if (request.start === 'objects' || request.start === 'streaming-list') {
      const snapshot = new Snapshot(view, source.slice, source.reader);
      try {
        for await (const items of snapshot.batches()) {
          yield { events: items.map((item) => codec.watchEvent('ADDED', { type, item })), resourceVersion: undefined };
        }
      } finally {
        snapshot.release();
      }
    }
    yield {
      events: request.start === 'streaming-list' ? [codec.bookmark(type, resourceVersion, true)] : [],
      resourceVersion,
    };

    for (; !signal.aborted; await bell.wait()) {
      const changes = view.changesAfter(resourceVersion);
      // A watcher of a view that has gone is simply ended, and resumes wherever it can.
      if (!view.state || view.state.forbidden) return;
      if (!changes) {
        yield {
          events: [codec.errorEvent(410, 'Expired', `too old resource version: ${resourceVersion}`)],
          resourceVersion,
        };
        return;
      }
      const latest = view.state.resourceVersion;
      if (!isNewer(latest, resourceVersion)) continue;
      if (changes.length === 0 && request.bookmarks) {
        yield { events: [codec.bookmark(type, latest, false)], resourceVersion: latest };
      } else yield* batchesOf(source, changes, latest);
      resourceVersion = latest;
    }
  } finally {
    unfollow();
    signal.removeEventListener('abort', bell.ring);
  }
}
