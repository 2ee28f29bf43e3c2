import type { Exchange } from './exchange.js';
import type { Json, KubeObject } from './objects.js';
import type { Resource } from './resources.js';
import { ApiError } from './status.js';
import { keyOf, type Store, timestamp } from './store.js';

const DEFAULT_POD_GRACE_SECONDS = 30;
/** The delete of any other resource is answered with a Status. */
const ANSWERED_WITH_THE_OBJECT = [
  ...['pods', 'services', 'serviceaccounts', 'persistentvolumes', 'persistentvolumeclaims'],
  ...['csidrivers', 'csinodes', 'resourceslices'],
];

interface DeleteOptions {
  dryRun: boolean;
  gracePeriodSeconds?: number;
  preconditions?: Record<string, Json>;
}

/** client-go and kubectl send the options as a body. The query counts only when there is none. */
export function deleteOptions(exchange: Exchange): DeleteOptions {
  const { body, query } = exchange.request;
  if (body.length > 0) {
    const { dryRun = [], gracePeriodSeconds, preconditions } = exchange.object;
    return { dryRun: dryRun.length > 0, gracePeriodSeconds, preconditions };
  }
  const grace = query.get('gracePeriodSeconds');
  return { dryRun: query.has('dryRun'), gracePeriodSeconds: grace ? Number(grace) : undefined };
}

/** Only a pod that a kubelet may be running is given time to stop. */
function graceSeconds({ kind, spec, status }: KubeObject, options: DeleteOptions): number {
  if (kind !== 'Pod' || !spec?.nodeName || ['Succeeded', 'Failed'].includes(status?.phase)) return 0;
  return options.gracePeriodSeconds ?? spec.terminationGracePeriodSeconds ?? DEFAULT_POD_GRACE_SECONDS;
}

/** Whether a delete has been asked for, and neither a finalizer nor a grace period holds it up. */
export function isReleased({ metadata }: KubeObject): boolean {
  return !!metadata.deletionTimestamp && !metadata.finalizers?.length && !metadata.deletionGracePeriodSeconds;
}

/** Removes an object, or marks it if something holds it up. Returns the body of the answer. */
export function deleteObject(store: Store, resource: Resource, object: KubeObject, options: DeleteOptions): KubeObject {
  const { metadata } = object;
  for (const [field, wanted] of Object.entries(options.preconditions ?? {})) {
    if (wanted !== metadata[field]) throw new ApiError(409, `Precondition failed: ${field} is ${metadata[field]}`);
  }
  const grace = graceSeconds(object, options);
  if (grace >= (metadata.deletionGracePeriodSeconds ?? Infinity) && !isReleased(object)) return object;
  const mark = { deletionTimestamp: timestamp(Date.now() + grace * 1000), deletionGracePeriodSeconds: grace };
  const marked = { ...object, metadata: { ...metadata, ...mark } };
  const held = !isReleased(marked);
  // A pod is marked even when it goes at once, so its watchers get two events.
  const last = held || object.kind === 'Pod' ? marked : object;
  const saved = last === marked && !options.dryRun ? store.put(resource, marked) : last;
  if (held) return saved;
  const removed = (!options.dryRun && store.remove(resource, keyOf(metadata))) || saved;
  if (ANSWERED_WITH_THE_OBJECT.includes(resource.name)) return removed;
  const group = resource.apiVersion.split('/').at(-2);
  const details = { name: metadata.name, group, kind: resource.name, uid: metadata.uid };
  return { kind: 'Status', apiVersion: 'v1', metadata: {}, status: 'Success', details };
}
