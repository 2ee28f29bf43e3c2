import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import type { CoreEvent } from './event.js';

const MAX_EVENTS = 2000;

/** The Events that were written offline, until they are delivered. */
export class EventLog {
  readonly #rows: Table<{ readonly event: CoreEvent }>;

  constructor(store: Store) {
    this.#rows = new Table(store, { prefix: 'event/', maxRows: MAX_EVENTS, whenFull: 'refuse', outlivesStore: true });
  }

  /** The kept Events of every writer, oldest first. */
  list(): CoreEvent[] {
    return this.#rows.values().map(({ event }) => event);
  }
}
