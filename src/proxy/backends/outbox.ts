import { TIMED_OUT, within } from '../../base/timeout.js';
import type { ReplyLookups } from '../../cache/lookup/reply-lookups.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { Rights } from '../../identity/rights.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';
import { notFound, Refusal } from '../../kube/status.js';
import type { Outbox } from '../../outbox/outbox.js';
import { type Answer, type Backend, type Declined, NOT_MINE, refusalAnswer } from '../answer.js';
import { type Exchange, isRead } from '../exchange.js';
import type { PendingWrites } from '../pending-writes.js';

const DISK_TIMEOUT_MS = 3000;

export interface OutboxBackendOptions {
  readonly outbox: Outbox;
  readonly pendingWrites: PendingWrites;
  readonly replies: ReplyLookups;
  readonly tokens: KnownTokens;
  readonly rights: Rights;
}

/** Answers a CNI agent's write to this node's own objects with 202, once the outbox has it on disk. */
export class OutboxBackend implements Backend {
  readonly name = 'outbox';

  constructor(private readonly options: OutboxBackendOptions) {}

  async answer(exchange: Exchange): Promise<Answer | Declined> {
    const { outbox, pendingWrites, replies, tokens, rights } = this.options;
    const { caller, body, headers, declines } = exchange;
    if (isRead(exchange)) return NOT_MINE;
    // A write that the API server may have received must not be sent to it again.
    if (declines.some(({ reason }) => reason === 'link-lost' || reason === 'gateway-error')) {
      return { declined: 'maybe-sent' };
    }
    const own = pendingWrites.match(exchange);
    if (!own?.write || caller.kind !== 'token') return { declined: 'needs-server' };
    if (!Buffer.isBuffer(body)) return { declined: 'outbox-refused' };
    const { identity, request, write, authorization } = own;
    if (!tokens.honours(caller.token) || !rights.remembers(identity, write)) return { declined: 'no-right' };

    const representations = request.accept.representations.filter(({ form }) => form === 'full');
    const read = { ...request, ...write, verb: 'get', accept: { ...request.accept, representations } } as const;
    const cached = await within(DISK_TIMEOUT_MS, replies.get({ identity, mayReadFeeds: false }, read));
    if (cached === TIMED_OUT) return { declined: 'disk-timeout' };
    if ('miss' in cached) return { declined: cached.miss };
    if ('absent' in cached) return refusalAnswer('hub', notFound(request.scope, write.name), {});
    const encoding = encodingOf(cached.found.contentType);
    if (!encoding) return { declined: 'other-encoding' };
    const codec = codecs[encoding];
    const { type, item } = codec.unwrap(cached.found.body);
    const { version } = request.scope;
    const contentType = `${headers['content-type'] ?? 'application/json'}`.split(';', 1)[0]?.trim() ?? '';
    const accepting = outbox.accept({ ...write, version, identity, contentType, body }, authorization, encoding, item);
    const accepted = await within(DISK_TIMEOUT_MS, accepting);
    if (accepted === TIMED_OUT) throw new Refusal(503, "holdfast's disk is too slow; the write may or may not be made");
    if (!accepted) return { declined: 'outbox-refused' };
    return {
      kind: 'object',
      source: 'hub',
      status: 202,
      headers: { 'content-type': codec.contentType, 'cache-status': 'holdfast; hit; detail=outbox' },
      body: codec.wrap({ type, item: outbox.show(outbox.of(identity, request.scope), encoding, item) }),
    };
  }
}
