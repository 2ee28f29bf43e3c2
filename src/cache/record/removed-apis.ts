import type { KubeRequest, ResourceRequest } from '../../kube/request.js';
import { resourceName, selectedName, splitKey } from '../../kube/scope.js';
import type { Needs } from '../needs.js';
import { feedIdentity, type NodeIdentity } from '../owner.js';
import type { Entries, Entry } from '../store/entries.js';
import type { View } from '../store/view.js';
import type { Views } from '../store/views.js';

/** A missing version or resource stands for all. */
interface Api {
  readonly group: string;
  readonly version?: string | undefined;
  readonly resource?: string | undefined;
}

interface Copies {
  readonly views: readonly View[];
  readonly entries: readonly Entry[];
}

const GROUP_PATH = /^\/apis\/([^/]+)(?:\/([^/]+))?$/;

function isOfVersion({ kind, variant }: Entry, version: string): boolean {
  if (kind === 'table') return JSON.parse(variant)[1] === version;
  return kind === 'exists' || variant.startsWith(`${version} `);
}

/** The namespace of one object from each copy, which is empty if the resource has none. */
function namespacesIn({ views, entries }: Copies): string[] {
  const ofViews = views.flatMap(({ key, index }) => {
    const [first] = index.keys();
    return key.scope.namespace || (first === undefined ? [] : splitKey(first).namespace);
  });
  return [...ofViews, ...entries.filter(({ name, namespace }) => name || namespace).map(({ namespace }) => namespace)];
}

/**
 * Drops every caller's copies of an API that the server no longer has: a deleted CustomResourceDefinition, a version
 * that is no longer served, or a removed APIService. The others are left with a 503, so they learn nothing new.
 */
export class RemovedApis {
  constructor(
    private readonly views: Views,
    private readonly entries: Entries,
    private readonly needs: Needs,
    private readonly node: NodeIdentity,
  ) {}

  /** The API server has answered a read with the 404 that means that it has no such path. */
  noSuchPath(request: KubeRequest): void {
    if (!('scope' in request)) {
      const [, group, version] = GROUP_PATH.exec(request.path) ?? [];
      if (group) this.#drop(this.#copiesOf({ group, version }));
      return;
    }
    if (request.method !== 'GET' || ('subresource' in request && request.subresource)) return;
    const copies = this.#copiesOf(request.scope);
    if (wouldBeServed(request, copies)) this.#drop(copies);
  }

  /** The API server has accepted the deletion of this object, which may be what defines an API. */
  deleted(request: ResourceRequest, name: string): void {
    const [first, ...rest] = name.split('.');
    const [group, kind] = [rest.join('.'), resourceName(request.scope)];
    if (kind === 'customresourcedefinitions.apiextensions.k8s.io')
      this.#drop(this.#copiesOf({ group, resource: first }));
    if (kind === 'apiservices.apiregistration.k8s.io') this.#drop(this.#copiesOf({ group, version: first }));
  }

  #copiesOf({ group, version, resource }: Api): Copies {
    // The core group has one version, which every server has.
    if (!group) return { views: [], entries: [] };
    const covers = (other: Api): boolean => other.group === group && other.resource === (resource ?? other.resource);
    return {
      views: this.views.all.filter(
        ({ key: { scope } }) => covers(scope) && scope.version === (version ?? scope.version),
      ),
      entries: this.entries.all.filter(
        (entry) =>
          covers(entry) &&
          entry.kind !== 'absent' &&
          entry.kind !== 'gone' &&
          (!version || isOfVersion(entry, version)),
      ),
    };
  }

  /** What a boot needs stays, as after a 403. kubelet asks for the version that it knows, whatever the server has. */
  #drop({ views, entries }: Copies): void {
    const { needs, node } = this;
    for (const view of views) {
      // Every feed counts as needed, so the question is whether the node would need such a view of its own.
      const identity = view.key.identity === feedIdentity(node) ? (node.identity ?? '') : view.key.identity;
      if (!needs.includesView({ ...view.key, identity })) view.drop();
    }
    for (const entry of entries) if (!needs.includesEntry(entry)) this.entries.delete(entry);
  }
}

/**
 * A path with a namespace is also not found if the resource has none, and so is a name with no namespace if it has.
 * Such a mistake by one caller must not cost the others their copies.
 */
function wouldBeServed(request: ResourceRequest, copies: Copies): boolean {
  const { scope } = request;
  if (scope.namespace) return namespacesIn(copies).some(Boolean);
  const name = 'name' in request ? request.name : request.verb === 'watch' && selectedName(scope);
  return !name || namespacesIn(copies).includes('');
}
