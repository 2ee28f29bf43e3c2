import type { KubeRequest } from '../../kube/request.js';
import { resourceName } from '../../kube/scope.js';

const EVENTS = new Set(['events', 'events.events.k8s.io']);
const ofCalico = (...resources: string[]): string[] =>
  resources.flatMap((resource) => [`${resource}.crd.projectcalico.org`, `${resource}.projectcalico.org`]);
// calico-node creates these at its start, and is content to hear that they exist.
const DEFAULTS = new Set(
  ofCalico('tiers', 'clusterinformations', 'felixconfigurations', 'bgpconfigurations', 'ippools'),
);
const IPAM = new Set([
  ...ofCalico('ipamblocks', 'ipamhandles', 'blockaffinities'),
  'ippools.whereabouts.cni.cncf.io',
  'overlappingrangeipreservations.whereabouts.cni.cncf.io',
]);
// A server sends these about a caller, long after its start. A review of a program's own rights is often made at start.
const REVIEWS_OF_OTHERS = new Set([
  'tokenreviews.authentication.k8s.io',
  'subjectaccessreviews.authorization.k8s.io',
  'localsubjectaccessreviews.authorization.k8s.io',
]);

/** What a request is for, where its URL tells. That decides how grave it is if the request fails. */
export type Purpose = 'event' | 'election' | 'ipam' | 'review' | 'default' | 'unknown';

export function purposeOf(request: KubeRequest): Purpose {
  if (!('name' in request)) return 'unknown';
  const { verb, scope } = request;
  const resource = resourceName(scope);
  if (resource === 'leases.coordination.k8s.io') {
    // A candidate that is not the leader only ever gets the Lease. Those in kube-node-lease are heartbeats.
    return verb === 'delete' || scope.namespace === 'kube-node-lease' ? 'unknown' : 'election';
  }
  if (verb === 'get') return 'unknown';
  if (EVENTS.has(resource)) return 'event';
  if (REVIEWS_OF_OTHERS.has(resource)) return 'review';
  if (verb === 'create' && DEFAULTS.has(resource)) return 'default';
  return IPAM.has(resource) ? 'ipam' : 'unknown';
}
