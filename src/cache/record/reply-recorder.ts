import { crc32 } from 'node:zlib';
import { LRUCache } from 'lru-cache';
import type { Cache } from '../../hub/wire-cache.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf, formOf } from '../../kube/media.js';
import { isTokenRequest, type KubeRequest, type ListRequest, type ObjectRequest } from '../../kube/request.js';
import { isExplicitVersion, isNewer, newest } from '../../kube/resource-version.js';
import { objectKey, splitKey } from '../../kube/scope.js';
import { readTokenRequest, type TokenRequest } from '../../kube/token-request.js';
import { objectVariant, subjectOf, tableVariant, tokenVariant } from '../admission.js';
import { type EntryContent, type Subject, subjectKey } from '../store/entries.js';
import type { View, ViewEvent } from '../store/view.js';

// Deletions remembered so that a reply still on its way cannot bring the object back.
const MAX_TOMBSTONES = 4096;
const NOTHING = Buffer.alloc(0);

/** A whole reply, inflated. */
export interface WholeReply {
  readonly status: number;
  readonly contentType: string;
  readonly body: Buffer;
}

export interface Asked {
  readonly identity: string;
  readonly request: KubeRequest;
  /** By `performance.now()`. */
  readonly startedMs: number;
  readonly token?: TokenRequest | undefined;
}

export function tableMeta(body: Buffer): { resourceVersion?: string; continue?: string } {
  return JSON.parse(body.toString()).metadata ?? {};
}

/** Stores gets, the replies to writes, Tables, discovery and tokens as entries. */
export class ReplyRecorder {
  readonly #tombstones = new LRUCache<string, { atMs: number; version: string }>({ max: MAX_TOMBSTONES });

  constructor(private readonly cache: Cache) {
    cache.views.on('change', (view, event) => this.#viewChanged(view, event));
  }

  record(asked: Asked, reply: WholeReply): void {
    const { identity, request } = asked;
    const subject = subjectOf(identity, request);
    const succeeded = reply.status === 200 || reply.status === 201;
    if (request.verb === 'discovery') {
      const variant = request.accept.header ?? '';
      if (succeeded || reply.status === 404) this.#put({ ...subject, kind: 'discovery', variant }, reply);
    } else if (isTokenRequest(request)) {
      if (succeeded && asked.token) this.#token(subject, asked.token, reply);
    } else if (request.verb === 'list' || (request.verb === 'get' && request.accept.prefersTable && succeeded)) {
      if (succeeded) this.#table(subject, request, reply);
    } else if ('name' in request) {
      const gone = reply.status === 404 ? !request.subresource : request.verb === 'delete' && reply.status < 300;
      if (gone && request.name) this.#gone(subject);
      else if (succeeded && request.verb !== 'delete') this.#object(asked, request, reply);
    }
  }

  forgetDeletions(): void {
    this.#tombstones.clear();
  }

  #object({ identity, startedMs }: Asked, request: ObjectRequest, reply: WholeReply): void {
    const encoding = encodingOf(reply.contentType);
    if (!encoding) return;
    const { type, item } = codecs[encoding].unwrap(reply.body);
    const { name, resourceVersion } = codecs[encoding].meta(item);
    const form = formOf(type.kind);
    const version = isExplicitVersion(resourceVersion) ? resourceVersion : '';
    // A create that states no version has stored nothing.
    if (!form || !name || (!version && request.verb !== 'get')) return;

    const subject = { ...subjectOf(identity, request), name };
    const tombstone = this.#tombstones.get(subjectKey(subject));
    if (tombstone && (startedMs < tombstone.atMs || (version && !isNewer(version, tombstone.version)))) return;
    const variant = objectVariant(request.scope.version, { encoding, form });
    if (isNewer(this.cache.entries.find(subject, variant)?.version ?? '', version)) return;
    this.#put({ kind: 'object', variant, version, ...subject }, { ...reply, status: 200 });
  }

  #table(subject: Subject, request: ListRequest | ObjectRequest, reply: WholeReply): void {
    if (encodingOf(reply.contentType) !== 'json' || ('continue' in request && request.continue)) return;
    const table = tableMeta(reply.body);
    const variant = tableVariant(request);
    const stored = this.cache.entries.find(subject, variant);
    const version = table.resourceVersion ?? '';
    if (isNewer(stored?.version ?? '', version)) return;
    // One page is not the collection, and the Table that is held is now known to be out of date.
    if (!table.continue) this.#put({ ...subject, kind: 'table', variant, version }, reply);
    else if (stored) this.cache.entries.delete(stored);
  }

  #token(subject: Subject, asked: TokenRequest, reply: WholeReply): void {
    const encoding = encodingOf(reply.contentType);
    if (!encoding || !readTokenRequest(encoding, codecs[encoding].unwrap(reply.body).item).token) return;
    this.#put({ ...subject, kind: 'token', variant: tokenVariant(encoding, asked), podUid: asked.boundUid }, reply);
  }

  #gone(subject: Subject): void {
    const { views, entries } = this.cache;
    const held = views.of(subject.identity, subject).flatMap((view) => view.index.get(objectKey(subject)) ?? []);
    const version = [...held, ...entries.about(subject)].map((copy) => copy.version).reduce(newest, '');
    this.#bury(subject, version);
    if (held.length === 0) return;
    entries.put(
      { ...subject, kind: 'gone', variant: 'gone', version, status: 404, contentType: '' },
      NOTHING,
      this.cache.tick(),
    );
  }

  #bury(subject: Subject, version: string): void {
    const key = subjectKey(subject);
    this.#tombstones.set(key, {
      atMs: performance.now(),
      version: newest(version, this.#tombstones.get(key)?.version ?? ''),
    });
    for (const entry of this.cache.entries.about(subject)) {
      if (entry.kind !== 'token' && !isNewer(entry.version, version)) this.cache.entries.delete(entry);
    }
  }

  #viewChanged({ key: { identity, scope }, state }: View, event: ViewEvent): void {
    const bury = (key: string, version: string): void =>
      this.#bury({ identity, group: scope.group, resource: scope.resource, ...splitKey(key) }, version);
    if (event.type === 'replaced') for (const key of event.removed) bury(key, state?.resourceVersion ?? '');
    if (event.type !== 'advanced') return;
    for (const change of event.changes) if (change.event === 'DELETED') bury(change.key, change.version);
  }

  #put(
    content: Omit<EntryContent, keyof WholeReply | 'version' | 'sum'> & { version?: string },
    reply: WholeReply,
  ): void {
    const { cache } = this;
    const { status, contentType, body } = reply;
    const sum = crc32(body);
    const stored = cache.entries.find(content, content.variant);
    // kubelet reads its Node every ten seconds, and that must not wear the disk.
    if (stored?.sum === sum && stored.version === (content.version ?? '')) {
      stored.confirmedAtMs = Date.now();
      stored.used = cache.tick();
    } else if (cache.recording) {
      cache.entries.put({ version: '', ...content, status, contentType, sum }, body, cache.tick());
      cache.grew();
    }
  }
}
