import { createHash } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { LRUCache } from 'lru-cache';
import type { ReviewStatus, TokenVerdict } from '../kube/reviews.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';
import type { BearerToken } from './bearer-token.js';

// Past a limit a token is forgotten. It is reviewed again when it is next used online.
// Of pods that are not on this node, or of no pod.
const MAX_STRANGERS = 8192;
const MAX_ROWS = 32_768;
const TRIM_EVERY_ROWS = 512;
// For one pod, or for an identity's tokens that are bound to none. Those that a caller has shown are counted apart from
// those that were only issued, so no number of renewals pushes out the token that a program read once and still uses.
const MAX_PER_OWNER = { presented: 32, issued: 64 };
// A CNI plugin may still have the one before the newest, until its kubeconfig has been written again.
const MAX_HELD_BY_POD = 2;
const MAX_DEPARTED_PODS = 4096;
// Made-up tokens must not become a flood of reviews under the node's name.
const MAX_OPEN_REVIEWS = 16;
const MAX_FAILED_REVIEWS = 1024;
const RETRY_REVIEW_MS = 10_000;

interface Row {
  readonly identity: string;
  readonly podUid: string;
  /** For a token that is bound to no pod: the pod that had it made, and that would renew it if it could. */
  readonly holderUid?: string | undefined;
  /** A counter that orders tokens by last use, because the node's clock may jump. */
  used: number;
  /** A caller has made a request with it. */
  presented?: boolean;
  /** Its TokenReview's answer, if kubelet has asked about this token or an earlier one of its pod. */
  status?: ReviewStatus;
}

export interface KnownTokensOptions {
  readonly reviewIntervalMs: number;
  review(token: string): Promise<TokenVerdict>;
  podIsHere(uid: string): boolean;
}

/** The identity of a token that no review has vouched for. */
const ownIdentity = (token: BearerToken): string => `token:${token.hash}`;

function userIdentity({ name, uid, groups }: Extract<TokenVerdict, { is: 'user' }>): string {
  const rest = createHash('sha256').update(JSON.stringify([name, uid, [...groups].sort()]));
  return `user:${name}#${rest.digest('base64url').slice(0, 22)}`;
}

