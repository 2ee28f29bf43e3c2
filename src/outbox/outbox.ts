import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import { Backoff } from '../base/backoff.js';
import type { Encoding } from '../kube/codec.js';
import { type Resource, resourceName } from '../kube/scope.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';
import type { Upstream } from '../upstream/upstream.js';
import { metadataOf, type Strings } from './annotations.js';
import { type Delivery, deliver } from './deliver.js';
import { overlap } from './fields.js';
import { kindOf, MAX_TARGETS } from './kinds.js';
import {
  appended,
  fieldsIdOf,
  fieldsSetBy,
  fitsInPatch,
  inOrder,
  keyOf,
  logOf,
  ownFieldsIdOf,
  type Pending,
  type Row,
  runsOf,
} from './log.js';
import { type Change, readOrRefuse, type Target, type Write } from './write.js';

export const ROWS = 'outbox/';

export interface OutboxOptions {
  /** The resources whose writes are taken, as kubectl spells them. */
  readonly resources: readonly string[];
  readonly store: Store;
  readonly upstream: Upstream;
  readonly log: Logger;
  /** Resolves to whether the API server is that of the cluster for which the writes were made. */
  sameCluster(): Promise<boolean>;
}

export interface OutboxReport {
  /** Neighbouring writes to the same fields count as one, because only the last is normally sent. */
  readonly pending: number;
  /** `delivered` and `refused` count from the hub's start. */
  readonly delivered: number;
  readonly refused: number;
  readonly oldestMs: number | undefined;
  /** Why the last attempt left something pending. */
  readonly problem: string | undefined;
}

const objectKeyOf = (target: Target): string => keyOf({ ...target, identity: '', version: '', subresource: '' });

/** An ordered log of the writes that were accepted offline. Each stays on disk until the API server takes or refuses it. */
export class Outbox extends EventEmitter<{ change: []; refused: []; delivered: [identity: string, Delivery] }> {
  readonly #rows: Table<Row>;
  #sequence = 0;
  readonly #backoff = new Backoff(1000, 5 * 60_000);
  readonly #counts = { delivered: 0, refused: 0 };
  #problem: string | undefined;
  #flushing: Promise<void> = Promise.resolve();
  #flushWaits = false;
  #retry: NodeJS.Timeout | undefined;

