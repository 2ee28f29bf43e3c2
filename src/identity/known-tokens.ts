import { createHash } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { LRUCache } from 'lru-cache';
import type { TokenVerdict } from '../kube/reviews.js';
import type { Store, StoreClient } from '../storage/store.js';
import type { BearerToken } from './bearer-token.js';

const ROWS = 'token/';
// Past a limit the least recently used token goes, and is reviewed again when it next comes while online.
const MAX_TOKENS = 8192;
const MAX_PER_POD = 8;
const MAX_UNBOUND_PER_IDENTITY = 64;
const MAX_DEPARTED_PODS = 4096;
// Made-up tokens must not become a flood of reviews under the node's name.
const MAX_OPEN_REVIEWS = 16;
const MAX_FAILED_REVIEWS = 1024;
const RETRY_REVIEW_MS = 10_000;

interface Row {
  readonly identity: string;
  readonly podUid: string;
  /** Orders tokens by last use, with no clock. */
  used: number;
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

export function isAccountIdentity(identity: string, namespace: string, serviceAccount: string): boolean {
  return identity.startsWith(`user:system:serviceaccount:${namespace}:${serviceAccount}#`);
}

/** Which identity each token has, by its hash. `abandoned` names an identity whose last token has gone for good. */
export class KnownTokens extends EventEmitter<{ abandoned: [identity: string] }> implements StoreClient {
  readonly #rows = new Map<string, Row>();
  readonly #reviewedMs = new WeakMap<Row, number>();
  readonly #reviews = new Map<string, Promise<boolean>>();
  readonly #failed = new LRUCache<string, true>({ max: MAX_FAILED_REVIEWS, ttl: RETRY_REVIEW_MS });
  readonly #departed = new LRUCache<string, true>({ max: MAX_DEPARTED_PODS });
  #clock = 0;

  constructor(
    private readonly store: Store,
    private readonly options: KnownTokensOptions,
  ) {
    super();
    store.attach(this);
  }

  /** Undefined unless the API server has accepted the token at some time. */
  known(token: BearerToken): string | undefined {
    const row = this.#rows.get(token.hash);
    if (row) row.used = ++this.#clock;
    return row?.identity;
  }

  identityOf(token: BearerToken): string {
    return this.known(token) ?? ownIdentity(token);
  }

  hasUser(token: BearerToken): boolean {
    return this.identityOf(token) !== ownIdentity(token);
  }

  /** Whether a recent review vouches for the token. Makes one if need be. */
  async confirm(token: BearerToken): Promise<boolean> {
    const row = this.#rows.get(token.hash);
    const reviewedMs = (row && this.#reviewedMs.get(row)) ?? Number.NEGATIVE_INFINITY;
    if (performance.now() - reviewedMs < this.options.reviewIntervalMs) return true;
    const crowded = !row && this.#reviews.size >= MAX_OPEN_REVIEWS && !this.#reviews.has(token.hash);
    return !crowded && !this.#failed.has(token.hash) && this.review(token);
  }

  review(token: BearerToken): Promise<boolean> {
    const review = this.#reviews.get(token.hash) ?? this.#review(token).finally(() => this.#reviews.delete(token.hash));
    this.#reviews.set(token.hash, review);
    return review;
  }

  /** With the API server out of reach nothing can renew a token, so its pod's presence stands in for that. */
  honours(token: BearerToken): boolean {
    return this.options.podIsHere(token.podUid) || !(token.expiredAt(Date.now()) || this.#departed.has(token.podUid));
  }

  /** The API server has served a request with this token. */
  accepted(token: BearerToken): void {
    if (!this.#rows.has(token.hash)) this.#remember(token, ownIdentity(token));
  }

  /** After a 401. Expiry is judged by the server's `date`, since the node's clock may be wrong. */
  refused(token: BearerToken, date: string | undefined): void {
    const row = this.#rows.get(token.hash);
    if (!row) return;
    this.#reviewedMs.delete(row);
    const expired = token.expiredAt(Date.parse(date ?? '') || Date.now());
    if (!(expired && this.options.podIsHere(token.podUid))) this.#delete(token.hash);
    if (!this.#rows.has(token.hash) && row.identity === ownIdentity(token)) this.emit('abandoned', row.identity);
  }

  podDeparted(uid: string): void {
    this.#departed.set(uid, true);
    const gone = [...this.#rows].filter(([, row]) => row.podUid === uid);
    for (const [hash] of gone) this.#delete(hash);
    const remaining = new Set(Array.from(this.#rows.values(), (row) => row.identity));
    for (const [, { identity }] of gone) if (!remaining.has(identity)) this.emit('abandoned', identity);
  }

  hasTokenOf(identity: string): boolean {
    return [...this.#rows.values()].some((row) => row.identity === identity);
  }

  /** Reviews that failed for want of a link may be tried again at once. */
  reconnected(): void {
    this.#failed.clear();
  }

  load(): Promise<void> {
    return this.store.scanJson<Row>(ROWS, (hash, row) => {
      this.#rows.set(hash, row);
      this.#clock = Math.max(this.#clock, row.used);
    });
  }

  clear(): void {
    this.#rows.clear();
  }

  async #review(token: BearerToken): Promise<boolean> {
    const verdict = await this.options.review(token.text);
    if (verdict.is === 'invalid') this.refused(token, verdict.date);
    const row = verdict.is === 'user' ? this.#remember(token, userIdentity(verdict)) : undefined;
    if (row) this.#reviewedMs.set(row, performance.now());
    else this.#failed.set(token.hash, true);
    return row !== undefined;
  }

  #remember(token: BearerToken, identity: string): Row | undefined {
    const { podUid, hash } = token;
    // The API server goes on accepting a deleted pod's token for some seconds.
    if (this.#departed.has(podUid) && !this.options.podIsHere(podUid)) return undefined;
    const held = this.#rows.get(hash);
    if (held?.identity === identity) return held;
    const row: Row = { identity, podUid, used: ++this.#clock };
    this.#rows.set(hash, row);
    this.store.putJson(ROWS + hash, row);
    const kin = (other: Row): boolean => other.podUid === podUid && (podUid !== '' || other.identity === identity);
    this.#trim(podUid ? MAX_PER_POD : MAX_UNBOUND_PER_IDENTITY, kin);
    this.#trim(MAX_TOKENS, (other) => !this.options.podIsHere(other.podUid));
    return row;
  }

  #trim(limit: number, counts: (row: Row) => boolean): void {
    if (this.#rows.size <= limit) return;
    const latestFirst = [...this.#rows].filter(([, row]) => counts(row)).sort(([, a], [, b]) => b.used - a.used);
    for (const [hash] of latestFirst.slice(limit)) this.#delete(hash);
  }

  #delete(hash: string): void {
    this.#rows.delete(hash);
    this.store.delete(ROWS + hash);
  }
}
