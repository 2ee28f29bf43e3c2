import { LRUCache } from 'lru-cache';
import type { ResourceRequest } from '../../kube/request.js';
import { objectKey, resourceName } from '../../kube/scope.js';
import type { Availability } from '../availability.js';
import { callerOf } from '../owner.js';
import { type Entries, type Subject, subjectKey } from '../store/entries.js';
import type { View, ViewEvent } from '../store/view.js';
import type { Views } from '../store/views.js';

// A caller that asks for many names must not push its own objects out of the cache.
export const MAX_ABSENCES_PER_IDENTITY = 256;
const MAX_RECENTLY_SEEN = 4096;
// kubelet takes a 404 for its CSINode as an order to create one, and exits when that keeps failing. It outlasts a 503.
const NEVER_REPEATED = 'csinodes.storage.k8s.io';

export const absenceVariant = (apiVersion: string): string => `absent ${apiVersion}`;

const forAnyone = (subject: Subject): string => subjectKey({ ...subject, identity: '' });

/**
 * Keeps the 404s that reads were given, to repeat each to the same identity. Any later sign that the object exists
 * withdraws it, whoever saw that sign: the caller is then left with its own copy or a 503, and learns nothing new.
 * A 404 for a list has no name. It means that the server lacks the API, and answers only a list or a watch.
 */
export class Absences {
  readonly #seenAtMs = new LRUCache<string, number>({ max: MAX_RECENTLY_SEEN });
  readonly #changedAtMs = new WeakMap<View, number>();

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly availability: Availability,
  ) {
    views.on('change', (view, event) => this.#viewChanged(view, event));
  }

  /** @param startedMs When the read was sent, by `performance.now()`. */
  add(subject: Subject, request: ResourceRequest, startedMs: number): void {
    if (resourceName(subject) === NEVER_REPEATED) return;
    // The object may have been made while the 404 was on its way. A watch cache may be behind by any length of time.
    if (this.#lastSeenMs(subject) >= (request.resourceVersion === '' ? startedMs : 0)) return;
    const { entries } = this;
    const variant = absenceVariant(request.scope.version);
    const stored = entries.find(subject, variant);
    if (stored) {
      stored.confirmedAtMs = Date.now();
      entries.touch(stored);
    } else if (this.availability.records(subject.identity)) {
      const content = { kind: 'absent', variant, resourceVersion: '', status: 404, contentType: '' } as const;
      entries.put({ ...subject, ...content }, Buffer.alloc(0));
      const own = entries.absences().filter(({ identity }) => callerOf(identity) === callerOf(subject.identity));
      for (const entry of own.sort((a, b) => b.used - a.used).slice(MAX_ABSENCES_PER_IDENTITY)) entries.delete(entry);
    }
  }

  /** The API server has shown that the object exists. */
  seen(subject: Subject): void {
    this.#seenAtMs.set(forAnyone(subject), performance.now());
    for (const entry of this.entries.absences(subject)) {
      if (objectKey(entry) === objectKey(subject)) this.entries.delete(entry);
    }
  }

  #lastSeenMs(subject: Subject): number {
    const holders = this.views.all.filter(
      ({ key, index }) => index.has(objectKey(subject)) && resourceName(key.scope) === resourceName(subject),
    );
    const times = [this.#seenAtMs.get(forAnyone(subject)), ...holders.map((view) => this.#changedAtMs.get(view))];
    return Math.max(...times.map((ms) => ms ?? -1));
  }

  #viewChanged(view: View, event: ViewEvent): void {
    if (event.type !== 'replaced' && (event.type !== 'advanced' || event.changes.length === 0)) return;
    this.#changedAtMs.set(view, performance.now());
    for (const entry of this.entries.absences(view.key.scope)) {
      const key = objectKey(entry);
      const shown = event.type === 'replaced' || event.changes.some((change) => change.key === key);
      const served = !entry.name && entry.variant === absenceVariant(view.key.scope.version);
      if (served || (shown && view.index.has(key))) this.entries.delete(entry);
    }
  }
}