/** NAMESPACE/NAME, or "" if it is not a service account. */
export function accountOfIdentity(identity: string): string {
  return /^user:system:serviceaccount:([^:]+):([^:#]+)#/.exec(identity)?.slice(1).join('/') ?? '';
}

const ownerOf = ({ podUid, identity }: Row): string => podUid || identity;

/**
 * Maps the hash of each token that the API server has accepted to its identity. Emits `abandoned` when an
 * identity's last token is deleted and no new one is expected.
 */
export class KnownTokens extends EventEmitter<{ abandoned: [identity: string] }> {
  readonly #rows: Table<Row>;
  /** The hashes of each owner's tokens, oldest first. A hash may outlast its row until the owner's next token. */
  readonly #byOwner = new Map<string, Set<string>>();
  readonly #reviewedMs = new WeakMap<Row, number>();
  readonly #reviews = new Map<string, Promise<boolean>>();
  readonly #failed = new LRUCache<string, true>({ max: MAX_FAILED_REVIEWS, ttl: RETRY_REVIEW_MS });
  readonly #departed = new LRUCache<string, true>({ max: MAX_DEPARTED_PODS });
  #clock = 0;
  #addedSinceTrim = 0;

  constructor(
    private readonly store: Store,
    private readonly options: KnownTokensOptions,
  ) {
    super();
    this.#rows = new Table(store, {
      prefix: 'token/',
      maxRows: MAX_ROWS,
      whenFull: 'refuse',
      outlivesStore: false,
      afterLoad: (found) => {
        this.#resumeClock(found);
        this.#index();
      },
    });
  }

  /** Undefined unless the API server has accepted the token at some time. */
  known(token: BearerToken): string | undefined {
    const row = this.#rows.get(token.hash);
    if (row) row.used = ++this.#clock;
    return row?.identity;
  }

  /** A caller has made a request with the token, as opposed to kubelet having been given it. */
  presented(token: BearerToken): void {
    const row = this.#rows.get(token.hash);
    if (!row || row.presented) return;
    row.presented = true;
    this.#rows.save(token.hash);
    this.#trimOwner(ownerOf(row));
  }

  identityOf(token: BearerToken): string {
    return this.known(token) ?? ownIdentity(token);
  }

  hasUser(token: BearerToken): boolean {
    return this.identityOf(token) !== ownIdentity(token);
  }

  /** Whether a recent review vouches for the token. */
  isConfirmed(token: BearerToken): boolean {
    const row = this.#rows.get(token.hash);
    const reviewedMs = (row && this.#reviewedMs.get(row)) ?? Number.NEGATIVE_INFINITY;
    return performance.now() - reviewedMs < this.options.reviewIntervalMs;
  }

  /** The API server has just answered another review that was asked with this token. */
  confirmed(token: BearerToken): void {
    const row = this.#rows.get(token.hash);
    if (row) this.#reviewedMs.set(row, performance.now());
  }

  /** Makes a review, unless a recent one vouches for the token. */
  async confirm(token: BearerToken): Promise<boolean> {
    if (this.isConfirmed(token)) return true;
    const row = this.#rows.get(token.hash);
    const crowded = !row && this.#reviews.size >= MAX_OPEN_REVIEWS && !this.#reviews.has(token.hash);
    return !crowded && !this.#failed.has(token.hash) && this.review(token);
  }

  review(token: BearerToken): Promise<boolean> {
    const review = this.#reviews.get(token.hash) ?? this.#review(token).finally(() => this.#reviews.delete(token.hash));
    this.#reviews.set(token.hash, review);
    return review;
  }

  /** kubelet has had a review made of a token that one of its own callers showed. */
  reviewedForKubelet(token: BearerToken, verdict: TokenVerdict): void {
    if (this.#learn(token, verdict, true)) this.presented(token);
  }

  /** What kubelet is told of a token offline. */
  statusForKubelet(token: BearerToken): ReviewStatus | undefined {
    return this.hasUser(token) && this.honours(token) ? this.#rows.get(token.hash)?.status : undefined;
  }

  /** Whether the token is good offline. Nothing can renew it then, so it does not expire while its pod is here. */
  honours(token: BearerToken): boolean {
    if (this.options.podIsHere(token.podUid || (this.#rows.get(token.hash)?.holderUid ?? ''))) return true;
    return !(token.expiredAt(Date.now()) || this.#departed.has(token.podUid));
  }

  /** The API server has given a pod this token, which is bound to none and has been reviewed. */
  heldBy(token: BearerToken, holderUid: string): void {
    const row = this.#rows.get(token.hash);
    if (!row) return;
    const earlier = this.#rows
      .entries()
      .filter(
        ([hash, other]) => hash !== token.hash && other.holderUid === holderUid && other.identity === row.identity,
      )
      .sort(([, a], [, b]) => b.used - a.used);
    for (const [hash, other] of earlier.slice(MAX_HELD_BY_POD - 1))
      this.#rows.set(hash, { ...other, holderUid: undefined });
    this.#rows.set(token.hash, { ...row, holderUid });
  }

  hasHolder(uid: string): boolean {
    return this.#rows.values().some(({ holderUid }) => holderUid === uid);
  }

  /** Whether a pod on this node holds such a token of this identity. */
  isBorrowed(identity: string): boolean {
    return this.#rows.values().some((row) => row.identity === identity && this.options.podIsHere(row.holderUid ?? ''));
  }

  /** The API server has served a request with this token. */
  accepted(token: BearerToken): void {
    if (!this.#rows.has(token.hash)) this.#remember(token, ownIdentity(token));
  }

  /** The API server has answered 401 to this token. Expiry is judged by the server's `date`, since the node's clock may be wrong. */
  refused(token: BearerToken, date: string | undefined): void {
    const row = this.#rows.get(token.hash);
    // While the store is closed, a token that is not in memory may still be on disk.
    if (!row && this.store.loaded) return;
    const { hash: refusedHash, podUid } = token;
    const expired = token.expiredAt(Date.parse(date ?? '') || Date.now());
    // An expired token is kept while its pod is here, because the pod may still present it during an outage.
    const goes = (): boolean => !(expired && this.options.podIsHere(podUid || (row?.holderUid ?? '')));
    this.#rows.deleteWhere(`token ${refusedHash}`, (_, hash) => hash === refusedHash && goes());
    if (!row) return;
    this.#reviewedMs.delete(row);
    if (!this.#rows.has(token.hash) && row.identity === ownIdentity(token)) this.emit('abandoned', row.identity);
  }

  podDeparted(uid: string): void {
    this.#departed.set(uid, true);
    const gone = this.#rows.deleteWhere(`pod ${uid}`, (row) => row.podUid === uid);
    this.#byOwner.delete(uid);
    for (const identity of new Set(gone.map((row) => row.identity))) {
      if (!this.hasTokenOf(identity)) this.emit('abandoned', identity);
    }
  }

  hasTokenOf(identity: string): boolean {
    return this.#rows.values().some((row) => row.identity === identity);
  }

  /** Lets reviews that failed while the link was down be tried again at once. */
  reconnected(): void {
    this.#failed.clear();
  }

  /** Tokens that were first seen while the store was closed were used more recently than those on disk. */
  #resumeClock(onDisk: ReadonlySet<string>): void {
    for (const row of this.#rows.values()) this.#clock = Math.max(this.#clock, row.used);
    for (const [hash, row] of this.#rows.entries()) if (!onDisk.has(hash)) row.used = ++this.#clock;
  }

  async #review(token: BearerToken): Promise<boolean> {
    const verdict = await this.options.review(token.text);
    // The link may go between the renewal of a scraper's token and its first use.
    const hasStatus = (hash: string): boolean => this.#rows.get(hash)?.status !== undefined;
    const callsKubelet = [...(this.#byOwner.get(token.podUid) ?? [])].some(hasStatus);
    const accepted = this.#learn(token, verdict, callsKubelet && !hasStatus(token.hash));
    if (!accepted) this.#failed.set(token.hash, true);
    return accepted;
  }

  #learn(token: BearerToken, verdict: TokenVerdict, keepStatus: boolean): boolean {
    if (verdict.is === 'invalid') this.refused(token, verdict.date);
    const row = verdict.is === 'user' && this.#remember(token, userIdentity(verdict));
    if (!row) return false;
    this.#reviewedMs.set(row, performance.now());
    if (keepStatus && row.status?.base64 !== verdict.status.base64) {
      row.status = verdict.status;
      this.#rows.save(token.hash);
    }
    return true;
  }

  #remember(token: BearerToken, identity: string): Row | undefined {
    const { podUid, hash } = token;
    // The API server goes on accepting a deleted pod's token for some seconds.
    if (this.#departed.has(podUid) && !this.options.podIsHere(podUid)) return undefined;
    const held = this.#rows.get(hash);
    if (held?.identity === identity) return held;
    const row: Row = { identity, podUid, used: ++this.#clock };
    if (++this.#addedSinceTrim >= TRIM_EVERY_ROWS || this.#rows.size >= MAX_ROWS) this.#trimAll();
    if (!this.#rows.set(hash, row)) return undefined;
    this.#addToOwner(hash, row);
    this.#trimOwner(ownerOf(row));
    return row;
  }

  #addToOwner(hash: string, row: Row): void {
    this.#byOwner.set(ownerOf(row), (this.#byOwner.get(ownerOf(row)) ?? new Set()).add(hash));
  }

  #index(): void {
    this.#byOwner.clear();
    for (const [hash, row] of this.#rows.entries().sort(([, a], [, b]) => a.used - b.used)) this.#addToOwner(hash, row);
  }

  /** An owner's first token always stays, since many programs read theirs only at their start. */
  #trimOwner(owner: string, part = 1): void {
    const hashes = this.#byOwner.get(owner) ?? new Set();
    const rows = [...hashes].flatMap((hash) => {
      const row = this.#rows.get(hash);
      return row && ownerOf(row) === owner ? { hash, row } : [];
    });
    const latestFirst = rows.slice(1).sort((a, b) => b.row.used - a.row.used);
    const surplus = [
      ...latestFirst.filter(({ row }) => row.presented).slice(MAX_PER_OWNER.presented * part),
      ...latestFirst.filter(({ row }) => !row.presented).slice(MAX_PER_OWNER.issued * part),
    ];
    for (const { hash } of surplus) this.#rows.delete(hash);
    this.#byOwner.set(owner, new Set(rows.filter((one) => !surplus.includes(one)).map(({ hash }) => hash)));
  }

  /** Goes through every token, so it runs only now and then. On a node with very many pods, each keeps fewer. */
  #trimAll(): void {
    const strangers = this.#rows.entries().filter(([, row]) => !this.options.podIsHere(row.podUid));
    const kept = MAX_STRANGERS - TRIM_EVERY_ROWS;
    for (const [hash] of strangers.sort(([, a], [, b]) => b.used - a.used).slice(kept)) this.#rows.delete(hash);
    for (let part = 1 / 2; this.#rows.size > MAX_ROWS - TRIM_EVERY_ROWS && part >= 1 / 32; part /= 2) {
      for (const owner of this.#byOwner.keys()) this.#trimOwner(owner, part);
    }
    for (const [owner, hashes] of this.#byOwner) {
      if (![...hashes].some((hash) => this.#rows.has(hash))) this.#byOwner.delete(owner);
    }
    this.#addedSinceTrim = 0;
  }
}
