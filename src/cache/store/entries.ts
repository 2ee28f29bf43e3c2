import { EventEmitter } from 'node:events';
import type { Holder } from '../../base/budget.js';
import { shortId } from '../../base/short-id.js';
import { type GroupResource, resourceName } from '../../kube/scope.js';
import type { Store, StoreClient } from '../../storage/store.js';
import { holderOf } from '../owner.js';
import type { UseClock } from './use-clock.js';

// entry/ID holds an Entry as JSON, and body/ID its bytes.
const ENTRIES = 'entry/';
const BODIES = 'body/';

/** A whole reply, inflated. */
export interface WholeReply {
  readonly status: number;
  readonly contentType: string;
  readonly body: Buffer;
}

/** What an entry is about. For discovery, `name` is the path and the rest is empty. */
export interface Subject {
  readonly identity: string;
  readonly group: string;
  readonly resource: string;
  readonly namespace: string;
  readonly name: string;
}

export interface EntryContent extends Subject {
  /**
   * `gone` is a tombstone: the server has said that an object does not exist, and some view still holds it.
   * `absent` is the 404 that a read was given, and `exists` the 409 that a create was given.
   */
  readonly kind: 'object' | 'table' | 'discovery' | 'token' | 'review' | 'gone' | 'absent' | 'exists';
  /** Tells apart the entries of one subject: representation, selectors, or a token's pod and audiences. */
  readonly variant: string;
  readonly resourceVersion: string;
  readonly status: number;
  readonly contentType: string;
  /** Of the body, to skip rewriting one that has not changed. */
  readonly sum?: number | undefined;
  readonly podUid?: string | undefined;
}

export interface Entry extends EntryContent {
  readonly id: string;
  readonly size: number;
  confirmedAtMs: number;
  used: number;
}

/** Format 1 calls the resourceVersion `version`. */
type StoredEntry = Omit<Entry, 'resourceVersion'> & { readonly version: string };

export const subjectKey = ({ identity, group, resource, namespace, name }: Subject): string =>
  `${identity} ${group} ${resource} ${namespace} ${name}`;

export const entryId = (content: Subject & { readonly variant: string }): string =>
  shortId(subjectKey(content), content.variant);

/** Single replies, each stored whole. Eviction bounds their number. */
export class Entries extends EventEmitter<{ change: [Entry] }> implements StoreClient {
  readonly #bySubject = new Map<string, Map<string, Entry>>();
  readonly #ids = new Set<string>();
  readonly #tombstones = new Map<string, Entry>();
  readonly #absencesByResource = new Map<string, Map<string, Entry>>();

  constructor(
    private readonly store: Store,
    private readonly clock: UseClock,
  ) {
    super();
  }

  get tombstones(): Entry[] {
    return [...this.#tombstones.values()];
  }

  get all(): Entry[] {
    return [...this.#bySubject.values()].flatMap((variants) => [...variants.values()]);
  }

  absences(of?: GroupResource): Entry[] {
    const groups = of ? [this.#absencesByResource.get(resourceName(of))] : [...this.#absencesByResource.values()];
    return groups.flatMap((byId) => [...(byId?.values() ?? [])]);
  }

  about(subject: Subject): Entry[] {
    return [...(this.#bySubject.get(subjectKey(subject))?.values() ?? [])];
  }

  find(subject: Subject, variant: string): Entry | undefined {
    return this.#bySubject.get(subjectKey(subject))?.get(variant);
  }

  put(content: EntryContent, body: Buffer): void {
    const id = entryId(content);
    const entry: Entry = { ...content, id, size: body.length, confirmedAtMs: Date.now(), used: this.clock.tick() };
    const secret = entry.kind === 'token' || entry.resource === 'secrets';
    this.store.put(BODIES + id, body, secret, holderOf(entry.identity));
    this.#save(entry);
  }

  touch(entry: Entry): void {
    entry.used = this.clock.tick();
  }

  /** Makes any copy from the server count as newer. */
  markBeforeRestore(entry: Entry): void {
    this.#save({ ...entry, resourceVersion: '' });
  }

  /** Undefined, and the entry is deleted, if its bytes are damaged. */
  async read(entry: Entry, reader: Holder = holderOf(entry.identity)): Promise<Buffer | undefined> {
    const [body] = await this.store.read([BODIES + entry.id], reader, entry.size);
    if (!body && this.find(entry, entry.variant) === entry) {
      this.store.reportDamage(`a cached ${entry.kind} is missing or damaged`);
      this.delete(entry);
    }
    return body;
  }

  delete(entry: Entry): void {
    const key = subjectKey(entry);
    this.#bySubject.get(key)?.delete(entry.variant);
    if (this.#bySubject.get(key)?.size === 0) this.#bySubject.delete(key);
    this.#ids.delete(entry.id);
    this.#tombstones.delete(entry.id);
    const absences = this.#absencesByResource.get(resourceName(entry));
    if (absences?.delete(entry.id) && absences.size === 0) this.#absencesByResource.delete(resourceName(entry));
    for (const prefix of [ENTRIES, BODIES]) this.store.delete(prefix + entry.id, holderOf(entry.identity));
    this.emit('change', entry);
  }

  /** Deletes the bodies whose entries were lost to damage. */
  sweep(): Promise<void> {
    return this.store.sweep(BODIES, (id) => this.#ids.has(id));
  }

  load(): Promise<void> {
    return this.store.scanJson<StoredEntry>(ENTRIES, (_, { version, ...rest }) => {
      this.clock.resumeAfter(rest.used);
      this.#remember({ ...rest, resourceVersion: version });
    });
  }

  clear(): void {
    this.#bySubject.clear();
    this.#ids.clear();
    this.#tombstones.clear();
    this.#absencesByResource.clear();
  }

  #save(entry: Entry): void {
    const { resourceVersion: version, ...rest } = entry;
    this.#remember(entry);
    this.store.putJson(ENTRIES + entry.id, { ...rest, version } satisfies StoredEntry, false, holderOf(entry.identity));
    this.emit('change', entry);
  }

  #remember(entry: Entry): void {
    const key = subjectKey(entry);
    this.#ids.add(entry.id);
    if (entry.kind === 'gone') this.#tombstones.set(entry.id, entry);
    if (entry.kind === 'absent') {
      const name = resourceName(entry);
      this.#absencesByResource.set(name, (this.#absencesByResource.get(name) ?? new Map()).set(entry.id, entry));
    }
    this.#bySubject.set(key, (this.#bySubject.get(key) ?? new Map()).set(entry.variant, entry));
  }
}
