import { accountOf, type Pod } from '../../kube/pod.js';
import { parseRequest } from '../../kube/request.js';
import type { SelfReview } from '../../kube/reviews.js';
import { objectKey, splitKey } from '../../kube/scope.js';
import type { TokenRequest } from '../../kube/token-request.js';
import type { NodePods } from '../../node/node-pods.js';
import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import type { Reason } from '../reasons.js';
import { purposeOf } from './purpose.js';

// Past one of these, a request is not kept, and its caller gets one row that says so.
const MAX_REQUESTS = 4096;
// A CNI plugin reads and patches each of a node's pods, of which there are usually at most 110.
const MAX_PER_CALLER = 512;
const MAX_REQUEST_CHARACTERS = 2048;
const MAX_ROWS = 2 * MAX_REQUESTS;

/** A pod, or for a token that is bound to none, a service account. */
export interface Asker {
  readonly podUid: string;
  /** NAMESPACE/NAME. */
  readonly account: string;
  /** Whose part of the cache its last token read. */
  readonly identity: string;
}

/** As much of a request as is needed to make it again. */
export interface Asked {
  readonly method: string;
  readonly url: string;
  readonly accept?: string | undefined;
  readonly token?: TokenRequest | undefined;
  readonly review?: SelfReview | undefined;
  /** A hash of whom its caller impersonated. */
  readonly target?: string | undefined;
  /** Why it would be declined, where that was in a part of it that is not kept. */
  readonly declined?: Reason | undefined;
  /** The object that it creates, if its caller is content to hear that this exists. */
  readonly ensures?: string | undefined;
  /** Whether the outbox takes every body that this write has come with. */
  readonly bodyTaken?: boolean | undefined;
  /** A verdict has found its answer in the cache, so the pod has not been shown to do without it. */
  readonly wasCached?: boolean;
  /** NAMESPACE/NAME of the pod that it reads or writes. */
  readonly aboutPod?: string | undefined;
}

/** Stands for a caller's requests that did not fit, or for those that it made before the record began. */
export type Gap = 'overflow' | 'earlier';

export interface Row extends Asker {
  readonly asked: Asked | Gap;
  /** The row goes when the last of these pods has. Empty until the node's pods are known. */
  readonly keptFor: readonly string[];
}

export const askerKey = ({ podUid, account }: Asker): string => podUid || account;

/**
 * The distinct requests that pods have made. It is on disk, and outlives a purge, because a pod makes its start-up
 * requests only once and would make them again after a reboot.
 */
export class RequestRecord {
  /** Goes up with each change of the rows or the pods. */
  revision = 0;
  /** There was no room even to note whose request did not fit. */
  overflowed = false;
  readonly #rows: Table<Row>;
  /** Some row is kept for no pod yet. */
  #unplaced = false;
  #sweepIsDue = false;

