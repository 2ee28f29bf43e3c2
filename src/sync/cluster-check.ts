import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { Backoff } from '../base/backoff.js';
import { isExplicitVersion, isNewer, newest } from '../kube/resource-version.js';
import { AS_NODE } from '../upstream/upstream.js';
import type { Sources } from './own-list.js';

const ROW = 'cluster/';
// Every node may list it. It is as old as the cluster, and a consistent list of it states etcd's present version.
const ANCHOR = '/api/v1/namespaces/default/services?fieldSelector=metadata.name%3Dkubernetes';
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

interface Anchor {
  metadata?: { resourceVersion?: string };
  items?: { metadata?: { uid?: string }; spec?: { clusterIP?: string; clusterIPs?: string[] } }[];
}

/**
 * Checks that the API server is still the one that the store came from, and has not gone back in time. `broken`
 * means that no version from before can be resumed from, `moved` that this is another cluster, and `facts` that
 * something about the cluster was learnt.
 */
export class ClusterCheck extends EventEmitter<{ historyLost: []; clusterChanged: []; facts: [] }> {
  facts: ClusterFacts | undefined;
  readonly #backoff = new Backoff(MIN_GAP_MS, LONGEST_GAP_MS);
  #checking: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #version = '';
  #brokenMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly sources: Sources,
    private readonly caKeyIds: () => readonly string[],
    private readonly log: Logger,
  ) {
    super();
    const { cache, upstream } = sources;
    cache.store.attach({ load: () => this.#load(), clear: () => {} });
    cache.on('olderList', () => this.scheduleCheck());
    upstream.on('reconnect', () => {
      // One that is under way may have been answered by another server, or be about to fail.
      if (this.#checking) this.scheduleCheck();
      else void this.check();
    });
  }

  /** Resolves when no check is under way. */
  async settled(): Promise<void> {
    await this.#checking;
  }

  /** Never rejects. */
  check(): Promise<void> {
    this.#checking ??= this.#check()
      .catch((error: Error) => {
        this.log.debug({ cause: error.message }, 'could not check the cluster');
        if (this.sources.upstream.online) this.scheduleCheck(this.#backoff.nextMs());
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
    const { cache } = this.sources;
    const caKeyIds = this.caKeyIds();
    if (!cache.store.loaded || !this.facts) return;
    cache.withheld = !this.#sharesCa(this.facts);
    if (!cache.withheld) this.#learn({ ...this.facts, caKeyIds });
    void this.settled().then(() => this.check());
  }

  /** Whether a watch from this version would wait in silence for a history that has been lost. */
  async isLost(group: string, version: string): Promise<boolean> {
    if (performance.now() - this.#brokenMs > STRAGGLERS_MS || !COMPARABLE_GROUPS.includes(group)) return false;
    if (!isNewer(version, this.#version)) return false;
    await this.settled();
    await this.check();
    return this.sources.upstream.online && isNewer(version, this.#version);
  }

  async #load(): Promise<void> {
    const { cache } = this.sources;
    let stored: ClusterFacts | undefined;
    await cache.store.scanJson<ClusterFacts>(ROW, (_, facts) => {
      stored = facts;
    });
    const known = this.facts;
    this.facts = stored;
    cache.withheld = stored !== undefined && !this.#sharesCa(stored);
    if (cache.withheld) this.log.warn('the cluster CA has changed; the cache is withheld until the API server answers');
    else this.#learn({ ...(stored ?? known), caKeyIds: this.caKeyIds() });
    this.emit('facts');
    if (this.sources.upstream.confirmed) this.scheduleCheck();
  }

  #sharesCa(facts: ClusterFacts): boolean {
    return this.caKeyIds().some((keyId) => facts.caKeyIds.includes(keyId));
  }

  async #check(): Promise<void> {
    const { cache, upstream } = this.sources;
    // Before asking: what arrives meanwhile may rightly be newer than the answer.
    const held = this.#newestHeld();
    const caKeyIds = this.caKeyIds();
    const [anchor, version] = await Promise.all([
      upstream.call<Anchor>(AS_NODE, ANCHOR),
      upstream.call<{ gitVersion?: string }>(AS_NODE, '/version'),
    ]);
    // A credential that may not read the anchor leaves the CA as the only evidence.
    if (!anchor.body && anchor.status !== 403) throw new Error(`the API server answered ${anchor.status}`);
    if (!isDeepStrictEqual(caKeyIds, this.caKeyIds())) throw new Error('the CA changed meanwhile');
    const [service] = anchor.body?.items ?? [];
    const uid = service?.metadata?.uid;
    const now = anchor.body?.metadata?.resourceVersion ?? '';
    if (isExplicitVersion(now)) this.#version = now;

    if (uid && this.facts?.uid ? uid !== this.facts.uid : cache.withheld) {
      this.log.warn('the API server belongs to another cluster; the cache starts again empty');
      cache.withheld = true;
      this.facts = undefined;
      this.emit('clusterChanged');
      await cache.store.reset();
      this.#break();
    } else if (isExplicitVersion(now) && isNewer(held, now)) {
      this.log.warn({ held, now }, 'the API server has gone back in time; every view is listed again');
      cache.supersede();
      this.#break();
    }
    cache.withheld = false;
    const { clusterIP, clusterIPs = clusterIP ? [clusterIP] : this.facts?.clusterIps } = service?.spec ?? {};
    const gitVersion = version.body?.gitVersion ?? this.facts?.gitVersion;
    this.#learn({ caKeyIds, uid: uid ?? this.facts?.uid, gitVersion, clusterIps: clusterIPs });
    if (!anchor.body) throw new Error('this node may not list Services');
    // A server that has just started refuses it until its roles are loaded.
    if (!version.body) throw new Error(`the API server answered ${version.status} for its version`);
    this.#backoff.reset();
  }

  #newestHeld(): string {
    const { views, entries } = this.sources.cache;
    const ofViews = views.all
      .filter(({ key, state }) => COMPARABLE_GROUPS.includes(key.scope.group) && !state?.superseded)
      .map(({ state }) => state?.resourceVersion ?? '');
    const ofEntries = entries.all.filter(({ group }) => COMPARABLE_GROUPS.includes(group)).map((one) => one.version);
    return [...ofViews, ...ofEntries].filter(isExplicitVersion).reduce(newest, this.#version);
  }

  #break(): void {
    this.#brokenMs = performance.now();
    this.emit('historyLost');
  }

  #learn(facts: ClusterFacts): void {
    if (JSON.stringify(facts) === JSON.stringify(this.facts)) return;
    this.facts = facts;
    this.sources.cache.store.putJson(`${ROW}facts`, facts);
    this.emit('facts');
  }
}
