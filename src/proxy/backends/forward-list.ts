import { ListRecorder } from '../../cache/record/list-recorder.js';
import { type ListMeta, WireError } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import type { Representation } from '../../kube/media.js';
import type { ListRequest } from '../../kube/request.js';
import { inflated, isGzipped } from '../../upstream/body.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import type { Exchange, Parts } from '../exchange.js';
import { headersForClient } from '../headers.js';
import { chainFor, ListWriter, rememberList } from '../respond/list-writer.js';

type List = Exchange<ListRequest>;

/** Streams a list to the client while it is decoded and recorded. Its end is sent only once it is known to be whole. */
export async function forwardList(
  { cache }: Parts,
  exchange: List,
  reply: UpstreamReply,
  representation: Representation,
): Promise<void> {
  const { identity, request, lens, out } = exchange;
  const codec = codecs[representation.encoding];
  const decoder = codec.listDecoder();
  const key = identity === undefined ? undefined : { identity, scope: request.scope, representation };
  const recorder = key && new ListRecorder(cache, key, request.continue);
  const chain = chainFor(lens, representation.form);
  const writer = chain && new ListWriter(exchange, codec, chain, headersForClient(reply.headers, 'plain'));
  try {
    if (writer) {
      for await (const chunk of inflated(reply)) {
        const items = decoder.push(chunk);
        await recorder?.add(items);
        await writer.add(items, decoder.head());
      }
      const shell = decoder.end();
      await recorder?.finish(shell);
      return await writer.finish(shell);
    }
    for await (const chunk of sentOnItsWay(exchange, reply)) {
      const items = unlessStrange(() => decoder.push(chunk)) ?? [];
      await recorder?.add(items);
    }
    const shell: ListMeta | undefined = unlessStrange(() => decoder.end());
    if (shell) await recorder?.finish(shell);
    // The client now has something that the view lacks.
    else if (key) cache.views.open(key).drop();
    rememberList(lens, request, undefined);
    out.end();
  } finally {
    recorder?.abandon();
    writer?.close();
  }
}

/** A reply that the hub cannot read is still the client's to have. One that stops short is not. */
function unlessStrange<T>(decode: () => T): T | undefined {
  try {
    return decode();
  } catch (error) {
    if (error instanceof WireError && error.code !== 'TRUNCATED') return undefined;
    throw error;
  }
}

/** The reply's content. Meanwhile the client is sent the same bytes as came, gzip included if it takes that. */
function sentOnItsWay({ request, out }: List, reply: UpstreamReply): AsyncIterable<Buffer> {
  const keepsGzip = isGzipped(reply) && request.acceptsGzip;
  async function* sending(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      // Not before the first bytes, so that the cache can still answer if they never come.
      if (!out.started) out.head(200, headersForClient(reply.headers, keepsGzip ? 'as it came' : 'plain'));
      await out.write([chunk]);
      yield chunk;
    }
  }
  return keepsGzip ? inflated(reply, sending(reply.body)) : sending(inflated(reply));
}
