import { Bell } from '../../base/bell.js';
import { KIB } from '../../base/sizes.js';
import type { Source } from '../../cache/lookup/lookup.js';
import { Snapshot } from '../../cache/store/snapshot.js';
import { type ListMeta, WireError } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { checkSize } from '../../kube/limits.js';
import { acceptHeader, encodingOf, formOf, type Representation } from '../../kube/media.js';
import { asListThenWatch, type WatchRequest } from '../../kube/request.js';
import { isExplicitVersion } from '../../kube/resource-version.js';
import { resourceName, selectedName } from '../../kube/scope.js';
import { isBefore } from '../../kube/server-version.js';
import type { ClusterCheck } from '../../sync/cluster-check.js';
import { failureOf } from '../../upstream/api-error.js';
import { inflated } from '../../upstream/body.js';
import { LinkError, type UpstreamReply, type UpstreamRequest } from '../../upstream/exchange.js';
import { ReplyBody } from '../../upstream/reply-body.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { Attempt } from '../answer.js';
import type { Exchange } from '../exchange.js';
import type { StoredViewBackend } from './stored-view.js';

// The API server gzips no list that is shorter.
const GZIP_FROM_BYTES = 128 * KIB;
// An older server may refuse a streaming list, and its client must hear that.
const SERVES_STREAMING_LISTS = { major: 1, minor: 34 };
const GZIPS_STREAMING_LISTS = { major: 1, minor: 37 };
// The server fills in defaults as it reads these, and so flushes after every event. Each flush starts gzip afresh.
const GZIPPED_EVENT_BY_EVENT = new Set(['services', 'persistentvolumeclaims']);

type StreamingList = Exchange<WatchRequest>;

/** The objects that a streaming list opens with. They can be read once. */
interface Opening {
  readonly representation: Representation;
  readonly meta: ListMeta;
  readonly batches: AsyncIterable<readonly Buffer[]>;
  release?(): void;
}

/**
 * Makes the reply to a streaming list out of a gzipped list, or a stored view, and a watch from its version. That is
 * for where the server compresses a streaming list badly, or not at all.
 */
export class StreamingLists {
  constructor(
    private readonly upstream: Upstream,
    private readonly stored: StoredViewBackend,
    private readonly clusterCheck: ClusterCheck,
  ) {}

  /** Undefined if the request should be sent as it is: that costs no more, or the caller may not list. */
  async open(exchange: StreamingList, attempt: Attempt): Promise<UpstreamReply | undefined> {
    const { request, admission } = exchange;
    const server = this.clusterCheck.serverVersion;
    const urls = !admission.bypass && !request.accept.prefersTable && asListThenWatch(request);
    if (!urls || (server && isBefore(server, SERVES_STREAMING_LISTS))) return undefined;
    const source = await this.stored.caughtUp(exchange, attempt);
    if (!source && !this.#listCostsLess(exchange)) return undefined;
    const opening = source ? openingFrom(source) : await this.#list(exchange, urls.listUrl, attempt);
    if (!opening) return undefined;

    let reply: UpstreamReply | undefined;
    try {
      // The client is sent nothing until the server has allowed its watch.
      const accept = acceptHeader(opening.representation, 'watch');
      const url = urls.watchUrl(opening.meta.resourceVersion);
      const watch = await this.#send(exchange, accept, { url, longRunning: true, signal: attempt.signal });
      if (watch.status !== 200) return watch;
      if (encodingOf(watch.headers['content-type']) === opening.representation.encoding)
        reply = joined(opening, watch, attempt.signal);
      else watch.body.destroy();
      return reply;
    } finally {
      if (!reply) opening.release?.();
    }
  }

  #listCostsLess(exchange: StreamingList): boolean {
    const { scope } = exchange.request;
    const server = this.clusterCheck.serverVersion;
    const known = this.stored.viewOf(exchange);
    if (selectedName(scope) || (known && known.bytes < GZIP_FROM_BYTES)) return false;
    return !server || isBefore(server, GZIPS_STREAMING_LISTS) || GZIPPED_EVENT_BY_EVENT.has(resourceName(scope));
  }

