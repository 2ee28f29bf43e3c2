import type { Logger } from 'pino';
import type { Availability } from '../../cache/availability.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { Rights } from '../../identity/rights.js';
import { codecs } from '../../kube/codecs.js';
import type { KubeRequest, ObjectRequest } from '../../kube/request.js';
import type { Access } from '../../kube/reviews.js';
import { objectKey, sameResource } from '../../kube/scope.js';
import { alreadyExists, outdated, Refusal } from '../../kube/status.js';
import { hasOwnVersion, LEASE_TYPE, LEASES, type Lease, readLease } from '../../outbox/leases/lease.js';
import type { LocalLeases } from '../../outbox/leases/local-leases.js';
import { reviewAccess } from '../../upstream/reviews.js';
import type { Upstream } from '../../upstream/upstream.js';
import { type Answer, type Attempt, type Backend, type Declined, NOT_MINE, refusalAnswer } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { readSmall, smallObjectIn, unlessMalformed } from './small-reply.js';

const HEADERS = { 'cache-status': 'holdfast; hit; detail=lease' };
const WAITS: Declined = { declined: 'lease-undelivered', detail: 'it does not have the latest of this Lease yet' };

export interface LeaseBackendOptions {
  readonly leases: LocalLeases;
  readonly tokens: KnownTokens;
  readonly rights: Rights;
  readonly upstream: Upstream;
  readonly availability: Availability;
  readonly log: Logger;
}

/** A request about one Lease. */
interface Target {
  readonly request: ObjectRequest;
  readonly key: string;
  /** The right that makes an account a candidate. */
  readonly update: Access;
}

function targetOf(request: KubeRequest, creates: string | undefined): Target | undefined {
  if (!('name' in request) || !sameResource(request.scope, LEASES)) return undefined;
  const { group, resource, namespace } = request.scope;
  const name = request.name || creates;
  if (!name) return undefined;
  return { request, key: objectKey({ namespace, name }), update: { verb: 'update', group, resource, namespace, name } };
}

/** A dry run or a Table says nothing of who holds the Lease, and no right is known for a caller that impersonates. */
const isPlain = ({ cacheable, impersonated, subresource, scope, accept }: ObjectRequest): boolean =>
  cacheable &&
  !impersonated &&
  !subresource &&
  scope.version === LEASES.version &&
  !accept.prefersTable &&
  accept.representations[0]?.form === 'full';

function leaseIn(message: Parameters<typeof smallObjectIn>[0]): Lease | undefined {
  const object = smallObjectIn(message);
  return object && unlessMalformed(() => readLease(object.encoding, object.item));
}

/** Stands in for the API server in a leader election whose Lease belongs to this node. */
export class LeaseBackend implements Backend {
  readonly name = 'leases';
  /** The last write in each line that has one under way. Quotas bound their number. */
  readonly #turns = new Map<string, Promise<unknown>>();

  constructor(private readonly options: LeaseBackendOptions) {}

  /** The backend that forwards, with what it tells of these Leases kept. It declines while the hub's copy is ahead. */
  recording(forwarder: Backend): Backend {
    return {
      name: forwarder.name,
      answer: (exchange, attempt) => {
        const target = exchange.caller.kind === 'token' && targetOf(exchange.request, exchange.creates);
        if (!target) return forwarder.answer(exchange, attempt);
        const forward = () => this.#inTurn(target, () => this.#forward(forwarder, exchange, attempt, target));
        // Any pod can send writes. They first wait in a line of their own, so a leader waits for one of them at most.
        return this.#isCandidate(exchange, target) ? forward() : this.#inTurn(target, forward, `others ${target.key}`);
      },
    };
  }

