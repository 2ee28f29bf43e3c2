import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { Backoff } from '../base/backoff.js';
import type { Availability } from '../cache/availability.js';
import { isExplicitVersion, isNewer, newest } from '../kube/resource-version.js';
import { parseServerVersion, type ServerVersion } from '../kube/server-version.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';
import { AS_NODE, type Upstream } from '../upstream/upstream.js';

const FACTS = 'facts';
// Every node may list the `kubernetes` Service. Its uid identifies the cluster, and a consistent list of it states
// etcd's present resourceVersion.
const KUBERNETES_SERVICE = '/api/v1/namespaces/default/services?fieldSelector=metadata.name%3Dkubernetes';
// Other groups may be served from another etcd, whose versions are not comparable.
const COMPARABLE_GROUPS = ['', 'discovery.k8s.io'];
const MIN_GAP_MS = 2000;
const LONGEST_GAP_MS = 5 * 60_000;
// Clients that were between two watches when the rollback was found come back within this time.
const STRAGGLERS_MS = 10 * 60_000;

export interface ClusterFacts {
  readonly caKeyIds: readonly string[];
  readonly uid?: string | undefined;
  readonly gitVersion?: string | undefined;
  readonly clusterIps?: readonly string[] | undefined;
}

interface ServiceList {
  metadata?: { resourceVersion?: string };
  items?: { metadata?: { uid?: string }; spec?: { clusterIP?: string; clusterIPs?: string[] } }[];
}

export interface ClusterCheckOptions {
  readonly upstream: Upstream;
  readonly store: Store;
  readonly availability: Availability;
  readonly log: Logger;
  caKeyIds(): readonly string[];
  /** The resourceVersions of what the cache holds of these API groups. */
  heldVersions(groups: readonly string[]): string[];
}

/**
 * Checks that the API server is still the one that the store came from, and has not gone back in time.
 * - `restored`: etcd was restored from a backup.
 * - `clusterChanged`: this is another cluster, and the store is about to be emptied.
 * - `historyLost`: follows either of those. No watch can resume from an earlier resourceVersion.
 * - `facts`: something about the cluster was learnt.
 */
export class ClusterCheck extends EventEmitter<{ restored: []; historyLost: []; clusterChanged: []; facts: [] }> {
  readonly #table: Table<ClusterFacts>;
  readonly #backoff = new Backoff(MIN_GAP_MS, LONGEST_GAP_MS);
  #checking: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #resourceVersion = '';
  #historyLostMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly options: ClusterCheckOptions) {
    super();
    const { store, upstream } = options;
    // The row on disk describes the cluster that the store came from, so it outranks what was learnt without it.
    const row = { prefix: 'cluster/', maxRows: 1, whenFull: 'refuse', outlivesStore: true, diskWins: true } as const;
    this.#table = new Table(store, { ...row, afterLoad: (found) => this.#loaded(found.has(FACTS)) });
    upstream.on('reconnect', () => {
      // A check that is under way may have been answered by another server, or be about to fail.
      if (this.#checking) this.scheduleCheck();
      else void this.check();
    });
  }

  get facts(): ClusterFacts | undefined {
    return this.#table.get(FACTS);
  }

  get serverVersion(): ServerVersion | undefined {
    return parseServerVersion(this.facts?.gitVersion ?? '');
  }

  /** Resolves when no check is under way. */
  async settled(): Promise<void> {
    await this.#checking;
  }

