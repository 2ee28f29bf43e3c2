import { objectKey } from '../../kube/scope.js';
import { readView } from './snapshot.js';
import type { View, ViewEvent } from './view.js';

/** One value for each object of a view that has one, kept in memory and up to date. */
export class Projection<T> {
  #values: Map<string, T> | undefined;
  #scan: Promise<void> | undefined;
  #stale = false;
  #failed = false;
  #closed = false;
  readonly #unfollow: () => void;

  /** @param onChange Is given the one key that has changed and its item, or neither if any may have. */
  constructor(
    readonly view: View,
    private readonly pick: (item: Buffer) => T | undefined,
    private readonly onChange: (key?: string, item?: Buffer) => void,
  ) {
    this.#unfollow = view.follow(this.#follow);
    this.#rescan();
  }

  /** Undefined until the view has been read, and the last known ones if it goes. The map changes in place. */
  get values(): ReadonlyMap<string, T> | undefined {
    return this.#values;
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
    const values = this.#values;
    if (this.#scan || this.#failed || !values) {
      this.#rescan();
      return;
    }
    for (const { event: type, key, item } of event.changes) {
      const value = type === 'DELETED' ? undefined : this.#value(item);
      if (value === values.get(key)) continue;
      if (value === undefined) values.delete(key);
      else values.set(key, value);
      this.onChange(key, item);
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
      this.#values = values;
      if (!this.#closed) this.onChange();
    }
  }
}
