import type { Codec, WatchEvent } from '../../kube/codec.js';
import { isNewer } from '../../kube/resource-version.js';
import { objectKey } from '../../kube/scope.js';

// For each shared view. A watcher that falls further behind gets 410.
const MAX_CHANGES = 4096;
const MAX_BYTES = 4 * 1024 * 1024;

export interface Change {
  readonly event: 'ADDED' | 'MODIFIED' | 'DELETED';
  readonly key: string;
  readonly resourceVersion: string;
  readonly item: Buffer;
  /** The object before a MODIFIED, which tells whether it has just entered or left a selector. */
  readonly previous?: Buffer | undefined;
}

/** The changes in a run of a watch's events, and the version that the run ends at. */
export function changesIn(
  codec: Codec,
  events: readonly WatchEvent[],
): { changes: Change[]; resourceVersion?: string } {
  const changes: Change[] = [];
  let resourceVersion: string | undefined;
  for (const { event, item } of events) {
    if (event === 'ERROR') break;
    const meta = codec.meta(item);
    resourceVersion = meta.resourceVersion;
    if (event !== 'BOOKMARK') changes.push({ event, key: objectKey(meta), resourceVersion, item });
  }
  return { changes, resourceVersion };
}

const sizeOf = (change: Change): number => change.item.length + (change.previous?.length ?? 0);

/** A view's latest changes. Watchers read it at their own pace, so none has a queue or can delay another. */
export class History {
  #changes: Change[] = [];
  #bytes = 0;

  /** @param floor Every change after this version is held. */
  constructor(private floor: string) {}

  add(change: Change): void {
    // Copied, because an item keeps alive the whole network chunk that it was cut from.
    const previous = change.previous && Buffer.from(change.previous);
    this.#changes.push({ ...change, item: Buffer.from(change.item), previous });
    this.#bytes += sizeOf(change);
    while (this.#changes.length > MAX_CHANGES || (this.#bytes > MAX_BYTES && this.#changes.length > 1)) {
      const oldest = this.#changes.shift() as Change;
      this.#bytes -= sizeOf(oldest);
      this.floor = oldest.resourceVersion;
    }
  }

  covers(resourceVersion: string): boolean {
    return !isNewer(this.floor, resourceVersion);
  }

  after(resourceVersion: string): Change[] {
    return this.#changes.slice(
      this.#changes.findLastIndex((change) => !isNewer(change.resourceVersion, resourceVersion)) + 1,
    );
  }
}
