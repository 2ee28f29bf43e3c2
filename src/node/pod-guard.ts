import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { TIMED_OUT, within } from '../base/timeout.js';
import type { Guard } from '../cache/lookup/view-lookups.js';
import type { NodeIdentity } from '../cache/owner.js';
import type { View, ViewEvent } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { newest } from '../kube/resource-version.js';
import type { Scope } from '../kube/scope.js';
import type { Store, StoreClient } from '../storage/store.js';
import { IntactMarker, type MarkerPlaces } from './intact-marker.js';
import { isPodView } from './pod-list.js';
import { type PodOrders, StoredPods } from './stored-pods.js';

// How long kubelet waits for a disk that is slow. A pod starts that much later, where it would otherwise leave the node
// with no pod at all after a power cut. kubelet waits only once, and not for a disk that has refused a write.
const WAIT_MS = { 'new pod': 10_000, change: 750 };
const MARKER_TIMEOUT_MS = 1500;
const POLL_MS = 50;

interface Lag {
  /** What kubelet was sent. The empty string means that any list from now on will do. */
  resourceVersion: string;
  release(): void;
}

const isFull = (view: View): boolean => view.key.representation.form === 'full';

/**
 * The pod list on disk must never lack a pod that kubelet was sent, or an offline boot would kill that pod. So a new
 * pod reaches the disk before kubelet sees it. When that fails, the list is withheld until the disk has caught up. So it
 * is when a failing disk has missed a change that kubelet acts on, such as a deletion.
 */
export class PodGuard implements StoreClient, Guard {
  // The pod views that are behind kubelet. There is at most one for each representation.
  readonly #behind = new Map<View, Lag>();
  // The views that lack no pod, but some change up to this resourceVersion. They are served unless the disk fails.
  readonly #late = new Map<View, { readonly resourceVersion: string }>();
  readonly #stored: StoredPods;
  readonly #marker: IntactMarker;
  #unrecordedAnswers = 0;
  // When the last of those ended, by `performance.now()`, until a list that is known to be later has been recorded.
  #unrecordedUntilMs: number | undefined;
  #droppedAtLoad = false;
  #dropIsDurable = true;
  #reviewing = false;

