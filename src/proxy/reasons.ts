import type { Bypass } from '../cache/admission.js';
import type { Miss } from '../cache/lookup/lookup.js';
import { NODE_ANNOTATION } from '../outbox/leases/lease.js';

const OF_BYPASSES: Record<Bypass, string> = {
  impersonated: "tokens and the node's pod list are not cached for a caller that impersonates",
  'not-understood': 'a request with a parameter or selector that holdfast does not know is not cached',
  'never-stored': 'this kind of request is never cached',
  'unknown-caller': 'nothing is cached for a caller with this kind of credential',
};

const OF_MISSES: Record<Miss, string> = {
  'store-unavailable': 'its cache cannot be used',
  'other-cluster': "its cache may be another cluster's",
  'never-seen': 'its cache holds no complete answer for this caller',
  evicted: "this caller's copy was evicted from the cache, or was too large for it",
  'other-encoding': 'its cache holds the answer only in a form that this caller does not accept',
  'too-old': 'its copy is not of the resourceVersion that was asked for',
  forbidden: 'the API server last answered this caller with 403',
  deleted: 'the API server last said that this object was deleted',
  'behind-kubelet': 'the cached pod list may lack a pod that kubelet was sent',
  'before-restore': 'its copy is from before etcd was restored',
  damaged: 'its copy was damaged',
};

/**
 * Every reason for which a backend declines a request, and its words in a 503. The names are metric labels, log
 * fields and rows in docs/troubleshooting.md.
 */
export const REASONS = {
  ...OF_BYPASSES,
  ...OF_MISSES,
  'disk-timeout': 'its disk did not answer in time',
  'link-down': 'the request could not be sent',
  'link-lost': 'the request was sent, and no whole answer came',
  'gateway-error': 'the API server, or a load balancer in front of it, answered 502, 503 or 504',
  'needs-server': 'this request needs it',
  'no-right': 'the API server has not said that this caller may do this',
  'feed-not-live': 'the shared feed is not running',
  'maybe-sent': 'the write may or may not have been made',
  'lease-not-local': `the Lease is not annotated ${NODE_ANNOTATION} with this node's name`,
  'lease-held-elsewhere': "the Lease's holder has not renewed it through this hub, and may run on another node",
  'lease-undelivered': 'the Lease was written offline, and has not been handed back yet',
  'outbox-refused': 'the outbox is full, or does not take this kind of change',
} as const;

export type Reason = keyof typeof REASONS;
