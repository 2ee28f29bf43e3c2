import { type Codec, type WatchEvent, WireError } from '../../kube/codec.js';
import { isExplicitVersion, isNewer } from '../../kube/resource-version.js';
import type { Source } from '../../upstream/reflector.js';

/** A neighbour from which a feed takes its lists and watches, in place of the API server. */
export interface Supplier {
  readonly name: string;
  readonly source: Source;
  /** It is not chosen again for a while. */
  failed(why: Error): void;
}

/**
 * Has the API server vouch for each list and watch from a neighbour. Its answer shows that this node still has the
 * right to the collection, and that the version is not from a history that a restored etcd has lost.
 * @param latestVersion Asks the API server, with this node's credential.
 */
export function vouchedFor(
  source: Source,
  codec: Codec,
  latestVersion: (signal?: AbortSignal) => Promise<string>,
): Source {
  async function check(resourceVersion: string, signal?: AbortSignal): Promise<void> {
    if (isExplicitVersion(resourceVersion) && !isNewer(resourceVersion, await latestVersion(signal))) return;
    throw new Error('the API server has not reached that version');
  }
  return {
    async *list(resourceVersion, signal) {
      for await (const part of source.list(resourceVersion, signal)) {
        if ('meta' in part) await check(part.meta.resourceVersion, signal);
        yield part;
      }
    },
    async watch(resourceVersion, seconds, signal) {
      await check(resourceVersion, signal);
      return withVersions(await source.watch(resourceVersion, seconds, signal), codec);
    },
  };
}

/** A view that took any other version could never be resumed, not even from the API server. */
async function* withVersions(batches: AsyncIterable<WatchEvent[]>, codec: Codec): AsyncGenerator<WatchEvent[]> {
  for await (const events of batches) {
    if (events.every(({ item }) => isExplicitVersion(codec.meta(item).resourceVersion))) yield events;
    else throw new WireError('MALFORMED', 'an event has no valid resourceVersion');
  }
}
