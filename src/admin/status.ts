import type { FilterSet } from '../filters/filter-set.js';
import type { CredentialSource } from '../identity/credential.js';
import type { ServingCertificate } from '../identity/serving-certificate.js';
import { resourceName } from '../kube/scope.js';
import type { Parts } from '../proxy/exchange.js';
import type { Listener } from '../proxy/listener.js';
import type { Pipeline } from '../proxy/pipeline.js';
import type { TunnelClient } from '../tunnel/tunnel-client.js';

/** What the admin server reports on. */
export interface Observed extends Parts {
  readonly version: string;
  readonly credentials: CredentialSource;
  readonly filters: FilterSet;
  readonly listener: Listener;
  readonly pipeline: Pipeline;
  readonly tunnels: readonly TunnelClient[];
  certificate(): ServingCertificate | undefined;
}

/** Host-network pods can read this, so it holds nothing of any object's content. */
export function statusOf(hub: Observed) {
  const { upstream, cache, filters, filterFeeds, feeds, credentials } = hub;
  const { store } = cache;
  const problems = [
    store.problem,
    cache.withheld
      ? "the cache may be another cluster's, and is withheld until the API server has answered"
      : undefined,
    cache.guard.intact ? undefined : 'the cached pod list is behind kubelet',
    credentials.problem,
    hub.certificate()?.problem,
    hub.listener.problem,
  ].filter((problem) => problem !== undefined);
  return {
    version: hub.version,
    node: hub.authenticator.name,
    online: upstream.online && upstream.confirmed,
    degraded: problems.length > 0,
    problems,
    servers: upstream.servers.map(({ url, health }) => ({ url: url.origin, ...health })),
    tunnels: hub.tunnels.map((tunnel) => tunnel.status),
    serverVersion: hub.continuity.facts?.gitVersion,
    cache: {
      bytes: cache.bytes,
      views: cache.views.all.length,
      entries: cache.entries.all.length,
      evicted: cache.eviction.evicted,
      damage: store.damage,
    },
    feeds: feeds.all.map(({ view: { key }, state }) => ({
      resource: resourceName(key.scope),
      ...key.representation,
      ...state,
    })),
    outbox: hub.outbox.report(),
    filters: filters.report(filterFeeds.current),
  };
}
