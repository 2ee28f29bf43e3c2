import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { readIfPresent, syncDirectory } from '../base/files.js';
import { within } from '../base/timeout.js';
import type { View } from '../cache/store/view.js';
import type { Views } from '../cache/store/views.js';
import { newest } from '../kube/resource-version.js';
import type { Store, StoreClient } from '../storage/store.js';
import { isPodView, type NodeIdentity } from './pod-list.js';

const DISK_TIMEOUT_MS = 750;

/**
 * The node's pod view must never lack a pod that kubelet was sent, or a restart offline kills that pod. A marker
 * file vouches for the view on disk. It is unlinked, which works on a full disk, before kubelet gets ahead.
 */
export class PodGuard implements StoreClient {
  // The version that each view must durably reach before it is served again. There is one for each encoding.
  readonly #owed = new Map<View, string>();
  readonly #marker: string;
  #marked: boolean | undefined;
  #marking: Promise<void> | undefined;
  #reviewing = false;

  constructor(
    rootDir: string,
    private readonly store: Store,
    private readonly views: Views,
    private readonly node: NodeIdentity,
    private readonly log: Logger,
  ) {
    this.#marker = join(rootDir, 'pods-intact');
    views.on('change', (view) => this.#owed.has(view) && void this.review());
  }

  trusts(view: View): boolean {
    return !this.#owed.has(view);
  }

  get intact(): boolean {
    return this.#owed.size === 0;
  }

  /** Call after recording, and before the client sees, whatever happened up to `version`. */
  async beforeSending(view: View, version: string): Promise<void> {
    if (!isPodView(view.key, this.node)) return;
    const owed = this.#owed.get(view);
    const writable = owed === undefined && view.reaches(version) && this.store.accepting;
    if (writable && (await within(DISK_TIMEOUT_MS, this.store.flushed())) === true) return;
    if (this.intact) this.log.warn('the cached pod list is behind kubelet, and is withheld until it has caught up');
    this.#owed.set(view, newest(version, this.#owed.get(view) ?? ''));
    // Listening keeps an empty view from being forgotten, and so the debt from being lost.
    view.listeners.add(keepAlive);
    if (owed === undefined) await within(DISK_TIMEOUT_MS, this.#syncMarker());
    void this.review();
  }

  /** Forgives the debts that the disk has since paid, and retries the marker. */
  async review(): Promise<void> {
    if (this.#reviewing) return this.#syncMarker();
    this.#reviewing = true;
    const podViews = this.intact || !this.store.loaded ? [] : this.#podViews;
    // Nothing refills the view behind a single list, so a view in another encoding may pay, and take its place.
    const paid = [...this.#owed].filter(([owing, version]) =>
      podViews.some((view) => (view === owing || isFull(view)) && view.reaches(version)),
    );
    for (const [view, version] of paid) if (!view.reaches(version)) view.drop();
    if (paid.length > 0 && (await this.store.flushed())) {
      for (const [view, version] of paid) {
        if (this.#owed.get(view) !== version) continue;
        this.#owed.delete(view);
        view.listeners.delete(keepAlive);
      }
      if (this.intact) this.log.info('the cached pod list has caught up with kubelet');
    }
    this.#reviewing = false;
    await this.#syncMarker();
  }

  /** A list in another encoding that nobody keeps up must not stand in for this one, should this one be lost. */
  dropOutdatedBy(view: View): void {
    if (!view.state || !isFull(view) || !isPodView(view.key, this.node)) return;
    for (const other of this.#podViews) {
      if (other.listeners.size === 0 && !other.reaches(view.state.changedAt)) other.drop();
    }
  }

  async load(): Promise<void> {
    this.#marked = (await readIfPresent(this.#marker)) !== undefined;
    if (this.#marked && this.intact) return;
    // By shape, not by identity: the node's credential may not have been read yet.
    const pods = this.views.all.filter(({ key }) => isPodView(key, { identity: key.identity, name: undefined }));
    for (const view of pods) if (view.key.identity.startsWith('node:')) view.drop();
    if ((await this.store.flushed()) && this.intact) await this.#mark(true).catch(() => {});
  }

  /** What follows may have another history, whose versions never reach these. Any new list then pays. */
  clear(): void {
    for (const view of this.#owed.keys()) this.#owed.set(view, '');
  }

  get #podViews(): View[] {
    const views = this.views.of(this.node.identity ?? '', { group: '', resource: 'pods' });
    return views.filter(({ key }) => isPodView(key, this.node));
  }

  #syncMarker(): Promise<void> {
    const wanted = (): boolean | undefined => (this.intact ? this.store.loaded || this.#marked : false);
    const sync = async (): Promise<void> => {
      for (let mark = wanted(); mark !== undefined && mark !== this.#marked; mark = wanted()) await this.#mark(mark);
    };
    if (wanted() === this.#marked) return this.#marking ?? Promise.resolve();
    this.#marking ??= sync()
      // The next review tries again.
      .catch(() => {})
      .finally(() => {
        this.#marking = undefined;
      });
    return this.#marking;
  }

  async #mark(intact: boolean): Promise<void> {
    this.#marked = undefined;
    await (intact ? writeFile(this.#marker, '') : rm(this.#marker, { force: true }));
    await syncDirectory(join(this.#marker, '..'));
    this.#marked = intact;
  }
}

const isFull = (view: View): boolean => view.key.representation.form === 'full';

function keepAlive(): void {}
