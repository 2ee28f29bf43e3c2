import { LRUCache } from 'lru-cache';
import { isNewer, newest } from '../../kube/resource-version.js';
import { objectKey, sameResource, splitKey } from '../../kube/scope.js';
import { type Entries, type Subject, subjectKey } from '../store/entries.js';
import { eachInSlices } from '../store/long-work.js';
import type { Removed, View, ViewEvent } from '../store/view.js';
import type { Views } from '../store/views.js';

const MAX_RECENT = 4096;
const REMOVED_AT_ONCE = 256;
const VARIANT = 'gone';

/** A successful read of one object. Times are by `performance.now()`. */
export interface Sighting {
  readonly resourceVersion: string;
  readonly startedMs: number;
  /** The API server read it from etcd, and not from a watch cache that may be behind. */
  readonly consistent: boolean;
}

/**
 * Decides whether an object counts as deleted. Recent deletions are kept in memory, so that a reply that is still on
 * its way cannot bring an object back. A tombstone goes to disk only while some view still holds the object.
 */
export class Tombstones {
  readonly #recent = new LRUCache<string, { atMs: number; resourceVersion: string }>({ max: MAX_RECENT });

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
  ) {
    views.on('change', (view, event) => this.#viewChanged(view, event));
  }

  /** The API server has said that the object does not exist, but not since when. */
  add(subject: Subject): void {
    const inViews = this.#inViews(subject);
    const copies = [...inViews, ...this.entries.about(subject)];
    const resourceVersion = copies.map((copy) => copy.resourceVersion).reduce(newest, '');
    this.#remember(subject, resourceVersion);
    if (inViews.length === 0) return;
    const content = { kind: 'gone', variant: VARIANT, resourceVersion, status: 404, contentType: '' } as const;
    this.entries.put({ ...subject, ...content }, Buffer.alloc(0));
  }

  /** Whether a copy of this resourceVersion is from before the object's deletion. */
  hides(subject: Subject, resourceVersion: string): boolean {
    const tombstone = this.entries.find(subject, VARIANT);
    return tombstone !== undefined && !isNewer(resourceVersion, tombstone.resourceVersion);
  }

  /** Clears the tombstone if the read shows that the object exists. Returns false if the read is older than that. */
  clearedBy(subject: Subject, { resourceVersion, startedMs, consistent }: Sighting): boolean {
    const recent = this.#recent.get(subjectKey(subject));
    const stored = this.entries.find(subject, VARIANT);
    if (recent && startedMs < recent.atMs) return false;
    const deletedAt = newest(recent?.resourceVersion ?? '', stored?.resourceVersion ?? '');
    if (!consistent && resourceVersion && !isNewer(resourceVersion, deletedAt)) return false;
    // The deletion stays in memory, where it still turns away the replies that started before it.
    if (stored) this.entries.delete(stored);
    return true;
  }

  /** A consistent list shows, as a get would, that each of its objects exists. */
  clearListed(view: View, startedMs: number): void {
    const { identity, scope } = view.key;
    for (const tombstone of this.entries.tombstones) {
      const same = tombstone.identity === identity && tombstone.group === scope.group;
      const listed = same && tombstone.resource === scope.resource && view.index.get(objectKey(tombstone));
      if (listed) this.clearedBy(tombstone, { resourceVersion: listed.resourceVersion, startedMs, consistent: true });
    }
  }

  /** After etcd was restored from a backup, deleted objects may be back with their old resourceVersions. */
  forgetRecent(): void {
    this.#recent.clear();
  }

  #inViews(subject: Subject): { resourceVersion: string }[] {
    const views = this.views.of(subject.identity, subject, subject.name);
    return views.flatMap((view) => view.index.get(objectKey(subject)) ?? []);
  }

  #remember(subject: Subject, resourceVersion: string): void {
    const key = subjectKey(subject);
    const earlier = this.#recent.get(key)?.resourceVersion ?? '';
    this.#recent.set(key, { atMs: performance.now(), resourceVersion: newest(resourceVersion, earlier) });
    for (const entry of this.entries.about(subject)) {
      const outlives = entry.kind === 'token' || entry.kind === 'absent';
      if (!outlives && !isNewer(entry.resourceVersion, resourceVersion)) this.entries.delete(entry);
    }
  }

  #viewChanged(view: View, event: ViewEvent): void {
    if (event.type === 'replaced') this.#listLacks(view, event.removed);
    if (event.type !== 'advanced') return;
    for (const { event: type, key, resourceVersion } of event.changes) {
      if (type === 'DELETED') this.#remember(subjectIn(view, key), resourceVersion);
    }
  }

  /** Stored copies go at once, in the list's own commit. The other keys only turn late replies away, and can wait. */
  #listLacks(view: View, removed: Removed): void {
    const resourceVersion = view.state?.resourceVersion ?? '';
    const remember = (key: string): void => this.#remember(subjectIn(view, key), resourceVersion);
    const keys = first(MAX_RECENT, removed);
    for (let count = 0; count < REMOVED_AT_ONCE; count++) {
      const { done, value } = keys.next();
      if (done) return;
      remember(value);
    }
    for (const entry of this.entries.all) {
      const same = entry.identity === view.key.identity && sameResource(entry, view.key.scope);
      if (same && removed.has(objectKey(entry))) remember(objectKey(entry));
    }
    setImmediate(() => eachInSlices(keys, remember));
  }
}

const subjectIn = ({ key: { identity, scope } }: View, key: string): Subject => ({
  identity,
  group: scope.group,
  resource: scope.resource,
  ...splitKey(key),
});

function* first(count: number, keys: Iterable<string>): Generator<string> {
  let left = count;
  for (const key of keys) {
    if (left-- === 0) return;
    yield key;
  }
}
