import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import { codecs } from '../../kube/codecs.js';
import { collectionUrl, wholeResource } from '../../kube/scope.js';
import { AS_NODE, type Principal, type Upstream } from '../../upstream/upstream.js';
import { sendWrite } from '../deliver.js';
import { MERGE_PATCH } from '../write.js';
import type { CoreEvent } from './event.js';
import type { EventLog, Fate } from './event-log.js';
import { KubeletFirst } from './kubelet-first.js';
import { type EventRow, eventIn, isNode, type Writer } from './rows.js';
import { WrittenEvent } from './written-event.js';

const LONGEST_RETRY_MS = 5 * 60_000;
// The API server closes the connection on which it gets a bad token, and other pods share that.
const RETRY_TOKEN_MS = 60_000;

/** An Event of the hub's own. A later one of the same name replaces it. */
export interface Announcement {
  readonly event: CoreEvent;
  /** It may not be sent yet. */
  readonly held: boolean;
  /** The API server has taken it, or never will. */
  done(): void;
}

export interface EventCourierOptions {
  readonly events: EventLog;
  readonly upstream: Upstream;
  readonly log: Logger;
  /** The mean time between two requests. */
  readonly intervalMs: number;
  announcement(): Announcement | undefined;
  /** Resolves to whether the API server is that of the cluster for which the Events were written. */
  sameCluster(): Promise<boolean>;
  /** Whether a writer whose token is refused may yet be given another. */
  mayRenew(writer: Writer): boolean;
}

export interface EventsReport {
  readonly pending: number;
  /** From the hub's start. */
  readonly fates: Readonly<Record<Fate, number>>;
  /** Why the last attempt left something pending. */
  readonly problem: string | undefined;
}

/** Delivers the kept Events one at a time. It has no timer while there are none, or the link is down. */
export class EventCourier {
  readonly kubeletFirst: KubeletFirst;
  readonly #backoff: Backoff;
  /** What has failed goes after the rest, so that one Event on which the server chokes holds up no other. */
  #failed = new WeakSet<EventRow>();
  #announcementFailed = false;
  /** When each token got 401. An entry is removed when its time is up. */
  readonly #refusedMs = new Map<string, number>();
  #requests = 0;
  #problem: string | undefined;
  #running = false;

  constructor(private readonly options: EventCourierOptions) {
    const { events, upstream, intervalMs } = options;
    // By default this is kubelet's own period for pod statuses.
    this.kubeletFirst = new KubeletFirst(2 * intervalMs);
    this.#backoff = new Backoff(2 * intervalMs, Math.max(2 * intervalMs, LONGEST_RETRY_MS));
    upstream.on('online', () => this.kubeletFirst.startOver());
    upstream.on('reconnect', () => this.wake());
    events.on('waiting', () => this.wake());
  }

