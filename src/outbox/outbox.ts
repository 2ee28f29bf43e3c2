import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import { Backoff } from '../base/backoff.js';
import type { Encoding } from '../kube/codec.js';
import { Document } from '../kube/document/document.js';
import { metadata } from '../kube/document/fields.js';
import { type Resource, resourceName } from '../kube/scope.js';
import { Refusal } from '../kube/status.js';
import type { Store, StoreClient } from '../storage/store.js';
import type { Upstream } from '../upstream/upstream.js';
import { customWrites } from './custom-writes.js';
import { type Delivery, deliver, type Pending } from './deliver.js';
import { nodeWrites } from './node-writes.js';
import type { Target, Write, WriteKind } from './write.js';

export const ROWS = 'outbox/';
// Past a limit a write gets the 503 that any other gets.
const MAX_PENDING = 64;
const MAX_PATCH_BYTES = 256 * 1024;
// An update can lose a race with another writer, and is then tried again. So is one for an object that was replaced.
const MAX_CONFLICTS = 5;

export interface OutboxOptions {
  /** As kubectl spells them. */
  readonly resources: readonly string[];
  readonly store: Store;
  readonly upstream: Upstream;
  readonly log: Logger;
  /** Resolves to whether the API server is that of the cluster for which the writes were made. */
  sameCluster(): Promise<boolean>;
}

export interface OutboxReport {
  readonly pending: number;
  /** Since the hub started, as is `refused`. */
  readonly delivered: number;
  readonly refused: number;
  readonly oldestMs: number | undefined;
  /** Why the last attempt left something pending. */
  readonly problem: string | undefined;
}

const keyOf = ({ identity, group, version, resource, namespace, name, subresource }: Target): string =>
  JSON.stringify([identity, group, version, resource, namespace, name, subresource]);

const kindOf = (resource: Resource): WriteKind => (resourceName(resource) === 'nodes' ? nodeWrites : customWrites);

