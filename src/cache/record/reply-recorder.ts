import { crc32 } from 'node:zlib';
import { LRUCache } from 'lru-cache';
import { codecs, readStatus } from '../../kube/codecs.js';
import { outlivesDelete } from '../../kube/deletion.js';
import { Document } from '../../kube/document/document.js';
import { message, string } from '../../kube/document/fields.js';
import { encodingOf, formOf } from '../../kube/media.js';
import {
  isTokenRequest,
  type KubeRequest,
  type ListRequest,
  type ObjectRequest,
  type WatchRequest,
} from '../../kube/request.js';
import { explicitVersionOf, isExplicitVersion, isNewer } from '../../kube/resource-version.js';
import type { SelfReview } from '../../kube/reviews.js';
import { objectKey, sameScope, selectedName } from '../../kube/scope.js';
import { notServed } from '../../kube/status.js';
import { readTokenRequest, type TokenRequest } from '../../kube/token-request.js';
import { EXISTS_VARIANT, objectVariant, reviewVariant, subjectOf, tableVariant, tokenVariant } from '../admission.js';
import type { Availability } from '../availability.js';
import type { Eviction } from '../eviction.js';
import {
  type Entries,
  type Entry,
  type EntryContent,
  type Subject,
  subjectKey,
  type WholeReply,
} from '../store/entries.js';
import type { Views } from '../store/views.js';
import type { Absences } from './absences.js';
import type { RemovedApis } from './removed-apis.js';
import type { Tombstones } from './tombstones.js';

const NO_BODY = Buffer.alloc(0);
// For each identity and kind of review, so that a caller with many questions does not push out its own objects.
const MAX_REVIEWS = 256;
const MAX_ETAGS = 1024;

export interface Asked {
  readonly identity: string;
  readonly request: KubeRequest;
  /** By `performance.now()`. */
  readonly startedMs: number;
  readonly token?: TokenRequest | undefined;
  readonly review?: SelfReview | undefined;
  /** Of the caller's bearer token. */
  readonly tokenHash?: string | undefined;
}

const TABLE = { metadata: message(1, { resourceVersion: string(2), continue: string(3) }) };

/** The rows are not parsed, which would take many times their size in memory. */
export function tableMeta(body: Buffer): { resourceVersion: string; continue: string } {
  const meta = new Document(TABLE, 'json', body).get('metadata');
  return { resourceVersion: meta.get('resourceVersion'), continue: meta.get('continue') };
}

