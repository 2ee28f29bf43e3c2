import { isIPv6 } from 'node:net';
import { type Address, addressText } from '../../base/address.js';
import type { Log } from '../../base/log.js';
import { reasonOf } from '../../pki/files.js';
import type { Member } from '../member.js';
import type { Transport } from '../neighbour.js';
import { Site, TICK_MS } from '../site.js';
import { Beacon } from './beacon.js';
import { runLine } from './line.js';
import { inRanges } from './networks.js';
import { SitePort } from './port.js';
import { SiteStreams } from './streams.js';

const REVIEW_MS = 2000;
const MAX_DIALS_TO_ONE = 8;

/** Runs a `Site` on real sockets and timers. */
export class Lan implements Transport {
  readonly site: Site;
  readonly port: SitePort;
  readonly streams: SiteStreams;
  /** Why the port is not open. */
  problem: string | undefined;
  readonly #beacon: Beacon;
  #listens = false;
  #members: Parameters<Site['setMembers']> = ['', []];
  readonly #dialling = new Set<{ name: string; address: string }>();
  readonly #timers: NodeJS.Timeout[] = [];

  /** @param at Its host is '' for every address. */
  constructor(
    private readonly at: Address,
    private readonly log: Log,
  ) {
    const site = new Site(this, log);
    this.site = site;
    this.port = new SitePort(at, () => site.neighbours.values());
    this.streams = new SiteStreams(site, this.port);
    this.#beacon = new Beacon(at, (name, address) => site.sighted(name, address));
    this.port.on('accepted', (neighbour, protocol, socket, serial) => {
      if (protocol === 'h2') this.streams.accept(neighbour, socket);
      else runLine(site, neighbour.name, socket, 'accepted', serial);
    });
  }

  /** A port that cannot be opened is tried again, and is never a reason to keep kubelet waiting. */
  async start(): Promise<void> {
    await this.#review();
    const ticks = setInterval(() => this.site.tick(), TICK_MS);
    this.#timers.push(ticks.unref(), setInterval(() => this.#review(), REVIEW_MS).unref());
  }

  /** Until its port is open the hub has no neighbours: it would take them all for silent, and withdraw their endpoints. */
  setMembers(name: string, members: readonly Member[]): void {
    this.#members = [name, members];
    if (this.#listens) this.site.setMembers(name, members);
  }

  stop(): void {
    for (const timer of this.#timers) clearInterval(timer);
    this.#beacon.close();
    this.port.close();
  }

  dial(name: string, address: string): void {
    const others = [...this.#dialling].filter((other) => other.name === name);
    if (others.length >= MAX_DIALS_TO_ONE || others.some((other) => other.address === address)) return;
    const attempt = { name, address };
    this.#dialling.add(attempt);
    this.port
      .connect(name, address, 'holdfast-site/1')
      .then((socket) => runLine(this.site, name, socket, 'dialled'))
      .catch(() => {})
      .finally(() => this.#dialling.delete(attempt));
  }

  announce(addresses: readonly string[]): void {
    this.#beacon.announce(this.site.name, addresses);
  }

  /** Whether another machine on one of this one's networks could have this address. */
  isOnLan(address: string, podCidrs: readonly string[]): boolean {
    const { networks } = this.#beacon;
    const isOwn = inRanges(networks.map((one) => `${one.address}/${isIPv6(one.address) ? 128 : 32}`));
    return inRanges(networks.map(({ cidr }) => cidr))(address) && !isOwn(address) && !inRanges(podCidrs)(address);
  }

  async #review(): Promise<void> {
    try {
      if (this.#listens) this.#beacon.refresh();
      else await this.#listen();
      this.problem = undefined;
    } catch (error) {
      const problem = `cannot listen on ${addressText(this.at)} (${reasonOf(error)}); free it, or set another --site-address`;
      if (problem !== this.problem) this.log.warn({ cause: problem }, 'cannot join the site');
      this.problem = problem;
    }
  }

  async #listen(): Promise<void> {
    this.#beacon.close();
    await this.port.listen();
    await this.#beacon.listen();
    this.#listens = true;
    this.site.setMembers(...this.#members);
  }
}
