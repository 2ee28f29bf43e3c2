import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import { subjectOf } from '../cache/admission.js';
import { Eviction, type EvictionOptions } from '../cache/eviction.js';
import { Replay } from '../cache/lookup/reply-lookups.js';
import { PagedLists } from '../cache/record/list-recorder.js';
import { ReplyRecorder } from '../cache/record/reply-recorder.js';
import { Entries } from '../cache/store/entries.js';
import { readView } from '../cache/store/snapshot.js';
import { StagedList } from '../cache/store/staged-list.js';
import type { View } from '../cache/store/view.js';
import { Views } from '../cache/store/views.js';
import { isTokenRequest, type KubeRequest } from '../kube/request.js';
import { namedIn, objectKey, sliceOf } from '../kube/scope.js';
import { BootNeeds } from '../node/boot-needs.js';
import { NodePods } from '../node/node-pods.js';
import { PodCleanup } from '../node/pod-cleanup.js';
import { PodGuard } from '../node/pod-guard.js';
import type { NodeIdentity } from '../node/pod-list.js';
import type { Store } from '../storage/store.js';

const UPKEEP_MS = 1000;
// Bookmarks and last-use times wait this long for the disk.
const LAZY_SAVE_MS = 10 * 60_000;
const FIRST_SCRUB_MS = 3000;
const SCRUB_MS = 24 * 3_600_000;

export interface CacheOptions extends EvictionOptions {
  readonly rootDir: string;
  readonly log: Logger;
}

/** Views and entries, and the rules that span both. `olderList` means that the server may have gone back in time. */
export class Cache extends EventEmitter<{ olderList: [] }> {
  readonly node: NodeIdentity;
  readonly views: Views;
  readonly entries: Entries;
  readonly guard: PodGuard;
  readonly pods: NodePods;
  readonly needs: BootNeeds;
  readonly eviction: Eviction;
  readonly pagedLists = new PagedLists();
  readonly replies: ReplyRecorder;
  readonly replay = new Replay(this);
  /** Set while the store may be another cluster's: nothing is served from it or added to it. */
  withheld = false;
  readonly #podCleanup: PodCleanup;
  #timers: NodeJS.Timeout[] = [];
  #clock = 0;
  #grown = true;

