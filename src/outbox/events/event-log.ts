import { EventEmitter } from 'node:events';
import { alreadyExists } from '../../kube/status.js';
import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import type { CoreEvent } from './event.js';
import { MAX_EVENT_BYTES, PLACES, Room } from './room.js';
import { type EventRow, eventIn, isNode, rowKey, type Writer, writerKey } from './rows.js';
import type { EventGroup } from './schema.js';
import { WriteAllowance } from './write-allowance.js';
import type { WrittenEvent } from './written-event.js';

export const EVENT_ROWS = 'event/';
// How long the counts of a writer that has used up its allowance wait for the disk.
const LAZY_SAVE_MS = 60_000;

/** How an Event leaves the log. All but the first are drops. */
export const FATES = ['delivered', 'overflow', 'refused', 'writer-gone', 'other-cluster'] as const;
export type Fate = (typeof FATES)[number];

export interface EventName {
  readonly group: EventGroup;
  readonly namespace: string;
  readonly name: string;
}

/** The Events that were written offline, until they are delivered or dropped. */
export class EventLog extends EventEmitter<{ waiting: []; left: [EventRow, Fate] }> {
  /** From the hub's start. */
  readonly fates = Object.fromEntries(FATES.map((fate) => [fate, 0])) as Record<Fate, number>;
  readonly #rows: Table<EventRow>;
  /** The latest token of each writer that has an Event here. */
  readonly #authorizations: Table<string>;
  readonly #allowance = new WriteAllowance();
  readonly #unsaved = new Set<EventRow>();
  #room = new Room();
  #sequence = 0;

