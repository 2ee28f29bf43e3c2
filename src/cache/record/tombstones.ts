import { LRUCache } from 'lru-cache';
import { isNewer, newest } from '../../kube/resource-version.js';
import { objectKey, splitKey } from '../../kube/scope.js';
import { type Entries, type Subject, subjectKey } from '../store/entries.js';
import type { View, ViewEvent } from '../store/view.js';
import type { Views } from '../store/views.js';

const MAX_RECENT = 4096;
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

  #viewChanged({ key: { identity, scope }, state }: View, event: ViewEvent): void {
    const remember = (key: string, resourceVersion: string): void =>
      this.#remember({ identity, group: scope.group, resource: scope.resource, ...splitKey(key) }, resourceVersion);
    if (event.type === 'replaced') for (const key of event.removed) remember(key, state?.resourceVersion ?? '');
    if (event.type !== 'advanced') return;
    for (const change of event.changes) if (change.event === 'DELETED') remember(change.key, change.resourceVersion);
  }
}
