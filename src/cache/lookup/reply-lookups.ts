import { parseAccept, type Representation, sameRepresentation } from '../../kube/media.js';
import type { KubeRequest, ListRequest, ObjectRequest, ResourceRequest, WatchRequest } from '../../kube/request.js';
import { isNewer } from '../../kube/resource-version.js';
import type { SelfReview } from '../../kube/reviews.js';
import { namedIn, objectKey, sliceOf } from '../../kube/scope.js';
import type { TokenRequest } from '../../kube/token-request.js';
import { EXISTS_VARIANT, objectVariant, reviewVariant, subjectOf, tableVariant, tokenVariant } from '../admission.js';
import { holderOf } from '../owner.js';
import { absenceVariant } from '../record/absences.js';
import type { Tombstones } from '../record/tombstones.js';
import type { Entries, Entry } from '../store/entries.js';
import { readObject } from '../store/snapshot.js';
import type { Absent, Lookup, Miss, Reader, Replayed } from './lookup.js';
import { holdsObjects, newestFirst, resourceVersionOf, satisfiesVersion, type ViewLookups } from './view-lookups.js';

const REPRESENTATIONS = (['json', 'protobuf'] as const).flatMap((encoding) =>
  (['full', 'metadata'] as const).flatMap((form): Representation[] => [
    { encoding, form },
    { encoding, form, trimmed: true },
  ]),
);

interface Copy {
  readonly resourceVersion: string;
  readonly representation: Representation;
  read(): Promise<Lookup<Replayed>>;
}

/** Finds the answers that are one whole reply: an object, a Table, a discovery document, a review or a token. */
export class ReplyLookups {
  constructor(
    private readonly views: ViewLookups,
    private readonly entries: Entries,
    private readonly tombstones: Tombstones,
  ) {}

  /** The newest copy, from a view or an entry. */
  async get(reader: Reader, request: ObjectRequest): Promise<Lookup<Replayed> | Absent> {
    if (this.views.outage) return { miss: this.views.outage };
    const living = this.#living(reader, request);
    if (!Array.isArray(living)) return living;
    // resourceVersions of one object are comparable across encodings, so the client's preference only breaks ties.
    const [best] = request.accept.representations
      .flatMap((wanted) => living.filter((copy) => sameRepresentation(copy.representation, wanted)))
      .sort((a, b) => newestFirst(a.resourceVersion, b.resourceVersion));
    return best?.read() ?? { miss: 'other-encoding' };
  }

  /** Whether this reader holds the object, or was refused its creation and has not heard of a deletion since. */
  exists(reader: Reader, request: ObjectRequest): boolean {
    if (this.views.outage) return false;
    const living = this.#living(reader, request);
    return Array.isArray(living) || ('miss' in living && this.#holds(reader, request, EXISTS_VARIANT));
  }

  /** Whether the API server told this reader that it has no such collection. */
  notServed(reader: Reader, request: ListRequest | WatchRequest): boolean {
    return !this.views.outage && this.#holds(reader, request, absenceVariant(request.scope.version));
  }

  /** A Table, unless the objects are known to have changed since it was made. */
  async table(reader: Reader, request: ResourceRequest): Promise<Lookup<Replayed>> {
    const entry = this.entries.find(subjectOf(reader.identity, request), tableVariant(request));
    if (!entry) return this.#read(reader, undefined);
    const changedAt =
      'name' in request
        ? [...this.#copies(reader, request).map((copy) => copy.resourceVersion), ...this.#absentAt(reader, request)]
        : this.views.sources(reader, request).map(({ view }) => view.state?.changedAt ?? '');
    const outdated = changedAt.some((resourceVersion) => isNewer(resourceVersion, entry.resourceVersion));
    // A watch can go on from a Table only if it has missed nothing that the Table shows.
    const unwanted =
      request.verb === 'watch'
        ? isNewer(entry.resourceVersion, request.resourceVersion)
        : request.verb === 'list' && !satisfiesVersion(request, entry.resourceVersion);
    return outdated || unwanted ? { miss: 'too-old' } : this.#read(reader, entry);
  }

  discovery(reader: Reader, request: KubeRequest): Promise<Lookup<Replayed>> {
    const entries = this.entries.about(subjectOf(reader.identity, request));
    const takesJson = request.accept.representations.some(
      ({ encoding, form }) => encoding === 'json' && form === 'full',
    );
    const exact = entries.find((entry) => entry.variant === (request.accept.header ?? ''));
    const isPlain = (one: Entry): boolean =>
      one.contentType === 'application/json' && parseAccept(one.variant).understood;
    const entry = exact ?? entries.find((one) => takesJson && isPlain(one));
    return this.#read(reader, entry, entries.length > 0 ? 'other-encoding' : 'never-seen');
  }

  review(reader: Reader, request: ObjectRequest, asked: SelfReview, tokenHash?: string): Promise<Lookup<Replayed>> {
    const variant = reviewVariant(request, asked, tokenHash);
    return this.#read(reader, this.entries.find(subjectOf(reader.identity, request), variant));
  }

  token(reader: Reader, request: ObjectRequest, asked: TokenRequest): Promise<Lookup<Replayed>> {
    return this.#read(reader, this.#token(reader, request, asked));
  }

  /** Goes by the index alone, so it costs no read from the disk. */
  holdsToken(reader: Reader, request: ObjectRequest, asked: TokenRequest): boolean {
    return this.#token(reader, request, asked) !== undefined;
  }

  #token({ identity }: Reader, request: ObjectRequest, asked: TokenRequest): Entry | undefined {
    const subject = subjectOf(identity, request);
    return request.accept.representations
      .map(({ encoding }) => this.entries.find(subject, tokenVariant(encoding, asked)))
      .find((entry) => entry !== undefined);
  }

  #holds(reader: Reader, request: KubeRequest, variant: string): boolean {
    const entry = this.entries.find(subjectOf(reader.identity, request), variant);
    if (entry && !reader.onlyChecking) this.entries.touch(entry);
    return entry !== undefined;
  }

