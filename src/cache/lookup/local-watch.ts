import { Bell } from '../../base/bell.js';
import type { WatchEvent } from '../../kube/codec.js';
import type { WatchRequest } from '../../kube/request.js';
import { isNewer, newest } from '../../kube/resource-version.js';
import type { Slice } from '../../kube/scope.js';
import type { Change } from '../store/history.js';
import { Snapshot } from '../store/snapshot.js';
import type { View } from '../store/view.js';

/** A view and the part of it that a request is about. */
export interface Source {
  readonly view: View;
  readonly slice: Slice;
}

export interface WatchBatch {
  readonly events: readonly WatchEvent[];
  /** The version that the client is at once it has these; undefined while the opening objects last. */
  readonly position: string | undefined;
}

/** A change as one watcher sees it: leaving its selectors is a deletion, and entering them an addition. */
function seenThrough({ view, slice }: Source, change: Change): WatchEvent | [] {
  const { codec, itemType: type } = view;
  const { event, item, previous } = change;
  if (!slice.hasKey(change.key)) return [];
  const is = slice.hasItem?.(item) ?? true;
  const was = event === 'MODIFIED' && previous ? (slice.hasItem?.(previous) ?? true) : is;
  if (is) return codec.watchEvent(was ? event : 'ADDED', { type, item });
  if (!was || !previous) return [];
  return codec.watchEvent('DELETED', { type, item: codec.withResourceVersion(previous, change.version) });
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
  view.listeners.add(bell.ring);
  signal.addEventListener('abort', bell.ring);
  try {
    let position = request.start === 'version' ? request.resourceVersion : (view.state?.resourceVersion ?? '');
    if (request.start === 'objects' || request.start === 'streaming-list') {
      const snapshot = new Snapshot(view, source.slice);
      try {
        for await (const items of snapshot.batches()) {
          yield { events: items.map((item) => codec.watchEvent('ADDED', { type, item })), position: undefined };
        }
      } finally {
        snapshot.release();
      }
    }
    yield { events: request.start === 'streaming-list' ? [codec.bookmark(type, position, true)] : [], position };

    for (; !signal.aborted; await bell.wait()) {
      const changes = view.changesAfter(position);
      // A watcher of a view that has gone is simply ended, and resumes wherever it can.
      if (!view.state || view.state.suspended) return;
      if (!changes) {
        yield { events: [codec.errorEvent(410, 'Expired', `too old resource version: ${position}`)], position };
        return;
      }
      const version = view.state.resourceVersion;
      if (!isNewer(version, position)) continue;
      const events = changes.flatMap((change) => seenThrough(source, change));
      if (changes.length === 0 && request.bookmarks) events.push(codec.bookmark(type, version, false));
      position = newest(position, version);
      yield { events, position };
    }
  } finally {
    view.listeners.delete(bell.ring);
    signal.removeEventListener('abort', bell.ring);
  }
}
