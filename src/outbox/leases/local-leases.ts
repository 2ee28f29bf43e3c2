import { EventEmitter } from 'node:events';
import { shortId } from '../../base/short-id.js';
import { within } from '../../base/timeout.js';
import type { Encoding } from '../../kube/codec.js';
import { outdated, Refusal } from '../../kube/status.js';
import type { Store } from '../../storage/store.js';
import { SlowWrite } from '../../storage/store-error.js';
import { Table } from '../../storage/table.js';
import {
  belongsTo,
  changesMetadata,
  claims,
  holderOf,
  type Lease,
  readLease,
  uidOf,
  versionAfter,
  versionOf,
  withVersion,
} from './lease.js';

// Past this, the Lease that was used longest ago is forgotten, unless it has a write to deliver.
const MAX_LEASES = 128;
// A holder that has been forgotten counts as one on another node.
const MAX_CANDIDATES = 16;
const DISK_TIMEOUT_MS = 3000;
// The API server has made the write, so a slow disk must not cost its writer the Lease.
const ONLINE_DISK_TIMEOUT_MS = 500;

interface Row {
  encoding: Encoding;
  base64: string;
  /**
   * The holders that this hub has sent to the API server, latest last. Any other is taken to be on another node.
   * They are hashed, since a holder's name may be of any length.
   */
  candidates: string[];
  /** Set while the hub's copy is ahead of the API server's: the credential of its last writer. */
  authorization?: string | undefined;
  /** The hub's last resourceVersion, and the one that the API server gave to the same content. */
  delivered?: readonly [own: string, real: string] | undefined;
}

/** A Lease whose last write the API server does not have yet. */
export interface Undelivered {
  readonly lease: Lease;
  readonly authorization: string;
}

const leaseIn = ({ encoding, base64 }: Row): Lease => readLease(encoding, Buffer.from(base64, 'base64'));

/**
 * The Leases that belong to this node, by NAMESPACE/NAME. While the API server is out of reach, and until it has
 * caught up, these copies are the ones that count. Renewals stay in memory, or they would wear the disk.
 */
export class LocalLeases extends EventEmitter<{ undelivered: [] }> {
  readonly #rows: Table<Row>;
  /** Rows that have changed since the hub started. Any other may lack the renewals of a holder that still runs. */
  readonly #current = new WeakSet<Row>();
  readonly #unflushed = new WeakSet<Row>();

