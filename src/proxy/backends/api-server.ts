import { Readable } from 'node:stream';
import { codecs, readStatus } from '../../kube/codecs.js';
import { encodingOf, type Representation } from '../../kube/media.js';
import type { KubeRequest } from '../../kube/request.js';
import { collect, inflated } from '../../upstream/body.js';
import { LinkError, type UpstreamReply } from '../../upstream/exchange.js';
import { isGatewayFailure } from '../../upstream/upstream.js';
import { type Exchange, hasVerb, type Parts } from '../exchange.js';
import { headersForClient } from '../headers.js';
import { forwardList } from './forward-list.js';
import { forwardWhole, passThrough } from './forward-object.js';
import { forwardWatch } from './forward-watch.js';
import { learnWriteRights } from './outbox.js';

const MAX_FAILURE_BYTES = 1024 * 1024;

/** A 502, 503 or 504. The cache is tried first, and if it has no answer the client gets this one. */
export class GatewayFailure extends LinkError {
  constructor(
    private readonly reply: UpstreamReply,
    private readonly body: Buffer,
  ) {
    super(`the API server answered ${reply.status}`, true);
  }

  passOn(exchange: Exchange): void {
    exchange.source = 'upstream';
    exchange.out.whole(this.reply.status, headersForClient(this.reply.headers, 'plain'), this.body);
  }
}

/** Whether the answer may rightly be quiet for any length of time. */
export function isLongRunning(request: KubeRequest): boolean {
  return (
    request.verb === 'watch' || request.verb === 'other' || (request.verb === 'get' && request.subresource === 'log')
  );
}

/** Sends the request upstream. Fails with `LinkError`. */
export function ask({ upstream }: Parts, exchange: Exchange): Promise<UpstreamReply> {
  const { request, caller, body, lens, identity, out } = exchange;
  const { method, url, accept } = request;
  const headers = { ...exchange.headers };
  if (identity !== undefined || lens.concerned)
    headers.accept = lens.chain().idle ? accept.withoutCbor : accept.decodable;
  if (request.verb === 'list') headers['accept-encoding'] = 'gzip';
  // A 304 would leave nothing to store.
  if (request.verb === 'discovery' && identity !== undefined) headers['if-none-match'] = undefined;
  const content = body === undefined || Buffer.isBuffer(body) ? body : Readable.from(body, { objectMode: false });
  const longRunning = isLongRunning(request);
  return upstream.send({ lane: caller.lane, method, url, headers, body: content, longRunning, signal: out.signal });
}

/** Records the reply and sends it on. Until the headers have gone out, a `LinkError` leaves room for the cache. */
export async function forward(
  parts: Parts,
  exchange: Exchange,
  reply: UpstreamReply,
  recordsWatch: boolean,
): Promise<void> {
  const { request, identity, lens } = exchange;
  exchange.source = 'upstream';
  heed(parts, exchange, reply);
  learnWriteRights(parts, exchange, reply.status);
  if (identity === undefined && !lens.concerned) return passThrough(exchange, reply);
  if (isGatewayFailure(reply.status)) return gatewayFailed(parts, exchange, reply);

  const representation = reply.status === 200 ? representationOf(exchange, reply) : undefined;
  if (representation && hasVerb(exchange, 'list')) return forwardList(parts, exchange, reply, representation);
  if (representation && hasVerb(exchange, 'watch')) {
    return forwardWatch(parts, recordsWatch ? exchange : { ...exchange, identity: undefined }, reply, representation);
  }
  if (request.verb !== 'watch' || reply.status !== 200) return forwardWhole(parts, exchange, reply);
  lens.chain().skip('representation');
  return passThrough(exchange, reply);
}

/** What a reply's status says about the caller's standing. */
function heed({ tokens, rights, cache }: Parts, { caller, identity, request }: Exchange, reply: UpstreamReply): void {
  if (caller.kind === 'token' && reply.status === 401) tokens.refused(caller.token, reply.headers.date);
  if (identity === undefined) return;
  if (caller.kind === 'token' && reply.status < 300) tokens.accepted(caller.token);
  // A cluster that turns anonymous access off says so with 401.
  if (reply.status !== 403 && !(reply.status === 401 && caller.kind === 'anonymous')) return;
  cache.suspend(identity, request);
  if ('scope' in request && request.method === 'GET') rights.forget(identity, request.scope);
}

/** Undefined for a Table, and for anything else that the hub does not take apart. */
function representationOf({ request, lens }: Exchange, reply: UpstreamReply): Representation | undefined {
  if (request.accept.prefersTable && lens.chain().idle) return undefined;
  const encoding = encodingOf(reply.headers['content-type']);
  return request.accept.representations.find((offered) => offered.encoding === encoding);
}

async function gatewayFailed({ clusterCheck }: Parts, exchange: Exchange, reply: UpstreamReply): Promise<void> {
  const body = await collect(inflated(reply), MAX_FAILURE_BYTES);
  const failure = new GatewayFailure(reply, body);
  if (!isVersionTooLarge(reply, body)) throw failure;
  // The server is well, and says that the client is ahead of it.
  clusterCheck.scheduleCheck();
  failure.passOn(exchange);
}

function isVersionTooLarge(reply: UpstreamReply, body: Buffer): boolean {
  const encoding = encodingOf(reply.headers['content-type']);
  if (reply.status !== 504 || !encoding) return false;
  try {
    const { causes, message } = readStatus(encoding, codecs[encoding].unwrap(body).item);
    // Before 1.18.6 only the message says so.
    return causes.includes('ResourceVersionTooLarge') || message.includes('Too large resource version');
  } catch {
    return false;
  }
}
