import type { ListRecorder } from '../cache/record/list-recorder.js';
import type { View } from '../cache/store/view.js';
import type { ListPart } from '../upstream/list-watch.js';

/** Fills a view with a list of the hub's own. Throws if the cache cannot take it. */
export async function listInto(
  lists: ListRecorder,
  view: View,
  list: AsyncIterable<ListPart>,
  consistentAtMs?: number,
): Promise<void> {
  const recording = lists.begin(view, { reader: 'hub', consistentAtMs });
  const check = (): void => {
    if (!recording.open) throw new Error('the cache cannot take the list');
  };
  try {
    check();
    for await (const part of list) {
      await ('meta' in part ? recording.sort() : recording.add(part.items));
      check();
      if ('meta' in part) return recording.finish(part.meta);
    }
  } finally {
    recording.abandon();
  }
}
