import type { WatchBatch } from '../../cache/lookup/local-watch.js';
import { WatchRecorder } from '../../cache/record/watch-recorder.js';
import { WHOLE } from '../../cache/store/snapshot.js';
import type { Codec, WatchEvent } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import type { Representation } from '../../kube/media.js';
import type { WatchRequest } from '../../kube/request.js';
import { inflated } from '../../upstream/body.js';
import { LinkError, type UpstreamReply } from '../../upstream/exchange.js';
import type { Exchange, Parts } from '../exchange.js';
import { headersForClient } from '../headers.js';
import { WatchWriter } from '../respond/watch-writer.js';

/** Sends a watch on event by event, each after it has been recorded. */
export async function forwardWatch(
  { cache, refills, watches, clusterCheck }: Parts,
  exchange: Exchange<WatchRequest>,
  reply: UpstreamReply,
  representation: Representation,
): Promise<void> {
  const { identity, request, caller, out } = exchange;
  const codec = codecs[representation.encoding];
  const key = identity === undefined ? undefined : { identity, scope: request.scope, representation };
  const recorder = key && new WatchRecorder(cache, key, request);
  const writer = new WatchWriter(
    exchange,
    codec,
    representation.form,
    recorder && { view: recorder.view, slice: WHOLE },
  );

  async function* batches(): AsyncGenerator<WatchBatch> {
    const decoder = codec.watchDecoder();
    let position = request.start === 'version' ? request.resourceVersion : undefined;
    for await (const chunk of inflated(reply)) {
      const events = decoder.push(chunk);
      if (events.length === 0) continue;
      await recorder?.record(events);
      position = positionAfter(codec, events, position);
      yield { events, position };
    }
    decoder.end();
  }

  try {
    out.head(200, headersForClient(reply.headers, 'plain'));
    if (request.start === 'version') {
      await clusterCheck.settled();
      const lost =
        recorder?.view.state?.superseded || (await clusterCheck.isLost(request.scope.group, request.resourceVersion));
      if (lost) return writer.expire('the API server has lost the history that this version belongs to');
    }
    if (recorder) void refills.follow(recorder, caller, out.signal);
    await writer.run(batches(), watches);
  } catch (error) {
    if (!(error instanceof LinkError) || out.over) throw error;
    // The server may have been restarted from a backup too quickly to be seen as down.
    clusterCheck.scheduleCheck();
    // Nothing marks the end of such a watch's opening objects, so only an error says that some may be missing.
    if (request.start === 'objects') throw error;
    writer.end();
  } finally {
    recorder?.close();
  }
}

/** Undefined until the events are known to be in order. */
function positionAfter(codec: Codec, events: readonly WatchEvent[], before: string | undefined): string | undefined {
  const ordered =
    before !== undefined || events.some((one) => one.event === 'BOOKMARK' && codec.endsInitialEvents(one));
  const last = ordered ? events.findLast(({ event }) => event !== 'ERROR') : undefined;
  return last ? codec.meta(last.item).resourceVersion : before;
}
