import type { Logger } from 'pino';
import { Availability } from '../cache/availability.js';
import { Eviction } from '../cache/eviction.js';
import { Invalidation } from '../cache/invalidation.js';
import { ReplyLookups } from '../cache/lookup/reply-lookups.js';
import { ViewLookups } from '../cache/lookup/view-lookups.js';
import type { NodeIdentity } from '../cache/owner.js';
import { Absences } from '../cache/record/absences.js';
import { ListRecorder } from '../cache/record/list-recorder.js';
import { RemovedApis } from '../cache/record/removed-apis.js';
import { ReplyRecorder } from '../cache/record/reply-recorder.js';
import { Tombstones } from '../cache/record/tombstones.js';
import { Entries } from '../cache/store/entries.js';
import { UseClock } from '../cache/store/use-clock.js';
import { Views } from '../cache/store/views.js';
import { isAccountIdentity } from '../identity/known-tokens.js';
import { BootNeeds } from '../node/boot-needs.js';
import { KUBELET_ACCEPT, KubeletReplay } from '../node/kubelet-replay.js';
import { NodePods } from '../node/node-pods.js';
import { PodCleanup } from '../node/pod-cleanup.js';
import { PodGuard } from '../node/pod-guard.js';
import type { Store } from '../storage/store.js';
import { Upkeep } from './upkeep.js';

export interface CacheSettings {
  readonly rootDir: string;
  readonly maxBytes: number;
  readonly node: NodeIdentity;
  readonly log: Logger;
  /** Whether a pod on this node has had a token of this identity made, as Calico's has for its CNI plugin. */
  isBorrowed?(identity: string): boolean;
}

/** Makes the parts of `cache/` and `node/` and connects them. Only other wiring code sees the result as a whole. */
export function wireCache(store: Store, { rootDir, maxBytes, node, log, isBorrowed }: CacheSettings) {
  const clock = new UseClock();
  const views = new Views(store, clock);
  const entries = new Entries(store, clock);
  const availability = new Availability(store);
  // The pods come before the guard, so that they have moved to a new pod view when the guard drops the old one.
  const pods = new NodePods(views, node);
  const guard = new PodGuard(rootDir, store, views, node, log);
  const needs = new BootNeeds(node, pods, views, entries);
  // At load, the guard drops a pod list that it cannot vouch for before anything else reads it.
  const announcer = { load: async () => views.announceRestored(), clear() {} };
  for (const client of [views, entries, guard, announcer, pods]) store.attach(client);

  const isResident = (identity: string): boolean =>
    pods.all.some((pod) => isAccountIdentity(identity, pod.namespace, pod.serviceAccount)) ||
    (isBorrowed?.(identity) ?? false);
  const eviction = new Eviction(views, entries, needs, { maxBytes, node, isResident });
  const podCleanup = new PodCleanup(views, entries, needs, node);
  pods.on('deleted', (pod) => podCleanup.podDeleted(pod));

  const tombstones = new Tombstones(views, entries);
  const lists = new ListRecorder({ store, availability, node, allowance: (view) => eviction.allowance(view) });
  lists.on('consistentList', (view, sinceMs) => tombstones.clearListed(view, sinceMs));
  const absences = new Absences(views, entries, availability);
  lists.on('consistentList', (view, sinceMs) => guard.consistentList(view, sinceMs));
  const removedApis = new RemovedApis(views, entries, needs, node);
  const replies = new ReplyRecorder(views, entries, tombstones, absences, removedApis, availability);
  const invalidation = new Invalidation(views, entries, needs);
  // A CNI plugin reads each pod once. Its copies of pods that have gone would push out those of the oldest that still run.
  pods.on('deleted', ({ namespace, name }) => {
    if (!pods.named(namespace, name)) invalidation.forgetObject({ group: '', resource: 'pods', namespace, name });
  });

  const wasEvicted = eviction.wasEvicted.bind(eviction);
  const viewLookups = new ViewLookups({ views, availability, node, needs, guard, wasEvicted });
  const replyLookups = new ReplyLookups(viewLookups, entries, tombstones);

  return {
    ...{ store, views, entries, availability, pods, guard, needs, eviction, isResident },
    ...{ lists, replies, invalidation, viewLookups, replyLookups },
    upkeep: new Upkeep({ store, views, entries, availability, guard, pods, podCleanup, eviction, log }),
    replayAs: (identity: string, accept: string | undefined = KUBELET_ACCEPT): KubeletReplay =>
      new KubeletReplay(viewLookups, replyLookups, identity, accept),
    etcdRestored(): void {
      tombstones.forgetRecent();
      invalidation.markBeforeRestore();
      guard.clear();
    },
  };
}

export type WiredCache = ReturnType<typeof wireCache>;
