import type { Fate } from '../events/event-log.js';

export interface RestartedPod {
  readonly namespace: string;
  readonly name: string;
  /** Of all its containers. */
  restarts: number;
}

export interface UnansweredKind {
  /** Whether it came with the node's credential. */
  readonly ofNode: boolean;
  /** The product in its User-Agent. */
  readonly client: string;
  readonly verb: string;
  readonly resource: string;
  readonly reason: string;
  count: number;
}

/** One outage, as it is stored. Times that end in `AtMs` are by the node's clock, which may be wrong. */
export interface Outage {
  readonly id: number;
  readonly startedAtMs: number;
  /** Absent while the link is down. */
  endedAtMs?: number | undefined;
  /** For how long a running hub had no link. The date has no part in it. */
  measuredMs: number;
  /** The hub has been started during it, so some of it was not measured. */
  hubRestarted: boolean;
  /** Why the API servers counted as down at first, and when the hub last looked. */
  readonly reason: string;
  lastReason: string;
  /** More than one if the link came back in between, but did not stay. */
  cuts: number;
  reboots: number;
  /** `restarts` also counts those of pods for which the list had no room. */
  readonly restarted: { restarts: number; readonly pods: RestartedPod[] };
  readonly unanswered: { count: number; readonly kinds: UnansweredKind[] };
  readonly events: Partial<Record<Fate, number>>;
  /** The outbox's writes other than Events. */
  readonly writes: { delivered: number; dropped: number };
  /** What the Event on the Node last said. */
  announced?: { readonly cuts: number; readonly message: string };
}

/** One outage, as `holdfast outages` shows it. */
export interface OutageReport extends Omit<Outage, 'hubRestarted' | 'announced' | 'events'> {
  /** More than `measuredMs` by the time for which the clock says that the hub was not running. */
  readonly durationMs: number;
  readonly events: { readonly waiting: number; readonly delivered: number; readonly dropped: Outage['events'] };
}