  constructor(
    readonly store: Store,
    private readonly options: CacheOptions,
  ) {
    super();
    const { node } = options;
    this.node = node;
    this.views = new Views(store);
    this.entries = new Entries(store);
    this.guard = new PodGuard(options.rootDir, store, this.views, node, options.log);
    this.pods = new NodePods(this.views, node);
    this.needs = new BootNeeds(node, this.pods);
    this.eviction = new Eviction(this.views, this.entries, this.needs, options);
    this.replies = new ReplyRecorder(this);
    this.#podCleanup = new PodCleanup(this.views, this.entries, this.pods, node);
    const clock = { load: async () => this.#resumeClock(), clear: () => {} };
    for (const client of [this.views, this.entries, this.guard, this.pods, clock]) store.attach(client);
    this.views.on('change', (view, event) => {
      if (event.type === 'replaced') view.touch(this.tick());
      if (event.type !== 'replaced' && !(event.type === 'advanced' && event.changes.length > 0)) return;
      this.grew();
      this.guard.dropOutdatedBy(view);
    });
  }

  get recording(): boolean {
    return this.store.accepting && !this.withheld;
  }

  get serving(): boolean {
    return this.store.loaded && !this.withheld;
  }

  /** Bytes of objects, before LevelDB compresses them. */
  get bytes(): number {
    const views = this.views.all.reduce((sum, view) => sum + view.bytes, 0);
    return this.entries.all.reduce((sum, entry) => sum + entry.size, views);
  }

  get limitBytes(): number {
    return this.options.maxBytes;
  }

  start(): void {
    const scrub = (): void => {
      // The disk may come late.
      if (!this.store.loaded) firstScrub.refresh();
      else void this.scrub().catch((error) => this.options.log.warn({ cause: error.message }, 'scrub failed'));
    };
    const firstScrub = setTimeout(scrub, FIRST_SCRUB_MS);
    this.#timers = [
      setInterval(() => this.#upkeep(), UPKEEP_MS),
      setInterval(() => this.#save(), LAZY_SAVE_MS),
      firstScrub,
      setInterval(scrub, SCRUB_MS),
    ].map((timer) => timer.unref());
  }

  stop(): void {
    for (const timer of this.#timers) clearTimeout(timer);
    this.#save();
  }

  /** A count that stands in for the time of last use. */
  tick(): number {
    return ++this.#clock;
  }

  grew(): void {
    this.#grown = true;
  }

  draft(view: View): StagedList | undefined {
    return this.recording ? new StagedList(view, this.eviction.allowance(view)) : undefined;
  }

  /** After a 403: whatever could answer the request is held back until a retry succeeds. */
  suspend(identity: string, request: KubeRequest): void {
    const reads = request.verb === 'get' || request.verb === 'list' || request.verb === 'watch';
    if (!reads && request.verb !== 'discovery' && !isTokenRequest(request)) return;
    const subject = subjectOf(identity, request);
    for (const entry of this.entries.about(subject)) {
      if ((entry.kind === 'token') === isTokenRequest(request) && !this.needs.entry(entry)) this.entries.delete(entry);
    }
    if (!reads || !('scope' in request)) return;
    const scope = request.verb === 'get' ? namedIn(request.scope, request.name) : request.scope;
    for (const view of this.views.of(identity, scope)) {
      const holdsObject = request.verb === 'get' && view.index.has(objectKey(subject));
      const answers = holdsObject || sliceOf(view.key.scope, scope, view.key.representation);
      if (answers && !this.needs.view(view.key) && view.state?.suspended !== 'list')
        view.amend({ suspended: request.verb });
    }
  }

  /** Everyone for whom something is held. */
  get identities(): Set<string> {
    return new Set([...this.views.all.map(({ key }) => key), ...this.entries.all].map(({ identity }) => identity));
  }

  forgetIdentity(identity: string): void {
    for (const view of this.views.all) if (view.key.identity === identity) view.evict();
    for (const entry of this.entries.all) if (entry.identity === identity) this.entries.delete(entry);
  }

  /** The server has lost the history that all this came from. Only what a boot needs is served until replaced. */
  supersede(): void {
    this.replies.forgetDeletions();
    for (const view of this.views.all) view.amend({ superseded: true });
    this.guard.clear();
    for (const entry of this.entries.all) {
      if (this.needs.entry(entry)) this.entries.supersede(entry);
      else if (entry.kind !== 'discovery') this.entries.delete(entry);
    }
  }

  /** Reads everything, so that damage is found, and refilled, before an outage needs it. */
  async scrub(): Promise<void> {
    for (const view of this.views.all) {
      // One that has gone meanwhile throws, like one that is damaged.
      try {
        for await (const _ of readView(view));
      } catch (error) {
        if (view.state) throw error;
      }
    }
    for (const entry of this.entries.all) await this.entries.read(entry);
    await this.views.sweep();
    await this.entries.sweep();
  }

  #upkeep(): void {
    void this.guard.review();
    this.views.tidy();
    if (!this.serving) return;
    this.pods.review();
    this.#podCleanup.run();
    // Until the node's identity is known, nothing can be told apart from what a boot needs.
    if (!this.#grown || !this.node.identity) return;
    this.#grown = false;
    this.eviction.run();
  }

  #save(): void {
    if (this.store.accepting) for (const view of this.views.all) view.save();
  }

  #resumeClock(): void {
    for (const { used } of [...this.views.all, ...this.entries.all]) this.#clock = Math.max(this.#clock, used);
  }
}
