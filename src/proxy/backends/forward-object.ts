import type { OutgoingHttpHeaders } from 'node:http';
import { Readable } from 'node:stream';
import { within } from '../../base/timeout.js';
import { tableMeta, type WholeReply } from '../../cache/record/reply-recorder.js';
import { BearerToken } from '../../identity/bearer-token.js';
import { codecs } from '../../kube/codecs.js';
import { MAX_ITEM_BYTES } from '../../kube/limits.js';
import { encodingOf, formOf } from '../../kube/media.js';
import { Refusal } from '../../kube/status.js';
import { readTokenRequest } from '../../kube/token-request.js';
import { collect, inflated, isGzipped } from '../../upstream/body.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import type { Exchange, Parts } from '../exchange.js';
import { gather } from '../gather.js';
import { headersForClient } from '../headers.js';
import { chainFor } from '../respond/list-writer.js';

const REVIEW_TIMEOUT_MS = 1000;

/** Passes on a reply that the hub has no use for, as it comes. */
export async function passThrough(
  { out, request }: Exchange,
  reply: UpstreamReply,
  body: AsyncIterable<Buffer> = reply.body,
): Promise<void> {
  // The hub asks for every list gzipped, whatever the client takes.
  const plain = isGzipped(reply) && !request.acceptsGzip && request.verb === 'list';
  const length = !plain && reply.headers['content-length'];
  const headers = headersForClient(reply.headers, plain ? 'plain' : 'as it came');
  out.patient = request.verb !== 'watch';
  out.head(reply.status, length ? { ...headers, 'content-length': length } : headers);
  for await (const chunk of plain ? inflated(reply, body) : body) await out.write([chunk]);
  out.end();
}

/** Reads a single reply whole, records it, and only then sends it. */
export async function forwardWhole(parts: Parts, exchange: Exchange, reply: UpstreamReply): Promise<void> {
  const { request, lens, identity } = exchange;
  const wire = await gather(reply.body, MAX_ITEM_BYTES);
  const body =
    Buffer.isBuffer(wire) && isGzipped(reply)
      ? await collect(inflated(reply, Readable.from([wire])), MAX_ITEM_BYTES).catch(unlessTooLarge)
      : wire;
  if (!Buffer.isBuffer(body) || !Buffer.isBuffer(wire)) {
    lens.chain().skip('representation');
    return passThrough(exchange, reply, Buffer.isBuffer(wire) ? Readable.from([wire]) : wire);
  }
  const whole = { status: reply.status, contentType: reply.headers['content-type'] ?? '', body };
  if (identity !== undefined) {
    await record(parts, exchange, identity, whole).catch((error: Error) =>
      // Not the message, which for a parse error quotes the body.
      parts.log.debug({ error: error.name }, 'a reply could not be recorded'),
    );
  }
  const keepsGzip = request.acceptsGzip && isGzipped(reply);
  sendWhole(exchange, whole, headersForClient(reply.headers, 'plain'), keepsGzip ? wire : undefined);
}

function unlessTooLarge(error: { code?: string }): undefined {
  if (error.code !== 'TOO_LARGE') throw error;
}

/** Filters a single reply, live or replayed, and sends it. `gzipped` is sent in its place if nothing changes. */
export function sendWhole(exchange: Exchange, reply: WholeReply, headers: OutgoingHttpHeaders, gzipped?: Buffer): void {
  const body = reply.status === 200 && exchange.lens.concerned ? filtered(exchange, reply) : reply.body;
  if (gzipped && body === reply.body)
    exchange.out.whole(reply.status, { ...headers, 'content-encoding': 'gzip' }, gzipped);
  else exchange.out.whole(reply.status, headers, body);
}

function filtered({ lens, request }: Exchange, { contentType, body }: WholeReply): Buffer {
  const encoding = encodingOf(contentType);
  const chain = chainFor(lens, encoding && request.verb === 'get' ? 'full' : undefined);
  if (!chain || !encoding || request.verb !== 'get') return body;
  const { type, item } = codecs[encoding].unwrap(body);
  if (formOf(type.kind) !== 'full') {
    chain.skip('representation');
    return body;
  }
  const shown = chain.apply(encoding, item);
  if (shown) return shown === item ? body : codecs[encoding].wrap({ type, item: shown });
  const { resource } = request.scope;
  const message = `${resource} ${JSON.stringify(request.name)} is hidden from this client by a holdfast filter`;
  throw new Refusal(404, message, { name: request.name, kind: resource });
}

async function record(parts: Parts, exchange: Exchange, identity: string, reply: WholeReply): Promise<void> {
  const { cache, tokens, refills, outbox } = parts;
  const { request, caller, startedMs, token } = exchange;
  cache.replies.record({ identity, request, startedMs, token }, reply);
  const encoding = encodingOf(reply.contentType);
  if (token && encoding && reply.status === 201 && caller.kind === 'node') {
    // Now, while there is a link: the pod may first use this token after a reboot without one.
    const issued = new BearerToken(readTokenRequest(encoding, codecs[encoding].unwrap(reply.body).item).token);
    const offer = (valid: boolean): unknown =>
      valid && outbox.offer(tokens.identityOf(issued), `Bearer ${issued.text}`);
    await within(REVIEW_TIMEOUT_MS, tokens.review(issued).then(offer));
  }
  // A Table's pages cannot be joined, but kubectl also takes plain objects.
  if (request.verb === 'list' && !request.continue && reply.status === 200 && tableMeta(reply.body).continue) {
    const [representation] = request.accept.representations;
    if (representation)
      void refills.start(cache.views.open({ identity, scope: request.scope, representation }), caller);
  }
}