  constructor(
    private readonly store: Store,
    private readonly node: { readonly name: string | undefined },
  ) {
    super();
    this.#rows = new Table(store, {
      prefix: 'lease/',
      maxRows: MAX_LEASES,
      whenFull: 'evict',
      // A leader goes on running when the store is emptied.
      outlivesStore: true,
      // Rows hold bearer tokens.
      secret: true,
      afterLoad: () => this.emit('undelivered'),
    });
  }

  get undeliveredKeys(): string[] {
    return this.#rows.entries().flatMap(([key, row]) => (row.authorization ? key : []));
  }

  has(key: string): boolean {
    return this.#rows.has(key);
  }

  get(key: string): Lease | undefined {
    const row = this.#rows.get(key);
    return row && leaseIn(row);
  }

  version(key: string): string | undefined {
    const lease = this.get(key);
    return lease && versionOf(lease);
  }

  undelivered(key: string): Undelivered | undefined {
    const row = this.#rows.get(key);
    return row?.authorization ? { lease: leaseIn(row), authorization: row.authorization } : undefined;
  }

  /** Whether this holder is not known to run on this node. Nobody here could then tell that it has stopped. */
  isStranger(key: string, holder: string): boolean {
    return holder !== '' && !this.#rows.get(key)?.candidates.includes(shortId(holder));
  }

  heldElsewhere(key: string): boolean {
    const row = this.#rows.get(key);
    return row !== undefined && !row.authorization && this.isStranger(key, holderOf(leaseIn(row)));
  }

  /** A write in the API server's own terms, if it follows the last one that the hub took and has delivered. */
  inServerTerms(key: string, written: Lease): Lease {
    const [own, real = ''] = this.#rows.get(key)?.delivered ?? [];
    return versionOf(written) === own ? withVersion(written, real) : written;
  }

  /** Call it before a write is sent, since that may be made though no answer comes. */
  sending(key: string, written: Lease): void {
    const row = this.#rows.get(key);
    if (row && (row.authorization || claims(written, leaseIn(row)))) this.#addCandidate(key, row, holderOf(written));
  }

  /**
   * The API server has shown the Lease. A new holder is given a moment to reach the disk.
   * @param by `write` if this is the answer to a create or an update through the hub.
   */
  async shown(key: string, lease: Lease | undefined, by: 'read' | 'write'): Promise<void> {
    const held = this.#rows.get(key);
    if (held?.authorization) return;
    if (!lease || !belongsTo(lease, this.node.name)) return this.forget(key);
    const before = held && leaseIn(held);
    if (held && before && versionOf(before) === versionOf(lease)) return;
    const row = held ?? this.#add(key);
    if (!row) return;
    this.#put(row, lease);
    if (by === 'write' && before && claims(lease, before)) this.#addCandidate(key, row, holderOf(lease));
    if (before && holderOf(before) === holderOf(lease) && uidOf(before) === uidOf(lease)) return;
    this.#rows.save(key);
    if (by === 'write') await within(ONLINE_DISK_TIMEOUT_MS, this.store.nodeFlushed());
  }

  /**
   * Makes an update as the API server would: only if it names the current resourceVersion. Resolves to undefined if
   * it changes more than the spec, and rejects with a `Refusal`. Calls for one Lease must not overlap.
   */
  async update(key: string, written: Lease, authorization: string): Promise<Lease | undefined> {
    const row = this.#rows.get(key);
    if (!row) return undefined;
    const held = leaseIn(row);
    const uid = uidOf(held);
    if (versionOf(written) !== versionOf(held) || (uidOf(written) || uid) !== uid) throw outdated();
    if (changesMetadata(written, held)) return undefined;
    const spec = written.get('spec');
    if (spec.has('leaseDurationSeconds') && spec.get('leaseDurationSeconds') <= 0)
      throw new Refusal(400, 'spec.leaseDurationSeconds must be greater than 0');
    const [from, to] = [holderOf(held), holderOf(written)];
    // The candidate may have judged by an old renewal, which is all that the disk had.
    const mayRun = !this.#current.has(row) && performance.now() < held.get('spec').get('leaseDurationSeconds') * 1000;
    if (mayRun && from && to && from !== to) throw outdated();

    const lease = written.update('metadata', (meta) => meta.with({ uid, resourceVersion: versionAfter(held) }));
    const mustLast = from !== to || row.authorization !== authorization;
    if (mustLast && this.store.problem) throw new Refusal(503, `holdfast cannot save the Lease: ${this.store.problem}`);
    this.#put(row, lease);
    row.authorization = authorization;
    if (mustLast) {
      this.#rows.save(key);
      this.#unflushed.add(row);
    }
    this.emit('undelivered');
    if (this.#unflushed.has(row) && (await within(DISK_TIMEOUT_MS, this.store.nodeFlushed())) !== true)
      throw new SlowWrite();
    this.#unflushed.delete(row);
    return lease;
  }

  /** The API server has stored `sent`. Returns false if the hub has taken another write meanwhile. */
  delivered(key: string, sent: Lease, stored: Lease): boolean {
    const row = this.#rows.get(key);
    if (!row || versionOf(leaseIn(row)) !== versionOf(sent)) return false;
    this.#put(row, stored);
    row.authorization = undefined;
    // A write that is made from the hub's copy must not undo an edit that was made in the cloud meanwhile.
    row.delivered = changesMetadata(stored, sent) ? undefined : [versionOf(sent), versionOf(stored)];
    if (belongsTo(stored, this.node.name)) this.#rows.save(key);
    else this.forget(key);
    return true;
  }

  forget(key: string): void {
    if (this.#rows.has(key) || !this.store.loaded) this.#rows.delete(key);
  }

  forgetAll(): void {
    this.#rows.deleteWhere('all', () => true);
  }

  #add(key: string): Row | undefined {
    if (this.#rows.size >= MAX_LEASES) {
      const [idle] = this.#rows.entries().find(([, row]) => !row.authorization) ?? [];
      if (!idle) return undefined;
      this.#rows.delete(idle);
    }
    const row: Row = { encoding: 'protobuf', base64: '', candidates: [] };
    this.#rows.set(key, row);
    return row;
  }

  #put(row: Row, { encoding, bytes }: Lease): void {
    Object.assign(row, { encoding, base64: bytes.toString('base64') });
    this.#current.add(row);
  }

  #addCandidate(key: string, row: Row, holder: string): void {
    const id = shortId(holder);
    const isNew = !row.candidates.includes(id);
    row.candidates = [...row.candidates.filter((other) => other !== id), id].slice(-MAX_CANDIDATES);
    if (isNew) this.#rows.save(key);
  }
}
