/** A set that keeps a key until it has been removed as often as it was added. */
export class Tally {
  readonly #counts = new Map<string, number>();

  get keys(): string[] {
    return [...this.#counts.keys()];
  }

  has(key: string): boolean {
    return this.#counts.has(key);
  }

  count(key: string): number {
    return this.#counts.get(key) ?? 0;
  }

  add(key: string): void {
    this.#counts.set(key, this.count(key) + 1);
  }

  remove(key: string): void {
    if (this.count(key) > 1) this.#counts.set(key, this.count(key) - 1);
    else this.#counts.delete(key);
  }
}
