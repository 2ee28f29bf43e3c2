import type { Logger } from 'pino';
import { FeedAccess } from '../identity/feed-access.js';
import { selectedName } from '../kube/scope.js';
import { ApiServerBackend } from '../proxy/backends/api-server.js';
import { CacheBackend } from '../proxy/backends/cache.js';
import { callerStanding } from '../proxy/backends/caller-standing.js';
import { ExistingObjectBackend } from '../proxy/backends/existing-object.js';
import { listForwarder } from '../proxy/backends/forward-list.js';
import { objectForwarder } from '../proxy/backends/forward-object.js';
import { watchForwarder } from '../proxy/backends/forward-watch.js';
import { KubeletReviewBackend } from '../proxy/backends/kubelet-reviews.js';
import { LeaseBackend } from '../proxy/backends/leases.js';
import { OutboxBackend } from '../proxy/backends/outbox.js';
import { watchRelay } from '../proxy/backends/relay-watch.js';
import { RevivedPodBackend } from '../proxy/backends/revived-pod.js';
import { SharedFeedBackend } from '../proxy/backends/shared-feed.js';
import { StoredViewBackend } from '../proxy/backends/stored-view.js';
import { StreamingLists } from '../proxy/backends/streaming-list.js';
import { Classifier } from '../proxy/classifier.js';
import { NodeStatus } from '../proxy/node-status.js';
import { PendingWrites } from '../proxy/pending-writes.js';
import { Pipeline } from '../proxy/pipeline.js';
import { PodStatusObserver } from '../proxy/pod-status.js';
import { Filtering } from '../proxy/request-filters.js';
import { Responder } from '../proxy/respond/responder.js';
import { Router } from '../proxy/router.js';
import { memoryShares } from '../proxy/shares/memory-shares.js';
import { Quotas } from '../proxy/shares/quota.js';
import { CatchUp } from '../sync/catch-up.js';
import { reviewAccess } from '../upstream/reviews.js';
import type { ServeOptions } from './settings.js';
import type { WiredHub } from './wire-hub.js';
import { wireOutages } from './wire-outages.js';
import { wireRequests } from './wire-requests.js';

/** Makes the pipeline, and gives each backend the parts that it uses. A new backend is added to one of the two lists. */
export function wireProxy(options: ServeOptions, hub: WiredHub, log: Logger) {
  const { authenticator, tokens, rights, upstream, outbox, clusterCheck, feeds, refills, filterInputs, issued } = hub;
  const { store, views, lists, replies, availability, viewLookups, replyLookups, guard, invalidation } = hub.cache;
  const quotas = new Quotas(memoryShares(options.podMemory));
  const online = (): boolean => upstream.online;
  const feedAccess = new FeedAccess(tokens, rights, (caller, access) => reviewAccess(upstream, caller, access));
  const filtering = new Filtering(hub.filters, filterInputs, store);
  const pendingWrites = new PendingWrites(outbox, authenticator, hub.cache.pods, rights, upstream, log);
  const outages = wireOutages(options, hub, log);
  const noteStanding = callerStanding(tokens, rights, invalidation);

  const stored = new StoredViewBackend(
    views,
    viewLookups,
    new CatchUp({ upstream, views, availability, clusterCheck }),
  );
  const apiServer = new ApiServerBackend({
    ...{ upstream, pendingWrites, replies },
    streamingLists: new StreamingLists(upstream, stored, clusterCheck),
    noteStanding(exchange, reply) {
      noteStanding(exchange, reply);
      outages.backend.answered(exchange, reply.status);
    },
    forwardList: listForwarder(views, lists, quotas.turns),
    forwardWatch: watchForwarder({ upstream, views, lists, availability, refills, clusterCheck }),
    relayWatch: watchRelay({ upstream, views, replies, refills }),
    forwardObject: objectForwarder({
      ...{ views, replies, refills, log, issued },
      late: lists.late,
      issuedTo: hub.issuedTo,
      roomOnDisk: (holder) => store.room(holder),
    }),
    serverIsBehind: () => clusterCheck.scheduleCheck(),
  });
  const kubeletReviews = new KubeletReviewBackend(store, tokens, availability);
  const leases = new LeaseBackend({ leases: hub.leases, tokens, rights, upstream, availability, log });
  const live = [
    new SharedFeedBackend({
      ...{ feeds, views: viewLookups, availability, feedAccess, clusterCheck, online },
      resources: new Set(options.sharedResources),
      reviewIntervalMs: options.reviewInterval,
    }),
    stored,
    leases.recording(kubeletReviews.recording(apiServer)),
  ];
  const cacheBackend = new CacheBackend({
    ...{ views: viewLookups, replies: replyLookups, tokens, feedAccess, upstream },
    late: lists.late,
    storeProblem: () => store.problem,
    refill(identity, { caller }, { scope }) {
      for (const view of views.of(identity, scope, selectedName(scope))) void refills.start(view, caller);
    },
  });
  const outboxBackend = new OutboxBackend({ outbox, pendingWrites, replies: replyLookups, tokens, rights, filtering });
  const existing = new ExistingObjectBackend(replyLookups, tokens);
  const revived = new RevivedPodBackend(hub.cache.pods);
  const fallback = [outages.backend, leases, kubeletReviews, revived, cacheBackend, existing, outboxBackend];
  const requests = wireRequests(hub, { cache: cacheBackend, existing, leases, outbox: outboxBackend }, pendingWrites);

  const responder = new Responder(guard);
  const { watches } = responder;
  const refilter = (): void => {
    for (const watch of watches) watch.inputsChanged();
  };
  filterInputs.on('change', refilter);
  outbox.on('change', refilter);
  clusterCheck.on('historyLost', () => {
    for (const watch of watches) watch.expire('the API server has lost the history that this watch was following');
  });

  const serverConfirmed = (): boolean => upstream.confirmed;
  const podStatus = new PodStatusObserver(hub.statuses, filterInputs, log);
  const pipeline = new Pipeline({
    ...{ quotas, authenticator, tokens, upstream, guard, log },
    classifier: new Classifier({ node: authenticator, tokens, filtering, pendingWrites, online }),
    router: new Router({ live, fallback, responder, readTimeoutMs: options.readTimeout, serverConfirmed }),
    nodeStatus: new NodeStatus(hub.addresses, authenticator, log),
    requests: requests.recorder,
    notePodStatus: podStatus.note,
  });
  pipeline.on('answered', podStatus.answered);
  pipeline.on('answered', ({ caller, source, status, request }) => {
    // kubelet renews its Lease every ten seconds. A watch may end long after the link did.
    if (caller === 'node' && source === 'upstream' && status === 200 && request.method !== 'GET')
      hub.mending.clusterHeard();
  });
  pipeline.on('answered', outages.answered);
  return { pipeline, quotas, watches, outages, requestCheck: requests.check };
}

export type WiredProxy = ReturnType<typeof wireProxy>;