  constructor(private readonly store: Store) {
    super();
    // A writer that got 202 does not send its Event again. Room is made just after each new row.
    // Both tables are encrypted, since a message may quote what a probe printed.
    const kept = {
      maxRows: PLACES.node + PLACES.pods + 1,
      whenFull: 'refuse',
      outlivesStore: true,
      secret: true,
    } as const;
    this.#authorizations = new Table(store, { ...kept, prefix: 'event-writer/' });
    this.#rows = new Table(store, {
      ...kept,
      prefix: EVENT_ROWS,
      afterLoad: () => {
        this.#sequence = Math.max(this.#sequence, ...this.#rows.values().map(({ sequence }) => sequence));
        this.#room = new Room();
        for (const row of this.#rows.values()) this.#room.take(row);
        this.emit('waiting');
      },
    });
  }

  get size(): number {
    return this.#rows.size;
  }

  /** Oldest first. */
  get rows(): EventRow[] {
    return this.#rows.values().sort((a, b) => a.sequence - b.sequence);
  }

  /** The kept Events of every writer, oldest first. */
  list(): CoreEvent[] {
    return this.rows.map((row) => eventIn(row).asCoreEvent());
  }

  waitingFrom(outage: number): number {
    return this.#rows.values().filter((row) => row.outage === outage).length;
  }

  /** The writer's own Event of that name, or the one that it was merged into. */
  find(writer: Writer, { group, namespace, name }: EventName): EventRow | undefined {
    const isNamed = (row: EventRow): boolean => row.name === name || row.merged?.name === name;
    return this.#of(writer).find((row) => row.group === group && row.namespace === namespace && isNamed(row));
  }

  /**
   * Resolves to the Event as it will be delivered, once that is on disk, or to undefined if it is not taken.
   * Throws a 409 if the writer has an Event of that name.
   */
  async create(
    writer: Writer,
    authorization: string | undefined,
    event: WrittenEvent,
    outage: number,
  ): Promise<WrittenEvent | undefined> {
    const { group, encoding, namespace, name, likeness, item } = event;
    if (this.store.problem || item.length > MAX_EVENT_BYTES) return undefined;
    if (this.find(writer, event)) throw alreadyExists({ group, resource: 'events' }, name);
    // A recorder forgets its Events when it restarts, and tools/events also after six quiet minutes.
    const twin = this.#of(writer).find((row) => row.likeness === likeness);
    if (twin) {
      const earlier = eventIn(twin);
      const merged = earlier.repeatedBy(event, earlier.count + event.count);
      twin.merged = { name, countBefore: earlier.count };
      return this.#update(twin, merged);
    }
    if (!this.#allowance.take(writer.identity, 'new') && !isNode(writer)) return undefined;
    const { identity, podUid } = writer;
    const [text, sequence] = [item.toString('base64'), ++this.#sequence];
    // Rows that are made with a spread are many times slower to search.
    const row = { identity, podUid, group, encoding, namespace, name, likeness, outage, item: text, sequence };
    this.#rows.set(rowKey(row), row);
    this.#room.take(row);
    if (authorization) this.#authorizations.set(writerKey(writer), authorization);
    this.#makeRoom();
    this.emit('waiting');
    return (await this.store.nodeFlushed()) ? event : undefined;
  }

  /** The same for a later state of an Event that `find` gave for `name`. */
  async repeat(row: EventRow, name: string, later: WrittenEvent): Promise<WrittenEvent | undefined> {
    if (this.store.problem || later.item.length > MAX_EVENT_BYTES) return undefined;
    const before = name === row.name ? 0 : (row.merged?.countBefore ?? 0);
    const count = Math.max(eventIn(row).count, before + later.count);
    return this.#update(row, count === later.count ? later : later.repeatedBy(later, count));
  }

  authorizationOf(writer: Writer): string | undefined {
    return this.#authorizations.get(writerKey(writer));
  }

  /** Gives a writer's Events its newer token, since the one that they came with may have expired. */
  offer(writer: Writer, authorization: string): void {
    if (this.authorizationOf(writer)) this.#authorizations.set(writerKey(writer), authorization);
  }

  remove(row: EventRow, fate: Fate): void {
    if (this.#rows.get(rowKey(row)) !== row) return;
    this.#rows.delete(rowKey(row));
    this.#room.free(row);
    this.#unsaved.delete(row);
    if (!isNode(row) && this.#of(row).length === 0) this.#authorizations.delete(writerKey(row));
    this.fates[fate]++;
    this.emit('left', row, fate);
  }

  /** Drops the Events of one writer, or all if none is given. */
  abandon(fate: Fate, writer?: Writer): void {
    for (const row of writer ? this.#of(writer) : this.rows) this.remove(row, fate);
    if (writer) return;
    // While the store is closed, more of them may be on disk.
    for (const table of [this.#rows, this.#authorizations]) table.deleteWhere('all', () => true);
  }

  /** Writes the counts that were left for later. */
  save(): void {
    for (const row of this.#unsaved) this.#rows.save(rowKey(row));
    this.#unsaved.clear();
  }

  #of({ identity, podUid }: Writer): EventRow[] {
    return this.#rows.values().filter((row) => row.identity === identity && row.podUid === podUid);
  }

  async #update(row: EventRow, event: WrittenEvent): Promise<WrittenEvent | undefined> {
    this.#room.free(row);
    row.item = event.item.toString('base64');
    this.#room.take(row);
    row.sequence = ++this.#sequence;
    this.#makeRoom();
    if (this.#allowance.take(row.identity, 'repeat')) {
      this.#rows.save(rowKey(row));
      return (await this.store.nodeFlushed()) ? event : undefined;
    }
    if (this.#unsaved.size === 0) setTimeout(() => this.save(), LAZY_SAVE_MS).unref();
    this.#unsaved.add(row);
    return event;
  }

  #makeRoom(): void {
    for (let identity = this.#room.overdrawn; identity !== undefined; identity = this.#room.overdrawn) {
      const own = this.#rows.values().filter((row) => row.identity === identity);
      const oldest = own.reduce((a, b) => (a.sequence < b.sequence ? a : b));
      this.remove(oldest, 'overflow');
    }
  }
}
