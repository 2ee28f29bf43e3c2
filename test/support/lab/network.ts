import type { Edge } from './edge.js';
import { CLOUD_ADDRESS, HUB_POD_ADDRESS, POD_CIDR } from './layout.js';
import { type Machine, NetworkMachine } from './machine.js';

const ip = (machine: Machine, ...commands: string[]) =>
  machine.run(['ip', '-batch', '-'], { input: `${commands.join('\n')}\n` });

const ethernet = (address: string) => [`address add ${address}/24 dev eth0`, 'link set eth0 up'];

/** The cables. A lone edge has one to the cloud. Several edges, and the cloud, each have one to a switch. */
export class Network {
  readonly #switch?: Machine;

  constructor(
    private readonly cloud: Machine,
    edges: number,
  ) {
    if (edges > 1) this.#switch = new NetworkMachine('ip link add lan up type bridge mcast_snooping 0');
  }

  async start(): Promise<void> {
    if (!this.#switch) return;
    await this.#switch.powerOn();
    await ip(this.#switch, `link add uplink up master lan type veth peer eth0 netns ${this.cloud.pid}`);
    await ip(this.cloud, ...ethernet(CLOUD_ADDRESS));
  }

  async plug(edge: Edge): Promise<void> {
    const cable = `type veth peer eth0 netns ${edge.pid}`;
    const toPods = `route add ${POD_CIDR} via ${edge.address}`;
    if (this.#switch) await ip(this.#switch, `link add ${edge.name} up master lan ${cable}`);
    else await ip(this.cloud, `link add eth0 ${cable}`, ...ethernet(CLOUD_ADDRESS), toPods);
    const toCloud = `route add default via ${CLOUD_ADDRESS}`;
    await ip(edge, ...ethernet(edge.address), toCloud, `address add ${HUB_POD_ADDRESS}/32 dev lo`);
  }

  async unplug(edge: Edge): Promise<void> {
    await ip(this.#switch ?? this.cloud, `link delete ${this.#switch ? edge.name : 'eth0'}`);
  }

  async stop(): Promise<void> {
    await this.#switch?.powerOff();
  }
}
