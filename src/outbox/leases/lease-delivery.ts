import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import type { Encoding } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { collectionUrl, splitKey, wholeResource } from '../../kube/scope.js';
import type { Upstream } from '../../upstream/upstream.js';
import { sendWrite } from '../deliver.js';
import { holderOf, LEASE_TYPE, LEASES, type Lease, readLease, uidOf } from './lease.js';
import type { LocalLeases } from './local-leases.js';

export interface LeaseDeliveryOptions {
  readonly leases: LocalLeases;
  readonly upstream: Upstream;
  readonly log: Logger;
  /** Resolves to whether the API server is that of the cluster for which the writes were made. */
  sameCluster(): Promise<boolean>;
  /** Is told of a 401. Returns whether the token has merely expired, so that its pod will come with another. */
  awaitsRenewal(authorization: string, date: string | undefined): boolean;
}

/** Tells the API server who holds this node's Leases after an outage, with the credential of each one's last writer. */
export class LeaseDelivery {
  readonly #backoff = new Backoff(1000, 60_000);
  #flushing: Promise<void> | undefined;
  #retry: NodeJS.Timeout | undefined;

  constructor(private readonly options: LeaseDeliveryOptions) {
    options.upstream.on('reconnect', () => this.flush());
    options.leases.on('undelivered', () => this.flush());
  }

  /** Tries each Lease once. Never rejects. */
  flush(): Promise<void> {
    const { leases, upstream } = this.options;
    if (!upstream.online || leases.undeliveredKeys.length === 0) return Promise.resolve();
    this.#flushing ??= this.#flush().finally(() => {
      this.#flushing = undefined;
      clearTimeout(this.#retry);
      if (leases.undeliveredKeys.length === 0) this.#backoff.reset();
      else this.#retry = setTimeout(() => this.flush(), this.#backoff.nextMs()).unref();
    });
    return this.#flushing;
  }

  async #flush(): Promise<void> {
    const { leases, log, sameCluster } = this.options;
    if (!(await sameCluster())) return;
    const deliver = (lease: string): Promise<void> =>
      this.#deliver(lease).catch(({ message: cause }: Error) => log.debug({ lease, cause }, 'a Lease has to wait'));
    await Promise.all(leases.undeliveredKeys.map(deliver));
  }

  /** Only the spec is sent, on top of the Lease as the API server has it now, and only if nobody else has taken that. */
  async #deliver(key: string): Promise<void> {
    const { leases, log } = this.options;
    const first = leases.undelivered(key);
    const theirs = first && (await this.#send(key, first.authorization, first.lease.encoding));
    // The holder goes on renewing here meanwhile.
    const latest = leases.undelivered(key);
    if (!theirs || latest?.lease.encoding !== theirs.encoding) return;
    const { lease, authorization } = latest;
    if (uidOf(theirs) !== uidOf(lease)) return this.#giveUp(key, 'it was deleted and created again');
    if (leases.isStranger(key, holderOf(theirs))) return this.#giveUp(key, 'a candidate on another node has taken it');
    // If the write below is lost, either of the two holders may be found there next time.
    for (const each of [theirs, lease]) leases.sending(key, each);
    const stored = await this.#send(key, authorization, lease.encoding, theirs.with({ spec: lease.get('spec') }));
    if (stored && leases.delivered(key, lease, stored))
      log.info({ lease: key }, 'handed a Lease back to the API server');
  }

  /** A get, or an update. Resolves to undefined if it is refused for good, and rejects if it should be tried again. */
  async #send(key: string, authorization: string, encoding: Encoding, update?: Lease): Promise<Lease | undefined> {
    const { upstream, leases, awaitsRenewal } = this.options;
    const { namespace, name } = splitKey(key);
    const codec = codecs[encoding];
    const request = {
      method: update ? 'PUT' : 'GET',
      url: `${collectionUrl({ ...wholeResource(LEASES), namespace })}/${name}`,
      accept: codec.contentType,
      contentType: update && codec.contentType,
      body: update && codec.wrap({ type: LEASE_TYPE, item: update.bytes }),
    };
    const { status, date, body } = await sendWrite(upstream, { lane: 'caller', authorization }, request);
    if (status < 300) return readLease(encoding, codec.unwrap(body).item);
    const why = `the API server answered ${status}`;
    const passing = status === 401 ? awaitsRenewal(authorization, date) : [409, 429].includes(status);
    if (passing || status >= 500 || leases.undelivered(key)?.authorization !== authorization) throw new Error(why);
    this.#giveUp(key, why);
    return undefined;
  }

  /** The cloud wins. A leader here is refused its next renewal, and steps down. */
  #giveUp(lease: string, why: string): void {
    this.options.log.error({ lease, why }, 'a Lease that was held offline cannot be handed back, and is given up');
    this.options.leases.forget(lease);
  }
}