  /** Never rejects. */
  check(): Promise<void> {
    this.#checking ??= this.#check()
      .catch((error: Error) => {
        this.options.log.debug({ cause: error.message }, 'could not check the cluster');
        if (this.options.upstream.online) this.scheduleCheck(this.#backoff.nextMs());
      })
      .finally(() => {
        this.#checking = undefined;
      });
    return this.#checking;
  }

  /** Asks for a check soon. Clients can cause this, so the rate is limited. */
  scheduleCheck(afterMs = MIN_GAP_MS): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      void this.settled().then(() => this.check());
    }, afterMs).unref();
  }

  /** A CA with no key in common may be another cluster's, so the store is withheld until the server has said. */
  credentialChanged(): void {
    const { store, availability } = this.options;
    const caKeyIds = this.options.caKeyIds();
    if (!store.loaded || !this.facts) return;
    availability.withheld = !this.#sharesCa(this.facts);
    if (!availability.withheld) this.#learn({ ...this.facts, caKeyIds });
    void this.settled().then(() => this.check());
  }

  /** Whether a watch from this version would wait in silence for a history that has been lost. */
  async isLost(group: string, version: string): Promise<boolean> {
    if (performance.now() - this.#historyLostMs > STRAGGLERS_MS || !COMPARABLE_GROUPS.includes(group)) return false;
    if (!isNewer(version, this.#resourceVersion)) return false;
    await this.settled();
    await this.check();
    return this.options.upstream.online && isNewer(version, this.#resourceVersion);
  }

  #loaded(wasOnDisk: boolean): void {
    const { availability, upstream, log, caKeyIds } = this.options;
    availability.withheld = wasOnDisk && this.facts !== undefined && !this.#sharesCa(this.facts);
    if (availability.withheld)
      log.warn('the cluster CA has changed; the cache is withheld until the API server answers');
    else this.#learn({ ...this.facts, caKeyIds: caKeyIds() });
    this.emit('facts');
    if (upstream.confirmed) this.scheduleCheck();
  }

  #sharesCa(facts: ClusterFacts): boolean {
    return this.options.caKeyIds().some((keyId) => facts.caKeyIds.includes(keyId));
  }

  async #check(): Promise<void> {
    const { store, availability, upstream } = this.options;
    // This is read before the server is asked, because what arrives meanwhile may rightly be newer than its answer.
    const held = this.options
      .heldVersions(COMPARABLE_GROUPS)
      .filter(isExplicitVersion)
      .reduce(newest, this.#resourceVersion);
    const caKeyIds = this.options.caKeyIds();
    const [services, version] = await Promise.all([
      upstream.call<ServiceList>(AS_NODE, KUBERNETES_SERVICE),
      upstream.call<{ gitVersion?: string }>(AS_NODE, '/version'),
    ]);
    // A credential that may not read that Service leaves the CA as the only evidence.
    if (!services.body && services.status !== 403) throw new Error(`the API server answered ${services.status}`);
    if (!isDeepStrictEqual(caKeyIds, this.options.caKeyIds())) throw new Error('the CA changed meanwhile');
    const [service] = services.body?.items ?? [];
    const uid = service?.metadata?.uid;
    const now = services.body?.metadata?.resourceVersion ?? '';
    if (isExplicitVersion(now)) this.#resourceVersion = now;

    if (uid && this.facts?.uid ? uid !== this.facts.uid : availability.withheld) {
      this.options.log.warn('the API server belongs to another cluster; the cache starts again empty');
      availability.withheld = true;
      this.#table.delete(FACTS);
      this.emit('clusterChanged');
      await store.reset();
      this.#loseHistory();
    } else if (isExplicitVersion(now) && isNewer(held, now)) {
      this.options.log.warn({ held, now }, 'the API server has gone back in time; every view is listed again');
      this.emit('restored');
      this.#loseHistory();
    }
    availability.withheld = false;
    const { clusterIP, clusterIPs = clusterIP ? [clusterIP] : this.facts?.clusterIps } = service?.spec ?? {};
    const gitVersion = version.body?.gitVersion ?? this.facts?.gitVersion;
    this.#learn({ caKeyIds, uid: uid ?? this.facts?.uid, gitVersion, clusterIps: clusterIPs });
    if (!services.body) throw new Error('this node may not list Services');
    // A server that has just started refuses it until its roles are loaded.
    if (!version.body) throw new Error(`the API server answered ${version.status} for its version`);
    this.#backoff.reset();
  }

  #loseHistory(): void {
    this.#historyLostMs = performance.now();
    this.emit('historyLost');
  }

  #learn(facts: ClusterFacts): void {
    if (JSON.stringify(facts) === JSON.stringify(this.facts)) return;
    this.#table.set(FACTS, facts);
    this.emit('facts');
  }
}
