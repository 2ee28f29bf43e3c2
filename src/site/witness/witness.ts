import type { Member } from '../member.js';
import { type Site, TICK_MS } from '../site.js';
import type { Testimony } from './testimony.js';

// When a LAN comes back, hubs meet again one by one.
export const SETTLE_SECONDS = 5;
// After a power cut, machines boot at different speeds.
export const UNHEARD_SECONDS = 120;

/** Tells which neighbours are gone from the LAN, as far as this hub can know. */
export class Witness {
  /** For how long each neighbour has seemed gone without a break. */
  #seconds = new Map<string, number>();

  constructor(private readonly site: Site) {
    site.on('tick', () => {
      this.#seconds = new Map(this.#missing().map((name) => [name, (this.#seconds.get(name) ?? 0) + TICK_MS / 1000]));
    });
  }

  /** For this hub's Node. An outage that the cloud does not see costs no write. */
  testimony({ readiness }: Member): string | undefined {
    const gone = [...this.site.neighbours.values()].flatMap(({ name, member, statement }) => {
      const settled = (this.#seconds.get(name) ?? 0) >= (statement ? SETTLE_SECONDS : UNHEARD_SECONDS);
      return settled && member.readiness?.status === 'Unknown' ? [[name, member.readiness.since]] : [];
    });
    if (gone.length === 0 || readiness?.status !== 'True') return undefined;
    return JSON.stringify({ readySince: readiness.since, gone: Object.fromEntries(gone.sort()) } satisfies Testimony);
  }

  #missing(): string[] {
    const neighbours = [...this.site.neighbours.values()];
    const up = neighbours.filter(({ state }) => state === 'up');
    // A hub that hears nobody may be the one that is off the LAN.
    if (up.length === 0) return [];
    // A neighbour with no link cannot tell the cloud whom it hears.
    const isHeard = (name: string): boolean => up.some(({ statement }) => statement?.hears.includes(name));
    return neighbours.flatMap(({ name, state }) => (state === 'silent' && !isHeard(name) ? name : []));
  }
}
