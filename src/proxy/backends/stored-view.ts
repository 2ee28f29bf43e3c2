import type { Source } from '../../cache/lookup/lookup.js';
import type { ViewLookups } from '../../cache/lookup/view-lookups.js';
import { WHOLE } from '../../cache/store/snapshot.js';
import type { View } from '../../cache/store/view.js';
import type { Views } from '../../cache/store/views.js';
import type { Encoding } from '../../kube/codec.js';
import { type Representation, sameRepresentation } from '../../kube/media.js';
import type { ListRequest, WatchRequest } from '../../kube/request.js';
import { sameScope, selectedName } from '../../kube/scope.js';
import type { CatchUp } from '../../sync/catch-up.js';
import { type Answer, type Attempt, type Backend, type Declined, NOT_MINE } from '../answer.js';
import { type Exchange, hasVerb } from '../exchange.js';
import { currentHeaders } from '../headers.js';
import { listFromView, type Origin } from './from-view.js';

const CAUGHT_UP: Origin = { source: 'cache', headersFor: (type) => currentHeaders(type, 'caught-up') };

type Read = Exchange<ListRequest | WatchRequest>;

/** After a restart with the link up, answers a caller's first list from its own stored view, once that has caught up. */
export class StoredViewBackend implements Backend {
  readonly name = 'stored-view';

  constructor(
    private readonly views: Views,
    private readonly lookups: ViewLookups,
    private readonly catchUp: CatchUp,
  ) {}

  async answer(exchange: Exchange, attempt: Attempt): Promise<Answer | Declined> {
    if (!hasVerb(exchange, 'list')) return NOT_MINE;
    const { resourceVersion, exact, continue: laterPage } = exchange.request;
    // kubectl's lists are consistent, and it should not wait for a bookmark.
    if (resourceVersion === '' || exact || laterPage) return NOT_MINE;
    const source = await this.caughtUp(exchange, attempt);
    return source ? listFromView(source, CAUGHT_UP) : NOT_MINE;
  }

  /** The caller's view of just what it asks for, however old. */
  viewOf({ request: { scope, accept }, admission: { identity } }: Read): View | undefined {
    if (identity === undefined || accept.prefersTable) return undefined;
    const own = this.views.of(identity, scope, selectedName(scope)).filter(({ key }) => sameScope(key.scope, scope));
    // A reply is taken to be in the first form that its client accepts of that encoding.
    const preferred = (encoding: Encoding): Representation | undefined =>
      accept.representations.find((one) => one.encoding === encoding);
    return accept.representations.flatMap((wanted) =>
      wanted === preferred(wanted.encoding)
        ? own.filter(({ key }) => sameRepresentation(key.representation, wanted))
        : [],
    )[0];
  }

  /** That view, if it has been made as new as the API server's own answer would be. */
  async caughtUp(exchange: Read, attempt: Attempt): Promise<Source | undefined> {
    const { request, caller, quota } = exchange;
    // No watch reveals a restore after which etcd has passed the stored version again. kubelet would then start
    // pods that no longer exist, so its own list always comes from the API server.
    const view = exchange.podList ? undefined : this.viewOf(exchange);
    if (!view || !this.catchUp.isWorthIt(view) || !this.#mayServe(view)) return undefined;
    const current = await this.catchUp.run(view, {
      as: caller,
      resourceVersion: request.resourceVersion,
      signal: attempt.signal,
      pass: (bytes) => quota.pass(bytes),
      heard() {
        attempt.quietMs = () => 0;
      },
    });
    const endedMs = performance.now();
    attempt.quietMs &&= () => performance.now() - endedMs;
    if (!current || !this.#mayServe(view)) return undefined;
    view.touch();
    return { view, slice: WHOLE, reader: view.holder };
  }

  #mayServe(view: View): boolean {
    const { identity, scope } = view.key;
    return view.reaches('') && !this.lookups.objection(view, { identity, mayReadFeeds: false }, scope);
  }
}
