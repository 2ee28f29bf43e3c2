import type { Logged } from './view-rows.js';

/** A view's log as it was at one moment. It holds only what has changed since, as a long log is slow to copy. */
export class FrozenLog {
  /** It has no key that is neither in this log nor in the live one, which bounds it. */
  readonly #overwritten = new Map<string, Logged | undefined>();

  /** @param release Stops `changing` from being called. */
  constructor(
    private readonly live: ReadonlyMap<string, Logged>,
    readonly release: () => void,
  ) {}

  get(key: string): Logged | undefined {
    return (this.#overwritten.has(key) ? this.#overwritten : this.live).get(key);
  }

  keys(): string[] {
    return [...this.live.keys()].concat([...this.#overwritten.keys()].filter((key) => !this.live.has(key)));
  }

  /** Call it before the live log changes. */
  changing(key: string, to: Logged | undefined): void {
    const frozen = this.get(key);
    if (frozen === to) this.#overwritten.delete(key);
    else this.#overwritten.set(key, frozen);
  }
}
