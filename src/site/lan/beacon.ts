import { createSocket, type Socket } from 'node:dgram';
import { once } from 'node:events';
import { isIP, isIPv6 } from 'node:net';
import type { Address } from '../../base/address.js';
import { inRanges, type Network, networksOf } from './networks.js';

const GREETING = 'holdfast-site';
const MAX_BYTES = 512;

/** Datagrams by which a hub says where it is. They prove nothing: whoever hears one dials, and checks the key. */
export class Beacon {
  readonly #sockets: Socket[] = [];
  networks: Network[] = [];
  #isNear = inRanges([]);

  constructor(
    private readonly at: Address,
    private readonly sighted: (name: string, address: string) => void,
  ) {}

  async listen(): Promise<void> {
    const { host } = this.at;
    await this.#bind(host || '0.0.0.0');
    this.refresh();
    // A machine may have no IPv6. A socket that is bound to one address gets nothing that is sent to everyone.
    if (!host) await this.#bind('::').catch(() => {});
    else for (const everyone of new Set(this.networks.map((one) => one.everyone))) await this.#bind(everyone);
  }

  /** DHCP may have moved this machine. */
  refresh(): void {
    this.networks = networksOf(this.at.host);
    this.#isNear = inRanges(this.networks.map(({ cidr }) => cidr));
  }

  announce(name: string, addresses: readonly string[]): void {
    for (const address of addresses) this.#send(`${GREETING} ${name}`, address);
    // IPv6 multicast comes from a link-local address, which is not the one that the node is known by.
    for (const { address, everyone } of this.networks) this.#send(`${GREETING} ${name} ${address}`, everyone);
  }

  close(): void {
    for (const socket of this.#sockets.splice(0)) socket.close();
  }

  #send(text: string, to: string): void {
    const socket = this.#sockets.find((one) => isIP(one.address().address) === isIP(to));
    socket?.send(text, this.at.port, to, () => {});
  }

  async #bind(address: string): Promise<void> {
    const ipv6Only = isIPv6(address);
    const socket = createSocket({ type: ipv6Only ? 'udp6' : 'udp4', ipv6Only, reuseAddr: true }).unref();
    socket.on('error', () => {}).on('message', (bytes, from) => this.#heard(bytes, from.address));
    try {
      await once(socket.bind(this.at.port, address), 'listening');
    } catch (error) {
      socket.close();
      throw error;
    }
    socket.setBroadcast(true);
    this.#sockets.push(socket);
  }

  #heard(bytes: Buffer, from: string): void {
    const [greeting, name, stated = ''] = bytes.toString('latin1', 0, MAX_BYTES).split(' ');
    if (greeting === GREETING && name) this.sighted(name, isIP(stated) && this.#isNear(stated) ? stated : from);
  }
}
