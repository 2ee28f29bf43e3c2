import { EventEmitter } from 'node:events';
import type { PodStatus } from '../../kube/pod-status.js';
import type { KubeRequest } from '../../kube/request.js';
import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { EventLog } from '../events/event-log.js';
import type { Outage, OutageReport } from './outage.js';
import { countRestarts, countUnanswered, restartsBetween } from './tallies.js';

const MAX_OUTAGES = 20;
// A link that fails again within this time is still in the same outage.
const STEADY_MS = 5 * 60_000;
// Counts change many times a second, so they are saved this often. A power cut loses the rest.
const SAVE_MS = 60_000;
const BOOT = 'id';

export interface OutageHistoryOptions {
  readonly store: Store;
  readonly upstream: Pick<Upstream, 'online' | 'confirmed' | 'offlineReason' | 'on'>;
  readonly events: EventLog;
  /** Changes with each boot of the machine. */
  readonly bootId: string;
}

/** The latest outages, and what happened in each. Emits `ended` when the link returns. */
export class OutageHistory extends EventEmitter<{ ended: [] }> {
  readonly #outages: Table<Outage>;
  readonly #boot: Table<string>;
  #latest: Outage | undefined;
  #loaded = false;
  /** While the link is down: the moment up to which `measuredMs` has been counted, and the timer that saves it. */
  #down: { countedMs: number; readonly saver: NodeJS.Timeout } | undefined;
  #returnedMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly options: OutageHistoryOptions) {
    super();
    const { store, upstream, events } = options;
    const kept = { whenFull: 'refuse', outlivesStore: true } as const;
    this.#boot = new Table(store, { ...kept, prefix: 'outage-boot/', maxRows: 1 });
    this.#outages = new Table(store, {
      ...kept,
      prefix: 'outage/',
      maxRows: MAX_OUTAGES,
      afterLoad: () => this.#load(),
    });
    upstream.on('offline', () => this.#follow());
    upstream.on('reconnect', () => this.#follow());
    events.on('left', ({ outage: id }, fate) => {
      const outage = this.#outages.get(`${id}`);
      if (!outage) return;
      outage.events[fate] = (outage.events[fate] ?? 0) + 1;
      // A flood of Events would write this row again with each.
      if (fate !== 'overflow' || !this.#down) this.#save(outage);
    });
  }

  /** Newest first. */
  get all(): Outage[] {
    return this.#outages.values().sort((a, b) => b.id - a.id);
  }

  get reports(): OutageReport[] {
    return this.all.map((outage) => this.report(outage));
  }

  /** Of the outage that is going on, or else of the one that would begin now. A write may fail before the link does. */
  get currentId(): number {
    return this.#continued?.id ?? (this.#latest?.id ?? 0) + 1;
  }

  /** The next failure begins an outage of its own, however soon it comes. */
  separate(): void {
    this.#returnedMs = Number.NEGATIVE_INFINITY;
  }

  report(outage: Outage): OutageReport {
    this.#measure();
    const { hubRestarted, announced: _, events, ...rest } = outage;
    const { delivered = 0, ...dropped } = events;
    const byClockMs = hubRestarted ? (outage.endedAtMs ?? Date.now()) - outage.startedAtMs : 0;
    const waiting = this.options.events.waitingFrom(outage.id);
    return { ...rest, durationMs: Math.max(outage.measuredMs, byClockMs), events: { waiting, delivered, dropped } };
  }

  unanswered(request: KubeRequest, ofNode: boolean, reason: string): void {
    if (!this.#down || !this.#latest) return;
    this.#measure();
    countUnanswered(this.#latest, request, ofNode, reason);
  }

  podChanged(namespace: string, name: string, before: PodStatus, after: PodStatus): void {
    const restarts = restartsBetween(before, after);
    if (!this.#down || !this.#latest || restarts === 0) return;
    if (countRestarts(this.#latest, namespace, name, restarts)) this.save();
  }

  /** A write other than an Event has left the outbox. */
  wrote(result: keyof Outage['writes']): void {
    if (!this.#latest) return;
    this.#latest.writes[result]++;
    this.save();
  }

  announced(outage: Outage, cuts: number, message: string): void {
    outage.announced = { cuts, message };
    this.#save(outage);
  }

  /** Writes the counts of the outage that is going on. */
  save(): void {
    if (this.#latest) this.#save(this.#latest);
  }

  /** The outage that is going on, or that a failure now would belong to. */
  get #continued(): Outage | undefined {
    const goesOn = this.#latest?.endedAtMs === undefined || performance.now() - this.#returnedMs < STEADY_MS;
    return goesOn ? this.#latest : undefined;
  }

  #load(): void {
    if (this.#loaded) return;
    this.#loaded = true;
    [this.#latest] = this.all;
    if (this.#continued) this.#continued.hubRestarted = true;
    this.#follow();
  }

  /** Until the store has been read, it is not known whether an outage is going on already. */
  #follow(): void {
    const { upstream, bootId } = this.options;
    if (!this.#loaded || (upstream.online && !upstream.confirmed)) return;
    const rebooted = (this.#boot.get(BOOT) ?? bootId) !== bootId;
    this.#boot.set(BOOT, bootId);
    if (!upstream.online && !this.#down) this.#begin();
    const outage = this.#latest;
    if (!outage || outage.endedAtMs !== undefined) return;
    if (rebooted) outage.reboots++;
    if (upstream.online) this.#end(outage);
    this.#save(outage);
  }

  #begin(): void {
    const outage = this.#continued ?? this.#add();
    if (outage.endedAtMs !== undefined) outage.cuts++;
    outage.endedAtMs = undefined;
    this.#down = { countedMs: performance.now(), saver: setInterval(() => this.save(), SAVE_MS).unref() };
  }

  #end(outage: Outage): void {
    this.#measure();
    clearInterval(this.#down?.saver);
    this.#down = undefined;
    this.#returnedMs = performance.now();
    outage.endedAtMs = Date.now();
    this.emit('ended');
  }

  #add(): Outage {
    const reason = this.options.upstream.offlineReason;
    const outage: Outage = {
      ...{ id: this.currentId, startedAtMs: Date.now(), measuredMs: 0, hubRestarted: false },
      ...{ reason, lastReason: reason, cuts: 1, reboots: 0 },
      restarted: { restarts: 0, pods: [] },
      unanswered: { count: 0, kinds: [] },
      events: {},
      writes: { delivered: 0, dropped: 0 },
    };
    for (const { id } of this.all.slice(MAX_OUTAGES - 1)) this.#outages.delete(`${id}`);
    this.#outages.set(`${outage.id}`, outage);
    this.#latest = outage;
    return outage;
  }

  #measure(): void {
    if (!this.#down || !this.#latest) return;
    const ms = Math.floor(performance.now() - this.#down.countedMs);
    this.#latest.measuredMs += ms;
    this.#down.countedMs += ms;
    const { upstream } = this.options;
    if (!upstream.online) this.#latest.lastReason = upstream.offlineReason;
  }

  #save(outage: Outage): void {
    this.#measure();
    this.#outages.save(`${outage.id}`);
  }
}
