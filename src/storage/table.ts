import type { Store } from './store.js';

// Callers can cause deletions at will, for example by sending made-up tokens.
const MAX_EARLY_DELETIONS = 4096;

export interface TableOptions {
  /** Each row is stored as JSON under this prefix followed by its key. */
  readonly prefix: string;
  readonly maxRows: number;
  /** Whether a new key in a full table is refused, or evicts the row that was least recently read or set. */
  readonly whenFull: 'refuse' | 'evict';
  /** Whether the rows stay in memory when the store is erased, and are saved to the new one. */
  readonly outlivesStore: boolean;
  /** Encrypts the values on disk. Keys are never encrypted. */
  readonly secret?: boolean;
  /** At load, a row on disk replaces the one in memory. By default the one in memory wins, because it is newer. */
  readonly diskWins?: boolean;
  /** Runs each time that the store opens, once the table has its rows. `found` holds the keys that were read from disk. */
  afterLoad?(found: ReadonlySet<string>): void;
}

type Matcher<T> = (value: T, key: string) => boolean;

/**
 * A bounded map of small records that saves itself. It works while the store is closed: what was set or deleted
 * in that time is applied to the disk when the store opens. Create it before the store is opened.
 */
export class Table<T> {
  #rows = new Map<string, T>();
  /** Once the disk has been read, a row that is on disk and not in memory can only be a deleted one. */
  #complete = false;
  /** Deletions from before the disk was first read, which may concern rows that are only on disk. */
  readonly #earlyDeletions = new Map<string, Matcher<T>>();

  constructor(
    private readonly store: Store,
    private readonly options: TableOptions,
  ) {
    store.attach({ load: () => this.#load(), clear() {}, erased: () => this.#erased() });
  }

  get size(): number {
    return this.#rows.size;
  }

  has(key: string): boolean {
    return this.#rows.has(key);
  }

  get(key: string): T | undefined {
    const value = this.#rows.get(key);
    if (value !== undefined) this.#markUsed(key, value);
    return value;
  }

  keys(): string[] {
    return [...this.#rows.keys()];
  }

  values(): T[] {
    return [...this.#rows.values()];
  }

  entries(): [string, T][] {
    return [...this.#rows];
  }

  /** Returns false if the table is full and refuses the key. Setting the identical value again writes nothing. */
  set(key: string, value: T): boolean {
    if (!this.#rows.has(key) && this.#rows.size >= this.options.maxRows) {
      if (this.options.whenFull === 'refuse') return false;
      this.#remove(this.#rows.keys().next().value as string);
    }
    if (this.#rows.get(key) !== value) this.#save(key, value);
    this.#rows.set(key, value);
    this.#markUsed(key, value);
    return true;
  }

  /** For a value that was changed in place. */
  save(key: string): void {
    const value = this.#rows.get(key);
    if (value !== undefined) this.#save(key, value);
  }

  delete(key: string): void {
    this.#deleteAtLoad(`key ${key}`, (_, other) => other === key);
    if (this.#rows.has(key)) this.#remove(key);
  }

  /**
   * Deletes the rows that match, including those that have not been loaded yet. Returns the ones that were in memory.
   * @param name Identifies the condition, so that a repeated deletion is remembered only once.
   */
  deleteWhere(name: string, matches: Matcher<T>): T[] {
    this.#deleteAtLoad(`where ${name}`, matches);
    const gone: [string, T][] = [];
    this.#rows.forEach((value, key) => void (matches(value, key) && gone.push([key, value])));
    for (const [key] of gone) this.#remove(key);
    return gone.map(([, value]) => value);
  }

  #markUsed(key: string, value: T): void {
    if (this.options.whenFull !== 'evict') return;
    this.#rows.delete(key);
    this.#rows.set(key, value);
  }

  #save(key: string, value: T): void {
    this.store.putJson(this.options.prefix + key, value, this.options.secret);
  }

  #remove(key: string): void {
    this.#rows.delete(key);
    this.store.delete(this.options.prefix + key);
  }

  #deleteAtLoad(name: string, matches: Matcher<T>): void {
    if (this.#complete) return;
    if (this.#earlyDeletions.size < MAX_EARLY_DELETIONS || this.#earlyDeletions.has(name)) {
      this.#earlyDeletions.set(name, matches);
    } else if (!this.options.outlivesStore) {
      // These rows can be learnt again, so it is safer to drop all that are on disk than to miss one deletion.
      this.#markComplete();
    }
  }

  #markComplete(): void {
    this.#complete = true;
    this.#earlyDeletions.clear();
  }

  #erased(): void {
    if (this.options.outlivesStore) return;
    this.#rows.clear();
    this.#markComplete();
  }

  async #load(): Promise<void> {
    const { prefix, maxRows, diskWins, afterLoad } = this.options;
    const onDisk = new Map<string, string>();
    await this.store.scan(prefix, (key, bytes) => onDisk.set(key, bytes.toString()));
    // Nothing below waits, so no set or delete can come between these steps.
    const deletions = [...this.#earlyDeletions.values()];
    const added = new Map<string, T>();
    for (const [key, text] of onDisk) {
      const value = JSON.parse(text) as T;
      const deleted = deletions.some((matches) => matches(value, key));
      if (this.#rows.has(key)) {
        if (diskWins && !deleted) this.#rows.set(key, value);
      } else if (deleted || this.#complete || this.#rows.size + added.size >= maxRows) this.#remove(key);
      else added.set(key, value);
    }
    for (const [key, value] of this.#rows) if (JSON.stringify(value) !== onDisk.get(key)) this.#save(key, value);
    // Rows from the disk were used longest ago, so they are the first to be evicted.
    this.#rows = new Map([...added, ...this.#rows]);
    this.#markComplete();
    afterLoad?.(new Set(onDisk.keys()));
  }
}
