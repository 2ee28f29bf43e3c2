import { objectKey } from '../../kube/scope.js';
import { readView } from './snapshot.js';
import type { View, ViewEvent } from './view.js';

/** One value for each object of a view that has one, kept in memory and up to date. */
export class Projection<T> {
  /** A new map after every change. Undefined until the view has been read, and the last known one if it goes. */
  values: ReadonlyMap<string, T> | undefined;
  #scan: Promise<void> | undefined;
  #stale = false;
  #failed = false;
  #closed = false;
  readonly #unfollow: () => void;

  constructor(
    readonly view: View,
    private readonly pick: (item: Buffer) => T | undefined,
    private readonly onChange: () => void,
  ) {
    this.#unfollow = view.follow(this.#follow);
    this.#rescan();
  }

  /** Resolves when `values` has caught up with the disk. A read that has failed is tried again. */
  async settled(): Promise<void> {
    this.retry();
    await this.#scan;
  }

  retry(): void {
    if (this.#failed && !this.#scan) this.#rescan();
  }

  close(): void {
    this.#closed = true;
    this.#unfollow();
  }

  readonly #follow = (event: ViewEvent): void => {
    if (event.type === 'replaced' || event.type === 'restored') this.#rescan();
    if (event.type !== 'advanced') return;
    if (this.#scan || this.#failed || !this.values) {
      this.#rescan();
      return;
    }
    for (const { event: type, key, item } of event.changes) {
      const value = type === 'DELETED' ? undefined : this.#value(item);
      if (value === this.values.get(key)) continue;
      const values: Map<string, T> = new Map(this.values);
      if (value === undefined) values.delete(key);
      else values.set(key, value);
      this.values = values;
      this.onChange();
    }
  };

  #value(item: Buffer): T | undefined {
    try {
      return this.pick(item);
    } catch {
      // One odd object must not stop the view from being recorded.
      return undefined;
    }
  }

  #rescan(): void {
    this.#stale = true;
    this.#scan ??= this.#read().finally(() => {
      this.#scan = undefined;
    });
  }

  async #read(): Promise<void> {
    while (this.#stale && this.view.state && !this.#closed) {
      this.#stale = false;
      const values = new Map<string, T>();
      try {
        for await (const items of readView(this.view)) {
          for (const item of items) {
            const value = this.#value(item);
            if (value !== undefined) values.set(objectKey(this.view.codec.meta(item)), value);
          }
        }
        this.#failed = false;
      } catch {
        // The store has reported the failure. The view's next change, or `retry`, reads it again.
        this.#failed = true;
        continue;
      }
      this.values = values;
      this.onChange();
    }
  }
}
