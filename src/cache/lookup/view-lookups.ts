import { sameRepresentation } from '../../kube/media.js';
import type { ListRequest, WatchRequest } from '../../kube/request.js';
import { isExplicitVersion, isNewer } from '../../kube/resource-version.js';
import { type Scope, type Slice, sameScope, selectedName, sliceOf } from '../../kube/scope.js';
import type { Availability } from '../availability.js';
import type { Needs } from '../needs.js';
import { feedIdentity, holderOf, type NodeIdentity } from '../owner.js';
import type { View } from '../store/view.js';
import type { Views } from '../store/views.js';
import type { Lookup, Miss, Reader, Source } from './lookup.js';

type Read = ListRequest | WatchRequest;

/** The node's say over what is served. The cache does not know why a view may be behind kubelet. */
export interface Guard {
  /** Whether nothing at all may answer this identity's list or watch of this scope. */
  withholds(identity: string, scope: Scope): boolean;
  trusts(view: View, identity: string, scope: Scope): boolean;
}

export interface ViewLookupOptions {
  readonly views: Views;
  readonly availability: Availability;
  readonly node: NodeIdentity;
  readonly needs: Needs;
  readonly guard: Guard;
  wasEvicted(identity: string, scope: Scope): boolean;
}

export const resourceVersionOf = (view: View): string => view.state?.resourceVersion ?? '';
export const newestFirst = (a: string, b: string): number => Number(isNewer(b, a)) - Number(isNewer(a, b));

/**
 * Whether the view is a collection of stored objects. A list of metrics has no version, or items with no name. What
 * a selector or a name means to its server is not known, so it answers only the request that it came for.
 */
export function holdsObjects(view: View): boolean {
  const [first] = view.index.keys();
  return resourceVersionOf(view) !== '' && !first?.endsWith('/');
}

function sliceFrom(view: View, scope: Scope): Slice | undefined {
  const { key } = view;
  return holdsObjects(view) || sameScope(key.scope, scope) ? sliceOf(key.scope, scope, key.representation) : undefined;
}

/** Whether a list as of `resourceVersion` is one that the request will take. */
export function satisfiesVersion(request: Read, resourceVersion: string): boolean {
  if (request.verb === 'list' && request.exact) return resourceVersion === request.resourceVersion;
  return !isExplicitVersion(request.resourceVersion) || !isNewer(request.resourceVersion, resourceVersion);
}

/** Whether the view is new enough for a list, or still holds every change that a resuming watch has missed. */
export function canAnswer(view: View, request: Read): boolean {
  if (request.verb === 'watch' && request.start === 'version') {
    return view.changesAfter(request.resourceVersion) !== undefined;
  }
  return satisfiesVersion(request, resourceVersionOf(view));
}

/** Decides which views may be served, and finds the one that answers a list or a watch. */
export class ViewLookups {
  constructor(private readonly options: ViewLookupOptions) {}

  /** Why nothing at all can be served, if that is so. */
  get outage(): Miss | undefined {
    const { serving, withheld } = this.options.availability;
    if (serving) return undefined;
    return withheld ? 'other-cluster' : 'store-unavailable';
  }

  find(reader: Reader, request: Read): Lookup<Source> {
    const sources = this.sources(reader, request);
    const resumes = request.verb === 'watch' && request.start === 'version';
    // A watch that cannot resume from any view is still answered, with the 410 that makes its client list again.
    const found = sources.find(({ view }) => canAnswer(view, request)) ?? (resumes ? sources[0] : undefined);
    if (!found) return { miss: sources.length > 0 ? 'too-old' : this.whyNone(reader, request.scope) };
    if (!reader.onlyChecking) found.view.touch();
    return { found };
  }

  /** The views that hold all of the request's objects: in the client's order of preference, then the newest first. */
  sources(reader: Reader, { scope, accept }: Read): Source[] {
    const restored = (view: View): number => Number(view.state?.beforeRestore ?? false);
    const views = this.servable(reader, scope).sort(
      (a, b) => restored(a) - restored(b) || newestFirst(resourceVersionOf(a), resourceVersionOf(b)),
    );
    return accept.representations.flatMap((wanted) =>
      views.flatMap((view) => {
        const slice = sameRepresentation(view.key.representation, wanted) && sliceFrom(view, scope);
        return slice ? { view, slice, reader: holderOf(reader.identity) } : [];
      }),
    );
  }

  /** The views of the scope's resource that this reader may be given. */
  servable(reader: Reader, scope: Scope): View[] {
    return this.#held(reader, scope).filter((view) => !this.objection(view, reader, scope));
  }

  /** Why this view may not answer a request for this scope. Every backend asks here. */
  objection(view: View, { identity }: Reader, scope: Scope): Miss | undefined {
    const { guard, needs } = this.options;
    if (this.outage) return this.outage;
    if (!view.state) return 'never-seen';
    if (view.state.forbidden) return 'forbidden';
    if (!guard.trusts(view, identity, scope)) return 'behind-kubelet';
    return view.state.beforeRestore && !needs.includesView(view.key) ? 'before-restore' : undefined;
  }

  /** Why no view answers for this scope. */
  whyNone(reader: Reader, scope: Scope): Miss {
    const { guard, wasEvicted } = this.options;
    if (this.outage) return this.outage;
    if (guard.withholds(reader.identity, scope)) return 'behind-kubelet';
    const covering = this.#held(reader, scope).filter((view) => sliceFrom(view, scope));
    const [objection] = covering.flatMap((view) => this.objection(view, reader, scope) ?? []);
    if (covering.length > 0) return objection ?? 'other-encoding';
    return wasEvicted(reader.identity, scope) ? 'evicted' : 'never-seen';
  }

  #held({ identity, mayReadFeeds }: Reader, scope: Scope): View[] {
    const { views, node } = this.options;
    const identities = mayReadFeeds ? [identity, feedIdentity(node)] : [identity];
    const held = identities.flatMap((one) => views.of(one, scope, selectedName(scope)));
    return held.filter((view) => view.key.scope.version === scope.version);
  }
}
