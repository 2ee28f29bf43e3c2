import { crc32 } from 'node:zlib';
import { codecs, readStatus } from '../../kube/codecs.js';
import { outlivesDelete } from '../../kube/deletion.js';
import { encodingOf, formOf } from '../../kube/media.js';
import { isTokenRequest, type KubeRequest, type ListRequest, type ObjectRequest } from '../../kube/request.js';
import { isExplicitVersion, isNewer } from '../../kube/resource-version.js';
import { objectKey } from '../../kube/scope.js';
import { readTokenRequest, type TokenRequest } from '../../kube/token-request.js';
import { EXISTS_VARIANT, objectVariant, subjectOf, tableVariant, tokenVariant } from '../admission.js';
import type { Availability } from '../availability.js';
import type { Entries, EntryContent, Subject, WholeReply } from '../store/entries.js';
import type { Views } from '../store/views.js';
import type { Absences } from './absences.js';
import type { Tombstones } from './tombstones.js';

const NO_BODY = Buffer.alloc(0);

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
  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly tombstones: Tombstones,
    private readonly absences: Absences,
    private readonly availability: Availability,
  ) {}

  /** Throws if the body cannot be decoded. */
  record(asked: Asked, reply: WholeReply): void {
    const { identity, request } = asked;
    const subject = subjectOf(identity, request);
    const succeeded = reply.status === 200 || reply.status === 201;
    if (request.verb === 'discovery') {
      const variant = request.accept.header ?? '';
      if (succeeded || reply.status === 404) this.#put({ ...subject, kind: 'discovery', variant }, reply);
    } else if (isTokenRequest(request)) {
      if (succeeded && asked.token) this.#token(subject, asked.token, reply);
    } else if ((request.verb === 'list' || request.verb === 'watch') && reply.status === 404) {
      this.absences.add(subject, request, asked.startedMs);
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

  #deleted(asked: Asked, request: ObjectRequest, reply: WholeReply): void {
    if (!request.name) return;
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
        .of(subject.identity, subject)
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
    const resourceVersion = isExplicitVersion(meta.resourceVersion) ? meta.resourceVersion : '';
    // A create that states no resourceVersion has stored nothing.
    if (!form || !meta.name || (!resourceVersion && request.verb !== 'get')) return;

    const subject = { ...subjectOf(identity, request), name: meta.name };
    this.absences.seen(subject);
    const consistent = request.resourceVersion === '';
    if (!this.tombstones.clearedBy(subject, { resourceVersion, startedMs, consistent })) return;
    const variant = objectVariant(request.scope.version, { encoding, form });
    if (isNewer(this.entries.find(subject, variant)?.resourceVersion ?? '', resourceVersion)) return;
    this.#put({ kind: 'object', variant, resourceVersion, ...subject }, { ...reply, status: 200 });
  }

  #table(subject: Subject, request: ListRequest | ObjectRequest, reply: WholeReply): void {
    if (encodingOf(reply.contentType) !== 'json' || ('continue' in request && request.continue)) return;
    const table = tableMeta(reply.body);
    const variant = tableVariant(request);
    const stored = this.entries.find(subject, variant);
    const resourceVersion = table.resourceVersion ?? '';
    if (isNewer(stored?.resourceVersion ?? '', resourceVersion)) return;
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
      stored.confirmedAtMs = Date.now();
      this.entries.touch(stored);
    } else if (this.availability.recording) {
      this.entries.put({ ...content, resourceVersion, status, contentType, sum }, body);
    }
  }
}

function messageOf({ contentType, body }: WholeReply): string {
  const encoding = encodingOf(contentType);
  return encoding ? readStatus(encoding, codecs[encoding].unwrap(body).item).message : '';
}
