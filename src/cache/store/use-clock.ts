/** Orders views and entries by last use. It counts, because a node that has just booted often has the wrong time. */
export class UseClock {
  #now = 0;

  tick(): number {
    return ++this.#now;
  }

  /** Called with each stored value at load, so that later uses sort after the ones from before a restart. */
  resumeAfter(used: number): void {
    this.#now = Math.max(this.#now, used);
  }
}
