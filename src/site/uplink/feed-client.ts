import { TIMED_OUT, within } from '../../base/timeout.js';
import type { ViewKey } from '../../cache/store/view-rows.js';
import { ListWatch } from '../../upstream/list-watch.js';
import type { Source } from '../../upstream/reflector.js';
import { ReplyBody } from '../../upstream/reply-body.js';
import { AS_NODE, type Upstream } from '../../upstream/upstream.js';
import type { SiteStreams } from '../lan/streams.js';
import type { Site } from '../site.js';
import { agreement } from './answer.js';
import { FEED_HEADER, FEED_PATH, sharedName, URL_HEADER } from './feed-names.js';

/** How long a neighbour may send nothing: before its answer and in a list, and in a watch. */
const SILENCE_MS = { list: 2000, watch: 15_000 };
/** For an answer to begin and for a list to end. The neighbour may be waiting for its own list on a slow link. */
const LONGEST_MS = 2 * 60_000;

/** Lists and watches a neighbour's feed. No credential is sent, and the replies are read as the API server's are. */
export function feedOf(site: Site, streams: SiteStreams, neighbour: string, key: ViewKey): Source {
  const open: Upstream['open'] = async (_, { url, longRunning, signal }) => {
    const opening = streams.open(neighbour, FEED_PATH, { [FEED_HEADER]: sharedName(key), [URL_HEADER]: url });
    const stream = await within(SILENCE_MS.list, opening);
    if (stream === TIMED_OUT) {
      opening.then((late) => late.destroy()).catch(() => {});
      throw new Error('it does not answer');
    }
    const giveUp = (why: string): void => void stream.destroy(new Error(why));
    const cancel = (): void => giveUp('the request was cancelled');
    const body = new ReplyBody({ resume: () => stream.resume(), cancel }, longRunning);
    // A stream is paused when this hub's own disk is slow.
    const wait = (ms: number): NodeJS.Timeout =>
      setTimeout(() => (stream.isPaused() ? silence.refresh() : giveUp('it has gone quiet')), ms).unref();
    let silence = wait(SILENCE_MS.list);
    const overdue = setTimeout(giveUp, LONGEST_MS, 'it is too slow').unref();
    stream.on('headers', () => silence.refresh()).once('error', (error) => body.open && body.destroy(error));
    stream.once('close', () => {
      for (const timer of [silence, overdue]) clearTimeout(timer);
      signal?.removeEventListener('abort', cancel);
      if (body.open) body.destroy(new Error('the neighbour closed the stream'));
    });
    signal?.addEventListener('abort', cancel);
    if (signal?.aborted) cancel();

    const headers = await agreement(stream.end());
    clearTimeout(silence);
    if (longRunning) clearTimeout(overdue);
    silence = wait(longRunning ? SILENCE_MS.watch : SILENCE_MS.list);
    // A list that was cut short may end like a whole one here, but its decoder refuses it.
    stream.once('end', () => body.end());
    stream.on('data', (chunk: Buffer) => {
      silence.refresh();
      site.charge(neighbour, 'bytes of feeds', chunk.length);
      if (!body.push(chunk)) stream.pause();
    });
    return { status: 200, headers: { 'content-type': headers['content-type'] }, body, quietMs: () => 0 };
  };
  return new ListWatch({ open }, AS_NODE, key);
}
