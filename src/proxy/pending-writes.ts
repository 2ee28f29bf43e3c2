import type { Logger } from 'pino';
import { shortId } from '../base/short-id.js';
import type { NodeIdentity } from '../cache/owner.js';
import type { FilterChain } from '../filters/filter.js';
import type { Rights } from '../identity/rights.js';
import type { KubeRequest, ResourceRequest } from '../kube/request.js';
import type { Access } from '../kube/reviews.js';
import { type GroupResource, resourceName } from '../kube/scope.js';
import type { NodePods } from '../node/node-pods.js';
import type { Outbox } from '../outbox/outbox.js';
import { LinkError } from '../upstream/exchange.js';
import { reviewAccess } from '../upstream/reviews.js';
import type { Upstream } from '../upstream/upstream.js';
import type { Exchange } from './exchange.js';
import type { RequestFilters } from './request-filters.js';

export type OutboxWrite = Access & { readonly verb: 'patch' | 'update'; readonly subresource: string };

const isPods = (resource: GroupResource): boolean => resourceName(resource) === 'pods';

/** A request about a resource that the outbox takes writes for. */
export interface OutboxRequest {
  readonly request: ResourceRequest;
  readonly identity: string;
  readonly authorization: string;
  /** Set if this is itself a write that the outbox could take. */
  readonly write: OutboxWrite | undefined;
}

/** What the outbox means for a CNI agent's other requests: its reads show its pending writes, and its writes stay in order. */
export class PendingWrites {
  constructor(
    private readonly outbox: Outbox,
    private readonly node: NodeIdentity,
    private readonly pods: NodePods,
    private readonly rights: Rights,
    private readonly upstream: Upstream,
    private readonly log: Logger,
  ) {}

  /** Only callers with tokens count, because kubelet repeats its own writes when the link is back. */
  match({ request, caller, admission: { identity } }: Exchange): OutboxRequest | undefined {
    // The outbox would deliver an impersonated write under its caller's own name.
    if (request.impersonated) return undefined;
    if (caller.kind !== 'token' || !identity || !('scope' in request) || !this.outbox.covers(request.scope)) {
      return undefined;
    }
    return { request, identity, authorization: caller.authorization, write: this.writeOf(request) };
  }

  /** Set if the outbox could take a write to this object. The verdict asks too. */
  writeOf(request: KubeRequest): OutboxWrite | undefined {
    if (request.impersonated || (request.verb !== 'patch' && request.verb !== 'update')) return undefined;
    const { verb, name, subresource, scope } = request;
    const { group, resource, namespace } = scope;
    const isOwn = isPods(scope)
      ? verb === 'patch' && subresource === 'status' && this.pods.named(namespace, name) !== undefined
      : name === this.node.name;
    return isOwn && this.outbox.covers(scope) ? { verb, group, resource, subresource, namespace, name } : undefined;
  }

  /** Adds an identity's pending writes to what it reads, as one more filter. */
  addTo(filters: RequestFilters, request: KubeRequest, identity: string): RequestFilters {
    const { outbox } = this;
    const reads = request.verb === 'list' || request.verb === 'watch' || request.verb === 'get';
    if (!reads || !outbox.covers(request.scope)) return filters;
    const chain = (): FilterChain => {
      const inner = filters.chain();
      const writes = outbox.of(identity, request.scope);
      if (writes.length === 0) return inner;
      return {
        idle: false,
        fingerprint: shortId(inner.fingerprint, ...writes.map(({ patch }) => patch)),
        apply: (encoding, item) => inner.apply(encoding, outbox.show(writes, encoding, item)),
        skip: inner.skip,
      };
    };
    const corrects = (): boolean => filters.corrects() || outbox.of(identity, request.scope).length > 0;
    return { ...filters, concerned: true, chain, corrects };
  }

  /** A write that is made now must not be overwritten by an older one that arrives later. Throws `LinkError`. */
  async deliverEarlier(exchange: Exchange): Promise<void> {
    const { outbox, upstream } = this;
    const own = this.match(exchange);
    if (!own?.write || outbox.report().pending === 0 || !upstream.online) return;
    outbox.offer(own.identity, own.authorization);
    await outbox.flush();
    // Another account's write that cannot be delivered yet must not hold this one up for good.
    if (outbox.of(own.identity, own.request.scope).length === 0) return;
    throw new LinkError('an earlier write has not been delivered yet', false);
  }

  /** The right to write must be known before the outage, even for an agent that has only read so far. */
  learnRights(exchange: Exchange, status: number): void {
    const { rights, outbox } = this;
    const own = this.match(exchange);
    const { name } = this.node;
    if (!own || !name) return;
    const { identity, request, write } = own;
    if (status < 300) outbox.offer(identity, own.authorization);
    const said = write && (status < 300 || status === 403);
    if (isPods(request.scope)) {
      if (said) void this.#learnPodRight(exchange, identity, write, status < 300);
      return;
    }
    if (said) rights.record(identity, write, status < 300);
    if (request.method !== 'GET' || status !== 200) return;
    const { group, resource, namespace } = request.scope;
    for (const verb of ['patch', 'update']) {
      for (const subresource of ['', 'status']) {
        const neverTaken = verb === 'update' && !subresource && resourceName(request.scope) === 'nodes';
        if (!neverTaken) void this.#review(exchange, identity, { verb, group, resource, subresource, namespace, name });
      }
    }
  }

  /** A node can have more pods than the hub remembers rights for one identity, so it asks about all pods first. */
  async #learnPodRight(exchange: Exchange, identity: string, write: OutboxWrite, allowed: boolean): Promise<void> {
    const { rights } = this;
    if (!allowed) rights.forget(identity, write);
    for (const namespace of ['', write.namespace]) {
      if (await this.#review(exchange, identity, { ...write, namespace, name: '' })) return;
    }
    rights.record(identity, write, allowed);
  }

  async #review({ caller }: Exchange, identity: string, access: Access): Promise<boolean> {
    const allowed = await this.rights.confirm(identity, access, () => reviewAccess(this.upstream, caller, access));
    this.log.debug({ identity, ...access, allowed }, 'checked a right to write offline');
    return allowed;
  }
}
