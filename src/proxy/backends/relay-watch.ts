import type { ReplyRecorder } from '../../cache/record/reply-recorder.js';
import type { Views } from '../../cache/store/views.js';
import { type WatchEvent, WireError } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';
import type { WatchRequest } from '../../kube/request.js';
import { isExplicitVersion } from '../../kube/resource-version.js';
import type { ViewRefills } from '../../sync/refills/view-refills.js';
import { inflated } from '../../upstream/body.js';
import { LinkError, type UpstreamReply } from '../../upstream/exchange.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { OpaqueAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { headersForClient } from '../headers.js';
import { passThrough } from './forward-object.js';
import { whileLinkIsDown } from './link-return.js';
import { WatchProgress } from './watch-progress.js';

export type WatchRelay = (exchange: Exchange<WatchRequest>, reply: UpstreamReply, signal: AbortSignal) => OpaqueAnswer;

export interface WatchRelayOptions {
  readonly upstream: Upstream;
  readonly views: Views;
  readonly replies: ReplyRecorder;
  readonly refills: ViewRefills;
}

/**
 * Passes on a watch whose events are not recorded: one of a Table, or one that bypasses the cache. Its bytes are not
 * changed, but each event is sent only when it is whole, so that the watch can end cleanly if the link fails.
 */
export function watchRelay(options: WatchRelayOptions): WatchRelay {
  return (exchange, reply, signal) => {
    const { request } = exchange;
    const encoding = encodingOf(reply.headers['content-type']);
    if (!encoding) return passThrough(request, reply);
    const codec = codecs[encoding];

    async function* bytes(): AsyncGenerator<Buffer> {
      const decoder = codec.watchDecoder();
      const progress = new WatchProgress(request, codec);
      const noteRows = request.accept.prefersTable ? rowObserver(options, exchange, signal) : undefined;
      // The start of an event. The decoder limits its size.
      let held: Buffer[] = [];
      let readable = true;
      const wholeEvents = (chunk: Buffer): WatchEvent[] => {
        const events = decoder.push(chunk);
        progress.sent(events);
        for (const { event, item } of events) {
          if (event !== 'ERROR' && event !== 'BOOKMARK') noteRows?.(codec.meta(item).resourceVersion);
        }
        return events;
      };
      try {
        for await (const chunk of inflated(reply)) {
          held.push(chunk);
          const events: WatchEvent[] | undefined = readable
            ? undefinedIfUnreadable(() => wholeEvents(chunk))
            : undefined;
          readable = events !== undefined;
          if (events?.length === 0) {
            await exchange.quota.hold(3 * chunk.length);
            continue;
          }
          const all = Buffer.concat(held);
          const end = events?.reduce((sum, { frame }) => sum + frame.length, 0) ?? all.length;
          held = [all.subarray(end)];
          yield all.subarray(0, end);
        }
        yield* held.filter(({ length }) => length > 0);
      } catch (error) {
        if (!(error instanceof LinkError) || signal.aborted || !readable || progress.mustAbort) throw error;
        if (progress.staysOpen) await whileLinkIsDown(options.upstream, exchange, signal);
        yield* progress.lastEvents().map(({ frame }) => frame);
      }
    }
    const headers = headersForClient(reply.headers, 'plain');
    return { kind: 'opaque', source: 'upstream', status: 200, headers, bytes: bytes() };
  };
}

/** A stream that the hub cannot take apart is still the client's to have. */
function undefinedIfUnreadable<T>(decode: () => T): T | undefined {
  try {
    return decode();
  } catch (error) {
    if (error instanceof WireError) return undefined;
    throw error;
  }
}

/**
 * Rows are not objects, so they can advance no view. From the first of them on, the hub follows the plain objects for
 * this caller, which kubectl takes offline in place of the Table that is now out of date.
 */
function rowObserver(
  { views, replies, refills }: WatchRelayOptions,
  { request, caller, admission: { identity } }: Exchange<WatchRequest>,
  signal: AbortSignal,
): (resourceVersion: string) => void {
  const [representation] = request.accept.representations;
  let following = false;
  return (resourceVersion) => {
    if (identity === undefined || !isExplicitVersion(resourceVersion)) return;
    replies.tableChanged(identity, request, resourceVersion);
    if (following || !representation) return;
    following = true;
    const view = views.open({ identity, scope: request.scope, representation });
    void refills.watch(view, request.start === 'version' ? resourceVersion : '', caller, signal);
  };
}
