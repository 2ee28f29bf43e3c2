import type { Logger } from 'pino';
import type { Shares } from '../base/budget.js';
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
import { accountOfIdentity } from '../identity/known-tokens.js';
import { BootNeeds } from '../node/boot-needs.js';
import { KUBELET_ACCEPT, KubeletReplay } from '../node/kubelet-replay.js';
import { NodePods } from '../node/node-pods.js';
import { PodCleanup } from '../node/pod-cleanup.js';
import { PodGuard } from '../node/pod-guard.js';
import { isPodView } from '../node/pod-list.js';
import type { Store } from '../storage/store.js';
import { Upkeep } from './upkeep.js';

export interface CacheSettings {
  readonly rootDir: string;
  readonly kubeletRootDir?: string;
  readonly maxBytes: number;
  /** The memory that the index may take. */
  readonly index: Shares;
  readonly node: NodeIdentity;
  readonly log: Logger;
  /** Whether a pod on this node has had a token of this identity made, as Calico's has for its CNI plugin. */
  isBorrowed?(identity: string): boolean;
}

/** Makes the parts of `cache/` and `node/` and connects them. Only other wiring code sees the result as a whole. */
export function wireCache(store: Store, settings: CacheSettings) {
  const { maxBytes, index, node, log, isBorrowed } = settings;
  const clock = new UseClock();
  const views = new Views(store, clock);
  const entries = new Entries(store, clock);
  const availability = new Availability(store);
  // The pods come before the guard, so that they have moved to a new pod view when the guard drops the old one.
  const pods = new NodePods(views, node);
  const guard = new PodGuard(settings, store, views, node, log);
  const needs = new BootNeeds(node, pods, views, entries);
  // At load, the guard drops a pod list that it cannot vouch for before anything else reads it.
  const announcer = { load: async () => views.announceRestored(), clear() {} };

  const isResident = (identity: string): boolean =>
    pods.useAccount(accountOfIdentity(identity)) || (isBorrowed?.(identity) ?? false);
  const eviction = new Eviction(views, entries, needs, { maxBytes, index, node, isResident });
  for (const client of [views, entries, guard, announcer, pods, eviction]) store.attach(client);
  store.contents = eviction;
  const podCleanup = new PodCleanup(views, entries, needs, node);
  pods.on('deleted', (pod) => podCleanup.podDeleted(pod));

  const tombstones = new Tombstones(views, entries);
  const lists = new ListRecorder({
    store,
    availability,
    allowance: (view) => eviction.allowance(view),
    isUrgent: ({ key }) => isPodView(key, node),
  });
  lists.on('consistentList', (view, sinceMs) => tombstones.clearListed(view, sinceMs));
  const absences = new Absences(views, entries, availability);
  lists.on('consistentList', (view, sinceMs) => guard.consistentList(view, sinceMs));
  const removedApis = new RemovedApis(views, entries, needs, node);
  const replies = new ReplyRecorder(
    views,
    entries,
    tombstones,
    absences,
    removedApis,
    availability,
    eviction.admits.bind(eviction),
  );
  const invalidation = new Invalidation(views, entries, needs, lists.late);
  // A CNI plugin reads each pod once. Its copies of pods that have gone would push out those of the oldest that still run.
  pods.on('deleted', ({ namespace, name }) => {
    if (pods.named(namespace, name)) return;
    invalidation.forgetObject({ group: '', resource: 'pods', namespace, name }, eviction.identities);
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