  constructor(
    private readonly store: Store,
    private readonly pods: NodePods,
  ) {
    this.#rows = new Table(store, { prefix: 'asked/', maxRows: MAX_ROWS, whenFull: 'refuse', outlivesStore: true });
    pods.on('listed', () => this.#sweep());
    pods.on('change', (before, after) => {
      this.revision++;
      const ended = before && !before.finished && (after?.uid !== before.uid || after.finished);
      if (ended || (this.#unplaced && after)) this.#sweepSoon();
    });
  }

  /** The rows that matter to these pods. */
  rowsFor(pods: readonly Pod[]): Row[] {
    const [uids, keys] = [new Set(pods.map(({ uid }) => uid)), new Set(pods.map(objectKey))];
    return this.#rows.values().filter(
      mattersIf(
        (uid) => uids.has(uid),
        (key) => keys.has(key),
      ),
    );
  }

  find(asker: Asker, id: string): Asked | undefined {
    const asked = this.#rows.get(`${askerKey(asker)} ${id}`)?.asked;
    return typeof asked === 'object' ? asked : undefined;
  }

  /** The caller goes on from a resourceVersion. If this is its first request, it started before the record began. */
  resumed(asker: Asker): void {
    if (this.store.loaded && this.#countOf(asker) === 0) this.#set(`${askerKey(asker)} earlier`, asker, 'earlier');
  }

  /** Writes only what is new. Requests with the same `id` count as one. */
  add(asker: Asker, id: string, given: Asked): void {
    const key = `${askerKey(asker)} ${id}`;
    const held = this.find(asker, id);
    if (!held && !this.#fits(asker, given)) {
      this.#set(`${askerKey(asker)} overflow`, asker, 'overflow');
      return;
    }
    const first = held ?? { ...given, aboutPod: this.#followsPod(asker, given) ? given.aboutPod : undefined };
    const bodyTaken = first.bodyTaken === false ? false : (given.bodyTaken ?? first.bodyTaken);
    this.#set(key, asker, bodyTaken === first.bodyTaken ? first : { ...first, bodyTaken });
  }

  noteCached(cached: ReadonlySet<Row>): void {
    for (const [key, row] of this.#rows.entries()) {
      const { asked } = row;
      if (typeof asked !== 'object' || asked.wasCached || !cached.has(row)) continue;
      this.#rows.set(key, { ...row, asked: { ...asked, wasCached: true } });
    }
  }

  #set(key: string, asker: Asker, asked: Asked | Gap): void {
    const held = this.#rows.get(key);
    const same = held && held.asked === asked && held.identity === asker.identity;
    if (same && held.keptFor.length === 1 && held.keptFor[0] === asker.podUid) return;
    const keptFor = this.#keptFor(asker, asked);
    this.#unplaced ||= keptFor.length === 0;
    if (same && keptFor.every((uid) => held.keptFor.includes(uid))) return;
    const { podUid, account, identity } = asker;
    if (!this.#rows.set(key, { podUid, account, identity, asked, keptFor })) this.overflowed = true;
    this.revision++;
  }

  #fits(asker: Asker, asked: Asked): boolean {
    if (this.#rows.size >= MAX_REQUESTS || JSON.stringify(asked).length > MAX_REQUEST_CHARACTERS) return false;
    return this.#countOf(asker) < MAX_PER_CALLER;
  }

  #countOf(asker: Asker): number {
    return this.#rows.values().filter((row) => askerKey(row) === askerKey(asker)).length;
  }

  /** A CNI plugin asks about each pod that comes and goes, and still does just after it has gone. */
  #followsPod({ podUid, account }: Asker, { aboutPod }: Asked): boolean {
    if (!aboutPod) return false;
    const { namespace, name } = splitKey(aboutPod);
    const hasPod = podUid !== '' || this.pods.useAccount(account);
    return !hasPod || this.pods.named(namespace, name) !== undefined;
  }

  /**
   * A CNI plugin acts for the pods on the pod network, and would do so again at a boot. So what it has asked must
   * outlast the pod whose token it borrows, which an upgrade replaces.
   */
  #keptFor({ podUid, account }: Asker, asked: Asked | Gap): string[] {
    const allocates =
      typeof asked === 'object' &&
      asked.method !== 'GET' &&
      purposeOf(parseRequest(asked.method, asked.url, {})) === 'ipam';
    if (podUid && !allocates) return [podUid];
    const running = this.pods.all.filter((pod) => !pod.finished);
    const own = allocates ? [] : running.filter((pod) => accountOf(pod) === account);
    const networked = running.filter((pod) => !pod.hostNetwork);
    return ([own, networked].find((pods) => pods.length > 0) ?? running).map(({ uid }) => uid);
  }

  /** Once for all the pods that end together. */
  #sweepSoon(): void {
    if (!this.#sweepIsDue) queueMicrotask(() => this.#sweep());
    this.#sweepIsDue = true;
  }

  #sweep(): void {
    this.revision++;
    this.#sweepIsDue = this.#unplaced = false;
    const runs = (pod: Pod | undefined): boolean => pod !== undefined && !pod.finished;
    const matters = mattersIf(
      (uid) => runs(this.pods.withUid(uid)),
      (key) => runs(this.pods.named(splitKey(key).namespace, splitKey(key).name)),
    );
    for (const [key, row] of this.#rows.entries()) {
      if (!matters(row)) this.#rows.delete(key);
      else if (row.keptFor.length === 0) this.#set(key, row, row.asked);
    }
  }
}

function mattersIf(hasUid: (uid: string) => boolean, hasKey: (key: string) => boolean): (row: Row) => boolean {
  return ({ keptFor, asked }) =>
    (keptFor.length === 0 || keptFor.some(hasUid)) &&
    (typeof asked !== 'object' || !asked.aboutPod || hasKey(asked.aboutPod));
}
