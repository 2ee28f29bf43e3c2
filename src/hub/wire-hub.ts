import { join } from 'node:path';
import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';
import { shortId } from '../base/short-id.js';
import { callerOf } from '../cache/owner.js';
import type { FilterInputs } from '../filters/filter.js';
import { FilterSet } from '../filters/filter-set.js';
import { Authenticator } from '../identity/authenticator.js';
import { BearerToken } from '../identity/bearer-token.js';
import { accountOfIdentity, KnownTokens } from '../identity/known-tokens.js';
import { Rights } from '../identity/rights.js';
import { parseRequest } from '../kube/request.js';
import { lockOut } from '../membership/lock-out.js';
import { ReportedStatuses } from '../node/reported-statuses.js';
import { EventLog } from '../outbox/events/event-log.js';
import { LeaseDelivery } from '../outbox/leases/lease-delivery.js';
import { LocalLeases } from '../outbox/leases/local-leases.js';
import { Outbox } from '../outbox/outbox.js';
import { type CredentialSource, nodeNameOf } from '../pki/credential.js';
import type { Login } from '../pki/login.js';
import { caKeyIds } from '../pki/pem.js';
import { memoryShares } from '../proxy/shares/memory-shares.js';
import { Store } from '../storage/store.js';
import { ClusterCheck } from '../sync/cluster-check.js';
import { Feeds } from '../sync/feeds/feeds.js';
import { FilterInputSource } from '../sync/filter-input-source.js';
import { OwnName } from '../sync/own-name.js';
import { NeedRefills } from '../sync/refills/need-refills.js';
import { ViewRefills } from '../sync/refills/view-refills.js';
import { ReportedAddresses } from '../sync/reported-addresses.js';
import { reviewToken } from '../upstream/reviews.js';
import { Upstream } from '../upstream/upstream.js';
import type { ServeOptions } from './settings.js';
import { wireCache } from './wire-cache.js';
import { wireMending } from './wire-mending.js';

export interface Surroundings {
  readonly version: string;
  readonly log: Logger;
  readonly credentials: CredentialSource;
  readonly login: Login;
  readonly servers: readonly URL[];
  hub(): Pick<FilterInputs, 'podAddress' | 'hubCa' | 'operatorCertificate'>;
}

