import { shortId } from '../../base/short-id.js';
import { TIMED_OUT, within } from '../../base/timeout.js';
import type { FilterChain } from '../../filters/filter.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';
import type { KubeRequest, ResourceRequest } from '../../kube/request.js';
import type { Access } from '../../kube/reviews.js';
import { resourceName } from '../../kube/scope.js';
import { Refusal } from '../../kube/status.js';
import type { Outbox } from '../../outbox/outbox.js';
import { LinkError } from '../../upstream/exchange.js';
import { reviewAccess } from '../../upstream/reviews.js';
import type { Exchange, Parts } from '../exchange.js';
import type { RequestFilters } from '../request-filters.js';

// The outbox's part in a request's life: a CNI agent's writes to this node's own objects.

const DISK_TIMEOUT_MS = 3000;

interface Covered {
  readonly request: ResourceRequest;
  readonly identity: string;
  readonly authorization: string;
  /** Set if this is itself a write that the outbox could take. */
  readonly write: (Access & { readonly verb: 'patch' | 'update'; readonly subresource: string }) | undefined;
}

/** Only for tokens: kubelet repeats its own writes when the link is back. */
function covered({ outbox, authenticator }: Parts, { request, caller, identity }: Exchange): Covered | undefined {
  if (caller.kind !== 'token' || identity === undefined || !('scope' in request) || !outbox.covers(request.scope)) {
    return undefined;
  }
  const known = { request, identity, authorization: caller.authorization, write: undefined };
  if ((request.verb !== 'patch' && request.verb !== 'update') || request.name !== authenticator.name) return known;
  const { verb, name, subresource, scope } = request;
  const { group, resource, namespace } = scope;
  return { ...known, write: { verb, group, resource, subresource, namespace, name } };
}

/** Adds an identity's pending writes to what it reads. */
export function withPendingWrites(
  lens: RequestFilters,
  outbox: Outbox,
  request: KubeRequest,
  identity: string,
): RequestFilters {
  const reads = request.verb === 'list' || request.verb === 'watch' || request.verb === 'get';
  if (!reads || !outbox.covers(request.scope)) return lens;
  const chain = (): FilterChain => {
    const filters = lens.chain();
    const writes = outbox.of(identity, request.scope);
    if (writes.length === 0) return filters;
    return {
      idle: false,
      fingerprint: shortId(filters.fingerprint, ...writes.map(({ patch }) => patch)),
      apply: (encoding, item) => filters.apply(encoding, outbox.show(writes, encoding, item)),
      skip: filters.skip,
    };
  };
  const corrects = (): boolean => lens.corrects() || outbox.of(identity, request.scope).length > 0;
  return { ...lens, concerned: true, chain, corrects };
}

/** A write that is made now must not be overwritten by an older one that arrives later. */
export async function deliverEarlierWrites(parts: Parts, exchange: Exchange): Promise<void> {
  const { outbox, upstream } = parts;
  const own = covered(parts, exchange);
  const waiting = (): boolean => own?.write !== undefined && outbox.of(own.identity, own.request.scope).length > 0;
  if (!own || !waiting() || !upstream.online) return;
  outbox.offer(own.identity, own.authorization);
  await outbox.flush();
  if (waiting()) throw new LinkError('an earlier write has not been delivered yet', false);
}

/** The right to write must be known before the outage. An agent that finds nothing to change has only read. */
export function learnWriteRights(parts: Parts, exchange: Exchange, status: number): void {
  const { rights, upstream, outbox, authenticator, log } = parts;
  const own = covered(parts, exchange);
  const { name } = authenticator;
  if (!own || !name) return;
  const { identity, request, write } = own;
  if (status < 300) outbox.offer(identity, own.authorization);
  if (write && (status < 300 || status === 403)) rights.record(identity, write, status < 300);
  if (request.method !== 'GET' || status !== 200) return;
  const { group, resource, namespace } = request.scope;
  for (const verb of resourceName(request.scope) === 'nodes' ? ['patch'] : ['patch', 'update']) {
    for (const subresource of ['', 'status']) {
      const access = { verb, group, resource, subresource, namespace, name };
      void rights
        .confirm(identity, access, () => reviewAccess(upstream, exchange.caller, access))
        .then((allowed) => log.debug({ identity, ...access, allowed }, 'checked a right to write offline'));
    }
  }
}

/** Answers 202 and gives true, if the outbox takes the write. */
export async function acceptWrite(parts: Parts, exchange: Exchange): Promise<boolean> {
  const { cache, tokens, rights, outbox } = parts;
  const { caller, body, headers, out } = exchange;
  const own = covered(parts, exchange);
  if (!own?.write || caller.kind !== 'token' || !Buffer.isBuffer(body) || !cache.serving) return false;
  const { identity, request, write, authorization } = own;
  if (!tokens.honours(caller.token) || !rights.remembers(identity, write)) return false;

  const representations = request.accept.representations.filter(({ form }) => form === 'full');
  const read = { ...request, ...write, verb: 'get', accept: { ...request.accept, representations } } as const;
  const cached = await within(DISK_TIMEOUT_MS, cache.replay.get([identity], read));
  const encoding = cached !== TIMED_OUT && encodingOf(cached?.contentType);
  if (!encoding || !cached) return false;
  const codec = codecs[encoding];
  const { type, item } = codec.unwrap(cached.body);
  const { version } = request.scope;
  const contentType = `${headers['content-type'] ?? 'application/json'}`.split(';', 1)[0]?.trim() ?? '';
  const accepting = outbox.accept({ ...write, version, identity, contentType, body }, authorization, encoding, item);
  const accepted = await within(DISK_TIMEOUT_MS, accepting);
  if (accepted === TIMED_OUT) throw new Refusal(503, "holdfast's disk is too slow; the write may or may not be made");
  if (!accepted) return false;
  const result = codec.wrap({ type, item: outbox.show(outbox.of(identity, request.scope), encoding, item) });
  out.whole(202, { 'content-type': codec.contentType, 'cache-status': 'holdfast; hit; detail=outbox' }, result);
  return true;
}
