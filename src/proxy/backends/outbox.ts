import { TIMED_OUT, within } from '../../base/timeout.js';
import { bypassOf } from '../../cache/admission.js';
import type { Absent, Reader } from '../../cache/lookup/lookup.js';
import type { ReplyLookups } from '../../cache/lookup/reply-lookups.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { Rights } from '../../identity/rights.js';
import type { Encoding, TypedItem } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';
import type { KubeRequest, ResourceRequest } from '../../kube/request.js';
import { notFound } from '../../kube/status.js';
import type { Outbox } from '../../outbox/outbox.js';
import type { Write } from '../../outbox/write.js';
import { SlowWrite } from '../../storage/store-error.js';
import { type Answer, type Backend, type Declined, NOT_MINE, refusalAnswer } from '../answer.js';
import { type Exchange, isRead, mayHaveBeenSent } from '../exchange.js';
import type { OutboxRequest, OutboxWrite, PendingWrites } from '../pending-writes.js';
import type { Filtering } from '../request-filters.js';

const DISK_TIMEOUT_MS = 3000;

type Cached = TypedItem & { readonly encoding: Encoding };

export interface OutboxBackendOptions {
  readonly outbox: Outbox;
  readonly pendingWrites: PendingWrites;
  readonly replies: ReplyLookups;
  readonly tokens: KnownTokens;
  readonly rights: Rights;
  readonly filtering: Filtering;
}

/** Answers a CNI agent's write to this node's own objects with 202, once the outbox has it on disk. */
export class OutboxBackend implements Backend {
  readonly name = 'outbox';

  constructor(private readonly options: OutboxBackendOptions) {}

  async answer(exchange: Exchange): Promise<Answer | Declined> {
    const { outbox, pendingWrites, tokens } = this.options;
    const { caller, body } = exchange;
    if (isRead(exchange)) return NOT_MINE;
    if (mayHaveBeenSent(exchange)) return { declined: 'maybe-sent' };
    const own = pendingWrites.match(exchange);
    if (!own?.write || caller.kind !== 'token') return { declined: 'needs-server' };
    if (!Buffer.isBuffer(body)) return { declined: 'outbox-refused' };
    const { identity, request, write, authorization } = own;
    if (!tokens.honours(caller.token)) return { declined: 'no-right' };

    const target = await this.#target({ identity, mayReadFeeds: false }, request, write);
    if ('declined' in target) return target;
    if ('absent' in target) return refusalAnswer('hub', notFound(request.scope, write.name), {});
    const { encoding, type, item } = target;
    const codec = codecs[encoding];
    const accepting = outbox.accept(asSent(exchange, own, write, body), authorization, encoding, item);
    if (!(await onceOnDisk(accepting))) return { declined: 'outbox-refused' };
    const shown = outbox.show(outbox.of(identity, request.scope), encoding, item);
    return queuedAnswer(codec.contentType, codec.wrap({ type, item: shown }));
  }

  /** For the verdict: why this identity's write would be declined, whatever its body. It changes nothing. */
  async objection(identity: string, request: KubeRequest): Promise<Declined | undefined> {
    const write = this.options.pendingWrites.writeOf(request);
    if (!write || !('scope' in request) || bypassOf(request)) return { declined: 'needs-server' };
    const target = await this.#target({ identity, mayReadFeeds: false, onlyChecking: true }, request, write);
    return 'declined' in target ? target : undefined;
  }

  /** For the verdict: whether the outbox takes the change in this body. Undefined if that cannot be told now. */
  async takesBody(exchange: Exchange): Promise<boolean | undefined> {
    const { outbox, pendingWrites } = this.options;
    const { body } = exchange;
    const own = pendingWrites.match(exchange);
    if (!own?.write) return undefined;
    if (!Buffer.isBuffer(body)) return false;
    const { identity, request, write } = own;
    const cached = await this.#cached({ identity, mayReadFeeds: false, onlyChecking: true }, request, write);
    return 'item' in cached
      ? outbox.takes(asSent(exchange, own, write, body), cached.encoding, cached.item)
      : undefined;
  }

  async #target(reader: Reader, request: ResourceRequest, write: OutboxWrite): Promise<Cached | Absent | Declined> {
    if (!this.options.rights.remembers(reader.identity, write)) return { declined: 'no-right' };
    return this.#cached(reader, request, write);
  }

  /** The object as the API server last gave it to the writer, and as the filters show it. */
  async #cached(reader: Reader, request: ResourceRequest, write: OutboxWrite): Promise<Cached | Absent | Declined> {
    const representations = request.accept.representations.filter(({ form }) => form === 'full');
    const read = { ...request, ...write, verb: 'get', accept: { ...request.accept, representations } } as const;
    const cached = await within(DISK_TIMEOUT_MS, this.options.replies.get(reader, read));
    if (cached === TIMED_OUT) return { declined: 'disk-timeout' };
    if ('miss' in cached) return { declined: cached.miss };
    if ('absent' in cached) return cached;
    const encoding = encodingOf(cached.found.contentType);
    if (!encoding) return { declined: 'other-encoding' };
    const { type, item } = codecs[encoding].unwrap(cached.found.body);
    // An update carries the hub's own corrections back, and they are no change of the writer's.
    const filters = await this.options.filtering.forRequest({ ...read, subresource: '' }, reader.identity);
    return { encoding, type, item: filters.chain().apply(encoding, item) ?? item };
  }
}

export async function onceOnDisk<T>(accepting: Promise<T>): Promise<T> {
  const accepted = await within(DISK_TIMEOUT_MS, accepting);
  if (accepted === TIMED_OUT) throw new SlowWrite();
  return accepted;
}

export function queuedAnswer(contentType: string, body: Buffer): Answer {
  const headers = { 'content-type': contentType, 'cache-status': 'holdfast; hit; detail=outbox' };
  return { kind: 'object', source: 'hub', status: 202, headers, body };
}

export const contentTypeOf = ({ headers }: Exchange): string =>
  `${headers['content-type'] ?? 'application/json'}`.split(';', 1)[0]?.trim() ?? '';

function asSent(exchange: Exchange, { identity, request }: OutboxRequest, write: OutboxWrite, body: Buffer): Write {
  return { ...write, version: request.scope.version, identity, contentType: contentTypeOf(exchange), body };
}