/** Stores gets, the replies to writes, Tables, discovery, reviews and tokens as entries. */
export class ReplyRecorder {
  /** The ETag of each stored discovery document, by its subject and checksum. */
  readonly #etags = new LRUCache<string, string>({ max: MAX_ETAGS });

  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly tombstones: Tombstones,
    private readonly absences: Absences,
    private readonly removedApis: RemovedApis,
    private readonly availability: Availability,
    private readonly admits: Eviction['admits'],
  ) {}

  /** Throws if the body cannot be decoded. */
  record(asked: Asked, reply: WholeReply, etag?: string): void {
    const { identity, request } = asked;
    const subject = subjectOf(identity, request);
    const succeeded = reply.status === 200 || reply.status === 201;
    if (reply.status === 404 && isAboutPath(reply)) this.removedApis.noSuchPath(request);
    if (request.verb === 'discovery') {
      this.#discovery(subject, request.accept.header ?? '', reply, etag);
    } else if (asked.review && 'scope' in request) {
      if (succeeded) this.#review(subject, reviewVariant(request, asked.review, asked.tokenHash), reply);
    } else if (isTokenRequest(request)) {
      if (succeeded && asked.token) this.#token(subject, asked.token, reply);
    } else if ((request.verb === 'list' || request.verb === 'watch') && reply.status === 404) {
      this.#noCollection(asked, request);
    } else if (request.verb === 'list' || (request.verb === 'get' && request.accept.prefersTable && succeeded)) {
      if (succeeded && request.verb === 'get') this.absences.seen(subject);
      if (succeeded) this.#table(subject, request, reply);
    } else if ('name' in request) {
      if (reply.status === 404) this.#notFound(asked, request, reply);
      else if (reply.status === 409) this.#conflict(subject, reply);
      else if (request.verb === 'delete' && reply.status < 300) this.#deleted(asked, request, reply);
      else if (succeeded) this.#object(asked, request, reply);
    }
  }

  /** Whether a 304 to this discovery request would leave the cache without a document that it could have stored. */
  lacks(identity: string, request: KubeRequest, etag: unknown): boolean {
    const stored = this.entries.find(subjectOf(identity, request), request.accept.header ?? '');
    return this.availability.records(identity) && (!stored || this.#etags.get(etagKey(stored)) !== etag);
  }

  /** A watch of a Table has sent a change. A Table from before that would bring back what the watcher saw go. */
  tableChanged(identity: string, request: WatchRequest, resourceVersion: string): void {
    const subject = subjectOf(identity, request);
    const named = this.entries.about({ ...subject, name: selectedName(request.scope) });
    for (const entry of new Set([...this.entries.about(subject), ...named])) {
      const watched = entry.name !== '' || entry.variant === tableVariant(request);
      if (entry.kind === 'table' && watched && isNewer(resourceVersion, entry.resourceVersion))
        this.entries.delete(entry);
    }
  }

  /** The caller has been sent a later answer, which was not recorded as this Table. */
  forgetTable(identity: string, request: ListRequest | WatchRequest): void {
    const stored = this.entries.find(subjectOf(identity, request), tableVariant(request));
    if (stored) this.entries.delete(stored);
  }

  #discovery(subject: Subject, variant: string, reply: WholeReply, etag: string | undefined): void {
    if (reply.status === 200 || reply.status === 404) this.#put({ ...subject, kind: 'discovery', variant }, reply);
    const stored = this.entries.find(subject, variant);
    if (stored && reply.status === 304) this.#confirm(stored);
    else if (stored && etag && stored.sum === crc32(reply.body)) this.#etags.set(etagKey(stored), etag);
  }

  #review(subject: Subject, variant: string, reply: WholeReply): void {
    // The answer may have changed, and the old one must go even if the disk cannot take the new.
    const stored = this.entries.find(subject, variant);
    if (stored && stored.sum !== crc32(reply.body)) this.entries.delete(stored);
    this.#put({ ...subject, kind: 'review', variant }, reply);
    const latestFirst = this.entries.about(subject).sort((a, b) => b.used - a.used);
    for (const entry of latestFirst.slice(MAX_REVIEWS)) this.entries.delete(entry);
  }

  /** An aggregated API may have no answer for one collection, and still have the resource. */
  #noCollection({ identity, startedMs }: Asked, request: ListRequest | WatchRequest): void {
    const subject = subjectOf(identity, request);
    for (const view of this.views.of(identity, subject, selectedName(request.scope))) {
      if (!view.state?.resourceVersion && sameScope(view.key.scope, request.scope)) view.drop();
    }
    this.forgetTable(identity, request);
    this.absences.add(subject, request, startedMs);
  }

  #deleted(asked: Asked, request: ObjectRequest, reply: WholeReply): void {
    if (!request.name) return;
    this.removedApis.deleted(request, request.name);
    const encoding = encodingOf(reply.contentType);
    if (encoding && outlivesDelete(encoding, codecs[encoding].unwrap(reply.body))) this.#object(asked, request, reply);
    else this.tombstones.add(subjectOf(asked.identity, request));
  }

  /** A 404 that does not name the object is about the path, so it says nothing of copies in other API versions. */
  #notFound({ identity, startedMs }: Asked, request: ObjectRequest, reply: WholeReply): void {
    const { name, subresource, scope } = request;
    if (!name || subresource) return;
    const subject = subjectOf(identity, request);
    const heldInThisVersion =
      this.entries.about(subject).some(({ variant }) => variant.startsWith(`${scope.version} `)) ||
      this.views
        .of(subject.identity, subject, name)
        .some(({ key, index }) => key.scope.version === scope.version && index.has(objectKey(subject)));
    const namesObject = messageOf(reply).includes(`"${name}" not found`);
    if (heldInThisVersion || namesObject) this.tombstones.add(subject);
    if (namesObject && request.verb === 'get') this.absences.add(subject, request, startedMs);
  }

  /** Only an object that exists can conflict. A create has no name in its URL. */
  #conflict(subject: Subject, reply: WholeReply): void {
    const name = subject.name || /"([^"]+)" already exists/.exec(messageOf(reply))?.[1];
    if (!name) return;
    this.absences.seen({ ...subject, name });
    if (!subject.name)
      this.#put({ ...subject, name, kind: 'exists', variant: EXISTS_VARIANT }, { ...reply, body: NO_BODY });
  }

  #object({ identity, startedMs }: Asked, request: ObjectRequest, reply: WholeReply): void {
    const encoding = encodingOf(reply.contentType);
    if (!encoding) return;
    const { type, item } = codecs[encoding].unwrap(reply.body);
    const meta = codecs[encoding].meta(item);
    const form = formOf(type.kind);
    const resourceVersion = explicitVersionOf(meta);
    // An aggregated API may answer a get with an object that has another name, or none.
    const name = request.name || meta.name;
    // A create that states no resourceVersion has stored nothing.
    if (!form || !name || (!resourceVersion && request.verb !== 'get')) return;

    const subject = { ...subjectOf(identity, request), name };
    this.absences.seen(subject);
    const consistent = request.resourceVersion === '';
    if (!this.tombstones.clearedBy(subject, { resourceVersion, startedMs, consistent })) return;
    const asked = request.accept.representations.find((one) => one.encoding === encoding && one.form === form);
    const variant = objectVariant(request.scope.version, asked ?? { encoding, form });
    if (supersedes(this.entries.find(subject, variant), resourceVersion)) return;
    this.#put({ kind: 'object', variant, resourceVersion, ...subject }, { ...reply, status: 200 });
  }

  #table(subject: Subject, request: ListRequest | ObjectRequest, reply: WholeReply): void {
    if (encodingOf(reply.contentType) !== 'json' || ('continue' in request && request.continue)) return;
    const table = tableMeta(reply.body);
    const variant = tableVariant(request);
    const stored = this.entries.find(subject, variant);
    const { resourceVersion } = table;
    if (supersedes(stored, resourceVersion)) return;
    // One page is not the collection, and the Table that is held is now known to be out of date.
    if (!table.continue) this.#put({ ...subject, kind: 'table', variant, resourceVersion }, reply);
    else if (stored) this.entries.delete(stored);
  }

  #token(subject: Subject, asked: TokenRequest, reply: WholeReply): void {
    const encoding = encodingOf(reply.contentType);
    if (!encoding || !readTokenRequest(encoding, codecs[encoding].unwrap(reply.body).item).token) return;
    this.#put({ ...subject, kind: 'token', variant: tokenVariant(encoding, asked), podUid: asked.boundUid }, reply);
  }

  #put(
    content: Omit<EntryContent, keyof WholeReply | 'resourceVersion' | 'sum'> & { resourceVersion?: string },
    { status, contentType, body }: WholeReply,
  ): void {
    const { resourceVersion = '' } = content;
    const sum = crc32(body);
    const stored = this.entries.find(content, content.variant);
    // kubelet reads its Node every ten seconds, and that must not wear the disk.
    if (stored?.sum === sum && stored.resourceVersion === resourceVersion) {
      this.#confirm(stored);
    } else if (this.availability.records(content.identity, body.length) && this.admits(content, body.length)) {
      this.entries.put({ ...content, resourceVersion, status, contentType, sum }, body);
    }
  }

  #confirm(stored: Entry): void {
    stored.confirmedAtMs = Date.now();
    this.entries.touch(stored);
  }
}

const etagKey = (entry: Entry): string => `${subjectKey(entry)} ${entry.sum}`;

/** Replies that state no version cannot be ordered, so the latest wins. */
function supersedes(stored: Entry | undefined, resourceVersion: string): boolean {
  if (!stored || !isExplicitVersion(stored.resourceVersion) || !isExplicitVersion(resourceVersion)) return false;
  return isNewer(stored.resourceVersion, resourceVersion);
}

/**
 * Whether a 404 says that the server has no such path, and not that it lacks one object or metric.
 * Go's router says so in plain text. A Status in YAML, or a gateway's page, could mean anything.
 */
function isAboutPath(reply: WholeReply): boolean {
  return reply.contentType.startsWith('text/plain') || messageOf(reply) === notServed().message;
}

function messageOf({ contentType, body }: WholeReply): string {
  const encoding = encodingOf(contentType);
  return encoding ? readStatus(encoding, codecs[encoding].unwrap(body).item).message : '';
}
