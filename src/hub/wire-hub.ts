import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';
import { shortId } from '../base/short-id.js';
import type { FilterInputs } from '../filters/filter.js';
import { FilterSet } from '../filters/filter-set.js';
import { Authenticator } from '../identity/authenticator.js';
import { BearerToken } from '../identity/bearer-token.js';
import { isAccountIdentity, KnownTokens } from '../identity/known-tokens.js';
import { Rights } from '../identity/rights.js';
import { parseRequest } from '../kube/request.js';
import { Outbox } from '../outbox/outbox.js';
import type { CredentialSource } from '../pki/credential.js';
import { caKeyIds } from '../pki/pem.js';
import type { Parts } from '../proxy/exchange.js';
import { Filtering } from '../proxy/request-filters.js';
import type { OpenWatches } from '../proxy/respond/watch-writer.js';
import { Store } from '../storage/store.js';
import { ClusterCheck } from '../sync/cluster-check.js';
import { Feeds } from '../sync/feeds/feeds.js';
import { FilterInputSource } from '../sync/filter-input-source.js';
import { refillTokens } from '../sync/refills/need-refills.js';
import { Refills } from '../sync/refills/view-refills.js';
import { reviewToken } from '../upstream/reviews.js';
import { Upstream } from '../upstream/upstream.js';
import type { ServeOptions } from './settings.js';
import { Cache } from './wire-cache.js';

export interface Surroundings {
  readonly version: string;
  readonly log: Logger;
  readonly credentials: CredentialSource;
  readonly servers: readonly URL[];
  hub(): Pick<FilterInputs, 'podAddress' | 'hubCa'>;
}

export interface HubParts extends Parts {
  readonly store: Store;
  readonly filters: FilterSet;
}

/** Makes the hub's parts and connects them. Nothing is opened or started. */
export function assemble(options: ServeOptions, { version, log, credentials, servers, hub }: Surroundings): HubParts {
  const { rootDir, reviewInterval: reviewIntervalMs } = options;
  const filters = filterSet(options, log);
  const authenticator = new Authenticator(credentials, options.nodeName);
  const upstream = new Upstream({
    servers,
    lbMode: options.lbMode,
    userAgent: `holdfast/${version}`,
    timings: {
      probeAfterMs: options.probeAfter,
      idleProbeMs: options.idleProbeInterval,
      minPatienceMs: options.minProbeTimeout,
      maxPatienceMs: Math.max(options.minProbeTimeout, options.maxProbeTimeout),
      maxReconnectMs: options.maxReconnectInterval,
    },
    log,
    identity: () => credentials.current,
  });

  const store = new Store({ rootDir, keyFile: options.encryptionKeyFile }, log);
  const isResident = (identity: string): boolean =>
    cache.pods.all.some((pod) => isAccountIdentity(identity, pod.namespace, pod.serviceAccount));
  const cache: Cache = new Cache(store, { rootDir, log, maxBytes: options.cacheSize, node: authenticator, isResident });
  const rights = new Rights(store, reviewIntervalMs);
  const tokens = new KnownTokens(store, {
    reviewIntervalMs,
    review: async (token) => {
      const verdict = await reviewToken(upstream, token);
      log.debug({ tokenId: shortId(token), verdict: verdict.is }, 'reviewed a token');
      return verdict;
    },
    podIsHere: (uid) => cache.pods.has(uid),
  });
  upstream.on('reconnect', () => tokens.reconnected());
  const abandon = (identity: string): void => {
    if (isResident(identity)) return;
    cache.forgetIdentity(identity);
    rights.forget(identity);
    outbox.abandon('its pod has left this node', identity);
  };
  tokens.on('abandoned', abandon);
  cache.pods.on('departed', ({ uid, namespace, serviceAccount }) => {
    tokens.podDeparted(uid);
    // A 401 may have taken the account's last token while the pod was still here.
    for (const identity of cache.identities) {
      if (isAccountIdentity(identity, namespace, serviceAccount) && !tokens.hasTokenOf(identity)) abandon(identity);
    }
  });

  const clusterCheck = new ClusterCheck({ cache, upstream }, () => caKeyIds(credentials.current.ca), log);
  const feeds = new Feeds({ cache, upstream, clusterCheck, log });
  const refills = new Refills({ cache, upstream }, log);
  refillTokens({ cache, upstream }, (token) => tokens.review(new BearerToken(token)), log);
  const filterInputs = new FilterInputSource({
    ...{ filters, cache, upstream, feeds, clusterCheck, hub },
    pool: options.nodepoolName,
    handoverMs: options.endpointHandover,
  });
  const watches: OpenWatches = new Set();
  const outbox = new Outbox({
    ...{ store, upstream, log },
    resources: options.outboxResources,
    sameCluster: () => clusterCheck.settled().then(() => !cache.withheld),
  });
  outbox.on('delivered', (identity, { url, status, body }) => {
    const asked = { identity, request: parseRequest('GET', url, {}), startedMs: performance.now() };
    cache.replies.record(asked, { status, contentType: 'application/json', body });
  });
  clusterCheck.on('clusterChanged', () => outbox.abandon('it was made for another cluster'));
  const refilter = (): void => {
    for (const watch of watches) watch.inputsChanged();
  };
  filterInputs.on('change', refilter);
  outbox.on('change', refilter);
  clusterCheck.on('historyLost', () => {
    for (const watch of watches) watch.expire('the API server has lost the history that this watch was following');
  });
  credentials.onChange(() => {
    upstream.credentialChanged();
    clusterCheck.credentialChanged();
    filterInputs.follow();
  });

  return {
    ...{ log, store, cache, upstream, authenticator, tokens, rights, clusterCheck, feeds, refills },
    ...{ outbox, filters, filterInputs, watches, reviewIntervalMs },
    filtering: new Filtering(filters, filterInputs, store),
    sharedResources: new Set(options.sharedResources),
    readTimeoutMs: options.readTimeout,
  };
}

function filterSet(options: ServeOptions, log: Logger): FilterSet {
  try {
    return new FilterSet({
      enabled: options.enableResourceFilter,
      disabled: options.disabledResourceFilters ?? [],
      extraClients: options.filterClients ?? new Map(),
      onMiss: (filter, why) => log.debug({ filter, why }, 'a filter could not do its work'),
    });
  } catch (error) {
    throw new InputError((error as Error).message);
  }
}
