/** Growing, jittered gaps: a whole site regains its uplink at once, and its nodes must not return in step. */
export class Backoff {
  #failures = 0;

  constructor(
    private readonly firstMs: number,
    private readonly longestMs: number,
  ) {}

  nextMs(longestMs = this.longestMs): number {
    return Math.min(this.firstMs * 2 ** this.#failures++, longestMs) * (0.7 + 0.3 * Math.random());
  }

  reset(): void {
    this.#failures = 0;
  }
}