  /** The list's version may stand at its end, so the list is kept as it came, and inflated again to be sent. */
  async #list(exchange: StreamingList, url: string, attempt: Attempt): Promise<Opening | undefined> {
    const { request, quota } = exchange;
    const { representations } = request.accept;
    const accept = representations.map((one) => acceptHeader(one, 'list')).join(',');
    const reply = await this.#send(exchange, accept, { url, signal: attempt.signal });
    attempt.quietMs = () => reply.quietMs();
    const wire: Buffer[] = [];
    async function* kept(): AsyncGenerator<Buffer> {
      let bytes = 0;
      for await (const chunk of reply.body) {
        bytes += chunk.length;
        checkSize('a list', bytes, quota.spoolBytes);
        await quota.hold(chunk.length);
        wire.push(chunk);
        yield chunk;
      }
    }
    try {
      if (reply.status !== 200) return void (await failureOf(reply));
      const representation = representations.find((one) => one.encoding === encodingOf(reply.headers['content-type']));
      if (!representation) return undefined;
      const decoder = codecs[representation.encoding].listDecoder();
      let count = 0;
      for await (const plain of inflated(reply, kept())) {
        count += decoder.push(plain).length;
        await quota.pass(plain.length);
      }
      const meta = decoder.end();
      // Only an object tells the kind of a custom resource for certain, and an empty streaming list costs nothing.
      const usable = count > 0 && !meta.continue && isExplicitVersion(meta.resourceVersion);
      if (!usable || formOf(meta.kind) !== representation.form) return undefined;
      return { representation, meta, batches: itemsIn(reply, wire, representation) };
    } catch (error) {
      if (error instanceof WireError) return undefined;
      throw error;
    } finally {
      reply.body.destroy();
    }
  }

  #send(
    { caller, headers }: StreamingList,
    accept: string,
    request: Pick<UpstreamRequest, 'url' | 'longRunning' | 'signal'>,
  ): Promise<UpstreamReply> {
    const all = { ...headers, accept, 'accept-encoding': 'gzip' };
    return this.upstream.send({ lane: caller.lane, method: 'GET', headers: all, ...request });
  }
}

function openingFrom({ view, slice, reader }: Source): Opening {
  const snapshot = new Snapshot(view, slice, reader);
  const { representation } = view.key;
  return { representation, meta: snapshot.meta, batches: snapshot.batches(), release: () => snapshot.release() };
}

/** Gives up each chunk as it is read. */
async function* itemsIn(reply: UpstreamReply, wire: Buffer[], { encoding }: Representation): AsyncGenerator<Buffer[]> {
  async function* chunks(): AsyncGenerator<Buffer> {
    for (let chunk = wire.shift(); chunk; chunk = wire.shift()) yield chunk;
  }
  const decoder = codecs[encoding].listDecoder();
  for await (const plain of inflated(reply, chunks())) yield decoder.push(plain);
}

/** The opening objects, their closing bookmark, and then the watch's own bytes. */
function joined(
  { representation, meta, batches, release }: Opening,
  watch: UpstreamReply,
  signal: AbortSignal,
): UpstreamReply {
  const codec = codecs[representation.encoding];
  async function* bytes(): AsyncGenerator<Buffer> {
    let type = { apiVersion: meta.apiVersion, kind: meta.kind.replace(/List$/, '') };
    let named = codec.encoding !== 'json';
    for await (const items of batches) {
      const [first] = items;
      if (!first) continue;
      // A custom resource's list may have any kind, but its items state their own.
      if (!named) type = { ...type, kind: codec.unwrap(first).type.kind || type.kind };
      named = true;
      yield Buffer.concat(items.map((item) => codec.watchEvent('ADDED', { type, item }).frame));
    }
    release?.();
    yield codec.bookmark(type, meta.resourceVersion, true).frame;
    yield* inflated(watch);
  }
  const room = new Bell();
  const body = new ReplyBody({
    resume: room.ring,
    cancel() {
      watch.body.destroy();
      room.ring();
    },
  });
  async function pump(): Promise<void> {
    for await (const chunk of bytes()) {
      if (!body.open) return;
      if (!body.push(chunk)) await room.wait();
    }
    body.end();
  }
  // The request may be over before anything has read the body.
  signal.addEventListener('abort', () => body.destroy(new LinkError('the request was cancelled', true)));
  pump()
    .catch((error: Error) => body.destroy(error))
    .finally(release);
  const { 'content-encoding': _, ...headers } = watch.headers;
  return { status: 200, headers, body, quietMs: () => watch.quietMs() };
}
