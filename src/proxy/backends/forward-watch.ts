import type { Availability } from '../../cache/availability.js';
import type { WatchBatch } from '../../cache/lookup/local-watch.js';
import type { ListRecorder } from '../../cache/record/list-recorder.js';
import { WatchRecorder } from '../../cache/record/watch-recorder.js';
import { WHOLE } from '../../cache/store/snapshot.js';
import type { Views } from '../../cache/store/views.js';
import { codecs } from '../../kube/codecs.js';
import type { Representation } from '../../kube/media.js';
import type { WatchRequest } from '../../kube/request.js';
import type { ClusterCheck } from '../../sync/cluster-check.js';
import type { Feed } from '../../sync/feeds/feed.js';
import type { ViewRefills } from '../../sync/refills/view-refills.js';
import { inflated } from '../../upstream/body.js';
import { LinkError, type UpstreamReply } from '../../upstream/exchange.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { WatchAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { headersForClient } from '../headers.js';
import { whileLinkIsDown } from './link-return.js';
import { WatchProgress } from './watch-progress.js';

const HISTORY_LOST = 'the API server has lost the history that this version belongs to';

export type WatchForwarder = (
  exchange: Exchange<WatchRequest>,
  reply: UpstreamReply,
  representation: Representation,
  signal: AbortSignal,
) => WatchAnswer;

export interface WatchForwarderOptions {
  readonly upstream: Upstream;
  readonly views: Views;
  readonly lists: ListRecorder;
  readonly availability: Availability;
  readonly refills: ViewRefills;
  readonly clusterCheck: ClusterCheck;
}

/** Passes a watch on event by event, each after it has been recorded. */
export function watchForwarder(options: WatchForwarderOptions): WatchForwarder {
  const { upstream, views, lists, availability, refills, clusterCheck } = options;
  return (exchange, reply, representation, signal) => {
    const { admission, request, caller, startedMs, feed } = exchange;
    const codec = codecs[representation.encoding];
    // If a feed holds the objects already, recording this watch would only cost a list of its own.
    const identity = feed ? undefined : admission.identity;
    const view = identity === undefined ? undefined : views.open({ identity, scope: request.scope, representation });

    async function* batches(): AsyncGenerator<WatchBatch> {
      const recorder = view && new WatchRecorder(view, request, startedMs, lists, availability);
      const unfollow = feed && relyOn(feed, reply);
      const decoder = codec.watchDecoder();
      const progress = new WatchProgress(request, codec);
      let refilling: Promise<void> | undefined;
      try {
        const { resourceVersion } = progress;
        if (resourceVersion !== undefined) {
          await clusterCheck.settled();
          const lost = view?.state?.beforeRestore || (await clusterCheck.isLost(request.scope.group, resourceVersion));
          if (lost) return yield { events: [codec.errorEvent(410, 'Expired', HISTORY_LOST)], resourceVersion };
        }
        refilling = recorder && refills.follow(recorder, caller, signal);
        for await (const chunk of inflated(reply)) {
          const events = decoder.push(chunk);
          if (events.length === 0) {
            // The decoder keeps a part of an event, in a buffer that doubles as it grows.
            await exchange.quota.hold(2 * chunk.length);
            continue;
          }
          await recorder?.record(events);
          progress.sent(events);
          yield { events, resourceVersion: progress.resourceVersion };
        }
        decoder.end();
      } catch (error) {
        if (!(error instanceof LinkError) || signal.aborted) throw error;
        // The server may have been restarted from a backup too quickly to be seen as down.
        clusterCheck.scheduleCheck();
        if (progress.mustAbort) throw error;
        // A clean end lets the client resume.
        if (!progress.staysOpen) return;
        const events = progress.lastEvents(recorder?.joined ? view : undefined);
        await whileLinkIsDown(upstream, exchange, signal);
        yield { events, resourceVersion: progress.resourceVersion };
      } finally {
        unfollow?.();
        // A list that is still on its way needs the changes that this watch has seen since it was asked for.
        void Promise.resolve(refilling).then(() => recorder?.close());
      }
    }
    const headers = headersForClient(reply.headers, 'plain');
    const objects = view && { view, slice: WHOLE };
    return { kind: 'watch', source: 'upstream', status: 200, headers, representation, objects, batches: batches() };
  };
}

/** Keeps the feed running in place of a recorder. If the feed fails, the watch ends, and its successor is recorded. */
function relyOn(feed: Feed, reply: UpstreamReply): () => void {
  const check = (): void => {
    if (feed.state.is === 'declined') reply.body.destroy(new LinkError('the shared feed has stopped', true));
  };
  check();
  return feed.follow(check);
}
