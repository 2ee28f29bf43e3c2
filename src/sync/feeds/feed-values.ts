import { Projection } from '../../cache/store/projection.js';
import type { Representation } from '../../kube/media.js';
import type { Scope } from '../../kube/scope.js';
import type { Feeds } from './feeds.js';

/** One value for each object of a collection that has one, kept up to date by a feed and remembered offline. */
export interface FeedValues<T> {
  /** By "namespace/name". Undefined until the collection is known, and a new map after every change. */
  readonly values: ReadonlyMap<string, T> | undefined;
  /** The API server will not give the collection to this node. */
  readonly declined: boolean;
  /** Resolves when what the disk holds has been read. It never waits for the link. */
  settled(): Promise<void>;
  /** Stops the feed, and deletes what it stored. */
  discard(): void;
}

export function followValues<T>(
  feeds: Feeds,
  collection: { readonly scope: Scope; readonly representation: Representation },
  pick: (item: Buffer) => T | undefined,
  onChange: () => void,
): FeedValues<T> | undefined {
  const feed = feeds.open(collection.scope, collection.representation);
  if (!feed) return undefined;
  let values: ReadonlyMap<string, T> | undefined;
  let due = false;
  const publish = (): void => {
    due = false;
    values = new Map(projection.values);
    onChange();
  };
  // The map is copied once for a run of events, however many keys they change.
  const projection: Projection<T> = new Projection(feed.view, pick, () => {
    if (!due) queueMicrotask(publish);
    due = true;
  });
  const unfollow = feed.follow(onChange);
  return {
    get values() {
      return values;
    },
    get declined() {
      return feed.state.is === 'declined';
    },
    settled: () => projection.settled(),
    discard() {
      unfollow();
      projection.close();
      feeds.close(feed);
      feed.view.drop();
    },
  };
}