  constructor(private readonly options: OutboxOptions) {
    super();
    this.#rows = new Table(options.store, {
      prefix: ROWS,
      maxRows: MAX_TARGETS,
      whenFull: 'refuse',
      // A client that got 202 does not send its write again.
      outlivesStore: true,
      // Rows hold bearer tokens.
      secret: true,
      afterLoad: () => {
        this.#sequence = Math.max(this.#sequence, ...this.#rows.values().map(({ sequence }) => sequence));
        this.emit('change');
        this.#retryLater();
      },
    });
    options.upstream.on('reconnect', () => this.flush());
  }

  covers(resource: Resource): boolean {
    return this.options.resources.includes(resourceName(resource));
  }

  /** One identity's writes to a resource, in the order in which they apply. */
  of(identity: string, resource: Resource): Pending[] {
    const isWanted = (row: Row): boolean =>
      row.identity === identity && row.version === resource.version && resourceName(row) === resourceName(resource);
    return inOrder(this.#rows.values().filter(isWanted));
  }

  /** What anyone's pending writes do to this node's annotations. */
  nodeAnnotations(): Strings {
    const writes = inOrder(this.#rows.values().filter((row) => resourceName(row) === 'nodes'));
    return Object.assign({}, ...writes.map(({ patch }) => JSON.parse(patch).metadata?.annotations));
  }

  /** The object as it will be once these have been delivered. */
  show(writes: readonly Pending[], encoding: Encoding, item: Buffer): Buffer {
    const uid = uidOf(encoding, item);
    const own = writes.filter((write) => write.uid === uid);
    return own.reduce((shown, write) => kindOf(write).apply(write.patch, encoding, shown), item);
  }

  /** Whether `accept` takes a change of this kind. Throws a `Refusal` if the write is malformed or out of date. */
  takes(write: Write, encoding: Encoding, cached: Buffer): boolean {
    return this.#changeOf(write, encoding, cached) !== undefined;
  }

  /**
   * Resolves to true once the write is on disk, and to false if it is not taken.
   * @param cached The object as the API server last gave it to this identity.
   */
  async accept(write: Write, authorization: string, encoding: Encoding, cached: Buffer): Promise<boolean> {
    const { store } = this.options;
    const { contentType: _type, body: _body, verb, ...target } = write;
    const key = keyOf(target);
    const uid = uidOf(encoding, cached);
    const change = this.#changeOf(write, encoding, cached);
    if (!change || store.problem) return false;
    const stale = this.#rows.get(key);
    if (stale && stale.uid !== uid) this.#refused(inOrder([stale]), 'its object was deleted and created again');

    const held = this.#rows.get(key);
    const { room } = kindOf(write);
    if (!held && this.#rows.values().filter((row) => kindOf(row).room === room).length >= room.targets) return false;
    const [sequence, sinceMs] = [++this.#sequence, Date.now()];
    const changed = { ...write, ...change };
    const entry = {
      ...change,
      verb,
      fieldsId: fieldsIdOf(changed),
      ownFieldsId: ownFieldsIdOf(changed),
      sinceMs,
      sequence,
    };
    const log = appended(held ? logOf(held) : [], entry, room);
    const patch = kindOf(write).join(held?.patch ?? '{}', change.patch, cached);
    if (!log || !fitsInPatch(patch, room)) return false;
    const row: Row = { ...target, verb, patch, uid, authorization, sinceMs: held?.sinceMs ?? sinceMs, sequence, log };
    if (!this.#save(key, row)) return false;
    this.#retryLater();
    if (await store.nodeFlushed()) return true;
    // The client is told that the write failed, so it must not be delivered.
    if (this.#rows.get(key) === row) this.#save(key, held);
    else this.#remove([{ ...row, ...entry }]);
    return false;
  }

  /** Gives an identity's writes a newer token, since the one that they came with usually expires during an outage. */
  offer(identity: string, authorization: string): void {
    const stale = this.#rows.values().filter((row) => row.identity === identity && row.authorization !== authorization);
    for (const row of stale) this.#save(keyOf(row), { ...row, authorization });
    if (stale.length > 0) void this.flush();
  }

  /** Tries to deliver the pending writes, in order. Never rejects. */
  flush(): Promise<void> {
    if (!this.#flushWaits) {
      this.#flushWaits = true;
      this.#flushing = this.#flushing.then(() => this.#flush());
    }
    return this.#flushing;
  }

  /** Drops writes that can never be delivered: those of one identity, or all if none is given. */
  abandon(why: string, identity?: string): void {
    const matches = (write: Target): boolean => write.identity === (identity ?? write.identity);
    for (const run of this.#runs()) if (run.some(matches)) this.#refused(run, why);
    // While the store is closed, more of them may be on disk.
    this.#rows.deleteWhere(identity ?? '', matches);
  }

  report(): OutboxReport {
    const runs = this.#runs();
    const [oldest] = runs[0] ?? [];
    return { pending: runs.length, ...this.#counts, oldestMs: oldest?.sinceMs, problem: oldest && this.#problem };
  }

  /** An update is made from the object as its writer sees it, with the pending writes in it. */
  #changeOf(write: Write, encoding: Encoding, cached: Buffer): Change | undefined {
    const uid = uidOf(encoding, cached);
    const earlier = this.of(write.identity, write).filter((one) => one.uid === uid);
    return readChange(write, encoding, cached, earlier);
  }

  #runs(): Pending[][] {
    return runsOf(inOrder(this.#rows.values()));
  }

  /** Returns false if the table is full. */
  #save(key: string, row: Row | undefined): boolean {
    if (!row) this.#rows.delete(key);
    else if (!this.#rows.set(key, row)) return false;
    this.emit('change');
    return true;
  }

  /** The writes must all have the same target. */
  #remove(writes: readonly Pending[]): void {
    const row = writes[0] && this.#rows.get(keyOf(writes[0]));
    if (!row) return;
    const log = logOf(row).filter((entry) => !writes.some(({ sequence }) => sequence === entry.sequence));
    this.#save(keyOf(row), log.length > 0 ? { ...row, log } : undefined);
  }

  #retryLater(): void {
    clearTimeout(this.#retry);
    if (this.#rows.size === 0) this.#backoff.reset();
    else if (this.options.upstream.online) this.#retry = setTimeout(() => this.flush(), this.#backoff.nextMs()).unref();
  }

  async #flush(): Promise<void> {
    const ready = this.#rows.size > 0 && (await this.options.sameCluster());
    this.#flushWaits = false;
    const waiting: Pending[] = [];
    for (const run of ready ? this.#runs() : []) {
      if (run.some((write) => waiting.some((earlier) => mustFollow(write, earlier)))) waiting.push(...run);
      else {
        await this.#deliverRun(run).catch((error: Error) => {
          this.#problem = error.message;
          waiting.push(...run);
        });
      }
    }
    this.#retryLater();
  }

  /** Sends only the last write of the run, unless that is refused. Rejects if the writes have to wait. */
  async #deliverRun(run: readonly Pending[]): Promise<void> {
    const last = run.length > 1 && run.at(-1);
    const shortcut = last && (await this.#send(last));
    if (shortcut && shortcut.status < 300) return this.#delivered(run, last.identity, shortcut);
    for (const write of run) {
      let delivery = await this.#send(write);
      if (delivery && delivery.status >= 300 && write.ownChange) delivery = await this.#send(write, write.ownChange);
      if (!delivery) continue;
      if (delivery.status < 300) this.#delivered([write], write.identity, delivery);
      else this.#refused([write], `the API server answered ${delivery.status}`);
    }
  }

  /** Resolves to undefined if the write has left the log meanwhile. Rejects if it should be sent again later. */
  async #send(write: Pending, patch = write.patch): Promise<Delivery | undefined> {
    const row = this.#rows.get(keyOf(write));
    if (!row || !logOf(row).some(({ sequence }) => sequence === write.sequence)) return undefined;
    const delivery = await deliver(this.options.upstream, { ...write, patch, authorization: row.authorization });
    const { status } = delivery;
    if (status === 401) throw new Error("its token has expired; it waits for the pod's next one");
    if (status === 429 || status >= 500) throw new Error(`the API server answered ${status}`);
    return delivery;
  }

  #delivered(writes: readonly Pending[], identity: string, delivery: Delivery): void {
    this.#counts.delivered++;
    const resource = writes[0] && resourceName(writes[0]);
    this.options.log.info({ resource }, 'delivered a write that was accepted offline');
    this.emit('delivered', identity, delivery);
    this.#remove(writes);
  }

  #refused(writes: readonly Pending[], why: string): void {
    this.#counts.refused++;
    this.emit('refused');
    const about = { resource: writes[0] && resourceName(writes[0]), identity: writes[0]?.identity, why };
    this.options.log.error(about, 'a write that was accepted offline cannot be delivered, and is dropped');
    this.#remove(writes);
  }
}

/** A write that has to wait holds up its identity's later writes, and other identities' writes to the same field. */
function mustFollow(write: Pending, earlier: Pending): boolean {
  if (write.identity === earlier.identity) return true;
  return objectKeyOf(write) === objectKeyOf(earlier) && overlap(fieldsSetBy(write), fieldsSetBy(earlier));
}

function uidOf(encoding: Encoding, item: Buffer): string {
  return metadataOf(encoding, item).get('uid');
}

function readChange(write: Write, encoding: Encoding, cached: Buffer, earlier: readonly Pending[]): Change | undefined {
  const kind = kindOf(write);
  return readOrRefuse(() => {
    const change = kind.read(
      write,
      encoding,
      cached,
      earlier.map(({ patch }) => patch),
    );
    // A patch that cannot be applied, such as one with a malformed time, must fail now and not in every later read.
    if (change) kind.apply(change.patch, encoding, cached);
    return change && fitsInPatch(change.patch, kind.room) ? change : undefined;
  });
}
