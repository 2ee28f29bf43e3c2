import { sizeOf } from '../../base/sizes.js';
import type { Decode, Decoded, LateList } from '../../cache/record/late-lists.js';
import type { ListRecorder } from '../../cache/record/list-recorder.js';
import type { ListRecording } from '../../cache/record/list-recording.js';
import type { Views } from '../../cache/store/views.js';
import { type ListDecoder, WireError } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import type { Representation } from '../../kube/media.js';
import type { ListRequest } from '../../kube/request.js';
import { inflated, isGzipped } from '../../upstream/body.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import type { ListAnswer, ListChunk } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { headersForClient } from '../headers.js';
import type { Turns } from '../shares/turns.js';

// A list up to this size is recorded before its end is sent, which costs its client no more than a millisecond or two.
const SMALL_BYTES = { plain: 128 * 1024, gzip: 8 * 1024 };
// Recording gives way to requests, the node's own lists too.
const RECORDING = 'recording';

export type ListForwarder = (
  exchange: Exchange<ListRequest>,
  reply: UpstreamReply,
  representation: Representation,
) => ListAnswer;

/** Sends a list on at the speed of the link, and has a copy recorded. Only kubelet's pods are recorded first. */
export function listForwarder(views: Views, lists: ListRecorder, turns: Turns): ListForwarder {
  async function* inTurns(decoded: AsyncIterable<Decoded>): AsyncGenerator<Decoded> {
    let bytes = 0;
    for await (const one of decoded) {
      yield one;
      const size = 'items' in one ? sizeOf(one.items) : 0;
      bytes += size;
      // The client of a small list is still waiting for its end.
      if (bytes > SMALL_BYTES.plain) await turns.take(RECORDING, size);
    }
  }

  return ({ admission: { identity }, request, startedMs, podList, filters }, reply, representation) => {
    const view = identity === undefined ? undefined : views.open({ identity, scope: request.scope, representation });
    const consistentAtMs = request.resourceVersion === '' && !request.continue ? startedMs : undefined;
    const options = { continueToken: request.continue, consistentAtMs };
    const decoder = codecs[representation.encoding].listDecoder();
    const late = <Part>(decode: Decode<Part>): LateList<Part> | undefined =>
      view && lists.late.begin(view, options, decode);
    const untouched = !podList && filters.chain().idle;
    const keepsGzip = untouched && isGzipped(reply) && request.acceptsGzip;

    // Each begins its recording only when it is first read, since an answer that is never sent is never closed.
    async function* chunks(): AsyncGenerator<ListChunk> {
      if (podList)
        yield* recordedFirst(reply, decoder, view && lists.begin(view, { ...options, reader: 'client' }), view);
      else if (!untouched) yield* takenApart(reply, decoder, late<Decoded>(inTurns), view);
      else
        yield* passedOn(
          reply,
          keepsGzip,
          late<Buffer>((wire) => inTurns(decodeList(inflated(reply, wire), decoder))),
        );
    }
    const headers = headersForClient(reply.headers, 'plain');
    const bytes = keepsGzip ? 'gzip' : 'plain';
    return {
      kind: 'list',
      source: 'upstream',
      status: 200,
      headers,
      representation,
      view,
      bytes,
      untouched,
      chunks: chunks(),
    };
  };
}

async function* decodeList(plain: AsyncIterable<Buffer>, decoder: ListDecoder): AsyncGenerator<Decoded> {
  for await (const chunk of plain) yield { items: decoder.push(chunk) };
  yield { meta: decoder.end() };
}

/** For a list that no filter touches. It is not even inflated, unless its client needs that. */
async function* passedOn(reply: UpstreamReply, keepsGzip: boolean, copy?: LateList<Buffer>): AsyncGenerator<ListChunk> {
  let wireBytes = 0;
  async function* copied(): AsyncGenerator<Buffer> {
    for await (const chunk of reply.body) {
      wireBytes += chunk.length;
      yield chunk;
      await copy?.add(chunk, chunk.length);
    }
  }
  try {
    for await (const chunk of keepsGzip ? copied() : inflated(reply, copied())) yield { bytes: [chunk] };
    if (wireBytes <= SMALL_BYTES[isGzipped(reply) ? 'gzip' : 'plain']) await copy?.finishNow();
    else copy?.finishLater();
  } finally {
    copy?.abandon();
  }
}

/** For a list that a filter may change. The items that have been cut out for the client are recorded afterwards. */
async function* takenApart(
  reply: UpstreamReply,
  decoder: ListDecoder,
  copy: LateList<Decoded> | undefined,
  view: ListAnswer['view'],
): AsyncGenerator<ListChunk> {
  let bytes = 0;
  try {
    for await (const chunk of chunksOf(reply, decoder, view)) {
      const small = 'meta' in chunk && bytes <= SMALL_BYTES.plain;
      if ('meta' in chunk) await copy?.add(chunk, 0);
      if (small) await copy?.finishNow();
      yield chunk;
      if ('meta' in chunk && !small) copy?.finishLater();
      if (!('items' in chunk)) continue;
      bytes += sizeOf(chunk.items);
      await copy?.add(chunk, sizeOf(chunk.items));
    }
  } finally {
    copy?.abandon();
  }
}

/** Its last chunk comes only once the list has become the view's content. */
async function* recordedFirst(
  reply: UpstreamReply,
  decoder: ListDecoder,
  recording: ListRecording | undefined,
  view: ListAnswer['view'],
): AsyncGenerator<ListChunk> {
  try {
    for await (const chunk of chunksOf(reply, decoder, view)) {
      if ('items' in chunk) await recording?.add(chunk.items);
      if ('meta' in chunk) recording?.finish(chunk.meta);
      yield chunk;
    }
  } finally {
    recording?.abandon();
  }
}

async function* chunksOf(
  reply: UpstreamReply,
  decoder: ListDecoder,
  view: ListAnswer['view'],
): AsyncGenerator<ListChunk> {
  for await (const plain of inflated(reply)) {
    // The bytes go first, so that a client that takes them as they are reads them while the hub decodes.
    yield { bytes: [plain] };
    const items = unlessUnreadable(() => decoder.push(plain));
    yield items instanceof WireError ? { unreadable: items } : { items, head: decoder.head() };
  }
  const meta = unlessUnreadable(() => decoder.end());
  yield meta instanceof WireError ? { unreadable: meta } : { meta };
  // The client now has something that the view lacks.
  if (meta instanceof WireError) view?.drop();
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
