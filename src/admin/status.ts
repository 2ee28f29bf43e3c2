import type { Availability } from '../cache/availability.js';
import type { Eviction } from '../cache/eviction.js';
import type { NodeIdentity } from '../cache/owner.js';
import type { Entries } from '../cache/store/entries.js';
import type { Views } from '../cache/store/views.js';
import type { FilterReport } from '../filters/filter-set.js';
import { resourceName } from '../kube/scope.js';
import type { Renewal } from '../membership/renewal.js';
import type { Mending } from '../node/mending/mending.js';
import type { NodePods } from '../node/node-pods.js';
import type { PodGuard } from '../node/pod-guard.js';
import type { Certificate } from '../node/verdict/boot-check.js';
import type { Verdict } from '../node/verdict/findings.js';
import type { EventCourier } from '../outbox/events/courier.js';
import type { Outbox } from '../outbox/outbox.js';
import type { SiteReport } from '../site/report.js';
import type { Store } from '../storage/store.js';
import type { Feeds } from '../sync/feeds/feeds.js';
import type { TunnelClient } from '../tunnel/tunnel-client.js';
import type { Upstream } from '../upstream/upstream.js';

const UNREPLACED = ['PodEnded', 'PodTerminating'];

/** What `holdfast status` reads, and no more. */
export interface StatusSources {
  readonly version: string;
  readonly node: NodeIdentity;
  readonly upstream: Pick<Upstream, 'online' | 'confirmed' | 'servers'>;
  readonly tunnels: readonly Pick<TunnelClient, 'status'>[];
  readonly feeds: Pick<Feeds, 'all'>;
  readonly outbox: Pick<Outbox, 'report'>;
  readonly renewal: Pick<Renewal, 'report'>;
  readonly events: Pick<EventCourier, 'report'>;
  readonly mending: Pick<Mending, 'notRunning'>;
  readonly cache: {
    readonly store: Pick<Store, 'problem' | 'damage' | 'space'>;
    readonly views: Pick<Views, 'all'>;
    readonly entries: Pick<Entries, 'all'>;
    readonly availability: Pick<Availability, 'withheld'>;
    readonly pods: Pick<NodePods, 'view'>;
    readonly guard: Pick<PodGuard, 'intact'>;
    readonly eviction: Pick<Eviction, 'bytes' | 'limitBytes' | 'evicted'>;
  };
  site(): SiteReport | undefined;
  certificates(): Certificate[];
  kubeletNeedsCertificate(): boolean;
  otherProblems(): (string | undefined)[];
  serverVersion(): string | undefined;
  filters(): FilterReport[];
}

export type Status = ReturnType<typeof statusOf>;

/** Host-network pods can read all of this but the verdict's details, so it holds nothing of any object's content. */
export function statusOf(hub: StatusSources, verdict: Verdict) {
  const { upstream, cache, feeds } = hub;
  const { store } = cache;
  const rejoin = hub.renewal.report;
  const site = hub.site();
  const problems = [
    store.problem ?? store.space.problem,
    cache.availability.withheld
      ? "the cache may be another cluster's, and is withheld until the API server has answered"
      : undefined,
    cache.guard.intact ? undefined : 'the cached pod list is behind kubelet',
    rejoin?.problem && `the node's certificate is not being extended: ${rejoin.problem}`,
    site?.problem && `this hub is not part of a site: ${site.problem}`,
    ...hub.otherProblems(),
  ].filter((problem) => problem !== undefined);
  // Online, such a pod may have been replaced on another node.
  const ended = upstream.online ? [] : verdict.findings.filter(({ reason }) => UNREPLACED.includes(reason));
  return {
    verdict,
    version: hub.version,
    node: hub.node.name,
    online: upstream.online && upstream.confirmed,
    podsNotRunning: hub.mending.notRunning + ended.length,
    degraded: problems.length > 0,
    problems,
    servers: upstream.servers.map(({ url, proxy, health }) => ({ url: url.origin, proxy, ...health })),
    tunnels: hub.tunnels.map((tunnel) => tunnel.status),
    site,
    serverVersion: hub.serverVersion(),
    cache: {
      bytes: cache.eviction.bytes,
      limitBytes: cache.eviction.limitBytes,
      fileBytes: store.space.fileBytes,
      confirmedAtMs: cache.pods.view?.state?.confirmedAtMs,
      views: cache.views.all.length,
      entries: cache.entries.all.length,
      evicted: cache.eviction.evicted,
      damage: store.damage,
    },
    certificates: hub.certificates(),
    rejoin,
    kubeletNeedsCertificate: hub.kubeletNeedsCertificate(),
    feeds: feeds.all.map(({ view: { key }, state, supplier }) => ({
      resource: resourceName(key.scope),
      ...key.representation,
      ...state,
      from: supplier?.name,
    })),
    outbox: hub.outbox.report(),
    events: hub.events.report(),
    filters: hub.filters(),
  };
}
