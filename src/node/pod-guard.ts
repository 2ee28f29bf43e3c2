import type { Logger } from 'pino';
import { within } from '../base/timeout.js';
import type { Guard } from '../cache/lookup/view-lookups.js';
import type { NodeIdentity } from '../cache/owner.js';
import type { View, ViewEvent } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { newest } from '../kube/resource-version.js';
import type { Scope } from '../kube/scope.js';
import type { Store, StoreClient } from '../storage/store.js';
import { IntactMarker } from './intact-marker.js';
import { isPodView } from './pod-list.js';

const DISK_TIMEOUT_MS = 750;

interface Lag {
  /** What kubelet was sent. The empty string means that any list from now on will do. */
  resourceVersion: string;
  release(): void;
}

const isFull = (view: View): boolean => view.key.representation.form === 'full';

/**
 * The pod list on disk must never lack a pod that kubelet was sent, or an offline boot would kill that pod. So each
 * change reaches the disk before kubelet sees it. When that fails, the list is withheld until the disk has caught up.
 */
export class PodGuard implements StoreClient, Guard {
  // The pod views that are behind kubelet. There is at most one for each representation.
  readonly #behind = new Map<View, Lag>();
  readonly #saved = new WeakMap<View, Promise<boolean>>();
  readonly #marker: IntactMarker;
  #unrecordedAnswers = 0;
  // When the last of those ended, by `performance.now()`, until a list that is known to be later has been recorded.
  #unrecordedUntilMs: number | undefined;
  #droppedAtLoad = false;
  #reviewing = false;