  constructor(
    places: MarkerPlaces,
    private readonly store: Store,
    private readonly views: Views,
    private readonly node: NodeIdentity,
    private readonly log: Logger,
  ) {
    // While the store is closed nothing is known of its content, so the marker may be removed but not written.
    const wanted = (): boolean | undefined =>
      this.intact ? (store.loaded && this.#dropIsDurable) || undefined : false;
    this.#marker = new IntactMarker(places, wanted);
    this.#stored = new StoredPods(store);
    views.on('change', (view, event) => this.#viewChanged(view, event));
  }

  get intact(): boolean {
    return this.#behind.size === 0 && this.#unrecordedAnswers === 0;
  }

  /** False if the pod list is whole, but the next start would not know that. */
  async isMarked(): Promise<boolean> {
    await this.#marker.sync();
    return !this.intact || this.#marker.present;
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
   * @param sent The pods in question, if they are known.
   */
  async beforeSending(view: View, resourceVersion?: string, sent?: PodOrders): Promise<void> {
    const news = this.#stored.newsIn(view, sent);
    if (news === 'nothing') return;
    const waits = !this.#behind.has(view) && (news === 'new pod' || !this.#late.has(view));
    if (waits && (await this.#isSavedWithin(WAIT_MS[news], view, resourceVersion))) {
      // At a first start, and after a loss, the marker is only now being written.
      return void (await within(MARKER_TIMEOUT_MS, this.#marker.sync()));
    }
    const at = resourceVersion ?? view.state?.resourceVersion ?? '';
    const first = !this.#behind.has(view);
    if (first && news === 'change' && !this.store.failing) return void this.#late.set(view, { resourceVersion: at });
    this.#warn(`the disk has not taken a ${news}`);
    this.#fallBehind(view, at);
    if (first) await within(MARKER_TIMEOUT_MS, this.#marker.sync());
    void this.review();
  }

  /**
   * Call before kubelet sees any of an answer that the cache is not recording. Call the result when that answer is
   * over. What it held is not known, so the pod list is withheld until a later one has been recorded.
   */
  async beforeSendingUnrecorded(scope: Scope): Promise<() => void> {
    this.#warn('kubelet asked for its pods in a way that the hub cannot record');
    this.#unrecordedAnswers++;
    await within(MARKER_TIMEOUT_MS, this.#marker.sync());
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
    this.#reviewLate();
    if (this.#reviewing) return this.#marker.sync();
    this.#reviewing = true;
    const mayCatchUp = !this.intact && this.store.loaded && this.#unrecordedUntilMs === undefined;
    const podViews = mayCatchUp ? this.#podViews : [];
    // Nothing refills the view behind a single list, so a newer view in another encoding may take its place.
    const caughtUp = Array.from(this.#behind, ([view, lag]) => ({ view, lag, at: lag.resourceVersion })).filter(
      ({ view, at }) => podViews.some((other) => (other === view || isFull(other)) && other.reaches(at)),
    );
    for (const { view, at } of caughtUp) if (!view.reaches(at)) view.drop();
    if (caughtUp.length > 0 && (await this.store.nodeFlushed())) {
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
    this.#dropIsDurable = true;
    if ((await this.#marker.read()) && this.intact) return;
    // By shape, not by identity, because the node's credential may not have been read yet.
    const pods = this.views.all.filter(
      ({ key }) => key.identity.startsWith('node:') && isPodView(key, { identity: key.identity, name: undefined }),
    );
    if (pods.length === 0) return;
    for (const view of pods) view.drop();
    this.log.error(
      'the stored pod list was behind kubelet, so no pod list is served until the API server has sent one',
    );
    this.#droppedAtLoad = true;
    this.#dropIsDurable = false;
    // Not awaited, because the rest of the store is served from a disk that takes no writes.
    void this.store.nodeFlushed().then((durable) => {
      this.#dropIsDurable ||= durable;
    });
  }

  /** After the store was emptied or etcd restored, resourceVersions may start lower. Any new list then catches up. */
  clear(): void {
    for (const view of this.#late.keys()) this.#fallBehind(view, '');
    this.#late.clear();
    for (const lag of this.#behind.values()) lag.resourceVersion = '';
  }

  get #podViews(): View[] {
    const views = this.views.of(this.node.identity ?? '', { group: '', resource: 'pods' });
    return views.filter(({ key }) => isPodView(key, this.node));
  }

  /** It counts polls and not the clock, so that a busy processor is not taken for a slow disk. */
  async #isSavedWithin(ms: number, view: View, resourceVersion: string | undefined): Promise<boolean> {
    for (let polls = ms / POLL_MS; polls > 0; polls--) {
      if (resourceVersion === undefined || view.reaches(resourceVersion)) {
        const saved = await within(POLL_MS, this.#stored.saved(view));
        if (saved !== TIMED_OUT) return saved;
      } else if (view.state && view.followed) {
        // There is a gap behind the watch, and a list of the hub's own is about to fill it.
        await sleep(POLL_MS);
      } else return false;
      if (this.store.failing) return false;
    }
    return false;
  }

  #reviewLate(): void {
    for (const [view, late] of this.#late) {
      if (this.store.failing) {
        this.#warn('the disk has not taken a change');
        this.#fallBehind(view, late.resourceVersion);
        this.#late.delete(view);
      } else if (!view.state || view.reaches(late.resourceVersion)) {
        void this.#stored
          .saved(view)
          .then((saved) => saved && this.#late.get(view) === late && this.#late.delete(view));
      }
    }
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
    }
    this.#stored.viewChanged(view, event);
    if (this.#behind.size > 0) void this.review();
  }
}
