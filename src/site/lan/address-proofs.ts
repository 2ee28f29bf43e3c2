import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Site } from '../site.js';
import type { SitePort } from './port.js';

const MAX_FOR_ONE = 16;
const RETRY_MS = 30_000;

/** A node with two interfaces may be connected from one and known by the other. It proves that one by answering there. */
export class AddressProofs extends EventEmitter<{ change: [] }> {
  readonly #byName = new Map<string, Map<string, boolean>>();

  constructor(
    site: Site,
    private readonly port: SitePort,
  ) {
    super();
    // A silent neighbour keeps its last address. It may come back at others.
    const wasLost = new Set<string>();
    site.on('lost', ({ name }) => wasLost.add(name));
    site.on('change', ({ name, state }) => {
      if ((state === 'up' || !site.neighbours.has(name)) && wasLost.delete(name)) this.#byName.delete(name);
    });
  }

  /** The first time, it is false and the address is tried. `change` fires when it is worth asking again. */
  answersAt(name: string, address: string): boolean {
    const known = this.#byName.get(name) ?? new Map<string, boolean>();
    this.#byName.set(name, known);
    if (!known.has(address) && known.size < MAX_FOR_ONE) void this.#try(name, address, known.set(address, false));
    return known.get(address) === true;
  }

  async #try(name: string, address: string, known: Map<string, boolean>): Promise<void> {
    try {
      (await this.port.connect(name, address, 'holdfast-site/1')).destroy();
      known.set(address, true);
    } catch {
      await sleep(RETRY_MS, undefined, { ref: false });
      known.delete(address);
    }
    this.emit('change');
  }
}
