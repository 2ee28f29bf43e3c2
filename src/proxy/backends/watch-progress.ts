import { crc32 } from 'node:zlib';
import type { View } from '../../cache/store/view.js';
import type { Codec, WatchEvent } from '../../kube/codec.js';
import type { WatchRequest } from '../../kube/request.js';
import { objectKey, selectedName } from '../../kube/scope.js';

const MAY_LACK_OBJECTS = 'the link failed when this watch may not have sent all of its objects; start it again';

/** How far a forwarded watch has come, which decides how it may end if the link fails. */
export class WatchProgress {
  /** Where the client would resume. Undefined until the events are known to be in order. */
  resourceVersion: string | undefined;
  // Of the keys of the opening objects. A count and a sum take the same memory however many there are.
  #count = 0;
  #sum = 0;

  constructor(
    private readonly request: WatchRequest,
    private readonly codec: Codec,
  ) {
    if (request.start === 'version') this.resourceVersion = request.resourceVersion;
  }

  /** Only an error tells the client of a streaming list that the closing bookmark will never come. */
  get mustAbort(): boolean {
    return this.request.start === 'streaming-list' && this.resourceVersion === undefined;
  }

  /**
   * Whether the watch should stay open through an outage. kubectl would exit. Other clients that began with no
   * version would resume from that of whichever object came last, and the cache would answer them with 410.
   */
  get staysOpen(): boolean {
    const { start, accept } = this.request;
    return start === 'objects' || start === 'now' || accept.prefersTable;
  }

  sent(events: readonly WatchEvent[]): void {
    const { codec, request } = this;
    const telling = events.filter(({ event }) => event !== 'ERROR');
    const endsOpening = (one: WatchEvent): boolean =>
      request.start === 'streaming-list' ? codec.endsInitialEvents(one) : one.event !== 'ADDED';
    const last = telling.at(-1);
    if (last && (this.resourceVersion !== undefined || telling.some(endsOpening))) {
      this.resourceVersion = codec.meta(last.item).resourceVersion;
    } else if (request.start === 'objects') {
      this.#count += telling.length;
      for (const { item } of telling) this.#sum += crc32(objectKey(codec.meta(item)));
    }
  }

  /**
   * The events that end the watch. Nothing marks the last of the opening objects, so a client that may lack some is
   * told to start again.
   * @param current The view behind the watch, if that is known to be as new as the watch.
   */
  lastEvents(current?: View): WatchEvent[] {
    return this.#hasEveryObject(current) ? [] : [this.codec.errorEvent(410, 'Expired', MAY_LACK_OBJECTS)];
  }

  #hasEveryObject(current: View | undefined): boolean {
    // A client that has been sent nothing has no version to resume from, and so starts again by itself.
    if (this.resourceVersion !== undefined || this.#count === 0 || selectedName(this.request.scope)) return true;
    if (current?.index.size !== this.#count) return false;
    return [...current.index.keys()].reduce((sum, key) => sum + crc32(key), 0) === this.#sum;
  }
}
