import { shortId } from '../../base/short-id.js';
import type { Store, StoreClient } from '../../storage/store.js';

// entry/ID holds an Entry as JSON, and body/ID its bytes.
const ENTRIES = 'entry/';
const BODIES = 'body/';

/** What an entry is about. For discovery, `name` is the path and the rest is empty. */
export interface Subject {
  readonly identity: string;
  readonly group: string;
  readonly resource: string;
  readonly namespace: string;
  readonly name: string;
}

export interface EntryContent extends Subject {
  /** `gone` stands for an object that the server has since denied exists, while some view still holds it. */
  readonly kind: 'object' | 'table' | 'discovery' | 'token' | 'gone';
  /** Tells apart the entries of one subject: representation, selectors, or a token's pod and audiences. */
  readonly variant: string;
  readonly version: string;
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

export const subjectKey = ({ identity, group, resource, namespace, name }: Subject): string =>
  `${identity} ${group} ${resource} ${namespace} ${name}`;

/** Single replies, each stored whole. Eviction bounds their number. */
export class Entries implements StoreClient {
  readonly #bySubject = new Map<string, Map<string, Entry>>();
  readonly #ids = new Set<string>();

  constructor(private readonly store: Store) {}

  get all(): Entry[] {
    return [...this.#bySubject.values()].flatMap((variants) => [...variants.values()]);
  }

  about(subject: Subject): Entry[] {
    return [...(this.#bySubject.get(subjectKey(subject))?.values() ?? [])];
  }

  find(subject: Subject, variant: string): Entry | undefined {
    return this.#bySubject.get(subjectKey(subject))?.get(variant);
  }

  put(content: EntryContent, body: Buffer, used: number): void {
    const id = shortId(subjectKey(content), content.variant);
    const entry: Entry = { ...content, id, size: body.length, confirmedAtMs: Date.now(), used };
    this.#remember(entry);
    this.store.putJson(ENTRIES + id, entry);
    this.store.put(BODIES + id, body, entry.kind === 'token' || entry.resource === 'secrets');
  }

  /** Makes any copy from the server count as newer. */
  supersede(entry: Entry): void {
    const superseded = { ...entry, version: '' };
    this.#remember(superseded);
    this.store.putJson(ENTRIES + entry.id, superseded);
  }

  /** Undefined, and the entry is deleted, if its bytes are damaged. */
  async read(entry: Entry): Promise<Buffer | undefined> {
    const [body] = await this.store.read([BODIES + entry.id]);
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
    this.store.delete(ENTRIES + entry.id);
    this.store.delete(BODIES + entry.id);
  }

  /** Deletes the bodies whose entries were lost to damage. */
  sweep(): Promise<void> {
    return this.store.sweep(BODIES, (id) => this.#ids.has(id));
  }

  load(): Promise<void> {
    return this.store.scanJson<Entry>(ENTRIES, (_, entry) => this.#remember(entry));
  }

  clear(): void {
    this.#bySubject.clear();
    this.#ids.clear();
  }

  #remember(entry: Entry): void {
    const key = subjectKey(entry);
    this.#ids.add(entry.id);
    this.#bySubject.set(key, (this.#bySubject.get(key) ?? new Map()).set(entry.variant, entry));
  }
}
