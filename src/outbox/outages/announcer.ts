import type { Announcement } from '../events/courier.js';
import type { OutageHistory } from './history.js';
import { summaryEvent } from './summary.js';

// A link that flaps would have its one Event changed at every return. After this many writes, they are spaced out.
const BURST = 4;
const PERIOD_MS = 5 * 60_000;

/** Says when the Event on the Node is due: when the link returns, and again once the outage's Events have gone. */
export class Announcer {
  /** When the whole burst may be written again. */
  #restoredMs = 0;

  constructor(
    private readonly history: OutageHistory,
    private readonly node: { readonly name: string | undefined },
  ) {}

  due(): Announcement | undefined {
    const { history, node } = this;
    for (const outage of history.all.reverse()) {
      if (!node.name || outage.endedAtMs === undefined) continue;
      const report = history.report(outage);
      const event = summaryEvent(node.name, report, outage.endedAtMs);
      const { announced } = outage;
      if (announced?.cuts === report.cuts && (report.events.waiting > 0 || announced.message === event.message))
        continue;
      const done = (): void => {
        this.#restoredMs = Math.max(this.#restoredMs, performance.now()) + PERIOD_MS;
        history.announced(outage, report.cuts, event.message);
      };
      const held = announced !== undefined && this.#restoredMs - performance.now() > (BURST - 1) * PERIOD_MS;
      return { event, held, done };
    }
    return undefined;
  }
}
