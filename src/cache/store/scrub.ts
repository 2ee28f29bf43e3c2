import type { Entries, Entry } from './entries.js';
import { readView } from './snapshot.js';
import type { View } from './view.js';
import type { Views } from './views.js';

/** Reads a view from the disk, which checks every checksum. A damaged view is dropped, so that it fills again. */
export async function isSoundView(view: View): Promise<boolean> {
  try {
    for await (const _ of readView(view));
    return true;
  } catch (error) {
    if (view.state) throw error;
    return false;
  }
}

export const isSoundEntry = async (entries: Entries, entry: Entry): Promise<boolean> =>
  (await entries.read(entry)) !== undefined;

/** Reads everything, so that damage is found and refilled before an outage, and deletes rows that nothing uses. */
export async function scrub(views: Views, entries: Entries): Promise<void> {
  for (const view of views.all) await isSoundView(view);
  for (const entry of entries.all) await isSoundEntry(entries, entry);
  await views.sweep();
  await entries.sweep();
}
