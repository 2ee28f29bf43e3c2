import type { KubeObject } from './objects.js';

export interface Resource {
  apiVersion: string;
  kind: string;
  /** The plural in URLs. */
  name: string;
  namespaced: boolean;
  custom: boolean;
  /** The version of its CustomResourceDefinition. No watch can start before that. */
  definedAt?: bigint;
}

/** A trailing `*` marks the kinds that have no namespace. */
const BUILT_IN: Record<string, string> = {
  v1: 'Pod Service Endpoints ConfigMap Secret ServiceAccount Event PersistentVolumeClaim PersistentVolume* Node* Namespace*',
  'apps/v1': 'Deployment DaemonSet',
  'apiextensions.k8s.io/v1': 'CustomResourceDefinition*',
  'apiregistration.k8s.io/v1': 'APIService*',
  'coordination.k8s.io/v1': 'Lease',
  'discovery.k8s.io/v1': 'EndpointSlice',
  'events.k8s.io/v1': 'Event',
  'networking.k8s.io/v1': 'ServiceCIDR*',
  'node.k8s.io/v1': 'RuntimeClass*',
  'resource.k8s.io/v1': 'ResourceSlice*',
  'storage.k8s.io/v1': 'CSIDriver* CSINode*',
};

const VERBS = ['create', 'delete', 'deletecollection', 'get', 'list', 'patch', 'update', 'watch'];

function plural(kind: string): string {
  const name = kind.toLowerCase();
  return name === 'endpoints' ? name : `${name.replace(/s$/, 'se').replace(/([^aeiou])y$/, '$1ie')}s`;
}

function split(apiVersion: string): { group: string; version: string } {
  const [version = '', group = ''] = apiVersion.split('/').reverse();
  return { group, version };
}

/** The resources that the server knows, and the discovery documents that describe them. */
export class Resources {
  readonly #all: Resource[] = Object.entries(BUILT_IN).flatMap(([apiVersion, kinds]) =>
    kinds.split(' ').map((marked) => {
      const kind = marked.replace('*', '');
      return { apiVersion, kind, name: plural(kind), namespaced: kind === marked, custom: false };
    }),
  );

  find(name: string | undefined, apiVersion?: string): Resource | undefined {
    return this.#all.find((each) => each.name === name && (!apiVersion || each.apiVersion === apiVersion));
  }

  /** Adds a resource, which is custom unless its group version is built in. */
  define({ apiVersion, kind, ...rest }: Pick<Resource, 'apiVersion' | 'kind'> & Partial<Resource>): Resource {
    const resource = { apiVersion, kind, name: plural(kind), namespaced: true, custom: !BUILT_IN[apiVersion], ...rest };
    this.#all.push(resource);
    return resource;
  }

  /** Adds the resources that a CustomResourceDefinition serves, and removes those that it does not. */
  defineCustom({ metadata, spec }: KubeObject, deleted: boolean): void {
    for (const { name: version, served } of spec?.versions ?? []) {
      const { kind, plural: name } = spec.names;
      const [namespaced, definedAt] = [spec.scope === 'Namespaced', BigInt(`${metadata.resourceVersion}`)];
      const apiVersion = `${spec.group}/${version}`;
      const [known, wanted] = [this.find(name, apiVersion), !deleted && served !== false];
      if (wanted && !known) this.define({ apiVersion, kind, name, namespaced, definedAt });
      if (known && !wanted) this.#all.splice(this.#all.indexOf(known), 1);
    }
  }

  /** The resource of an object, defined now if this is the first of its kind. */
  of({ apiVersion, kind, metadata }: KubeObject): Resource {
    if (!apiVersion || !kind || !metadata?.name) throw new Error('An object needs apiVersion, kind and metadata.name');
    const known = this.#all.find((each) => each.apiVersion === apiVersion && each.kind === kind);
    return known ?? this.define({ apiVersion, kind, namespaced: !!metadata.namespace });
  }

  /** The plain discovery document at `path`, if there is one. */
  discovery(path: string): object | undefined {
    if (path === '/api') return { kind: 'APIVersions', versions: ['v1'], serverAddressByClientCIDRs: [] };
    const groups = this.#groups(false).map(({ name, apiVersions }) => {
      const versions = apiVersions.map((groupVersion) => ({ groupVersion, version: split(groupVersion).version }));
      return { name, versions, preferredVersion: versions[0] };
    });
    if (path === '/apis') return { kind: 'APIGroupList', apiVersion: 'v1', groups };
    const group = groups.find(({ name }) => path === `/apis/${name}`);
    if (group) return { kind: 'APIGroup', apiVersion: 'v1', ...group };
    const served = this.#all.filter(
      ({ apiVersion }) => path === (apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`),
    );
    const resources = served.map(({ name, kind, namespaced }) => ({
      name,
      singularName: kind.toLowerCase(),
      namespaced,
      kind,
      verbs: VERBS,
    }));
    return served[0] && { kind: 'APIResourceList', apiVersion: 'v1', groupVersion: served[0].apiVersion, resources };
  }

  /** The aggregated document of /api (`core`) or /apis. */
  aggregatedDiscovery(core: boolean): object {
    const describe = ({ name, kind, apiVersion, namespaced }: Resource) => ({
      resource: name,
      responseKind: { ...split(apiVersion), kind },
      scope: namespaced ? 'Namespaced' : 'Cluster',
      singularResource: kind.toLowerCase(),
      verbs: VERBS,
    });
    const items = this.#groups(core).map(({ name, apiVersions }) => ({
      metadata: { name },
      versions: apiVersions.map((apiVersion) => ({
        version: split(apiVersion).version,
        resources: this.#all.filter((each) => each.apiVersion === apiVersion).map(describe),
        freshness: 'Current',
      })),
    }));
    return { kind: 'APIGroupDiscoveryList', apiVersion: 'apidiscovery.k8s.io/v2', metadata: {}, items };
  }

  #groups(core: boolean): { name: string; apiVersions: string[] }[] {
    const apiVersions = [...new Set(this.#all.map((each) => each.apiVersion))].filter(
      (each) => (each === 'v1') === core,
    );
    const names = new Set(apiVersions.map((each) => split(each).group));
    return [...names].map((name) => ({ name, apiVersions: apiVersions.filter((each) => split(each).group === name) }));
  }
}
