import { Readable } from 'node:stream';
import type { Logger } from 'pino';
import type { Holder } from '../../base/budget.js';
import { within } from '../../base/timeout.js';
import { holderOf } from '../../cache/owner.js';
import type { LateLists } from '../../cache/record/late-lists.js';
import { type ReplyRecorder, tableMeta } from '../../cache/record/reply-recorder.js';
import type { WholeReply } from '../../cache/store/entries.js';
import type { Views } from '../../cache/store/views.js';
import { codecs } from '../../kube/codecs.js';
import { MAX_ITEM_BYTES } from '../../kube/limits.js';
import { encodingOf } from '../../kube/media.js';
import type { KubeRequest } from '../../kube/request.js';
import { readTokenRequest } from '../../kube/token-request.js';
import type { ViewRefills } from '../../sync/refills/view-refills.js';
import { inflated, isGzipped } from '../../upstream/body.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import type { Answer, OpaqueAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { gather } from '../gather.js';
import { headersForClient } from '../headers.js';
import type { Quota } from '../shares/quota.js';

const REVIEW_TIMEOUT_MS = 1000;
// How long a large reply waits for a busy disk before it goes on unrecorded.
const DISK_WAIT_MS = 500;
const LARGE_BYTES = 64 * 1024;
// A larger Table passes through. Offline, kubectl is then given the plain objects, which are stored one by one.
const MAX_TABLE_BYTES = 2 * 1024 * 1024;

export type ObjectForwarder = (exchange: Exchange, reply: UpstreamReply) => Promise<Answer>;

export interface ObjectForwarderOptions {
  readonly views: Views;
  readonly replies: ReplyRecorder;
  readonly late: LateLists;
  readonly refills: ViewRefills;
  readonly log: Logger;
  /** Resolves when the disk has caught up with this holder's writes. */
  roomOnDisk(holder: Holder): Promise<void>;
  /** Is told each token that kubelet is given for a pod. */
  issued(token: string): Promise<unknown>;
  /** Is told each token that a pod has made for no pod. Resolves to whether it should replace the one that is cached. */
  issuedTo(podUid: string, token: string): Promise<boolean>;
}

/** A reply that the hub has no use for, as it comes. */
export function passThrough(
  request: KubeRequest,
  reply: UpstreamReply,
  body: AsyncIterable<Buffer> = reply.body,
): OpaqueAnswer {
  // The hub asks for every list gzipped, whatever the client takes.
  const plain = isGzipped(reply) && !request.acceptsGzip && request.verb === 'list';
  const headers = headersForClient(reply.headers, plain ? 'plain' : 'as it came');
  if (!plain && reply.headers['content-length']) headers['content-length'] = reply.headers['content-length'];
  const bytes = plain ? inflated(reply, body) : body;
  return { kind: 'opaque', source: 'upstream', status: reply.status, headers, bytes };
}

/** Reads a single reply whole, and records it before it is sent. */
export function objectForwarder({
  views,
  replies,
  late,
  refills,
  log,
  roomOnDisk,
  issued,
  issuedTo,
}: ObjectForwarderOptions): ObjectForwarder {
  async function record(
    exchange: Exchange,
    identity: string,
    reply: WholeReply,
    etag: string | undefined,
  ): Promise<void> {
    const { request, caller, startedMs, token, review } = exchange;
    if (reply.body.length > LARGE_BYTES) await within(DISK_WAIT_MS, roomOnDisk(holderOf(identity)));
    const tokenHash = caller.kind === 'token' ? caller.token.hash : undefined;
    const store = (): void => replies.record({ identity, request, startedMs, token, review, tokenHash }, reply, etag);
    const encoding = token && reply.status === 201 ? encodingOf(reply.contentType) : undefined;
    const text = encoding && readTokenRequest(encoding, codecs[encoding].unwrap(reply.body).item).token;
    // A token is reviewed now, because it may first be used after a reboot with no link.
    if (text && caller.kind === 'token' && !token?.boundUid && token?.audiences.length === 0) {
      const reviewed = issuedTo(caller.token.podUid, text).then((replaces) => replaces && store());
      await within(REVIEW_TIMEOUT_MS, reviewed);
    } else store();
    // A list that is still to be recorded may hold the object, and would bring it back.
    if (request.verb === 'delete' || reply.status === 404)
      late
        .settledFor(identity, request)
        ?.then(store)
        .catch(() => {});
    if (text && caller.kind === 'node') await within(REVIEW_TIMEOUT_MS, issued(text));
    if (request.verb === 'list' && reply.status === 200 && tableMeta(reply.body).continue) listInstead(exchange);
  }

  /** For a Table that is in pages or too large, the hub lists the plain objects, which kubectl also takes. */
  function listInstead({ request, caller, admission: { identity } }: Exchange): void {
    const [representation] = request.accept.representations;
    if (request.verb !== 'list' || request.continue || identity === undefined) return;
    replies.forgetTable(identity, request);
    if (representation) void refills.start(views.open({ identity, scope: request.scope, representation }), caller);
  }

  return async (exchange, reply) => {
    const { request, filters, admission, quota } = exchange;
    const limit = request.verb === 'list' ? MAX_TABLE_BYTES : MAX_ITEM_BYTES;
    const wire = await gather(reply.body, limit, (bytes) => holdTwice(quota, bytes));
    const body = Buffer.isBuffer(wire) && isGzipped(reply) ? await inflateWhole(reply, wire, limit, quota) : wire;
    if (!Buffer.isBuffer(body) || !Buffer.isBuffer(wire)) {
      filters.chain().skip('representation');
      if (reply.status === 200) listInstead(exchange);
      return passThrough(request, reply, Buffer.isBuffer(wire) ? Readable.from([wire]) : wire);
    }
    const { status } = reply;
    if (admission.identity !== undefined) {
      const whole = { status, contentType: reply.headers['content-type'] ?? '', body };
      // The error's message is left out, because for a parse error it quotes the body.
      await record(exchange, admission.identity, whole, reply.headers.etag).catch((error: Error) =>
        log.debug({ error: error.name }, 'a reply could not be recorded'),
      );
    }
    const gzipped = request.acceptsGzip && isGzipped(reply) ? wire : undefined;
    return {
      kind: 'object',
      source: 'upstream',
      status,
      headers: headersForClient(reply.headers, 'plain'),
      body,
      gzipped,
    };
  };
}

/** A reply is held in parts, and then whole or as a copy on its way to the disk. */
const holdTwice = (quota: Quota, bytes: number): Promise<void> | undefined => quota.hold(2 * bytes);

/** Undefined if it is larger than the limit. */
async function inflateWhole(
  reply: UpstreamReply,
  wire: Buffer,
  limit: number,
  quota: Quota,
): Promise<Buffer | undefined> {
  const plain = inflated(reply, Readable.from([wire]));
  const body = await gather(plain, limit, (bytes) => holdTwice(quota, bytes));
  return Buffer.isBuffer(body) ? body : undefined;
}
