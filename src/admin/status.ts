import type { FilterSet } from '../filters/filter-set.js';
import { resourceName } from '../kube/scope.js';
import type { Verdict } from '../node/verdict/findings.js';
import type { CredentialSource } from '../pki/credential.js';
import type { ServingCertificate } from '../pki/serving-certificate.js';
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

export type Status = ReturnType<typeof statusOf>;

/** `node` is the one that kubelet shows, and `serving` the one that it checks. */
export function certificatesOf(hub: Observed): { name: string; expiresAtMs: number }[] {
  const held = { node: hub.credentials.current.certificate, serving: hub.certificate() };
  return Object.entries(held).flatMap(([name, one]) => (one ? { name, expiresAtMs: one.expiresAtMs } : []));
}

/** Host-network pods can read all of this but the verdict's details, so it holds nothing of any object's content. */
export function statusOf(hub: Observed, verdict: Verdict) {
  const { upstream, cache, filters, filterInputs, feeds, credentials } = hub;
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
    verdict,
    version: hub.version,
    node: hub.authenticator.name,
    online: upstream.online && upstream.confirmed,
    degraded: problems.length > 0,
    problems,
    servers: upstream.servers.map(({ url, health }) => ({ url: url.origin, ...health })),
    tunnels: hub.tunnels.map((tunnel) => tunnel.status),
    serverVersion: hub.clusterCheck.facts?.gitVersion,
    cache: {
      bytes: cache.bytes,
      limitBytes: cache.limitBytes,
      confirmedAtMs: cache.pods.view?.state?.confirmedAtMs,
      views: cache.views.all.length,
      entries: cache.entries.all.length,
      evicted: cache.eviction.evicted,
      damage: store.damage,
    },
    certificates: certificatesOf(hub),
    feeds: feeds.all.map(({ view: { key }, state }) => ({
      resource: resourceName(key.scope),
      ...key.representation,
      ...state,
    })),
    outbox: hub.outbox.report(),
    filters: filters.report(filterInputs.current),
  };
}
