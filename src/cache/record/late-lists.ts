import { Bell } from '../../base/bell.js';
import { Budget, type Claim, type Holder } from '../../base/budget.js';
import { MIB } from '../../base/sizes.js';
import { within } from '../../base/timeout.js';
import { type ListMeta, WireError } from '../../kube/codec.js';
import type { KubeRequest } from '../../kube/request.js';
import { type GroupResource, sameResource } from '../../kube/scope.js';
import type { Store } from '../../storage/store.js';
import type { View } from '../store/view.js';
import type { ViewKey } from '../store/view-rows.js';
import type { ListOptions, ListRecording } from './list-recording.js';

// Copies that wait to be recorded, as they came. Gzipped, 10,000 objects take less than one MiB. Beyond the limit a
// list is recorded as it passes, and its client waits for that.
const COPY_BYTES = { node: 12 * MIB, oneCaller: 3 * MIB, allCallers: 4 * MIB };
// How long a client waits for an earlier list of its view, which a slow disk may hold up.
const EARLIER_LIST_MS = 3000;

export type Decoded = { readonly items: readonly Buffer[] } | { readonly meta: ListMeta };

/** Turns the copy into items, a little at a time. It throws `WireError` if the copy is not a whole list. */
export type Decode<Part> = (parts: AsyncIterable<Part>) => AsyncIterable<Decoded>;

/** A client's list, or one page of it, which is sent first and recorded afterwards. */
export interface LateList<Part> {
  /** Gives a promise only if the copy has outgrown its memory. */
  add(part: Part, bytes: number): Promise<void> | undefined;
  /** The reply is whole. Records it before the client is told so, and throws if it stops short. */
  finishNow(): Promise<void>;
  /** The reply is whole. It is recorded when this holder's earlier lists have been. */
  finishLater(): void;
  /** Does nothing after either finish. */
  abandon(): void;
}

export const isAbout =
  (identity: string, resource: GroupResource) =>
  (key: ViewKey): boolean =>
    key.identity === identity && sameResource(key.scope, resource);

/** The lists that clients have been sent and the cache has yet to take. */
export class LateLists {
  readonly #memory = new Budget(COPY_BYTES);
  // Each holds some of that memory, which bounds their number.
  readonly #pending = new Map<{ readonly view: View; giveUp(): void }, Promise<void>>();
  readonly #lastOf = new Map<Holder, Promise<void>>();

  constructor(
    private readonly beginRecording: (view: View, options: ListOptions) => ListRecording,
    store: Store,
  ) {
    // An emptied store may be another cluster's from now on.
    store.attach({ load: async () => {}, clear: () => this.giveUp(() => true) });
  }

  begin<Part>(view: View, options: Omit<ListOptions, 'reader'>, decode: Decode<Part>): LateList<Part> {
    const earlier = this.settled((key) => key === view.key);
    const copy = new Copy(view, decode, () => this.beginRecording(view, { ...options, reader: 'client' }), earlier);
    let finished = false;
    return {
      add: (part, bytes) => copy.add(part, bytes, this.#memory.claim(view.holder)),
      finishNow: () => {
        finished = true;
        return copy.recordRest();
      },
      finishLater: () => {
        finished = true;
        this.#later(copy);
      },
      abandon: () => finished || copy.giveUp(),
    };
  }

  /** Undefined if no such list is waiting. Never rejects. */
  settled(matches: (key: ViewKey) => boolean): Promise<unknown> | undefined {
    if (this.#pending.size === 0) return undefined;
    const waits = [...this.#pending].flatMap(([{ view }, done]) => (matches(view.key) ? done : []));
    return waits.length > 0 ? Promise.all(waits) : undefined;
  }

  /** The same for one identity's lists of the resource that a request is about. */
  settledFor(identity: string, request: KubeRequest): Promise<unknown> | undefined {
    return 'scope' in request ? this.settled(isAbout(identity, request.scope)) : undefined;
  }

  /** For when the API server's later word contradicts such lists. */
  giveUp(matches: (key: ViewKey) => boolean): void {
    for (const copy of this.#pending.keys()) if (matches(copy.view.key)) copy.giveUp();
  }

  #later<Part>(copy: Copy<Part>): void {
    const { holder } = copy.view;
    copy.unhurried = true;
    const done = (this.#lastOf.get(holder) ?? Promise.resolve())
      .then(() => copy.recordRest())
      // The client has the same bytes, and will notice for itself if they stop short.
      .catch(() => {})
      .finally(() => {
        this.#pending.delete(copy);
        if (this.#lastOf.get(holder) === done) this.#lastOf.delete(holder);
      });
    this.#pending.set(copy, done);
    this.#lastOf.set(holder, done);
  }
}

class Copy<Part> {
  /** No client waits for it any longer. */
  unhurried = false;
  readonly #parts: { readonly part: Part; readonly claim: Claim }[] = [];
  #partTaken: (() => void) | undefined;
  readonly #bell = new Bell();
  readonly #releaseView: () => void;
  #state: 'arriving' | 'whole' | 'given up' = 'arriving';
  #recording: Promise<void> | undefined;

  constructor(
    readonly view: View,
    private readonly decode: Decode<Part>,
    private readonly begin: () => ListRecording,
    private readonly earlier: Promise<unknown> | undefined,
  ) {
    this.#releaseView = view.retain();
  }

  add(part: Part, bytes: number, claim: Claim): Promise<void> | undefined {
    if (this.#state === 'given up') return undefined;
    this.#bell.ring();
    if (claim.grow(bytes)) return void this.#parts.push({ part, claim });
    claim.force(bytes);
    this.#parts.push({ part, claim });
    // One part out for each part in.
    const taken = new Promise<void>((resolve) => {
      this.#partTaken = resolve;
    });
    this.#record().catch(() => {});
    return taken;
  }

  recordRest(): Promise<void> {
    if (this.#state === 'given up') return this.#recording ?? Promise.resolve();
    this.#state = 'whole';
    this.#bell.ring();
    return this.#record();
  }

  giveUp(): void {
    this.#state = 'given up';
    for (const { claim } of this.#parts.splice(0)) claim.release();
    this.#partTaken?.();
    this.#bell.ring();
    this.#releaseView();
  }

  #record(): Promise<void> {
    this.#recording ??= this.#run().finally(() => this.giveUp());
    return this.#recording;
  }

  async #run(): Promise<void> {
    // A later page finds its list only once the page before has been recorded.
    if (this.earlier) await (this.unhurried ? this.earlier : within(EARLIER_LIST_MS, this.earlier));
    const recording = this.begin();
    try {
      for await (const decoded of this.decode(this.#take())) {
        const waiter = this.unhurried ? 'hub' : 'client';
        if ('meta' in decoded && !decoded.meta.continue) await recording.sort(waiter);
        if (this.#state === 'given up') return;
        if ('meta' in decoded) recording.finish(decoded.meta);
        else await recording.add(decoded.items, waiter);
      }
    } catch (error) {
      if (this.#state === 'given up') return;
      if (!(error instanceof WireError) || error.code === 'TRUNCATED') throw error;
      // The hub cannot read the list, so the client has something that the view lacks.
      this.view.drop();
    } finally {
      recording.abandon();
    }
  }

  async *#take(): AsyncGenerator<Part> {
    while (this.#parts.length > 0 || this.#state === 'arriving') {
      const next = this.#parts.shift();
      if (!next) {
        await this.#bell.wait();
        continue;
      }
      next.claim.release();
      this.#partTaken?.();
      yield next.part;
    }
  }
}