  report(): EventsReport {
    const { size: pending, fates } = this.options.events;
    return { pending, fates, problem: pending > 0 ? this.#problem : undefined };
  }

  wake(): void {
    if (!this.#running) this.#next(this.#gapMs(1));
  }

  /** The jitter keeps nodes that came back together from sending together. */
  #gapMs(requests: number): number {
    return this.options.intervalMs * Math.max(1, requests) * (0.5 + Math.random());
  }

  #next(afterMs: number): void {
    const { events, upstream, announcement } = this.options;
    this.#running = upstream.online && (events.size > 0 || announcement() !== undefined);
    if (!this.#running) return;
    setTimeout(async () => {
      this.#requests = 0;
      try {
        await this.#deliverOne();
        this.#next(this.#gapMs(this.#requests));
      } catch (error) {
        this.#problem = (error as Error).message;
        this.#next(this.#backoff.nextMs());
      }
    }, afterMs).unref();
  }

  /** Rejects if the API server cannot take it now. */
  async #deliverOne(): Promise<void> {
    const { upstream, sameCluster, announcement } = this.options;
    if (!upstream.online || !this.kubeletFirst.done || !(await sameCluster())) return;
    const rows = this.#sendable();
    const own = announcement();
    const untried = rows.find((row) => !this.#failed.has(row));
    if (own && !own.held && !this.#announcementFailed) return this.#announce(own);
    if (untried) return this.#deliver(untried);
    this.#failed = new WeakSet();
    this.#announcementFailed = false;
  }

  /** The node's first, and then the oldest first. */
  #sendable(): EventRow[] {
    const { events } = this.options;
    for (const [token, atMs] of this.#refusedMs) {
      if (performance.now() - atMs >= RETRY_TOKEN_MS) this.#refusedMs.delete(token);
    }
    return events.rows
      .filter((row) => isNode(row) || !this.#refusedMs.has(events.authorizationOf(row) ?? ''))
      .sort((a, b) => Number(isNode(b)) - Number(isNode(a)));
  }

  async #announce({ event, done }: Announcement): Promise<void> {
    this.#announcementFailed = true;
    const status = await this.#write(AS_NODE, new WrittenEvent('', 'json', Buffer.from(JSON.stringify(event))), true);
    this.#announcementFailed = false;
    if (status === 401) return this.#nodeRefused();
    if (status >= 300) this.options.log.warn({ status }, 'the API server refused the summary of an outage');
    done();
  }

  async #deliver(row: EventRow): Promise<void> {
    const { events, log, mayRenew } = this.options;
    const authorization = events.authorizationOf(row);
    // Its token was lost to damage. Without one, the request would be anonymous.
    if (!isNode(row) && !authorization) return events.abandon('writer-gone', row);
    const [event, { sequence }] = [eventIn(row), row];
    this.#failed.add(row);
    const status = await this.#write(
      authorization ? { lane: 'caller', authorization } : AS_NODE,
      event,
      event.count > 1,
    );
    this.#failed.delete(row);
    const about = { identity: row.identity || 'node', namespace: row.namespace, status };
    if (status < 300) {
      // Otherwise it has happened again meanwhile.
      if (row.sequence === sequence) events.remove(row, 'delivered');
    } else if (status !== 401) {
      log.warn(about, 'the API server refused an Event that was written offline, and it is dropped');
      events.remove(row, 'refused');
    } else if (!authorization) this.#nodeRefused();
    else if (mayRenew(row) || events.authorizationOf(row) !== authorization) {
      this.#refusedMs.set(authorization, performance.now());
      this.#problem = "a writer's token has expired; its Events wait for the pod's next one";
    } else {
      log.warn(about, "a writer's token no longer works and will not be renewed, so its Events are dropped");
      events.abandon('writer-gone', row);
    }
  }

  #nodeRefused(): void {
    this.#problem = "the API server refuses the node's credential; they wait for a new one";
    this.kubeletFirst.startOver();
  }

  /**
   * Resolves to the API server's last word, and rejects if it should be asked again later.
   * @param updates Whether a copy that the server has already may be out of date.
   */
  async #write(as: Principal, event: WrittenEvent, updates: boolean): Promise<number> {
    const { group, namespace, name, encoding } = event;
    const url = collectionUrl({ ...wholeResource({ group, version: 'v1', resource: 'events' }), namespace });
    const send = async (method: string, path: string, contentType: string, body: Buffer): Promise<number> => {
      this.#requests++;
      const { status } = await sendWrite(this.options.upstream, as, { method, url: path, contentType, body });
      // A patch gets 404 if the Event has just expired.
      const passes = status === 429 || status >= 500 || (method === 'PATCH' && status === 404);
      if (passes) throw new Error(`the API server answered ${status}`);
      this.#backoff.reset();
      this.#problem = undefined;
      return status;
    };
    const status = await send('POST', url, codecs[encoding].contentType, event.body);
    if (status !== 409) return status;
    return updates ? send('PATCH', `${url}/${encodeURIComponent(name)}`, MERGE_PATCH, event.repeatPatch) : 200;
  }
}