/** Writes that were accepted offline, on disk until the API server has taken or refused them. */
export class Outbox
  extends EventEmitter<{ change: []; delivered: [identity: string, Delivery] }>
  implements StoreClient
{
  readonly #pending = new Map<string, Pending>();
  readonly #backoff = new Backoff(1000, 5 * 60_000);
  readonly #counts = { delivered: 0, refused: 0 };
  #problem: string | undefined;
  #flushing: Promise<void> = Promise.resolve();
  #flushWaits = false;
  #retry: NodeJS.Timeout | undefined;

  constructor(private readonly options: OutboxOptions) {
    super();
    options.store.attach(this);
    options.upstream.on('reconnect', () => this.flush());
  }

  covers(resource: Resource): boolean {
    return this.options.resources.includes(resourceName(resource));
  }

  /** One identity's writes to a resource, in the order in which they apply. */
  of(identity: string, resource: Resource): Pending[] {
    return this.#inOrder().filter(
      (one) =>
        one.identity === identity && one.version === resource.version && resourceName(one) === resourceName(resource),
    );
  }

  /** The object as it will be once these have been delivered. */
  show(writes: readonly Pending[], encoding: Encoding, item: Buffer): Buffer {
    const uid = uidOf(encoding, item);
    const own = writes.filter((write) => write.uid === uid);
    return own.reduce((shown, write) => kindOf(write).apply(write.patch, encoding, shown), item);
  }

  /**
   * Resolves to true once the write is on disk, and to false if it is not taken.
   * @param cached The object as the API server last gave it to this identity.
   */
  async accept(write: Write, authorization: string, encoding: Encoding, cached: Buffer): Promise<boolean> {
    const { store } = this.options;
    const { contentType: _type, body: _body, ...target } = write;
    const key = keyOf(target);
    const uid = uidOf(encoding, cached);
    const held = this.#pending.get(key);
    const earlier = held?.uid === uid ? held : undefined;
    const patch = merged(earlier?.patch ?? '{}', write, encoding, cached);
    const full = (!held && this.#pending.size >= MAX_PENDING) || Buffer.byteLength(patch ?? '') > MAX_PATCH_BYTES;
    if (patch === undefined || full || store.problem) return false;
    const sequence = (this.#inOrder().at(-1)?.sequence ?? 0) + 1;
    const pending = { ...target, patch, uid, authorization, sinceMs: earlier?.sinceMs ?? Date.now(), sequence };
    this.#set(key, pending);
    this.#retryLater();
    const durable = await store.flushed();
    if (!durable && this.#pending.get(key) === pending) this.#set(key, held);
    return durable;
  }

  /** The token that a write came with has usually expired by the time that the link returns. */
  offer(identity: string, authorization: string): void {
    const stale = this.#inOrder().filter((one) => one.identity === identity && one.authorization !== authorization);
    for (const pending of stale) this.#set(keyOf(pending), { ...pending, authorization });
    if (stale.length > 0) void this.flush();
  }

  /** Tries each write once. Never rejects. */
  flush(): Promise<void> {
    if (!this.#flushWaits) {
      this.#flushWaits = true;
      this.#flushing = this.#flushing.then(() => this.#flush());
    }
    return this.#flushing;
  }

  /** Nothing can deliver one identity's writes any more, or with no identity, anyone's. */
  abandon(why: string, identity?: string): void {
    for (const pending of this.#inOrder()) {
      if (pending.identity === (identity ?? pending.identity)) this.#refused(pending, why);
    }
  }

  report(): OutboxReport {
    const times = this.#inOrder().map(({ sinceMs }) => sinceMs);
    const waiting = times.length > 0;
    const oldestMs = waiting ? Math.min(...times) : undefined;
    return { pending: times.length, ...this.#counts, oldestMs, problem: waiting ? this.#problem : undefined };
  }

  async load(): Promise<void> {
    await this.options.store.scanJson<Pending>(ROWS, (key, pending) => {
      if (!this.#pending.has(key)) this.#pending.set(key, pending);
    });
    for (const [key, pending] of this.#pending) this.#set(key, pending);
    this.#retryLater();
  }

  /** A 202 was a promise, so what is pending outlives the store and is written again by `load`. */
  clear(): void {}

  #inOrder(): Pending[] {
    return [...this.#pending.values()].sort((a, b) => a.sequence - b.sequence);
  }

  #set(key: string, pending: Pending | undefined): void {
    const { store } = this.options;
    if (pending) {
      this.#pending.set(key, pending);
      store.putJson(ROWS + key, pending, true);
    } else {
      this.#pending.delete(key);
      store.delete(ROWS + key);
    }
    this.emit('change');
  }

  #retryLater(): void {
    clearTimeout(this.#retry);
    if (this.#pending.size === 0) this.#backoff.reset();
    else if (this.options.upstream.online) this.#retry = setTimeout(() => this.flush(), this.#backoff.nextMs()).unref();
  }

  async #flush(): Promise<void> {
    const ready = this.#pending.size > 0 && (await this.options.sameCluster());
    this.#flushWaits = false;
    // One that has to wait holds up that identity's later ones, which may set the same field.
    const waiting = new Set<string>();
    for (const pending of ready ? this.#inOrder() : []) {
      if (waiting.has(pending.identity)) continue;
      const problem = await this.#deliver(pending).catch((error: Error) => error.message);
      if (problem !== undefined) waiting.add(pending.identity);
      this.#problem = problem ?? this.#problem;
    }
    this.#retryLater();
  }

  /** Why it stays pending, if it does. */
  async #deliver(pending: Pending): Promise<string | undefined> {
    const attempt = (): Promise<Delivery> => deliver(this.options.upstream, pending, kindOf(pending).patchType);
    let delivery = await attempt();
    for (let conflicts = 1; delivery.status === 409 && conflicts < MAX_CONFLICTS; conflicts++)
      delivery = await attempt();
    const { status } = delivery;
    if (status === 401) return "its token has expired; it waits for the pod's next one";
    if (status === 429 || status >= 500) return `the API server answered ${status}`;
    if (status >= 300) this.#refused(pending, `the API server answered ${status}`);
    else {
      this.#counts.delivered++;
      this.options.log.info({ resource: resourceName(pending) }, 'delivered a write that was accepted offline');
      this.emit('delivered', pending.identity, delivery);
      this.#done(pending);
    }
    return undefined;
  }

  #refused(pending: Pending, why: string): void {
    this.#counts.refused++;
    const about = { resource: resourceName(pending), identity: pending.identity, why };
    this.options.log.error(about, 'a write that was accepted offline cannot be delivered, and is dropped');
    this.#done(pending);
  }

  /** Unless another write has been merged into it meanwhile. */
  #done(pending: Pending): void {
    const key = keyOf(pending);
    if (this.#pending.get(key)?.sequence === pending.sequence) this.#set(key, undefined);
  }
}

function uidOf(encoding: Encoding, item: Buffer): string {
  return new Document({ metadata }, encoding, item).get('metadata').get('uid');
}

function merged(earlier: string, write: Write, encoding: Encoding, cached: Buffer): string | undefined {
  const kind = kindOf(write);
  if (kind === customWrites && encoding !== 'json') return undefined;
  try {
    const patch = kind.merge(earlier, write, cached);
    // What cannot be applied, such as a time that is none, must fail now and not in every later read.
    if (patch !== undefined) kind.apply(patch, encoding, cached);
    return patch;
  } catch (error) {
    if (error instanceof Refusal) throw error;
    const why = error instanceof SyntaxError ? 'it is not JSON' : (error as Error).message;
    throw new Refusal(400, `holdfast cannot read the body of this write: ${why}`);
  }
}
