import { KIB } from '../../base/sizes.js';
import { type EventRow, NODE_WRITER } from './rows.js';

export const MAX_EVENT_BYTES = 16 * KIB;
/** In places of 1 KiB, of which most Events take one. The node's are its own, so no pod can push out kubelet's Events. */
export const PLACES = { node: 1000, pods: 500 };

const placesOf = ({ item }: EventRow): number => Math.ceil((item.length * 3) / 4 / KIB);

/** How much of the log each identity takes. */
export class Room {
  readonly #taken = new Map<string, number>();

  take(row: EventRow): void {
    this.#add(row.identity, placesOf(row));
  }

  free(row: EventRow): void {
    this.#add(row.identity, -placesOf(row));
  }

  /** The identity whose oldest Event has to go, if any: the node, or the one that takes the most of the pods' places. */
  get overdrawn(): string | undefined {
    if ((this.#taken.get(NODE_WRITER.identity) ?? 0) > PLACES.node) return NODE_WRITER.identity;
    const pods = [...this.#taken].filter(([identity]) => identity !== NODE_WRITER.identity);
    if (pods.reduce((sum, [, places]) => sum + places, 0) <= PLACES.pods) return undefined;
    return pods.reduce((a, b) => (a[1] >= b[1] ? a : b))[0];
  }

  #add(identity: string, places: number): void {
    const taken = (this.#taken.get(identity) ?? 0) + places;
    if (taken > 0) this.#taken.set(identity, taken);
    else this.#taken.delete(identity);
  }
}