  constructor(
    rootDir: string,
    private readonly store: Store,
    private readonly views: Views,
    private readonly node: NodeIdentity,
    private readonly log: Logger,
  ) {
    // While the store is closed nothing is known of its content, so the marker may be removed but not written.
    this.#marker = new IntactMarker(rootDir, () => (this.intact ? store.loaded || undefined : false));
    views.on('change', (view, event) => this.#viewChanged(view, event));
  }

  get intact(): boolean {
    return this.#behind.size === 0 && this.#unrecordedAnswers === 0;
  }

  withholds(identity: string, scope: Scope): boolean {
    return (!this.intact || this.#droppedAtLoad) && isPodView({ identity, scope }, this.node);
  }

  /** A wider list of pods may be behind kubelet with nobody noticing, so it never answers for kubelet's own. */
  trusts(view: View, identity: string, scope: Scope): boolean {
    if (isPodView(view.key, this.node)) return this.intact;
    return !isPodView({ identity, scope }, this.node);
  }

  /**
   * Call after recording, and before kubelet sees, what happened up to `resourceVersion`.
   * @param resourceVersion Undefined if kubelet is being answered from the view itself.
   */
  async beforeSending(view: View, resourceVersion?: string): Promise<void> {
    const recorded = !this.#behind.has(view) && (resourceVersion === undefined || view.reaches(resourceVersion));
    const saved = this.#saved.get(view);
    if (recorded && (!saved || (await within(DISK_TIMEOUT_MS, saved)) === true)) return;
    const first = !this.#behind.has(view);
    this.#warn('the disk has not taken a change');
    this.#fallBehind(view, resourceVersion ?? view.state?.resourceVersion ?? '');
    if (first) await within(DISK_TIMEOUT_MS, this.#marker.sync());
    void this.review();
  }

  /**
   * Call before kubelet sees any of an answer that the cache is not recording. Call the result when that answer is
   * over. What it held is not known, so the pod list is withheld until a later one has been recorded.
   */
  async beforeSendingUnrecorded(scope: Scope): Promise<() => void> {
    this.#warn('kubelet asked for its pods in a way that the hub cannot record');
    this.#unrecordedAnswers++;
    await within(DISK_TIMEOUT_MS, this.#marker.sync());
    return () => {
      const representation = { encoding: 'protobuf', form: 'full' } as const;
      for (const view of this.#podViews) view.drop();
      this.#fallBehind(this.views.open({ identity: this.node.identity ?? '', scope, representation }), '');
      this.#unrecordedUntilMs = performance.now();
      this.#unrecordedAnswers--;
    };
  }

  /** Call as soon as a consistent list has become a view's content. */
  consistentList(view: View, startedMs: number): void {
    if (!isPodView(view.key, this.node) || startedMs < (this.#unrecordedUntilMs ?? Number.POSITIVE_INFINITY)) return;
    this.#unrecordedUntilMs = undefined;
    void this.review();
  }

  /** Serves a withheld pod list again once the disk has every change that kubelet was sent. Retries the marker too. */
  async review(): Promise<void> {
    if (this.#reviewing) return this.#marker.sync();
    this.#reviewing = true;
    const mayCatchUp = !this.intact && this.store.loaded && this.#unrecordedUntilMs === undefined;
    const podViews = mayCatchUp ? this.#podViews : [];
    // Nothing refills the view behind a single list, so a newer view in another encoding may take its place.
    const caughtUp = Array.from(this.#behind, ([view, lag]) => ({ view, lag, at: lag.resourceVersion })).filter(
      ({ view, at }) => podViews.some((other) => (other === view || isFull(other)) && other.reaches(at)),
    );
    for (const { view, at } of caughtUp) if (!view.reaches(at)) view.drop();
    if (caughtUp.length > 0 && (await this.store.flushed())) {
      for (const { view, lag } of caughtUp.filter(({ view, lag }) => this.#behind.get(view) === lag)) {
        this.#behind.delete(view);
        lag.release();
      }
      if (this.intact) this.log.info('the cached pod list has caught up with kubelet');
    }
    this.#reviewing = false;
    await this.#marker.sync();
  }

  async load(): Promise<void> {
    if ((await this.#marker.read()) && this.intact) return;
    // By shape, not by identity, because the node's credential may not have been read yet.
    const pods = this.views.all.filter(
      ({ key }) => key.identity.startsWith('node:') && isPodView(key, { identity: key.identity, name: undefined }),
    );
    for (const view of pods) view.drop();
    this.#droppedAtLoad ||= pods.length > 0;
    if ((await this.store.flushed()) && this.intact) await this.#marker.write(true).catch(() => {});
  }

  /** After the store was emptied or etcd restored, resourceVersions may start lower. Any new list then catches up. */
  clear(): void {
    for (const lag of this.#behind.values()) lag.resourceVersion = '';
  }

  get #podViews(): View[] {
    const views = this.views.of(this.node.identity ?? '', { group: '', resource: 'pods' });
    return views.filter(({ key }) => isPodView(key, this.node));
  }

  #warn(cause: string): void {
    if (!this.intact) return;
    this.log.warn({ cause }, 'the cached pod list is behind kubelet, and is withheld until it has caught up');
  }

  /** Always makes a new record, which tells a review that is under way that it has been overtaken. */
  #fallBehind(view: View, resourceVersion: string): void {
    const earlier = this.#behind.get(view);
    const release = earlier?.release ?? view.retain();
    this.#behind.set(view, { resourceVersion: newest(resourceVersion, earlier?.resourceVersion ?? ''), release });
  }

  #viewChanged(view: View, event: ViewEvent): void {
    if (!isPodView(view.key, this.node)) return;
    if (event.type === 'replaced' && this.#unrecordedUntilMs !== undefined) {
      // A slow list, or one from a lagging server, may be older than the unrecorded answer. Dropping it causes a refill.
      queueMicrotask(() => this.#unrecordedUntilMs === undefined || view.drop());
    }
    if (view.state && (event.type === 'replaced' || (event.type === 'advanced' && event.changes.length > 0))) {
      this.#droppedAtLoad = false;
      // A list in another encoding that nobody keeps up to date must not stand in for this one if this one is lost.
      for (const other of isFull(view) ? this.#podViews : []) {
        if (!other.followed && !other.reaches(view.state.changedAt)) other.drop();
      }
      this.#saved.set(view, this.store.flushed());
    }
    if (this.#behind.size > 0) void this.review();
  }
}
