import type { Cache } from '../../hub/wire-cache.js';
import type { Encoding } from '../../kube/codec.js';
import { type Representation, sameRepresentation } from '../../kube/media.js';
import type { KubeRequest, ListRequest, ObjectRequest, WatchRequest } from '../../kube/request.js';
import { isExplicitVersion, isNewer } from '../../kube/resource-version.js';
import { namedIn, objectKey, resourceName, type Scope, sliceOf } from '../../kube/scope.js';
import { Refusal } from '../../kube/status.js';
import type { TokenRequest } from '../../kube/token-request.js';
import { isPodView } from '../../node/pod-list.js';
import { objectVariant, subjectOf, tableVariant, tokenVariant } from '../admission.js';
import type { WholeReply } from '../record/reply-recorder.js';
import type { Entry } from '../store/entries.js';
import { readObject } from '../store/snapshot.js';
import type { View } from '../store/view.js';
import type { Source } from './local-watch.js';

export interface Replayed extends WholeReply {
  readonly confirmedAtMs: number;
}

interface Copy {
  readonly version: string;
  readonly representation: Representation;
  read(): Promise<Replayed | undefined>;
}

const versionOf = (view: View): string => view.state?.resourceVersion ?? '';
const newestFirst = (a: string, b: string): number => Number(isNewer(b, a)) - Number(isNewer(a, b));

/** Whether a list as of `version` is one that the request will take. */
export function satisfiesVersion(request: ListRequest | WatchRequest, version: string): boolean {
  if (request.verb === 'list' && request.exact) return version === request.resourceVersion;
  return !isExplicitVersion(request.resourceVersion) || !isNewer(request.resourceVersion, version);
}

/**
 * Finds what the cache can answer. `identities` is the caller's own, first, and the feeds' if the API server has
 * given it the right to those. Undefined means that the cache does not know.
 */
export class Replay {
  /** @param options A lookup that only checks must not decide what is evicted, or cause a write. */
  constructor(
    private readonly cache: Cache,
    private readonly options = { countsAsUse: true },
  ) {}

  list(identities: readonly string[], request: ListRequest): Source | undefined {
    if (request.continue) throw new Refusal(410, 'the list cannot be continued from the cache; start it again');
    return this.#use(this.#sources(identities, request).find(({ view }) => satisfiesVersion(request, versionOf(view))));
  }

  /** A source that cannot resume from the request's version is still a source: the watch gets its 410 there. */
  watch(identities: readonly string[], request: WatchRequest): Source | undefined {
    const sources = this.#sources(identities, request);
    if (request.start !== 'version') {
      return this.#use(sources.find(({ view }) => satisfiesVersion(request, versionOf(view))));
    }
    return this.#use(sources.find(({ view }) => view.changesAfter(request.resourceVersion)) ?? sources[0]);
  }

  /** A Table, unless the objects are known to have changed since it was made. */
  table(identities: readonly string[], request: ListRequest | ObjectRequest): Promise<Replayed | undefined> {
    const entry = this.cache.entries.find(subjectOf(identities[0] ?? '', request), tableVariant(request));
    if (!entry || (request.verb === 'list' && (request.continue || !satisfiesVersion(request, entry.version)))) {
      return Promise.resolve(undefined);
    }
    const later =
      request.verb === 'list'
        ? this.#sources(identities, request).map(({ view }) => view.state?.changedAt ?? '')
        : this.#copies(identities, request).map((copy) => copy.version);
    return this.#entry(later.some((version) => isNewer(version, entry.version)) ? undefined : entry);
  }

  /** Throws a 404 only where a complete view shows that there is no such object. */
  async get(identities: readonly string[], request: ObjectRequest): Promise<Replayed | undefined> {
    const subject = subjectOf(identities[0] ?? '', request);
    const named = namedIn(request.scope, request.name);
    const absentAt = this.#views(identities, request.scope)
      .filter(({ key, index }) => !index.has(objectKey(subject)) && sliceOf(key.scope, named, key.representation))
      .map(versionOf);
    const goneAt = this.cache.entries.find(subject, 'gone')?.version;
    const outlives = (copy: Copy, version: string | undefined): boolean =>
      version === undefined || isNewer(copy.version, version);
    const copies = this.#copies(identities, request).filter((copy) => absentAt.every((at) => outlives(copy, at)));
    if (copies.length === 0 && absentAt.length > 0) {
      const { group, resource } = request.scope;
      const message = `${resourceName(request.scope)} ${JSON.stringify(request.name)} not found`;
      throw new Refusal(404, message, { name: request.name, group: group || undefined, kind: resource });
    }
    // Versions of one object are comparable across encodings, so the client's preference only breaks ties.
    const acceptable = request.accept.representations
      .flatMap((wanted) => copies.filter((copy) => sameRepresentation(copy.representation, wanted)))
      .filter((copy) => outlives(copy, goneAt))
      .sort((a, b) => newestFirst(a.version, b.version));
    return acceptable[0]?.read();
  }

