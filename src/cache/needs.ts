import type { Entry } from './store/entries.js';
import type { ViewKey } from './store/view-rows.js';

/** What the node needs in order to boot. The cache keeps it, and does not know how it is worked out. */
export interface Needs {
  /** False while the node's pods are not known, when any of the node's objects may be needed. */
  readonly known: boolean;
  includesView(key: ViewKey): boolean;
  includesEntry(entry: Entry): boolean;
}