  async answer(exchange: Exchange, { signal }: Attempt): Promise<Answer | Declined> {
    const { leases } = this.options;
    const { caller } = exchange;
    const target = targetOf(exchange.request, exchange.creates);
    if (!target || caller.kind !== 'token') return NOT_MINE;
    const { key, request, update } = target;
    return this.#inTurn(target, async () => {
      signal.throwIfAborted();
      const objection = this.#objection(this.#identityOf(exchange), target);
      if (objection) return objection;
      if (request.verb === 'create') return refusalAnswer('hub', alreadyExists(LEASES, update.name), HEADERS);
      const written = request.verb === 'update' ? leaseIn(exchange) : undefined;
      if (request.verb === 'update' && !written) throw new Refusal(400, 'holdfast cannot read this body as a Lease');
      const lease = written
        ? await leases.update(key, leases.inServerTerms(key, written), caller.authorization)
        : leases.get(key);
      if (!lease) return { declined: 'needs-server' };
      const codec = codecs[lease.encoding];
      const body = codec.wrap({ type: LEASE_TYPE, item: lease.bytes });
      return {
        kind: 'object',
        source: 'hub',
        status: 200,
        headers: { ...HEADERS, 'content-type': codec.contentType },
        body,
      };
    });
  }

  /** For the verdict: why this identity's request would be declined offline. */
  objection(identity: string, request: KubeRequest, creates: string | undefined): Declined | undefined {
    const target = targetOf(request, creates);
    return target ? this.#objection(identity, target) : { declined: 'needs-server' };
  }

  #objection(identity: string | undefined, { request, key, update }: Target): Declined | undefined {
    const { leases, rights, availability } = this.options;
    if (!availability.serving) return { declined: 'store-unavailable', detail: availability.problem };
    const lease = leases.get(key);
    if (!lease) return { declined: 'lease-not-local' };
    if (!identity || !rights.remembers(identity, update)) return { declined: 'no-right' };
    if (!isPlain(request) || request.verb === 'patch' || request.verb === 'delete') return { declined: 'needs-server' };
    if (leases.heldElsewhere(key)) return { declined: 'lease-held-elsewhere' };
    const readable = request.accept.representations.some(({ encoding }) => encoding === lease.encoding);
    return readable || request.verb !== 'get' ? undefined : { declined: 'other-encoding' };
  }

  #isCandidate(exchange: Exchange, target: Target): boolean {
    return this.options.leases.has(target.key) && !this.#objection(this.#identityOf(exchange), target);
  }

  #identityOf({ caller }: Exchange): string | undefined {
    const { tokens } = this.options;
    return caller.kind === 'token' && tokens.honours(caller.token) ? tokens.known(caller.token) : undefined;
  }

  /** One write at a time, or the hub and the API server could each grant the Lease to another candidate. */
  #inTurn<T>({ key, request }: Target, work: () => Promise<T>, line = key): Promise<T> {
    if (request.verb === 'get' || !this.options.leases.has(key)) return work();
    const result = (this.#turns.get(line) ?? Promise.resolve()).then(work);
    const turn: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.#turns.get(line) === turn && this.#turns.delete(line));
    this.#turns.set(line, turn);
    return result;
  }

  async #forward(forwarder: Backend, given: Exchange, attempt: Attempt, target: Target): Promise<Answer | Declined> {
    const { leases, upstream } = this.options;
    const { key, request } = target;
    const isCandidate = (): boolean => this.#isCandidate(given, target);
    // A leader's token is often new just after an outage, and is needed to hand the Lease back.
    if (leases.undelivered(key) && upstream.online) await this.#review(given);
    if (leases.undelivered(key) && (request.verb !== 'get' || isCandidate())) return WAITS;
    if (!isPlain(request)) return forwarder.answer(given, attempt);

    let exchange = given;
    const asSent = request.verb === 'update' ? leaseIn(given) : undefined;
    const written = asSent && leases.inServerTerms(key, asSent);
    if (written) {
      // The API server would not call this a conflict, but an error.
      if (hasOwnVersion(written)) throw outdated();
      const { encoding, bytes: item } = written;
      if (written !== asSent) exchange = { ...given, body: codecs[encoding].wrap({ type: LEASE_TYPE, item }) };
      if (upstream.online && isCandidate()) leases.sending(key, written);
    }
    const before = leases.version(key);
    const result = await readSmall(await forwarder.answer(exchange, attempt));
    if ('declined' in result) return result;
    // A read that a write has overtaken is out of date.
    const overtaken = request.verb === 'get' && leases.version(key) !== before;
    if (!overtaken) await this.#learnLease(target, result);
    if (leases.has(key)) void this.#learnRight(exchange, target, result.status);
    return result;
  }

  async #learnLease({ key, request: { verb } }: Target, answer: Answer): Promise<void> {
    const { leases, availability } = this.options;
    if (availability.withheld || (answer.status >= 300 && answer.status !== 404)) return;
    const lease = answer.status === 404 || verb === 'delete' ? undefined : leaseIn(answer);
    await leases.shown(key, lease, verb === 'get' ? 'read' : 'write');
  }

  async #review({ caller }: Pick<Exchange, 'caller'>): Promise<void> {
    const { tokens } = this.options;
    if (caller.kind === 'token' && !tokens.hasUser(caller.token)) await tokens.confirm(caller.token);
  }

  /** A candidate that is not the leader only ever reads, so the hub asks whether it could write. */
  async #learnRight({ caller }: Exchange, { key, request, update }: Target, status: number): Promise<void> {
    const { tokens, rights, upstream, log } = this.options;
    if (caller.kind !== 'token' || (status >= 300 && status !== 403)) return;
    await this.#review({ caller });
    const identity = tokens.known(caller.token);
    if (!identity) return;
    if (request.verb === 'update' || (request.verb === 'get' && status === 403))
      rights.record(identity, update, status < 300);
    else if (status < 300) await rights.confirm(identity, update, () => reviewAccess(upstream, caller, update));
    log.debug({ identity, lease: key }, 'checked a right to hold a Lease');
  }
}