  discovery(identity: string, request: KubeRequest): Promise<Replayed | undefined> {
    const entries = this.cache.entries.about(subjectOf(identity, request));
    const takesJson = request.accept.representations.some(
      ({ encoding, form }) => encoding === 'json' && form === 'full',
    );
    const exact = entries.find((entry) => entry.variant === (request.accept.header ?? ''));
    return this.#entry(exact ?? entries.find((entry) => takesJson && entry.contentType === 'application/json'));
  }

  token(identity: string, request: ObjectRequest, asked: TokenRequest): Promise<Replayed | undefined> {
    const find = (encoding: Encoding): Entry | [] =>
      this.cache.entries.find(subjectOf(identity, request), tokenVariant(encoding, asked)) ?? [];
    return this.#entry(request.accept.representations.flatMap(({ encoding }) => find(encoding))[0]);
  }

  #views(identities: readonly string[], scope: Scope): View[] {
    const { views, guard, needs } = this.cache;
    const servable = (view: View): boolean =>
      !view.state?.suspended && guard.trusts(view) && (!view.state?.superseded || needs.view(view.key));
    const all = identities.flatMap((identity) => views.of(identity, scope));
    return all.filter((view) => view.key.scope.version === scope.version && servable(view));
  }

  /** In the client's order of preference, and then the newest first. */
  #sources(identities: readonly string[], { scope, accept }: ListRequest | WatchRequest): Source[] {
    const { guard, node } = this.cache;
    // Only kubelet's own view is known to hold every pod that it was sent.
    const guarded = isPodView({ identity: identities[0] ?? '', scope }, node);
    if (guarded && !guard.intact) return [];
    const views = this.#views(identities, scope)
      .filter((view) => !guarded || isPodView(view.key, node))
      .sort(
        (a, b) =>
          Number(a.state?.superseded ?? 0) - Number(b.state?.superseded ?? 0) ||
          newestFirst(versionOf(a), versionOf(b)),
      );
    return accept.representations.flatMap((wanted) =>
      views.flatMap((view) => {
        const slice = sameRepresentation(view.key.representation, wanted) && sliceOf(view.key.scope, scope, wanted);
        return slice ? { view, slice } : [];
      }),
    );
  }

  #copies(identities: readonly string[], request: ObjectRequest): Copy[] {
    const subject = subjectOf(identities[0] ?? '', request);
    const key = objectKey(subject);
    const inEntries = REPRESENTATIONS.flatMap((representation): Copy | [] => {
      const entry = this.cache.entries.find(subject, objectVariant(request.scope.version, representation));
      return entry ? { version: entry.version, representation, read: () => this.#entry(entry) } : [];
    });
    const inViews = this.#views(identities, request.scope).flatMap((view): Copy | [] => {
      const { codec, itemType: type, state } = view;
      const stored = view.index.get(key);
      if (!stored || !state) return [];
      const read = async (): Promise<Replayed | undefined> => {
        if (this.options.countsAsUse) view.touch(this.cache.tick());
        const item = await readObject(view, key);
        const { confirmedAtMs } = state;
        return item && { status: 200, contentType: codec.contentType, body: codec.wrap({ type, item }), confirmedAtMs };
      };
      return { version: state.superseded ? '' : stored.version, representation: view.key.representation, read };
    });
    return [...inViews, ...inEntries];
  }

  #use(source: Source | undefined): Source | undefined {
    if (this.options.countsAsUse) source?.view.touch(this.cache.tick());
    return source;
  }

  async #entry(entry: Entry | undefined): Promise<Replayed | undefined> {
    if (!entry) return undefined;
    if (this.options.countsAsUse) entry.used = this.cache.tick();
    const body = await this.cache.entries.read(entry);
    return body && { status: entry.status, contentType: entry.contentType, body, confirmedAtMs: entry.confirmedAtMs };
  }
}

const REPRESENTATIONS = (['json', 'protobuf'] as const).flatMap((encoding) =>
  (['full', 'metadata'] as const).map((form): Representation => ({ encoding, form })),
);
