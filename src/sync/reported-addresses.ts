import { EventEmitter, once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { TIMED_OUT, within } from '../base/timeout.js';
import type { NodeIdentity } from '../cache/owner.js';
import { addressesOf, internalIps, type NodeAddress } from '../kube/document/node-addresses.js';
import type { KubeletReplay } from '../node/kubelet-replay.js';
import { OWN_NODE } from '../node/needs.js';
import type { Store } from '../storage/store.js';
import { Table } from '../storage/table.js';
import type { Upstream } from '../upstream/upstream.js';

const DISK_TIMEOUT_MS = 1000;
// kubelet reports as soon as its runtime is up. It may first look its own name up, at a DNS server that is silent.
const REPORT_TIMEOUT_MS = 30_000;
// Nothing tells the hub when kubelet has taken an event from its watch.
const INFORMER_MS = 250;

type Addresses = readonly NodeAddress[];

export interface ReportedAddressesOptions {
  readonly store: Store;
  readonly node: NodeIdentity;
  readonly upstream: Upstream;
  readonly log: Logger;
  readonly enabled: boolean;
  /** How long they outlast the first patch that takes them to the API server. */
  readonly handoverMs: number;
  replayAs(identity: string): KubeletReplay;
}

/** The addresses that kubelet has tried to report during an outage, if they are not the cached Node's. */
export class ReportedAddresses extends EventEmitter<{ change: []; report: [] }> {
  // On disk, because kube-proxy exits at each change of address, and a restart of the hub would cause two.
  readonly #byNode: Table<Addresses>;
  #handover: NodeJS.Timeout | undefined;
  #turn = Promise.resolve();
  #heard = false;
  #waiting: Promise<void> | undefined;

  constructor(private readonly options: ReportedAddressesOptions) {
    super();
    const limits = { maxRows: 1, whenFull: 'evict', outlivesStore: false } as const;
    const afterLoad = (): void => void this.emit('change');
    this.#byNode = new Table(options.store, { prefix: 'node-addresses/', ...limits, afterLoad });
    options.upstream.on('offline', () => this.#cancelHandover());
  }

  get current(): Addresses | undefined {
    const { enabled, node } = this.options;
    return enabled && node.name ? this.#byNode.get(node.name) : undefined;
  }

  /** kubelet registers its Node, or patches its status. Online, that only keeps a correction up to date. */
  reported(addresses: Addresses, by: 'registration' | 'patch'): void {
    const { enabled, upstream } = this.options;
    const wanted = enabled && internalIps(addresses).length > 0 && (!upstream.confirmed || this.current);
    this.#turn = this.#turn.then(async () => {
      if (wanted) await this.#take(addresses);
      // The API server learns nothing from a registration, and kubelet may take long to get from that to a patch.
      if (by === 'patch' && upstream.confirmed && this.current) this.#startHandover();
      this.#heard = true;
      this.emit('report');
    });
  }

  /**
   * Resolves when kubelet may be told its pods: a container keeps the `status.hostIP` that it was started with.
   * That is at once, unless the node is offline and has lost the address that kubelet has been shown.
   */
  async beforePods(): Promise<void> {
    const { enabled, upstream } = this.options;
    if (!enabled || upstream.confirmed) return;
    this.#waiting ??= this.#waitForReport();
    await this.#waiting;
  }

  async #waitForReport(): Promise<void> {
    const shown = this.current ?? (await this.#cached());
    const lost = internalIps(shown).filter((ip) => !isOnThisMachine(ip));
    if (lost.length === 0) return;
    if (!this.#heard) {
      this.options.log.info({ lost }, "the node has lost its address, so pods wait for kubelet's new one");
      await within(REPORT_TIMEOUT_MS, once(this, 'report'));
    }
    await sleep(INFORMER_MS);
  }

  async #take(addresses: Addresses): Promise<void> {
    const { node, log } = this.options;
    if (!node.name || isDeepStrictEqual(addresses, this.current ?? (await this.#cached()))) return;
    log.info(
      { addresses: internalIps(addresses) },
      "kubelet reports a new address, which the node's clients are shown",
    );
    this.#byNode.set(node.name, addresses);
    this.#cancelHandover();
    this.emit('change');
  }

  #cancelHandover(): void {
    clearTimeout(this.#handover);
    this.#handover = undefined;
  }

  #startHandover(): void {
    this.#handover ??= setTimeout(() => {
      this.#byNode.deleteWhere('handed over', () => true);
      this.emit('change');
    }, this.options.handoverMs).unref();
  }

  /** Those of the Node that kubelet would be given. None if it cannot be read. Never rejects. */
  async #cached(): Promise<Addresses> {
    const { node, replayAs } = this.options;
    if (!node.identity || !node.name) return [];
    const reading = replayAs(node.identity)
      .get(OWN_NODE.resource, { name: node.name })
      .then((lookup) => ('found' in lookup ? addressesOf(lookup.found.encoding, lookup.found.item) : []))
      .catch(() => []);
    const addresses = await within(DISK_TIMEOUT_MS, reading);
    return addresses === TIMED_OUT ? [] : addresses;
  }
}

/** True as well if the hub may not list the machine's addresses, so that this is never a reason to wait. */
function isOnThisMachine(ip: string): boolean {
  try {
    return Object.values(networkInterfaces()).some((all) => all?.some(({ address }) => address === ip));
  } catch {
    return true;
  }
}