/** Makes the parts that work without a client, and connects them. Nothing is opened or started. */
export function wireHub(options: ServeOptions, { version, log, credentials, login, servers, hub }: Surroundings) {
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
    identity: () => login.current,
    login,
    lockOut: (date) => lockOut(credentials.current, date),
  });
  upstream.on('reconnect', () => login.retrySoon());

  const store = new Store({ rootDir, keyFile: options.encryptionKeyFile }, log, () => upstream.confirmed);
  const isBorrowed = (identity: string): boolean => tokens.isBorrowed(identity);
  const cache = wireCache(store, {
    ...{ rootDir, log, node: authenticator, isBorrowed },
    maxBytes: options.cacheSize,
    index: memoryShares(options.podMemory).index,
    kubeletRootDir: options.kubeletRootDir,
  });
  const { views, availability, pods, needs, lists, replies, invalidation, isResident, replayAs } = cache;
  const rights = new Rights(store, reviewIntervalMs);
  const tokens: KnownTokens = new KnownTokens(store, {
    reviewIntervalMs,
    review: async (token) => {
      const verdict = await reviewToken(upstream, token);
      log.debug({ tokenId: shortId(token), verdict: verdict.is }, 'reviewed a token');
      return verdict;
    },
    podIsHere: (uid) => pods.has(uid),
  });
  upstream.on('reconnect', () => tokens.reconnected());
  const abandon = (identity: string): void => {
    if (isResident(identity)) return;
    invalidation.forgetIdentity(identity);
    rights.forget(identity);
    outbox.abandon('its pod has left this node', identity);
  };
  tokens.on('abandoned', abandon);
  pods.on('deleted', ({ uid, namespace, serviceAccount }) => {
    tokens.podDeparted(uid);
    // A 401 may have taken the account's last token while the pod was still here.
    for (const identity of new Set(cache.eviction.identities.map(callerOf))) {
      if (accountOfIdentity(identity) === `${namespace}/${serviceAccount}` && !tokens.hasTokenOf(identity))
        abandon(identity);
    }
  });

  const clusterCheck = new ClusterCheck({
    ...{ upstream, store, availability, log },
    caKeyIds: () => caKeyIds(credentials.current.ca),
    heldVersions: (groups) => invalidation.heldVersions(groups),
  });
  lists.on('olderList', () => clusterCheck.scheduleCheck());
  clusterCheck.on('restored', cache.etcdRestored);
  const feeds = new Feeds(views, authenticator, { upstream, lists, availability, clusterCheck, log });
  const refills = new ViewRefills(upstream, lists, availability, log);
  const offer = (token: BearerToken): void => {
    const [identity, authorization] = [tokens.identityOf(token), `Bearer ${token.text}`];
    outbox.offer(identity, authorization);
    events.offer({ identity, podUid: token.podUid }, authorization);
  };
  /** A pod's new token is reviewed at once, and may deliver the writes that its last one could not. */
  const issued = async (text: string): Promise<void> => {
    const token = new BearerToken(text);
    if (await tokens.review(token)) offer(token);
  };
  /** A token whose review fails would find no cache offline, so it must not replace one that would. */
  const issuedTo = async (holderUid: string, text: string): Promise<boolean> => {
    const token = new BearerToken(text);
    if (!pods.has(holderUid)) return true;
    if (!(await tokens.confirm(token))) return !tokens.hasHolder(holderUid);
    tokens.heldBy(token, holderUid);
    offer(token);
    return true;
  };
  const node = authenticator;
  const addresses = new ReportedAddresses({
    ...{ store, node, upstream, log, replayAs },
    enabled: filters.needs('nodeAddresses'),
    handoverMs: options.endpointHandover,
  });
  const statuses = new ReportedStatuses(store, pods, log);
  const mending = wireMending({ cache, node, statuses, upstream, log, enabled: filters.needs('podEdits') });
  const needRefills = new NeedRefills({
    ...{ upstream, availability, node, pods, needs, replies, log, replayAs, issued },
    serverVersion: () => clusterCheck.serverVersion,
  });
  const filterInputs = new FilterInputSource({
    ...{ filters, node, pods, upstream, feeds, clusterCheck, addresses, mending, hub, replayAs },
    pool: options.nodepoolName,
    inSite: options.siteAddress !== undefined,
    handoverMs: options.endpointHandover,
  });
  const sameCluster = (): Promise<boolean> => clusterCheck.settled().then(() => !availability.withheld);
  const outbox = new Outbox({
    ...{ store, upstream, log },
    resources: options.outboxResources,
    sameCluster,
  });
  outbox.on('delivered', (identity, { url, status, body }) => {
    const asked = { identity, request: parseRequest('GET', url, {}), startedMs: performance.now() };
    replies.record(asked, { status, contentType: 'application/json', body });
  });
  clusterCheck.on('clusterChanged', () => outbox.abandon('it was made for another cluster'));
  const events = new EventLog(store);
  const leases = new LocalLeases(store, node);
  const leaseDelivery = new LeaseDelivery({
    ...{ leases, upstream, log, sameCluster },
    awaitsRenewal(authorization, date) {
      const token = new BearerToken(authorization.slice('Bearer '.length));
      tokens.refused(token, date);
      return tokens.known(token) !== undefined;
    },
  });
  clusterCheck.on('clusterChanged', () => leases.forgetAll());
  clusterCheck.on('clusterChanged', () => events.abandon('other-cluster'));
  const ownName = new OwnName({
    upstream,
    file: join(rootDir, 'user'),
    wanted: () => node.identity !== undefined && node.statedName === undefined && !credentials.current.certificate,
  });
  ownName.on('learnt', (user) => {
    node.learntName = nodeNameOf(user);
  });
  login.onChange(() => {
    upstream.credentialChanged();
    clusterCheck.credentialChanged();
    filterInputs.follow();
    void ownName.load().then(() => ownName.ask());
  });

  return {
    cache,
    upstream,
    authenticator,
    ownName,
    tokens,
    rights,
    clusterCheck,
    feeds,
    refills,
    needRefills,
    outbox,
    leases,
    leaseDelivery,
    events,
    sameCluster,
    filters,
    filterInputs,
    addresses,
    statuses,
    mending,
    issued,
    issuedTo,
  };
}

export type WiredHub = ReturnType<typeof wireHub>;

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