  /** The copies that nothing later contradicts, or why there is none. */
  #living(reader: Reader, request: ObjectRequest): Copy[] | Absent | { readonly miss: Miss } {
    const subject = subjectOf(reader.identity, request);
    const named = namedIn(request.scope, request.name);
    const absentAt = this.#absentAt(reader, request);
    const copies = this.#copies(reader, request).filter((copy) =>
      absentAt.every((resourceVersion) => isNewer(copy.resourceVersion, resourceVersion)),
    );
    const living = copies.filter((copy) => !this.tombstones.hides(subject, copy.resourceVersion));
    if (living.length > 0) return living;
    if (this.#holds(reader, request, absenceVariant(request.scope.version))) return { absent: true };
    if (copies.length > 0) return { miss: 'deleted' };
    return absentAt.length > 0 ? { absent: true } : { miss: this.views.whyNone(reader, named) };
  }

  /** The versions at which a view shows that there is no such object. */
  #absentAt(reader: Reader, request: ObjectRequest): string[] {
    const named = namedIn(request.scope, request.name);
    const wanted = objectKey(subjectOf(reader.identity, request));
    return this.views
      .servable(reader, named)
      .filter(holdsObjects)
      .filter(({ key, index }) => !index.has(wanted) && sliceOf(key.scope, named, key.representation))
      .map(resourceVersionOf);
  }

  #copies(reader: Reader, request: ObjectRequest): Copy[] {
    const subject = subjectOf(reader.identity, request);
    const key = objectKey(subject);
    const inEntries = REPRESENTATIONS.flatMap((representation): Copy | [] => {
      const entry = this.entries.find(subject, objectVariant(request.scope.version, representation));
      if (!entry) return [];
      return { resourceVersion: entry.resourceVersion, representation, read: () => this.#read(reader, entry) };
    });
    const inViews = this.views.servable(reader, namedIn(request.scope, request.name)).flatMap((view): Copy | [] => {
      const { codec, itemType: type, state } = view;
      const stored = view.index.get(key);
      if (!stored || !state || !holdsObjects(view)) return [];
      const read = async (): Promise<Lookup<Replayed>> => {
        if (!reader.onlyChecking) view.touch();
        await reader.makeRoom?.(stored.size);
        const item = await readObject(view, key, holderOf(reader.identity));
        if (!item) return { miss: 'damaged' };
        const body = codec.wrap({ type, item });
        return { found: { status: 200, contentType: codec.contentType, body, confirmedAtMs: state.confirmedAtMs } };
      };
      // A copy from before a restore counts as older than any that has come since.
      const resourceVersion = state.beforeRestore ? '' : stored.resourceVersion;
      return { resourceVersion, representation: view.key.representation, read };
    });
    return [...inViews, ...inEntries];
  }

  async #read(reader: Reader, entry: Entry | undefined, otherwise: Miss = 'never-seen'): Promise<Lookup<Replayed>> {
    if (this.views.outage || !entry) return { miss: this.views.outage ?? otherwise };
    if (!reader.onlyChecking) this.entries.touch(entry);
    await reader.makeRoom?.(entry.size);
    const body = await this.entries.read(entry);
    const { status, contentType, confirmedAtMs } = entry;
    return body ? { found: { status, contentType, body, confirmedAtMs } } : { miss: 'damaged' };
  }
}
