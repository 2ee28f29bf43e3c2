import { codecs } from '../kube/codecs.js';
import { Document } from '../kube/document/document.js';
import { message, string } from '../kube/document/fields.js';
import { encodingOf } from '../kube/media.js';
import { RESOURCES } from './resources.js';

const READS = ['get', 'list', 'watch'];
const REVIEWS = { group: 'authorization.k8s.io', groupVersion: 'authorization.k8s.io/v1', version: 'v1' };
const ATTRIBUTES = { verb: string(2), group: string(3), resource: string(5), subresource: string(6) };
const REVIEW = { spec: message(2, { resourceAttributes: message(1, ATTRIBUTES) }) };

export const STREAMS = ['exec', 'attach', 'portforward'] as const;

const resourceList = (groupVersion: string, resources: object[]): object => ({
  ...{ kind: 'APIResourceList', apiVersion: 'v1', groupVersion, resources },
});

function coreResources(): object[] {
  const served = Object.entries(RESOURCES).map(([name, { kind, shortName, namespaced }]) => ({
    ...{ name, singularName: kind.toLowerCase(), kind, namespaced, verbs: READS, shortNames: [shortName] },
    categories: name === 'pods' ? ['all'] : [],
  }));
  // Listed so that kubectl asks for them, and prints why it gets none.
  return [...served, { name: 'secrets', singularName: 'secret', kind: 'Secret', namespaced: true, verbs: [] }];
}

/** The document at a path where an API server describes itself. */
export function discoveryAt(path: string): object | undefined {
  const { group, ...version } = REVIEWS;
  switch (path) {
    case '/api':
      return { kind: 'APIVersions', versions: ['v1'] };
    case '/api/v1':
      return resourceList('v1', coreResources());
    case '/apis': {
      const groups = [{ name: group, versions: [version], preferredVersion: version }];
      return { kind: 'APIGroupList', apiVersion: 'v1', groups };
    }
    case `/apis/${REVIEWS.groupVersion}`:
      return resourceList(REVIEWS.groupVersion, [
        { name: 'selfsubjectaccessreviews', kind: 'SelfSubjectAccessReview', namespaced: false, verbs: ['create'] },
      ]);
    default:
      return undefined;
  }
}

export function versionInfo(gitVersion = 'v0.0.0'): object {
  const [, major, minor] = /^v(\d+)\.(\d+)/.exec(gitVersion) ?? [];
  return { major, minor, gitVersion };
}

/** Answers `kubectl auth can-i`. k9s asks the same before each view and each action. */
export function accessReview(contentType: string | undefined, body: Buffer): object {
  const encoding = encodingOf(contentType) ?? 'json';
  const asked = new Document(REVIEW, encoding, codecs[encoding].unwrap(body).item)
    .get('spec')
    .get('resourceAttributes');
  const [verb, resource, subresource] = [asked.get('verb'), asked.get('resource'), asked.get('subresource')];
  const streams = resource === 'pods' && STREAMS.some((one) => one === subresource);
  const reads = Object.hasOwn(RESOURCES, resource) && ['', 'log', 'status'].includes(subresource);
  const allowed = asked.get('group') === '' && (streams ? ['get', 'create'] : reads ? READS : []).includes(verb);
  return { kind: 'SelfSubjectAccessReview', apiVersion: REVIEWS.groupVersion, metadata: {}, status: { allowed } };
}
