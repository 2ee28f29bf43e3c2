import type { ListRecorder } from '../../cache/record/list-recorder.js';
import type { Views } from '../../cache/store/views.js';
import { WireError } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { checkSize, MAX_ITEM_BYTES } from '../../kube/limits.js';
import type { Representation } from '../../kube/media.js';
import type { ListRequest } from '../../kube/request.js';
import { inflated, isGzipped } from '../../upstream/body.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import type { ListAnswer, ListChunk } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { headersForClient } from '../headers.js';

export type ListForwarder = (
  exchange: Exchange<ListRequest>,
  reply: UpstreamReply,
  representation: Representation,
) => ListAnswer;

/** Decodes and records a list as it streams past. Its last chunk comes only once it is known to be whole. */
export function listForwarder(views: Views, lists: ListRecorder): ListForwarder {
  return ({ admission: { identity }, request, startedMs }, reply, representation) => {
    const keepsGzip = isGzipped(reply) && request.acceptsGzip;
    const view = identity === undefined ? undefined : views.open({ identity, scope: request.scope, representation });
    const consistentAtMs = request.resourceVersion === '' && !request.continue ? startedMs : undefined;

    async function* chunks(): AsyncGenerator<ListChunk> {
      const decoder = codecs[representation.encoding].listDecoder();
      const recording =
        view && lists.begin(view, { reader: 'client', continueToken: request.continue, consistentAtMs });
      try {
        for await (const { bytes, plain } of piecesOf(reply, keepsGzip)) {
          // The bytes go first, so that the client reads them while the hub decodes.
          if (bytes.length > 0) yield { bytes };
          const items = unlessUnreadable(() => decoder.push(plain));
          if (items instanceof WireError) yield { unreadable: items };
          else {
            await recording?.add(items);
            yield { items, head: decoder.head() };
          }
        }
        const meta = unlessUnreadable(() => decoder.end());
        if (meta instanceof WireError) {
          yield { unreadable: meta };
          // The client now has something that the view lacks.
          view?.drop();
        } else {
          recording?.finish(meta);
          yield { meta };
        }
      } finally {
        recording?.abandon();
      }
    }
    const headers = headersForClient(reply.headers, 'plain');
    const bytes = keepsGzip ? 'gzip' : 'plain';
    return { kind: 'list', source: 'upstream', status: 200, headers, representation, view, bytes, chunks: chunks() };
  };
}

/** A reply that the hub cannot read is still the client's to have. One that stops short is not. */
function unlessUnreadable<T>(decode: () => T): T | WireError {
  try {
    return decode();
  } catch (error) {
    if (error instanceof WireError && error.code !== 'TRUNCATED') return error;
    throw error;
  }
}

/** The reply's content, each piece with the bytes that the client would be sent for it. */
async function* piecesOf(reply: UpstreamReply, keepsGzip: boolean): AsyncGenerator<{ bytes: Buffer[]; plain: Buffer }> {
  if (!keepsGzip) {
    for await (const plain of inflated(reply)) yield { bytes: [plain], plain };
    return;
  }
  const waiting: Buffer[] = [];
  let waitingBytes = 0;
  async function* tapped(): AsyncGenerator<Buffer> {
    for await (const chunk of reply.body) {
      waitingBytes += chunk.length;
      checkSize('gzip data with no content', waitingBytes, MAX_ITEM_BYTES);
      waiting.push(chunk);
      yield chunk;
    }
  }
  for await (const plain of inflated(reply, tapped())) {
    waitingBytes = 0;
    yield { bytes: waiting.splice(0), plain };
  }
  if (waiting.length > 0) yield { bytes: waiting, plain: Buffer.alloc(0) };
}
