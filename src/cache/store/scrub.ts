import type { Entries, Entry } from './entries.js';
import { Snapshot, WHOLE } from './snapshot.js';
import type { View } from './view.js';
import type { Views } from './views.js';

// It is in no hurry, so it reads as a caller does.
const SCRUB = 'scrub';

/** Reads a view from the disk, which checks every checksum. A damaged view is dropped, so that it fills again. */
export async function isSoundView(view: View): Promise<boolean> {
  let snapshot: Snapshot | undefined;
  try {
    snapshot = new Snapshot(view, WHOLE, SCRUB);
    for await (const _ of snapshot.runs());
    return true;
  } catch (error) {
    if (view.state) throw error;
    return false;
  } finally {
    snapshot?.release();
  }
}

export const isSoundEntry = async (entries: Entries, entry: Entry): Promise<boolean> =>
  (await entries.read(entry, SCRUB)) !== undefined;

/** Reads everything, so that damage is found and refilled before an outage, and deletes rows that nothing uses. */
export async function scrub(views: Views, entries: Entries): Promise<void> {
  for (const view of views.all) if (view.state) await isSoundView(view);
  for (const entry of entries.all) await isSoundEntry(entries, entry);
  await views.sweep();
  await entries.sweep();
}
