import { vi } from 'vitest';
import { beliefsOf } from '../../../src/site/beliefs.js';
import type { Member } from '../../../src/site/member.js';
import { Site } from '../../../src/site/site.js';
import type { Statement } from '../../../src/site/statement.js';
import { seeded } from '../disk/server-states.js';
import { filterSet, inputs, target } from '../filters/harness.js';
import { type Machine, ModelLan, TICKS_A_SECOND } from './model-lan.js';

const PUBLIC_IP = 'flannel.alpha.coreos.com/public-ip';
const FILTERS = filterSet().set;

export interface Endpoint {
  readonly uid: string;
  readonly nodeName: string;
  readonly ip: string;
  readonly ready: boolean;
}

export interface ShopNode extends Machine {
  /** The addresses that start like this are those of its pod CIDR. */
  readonly podPrefix: string;
  pods: Record<string, { ips: string[]; ready: boolean }>;
  online: boolean;
  rebooted: boolean;
  inPool: boolean;
  /** What it says in place of the truth. */
  lies: Partial<Statement>;
  /** All that its hubs have said. Each statement carries its place here, as the annotation `serial`. */
  readonly said: Statement[];
  readonly everAt: Set<string>;
  sentNonsense: boolean;
  /** What its hub has on disk. */
  cached: { members: Member[]; endpoints: Endpoint[] };
  /** Of this run of its hub: the ticks so far, the tick at which each neighbour was last heard, and its newest serial. */
  run: { ticks: number; heardAt: Map<string, number>; serials: Map<string, number> };
}

const newRun = (): ShopNode['run'] => ({ ticks: 0, heardAt: new Map(), serials: new Map() });

/** The truth about a shop's nodes, a cloud that learns it from those that are online, and a real `Site` on each. */
export class Shop {
  readonly below: (bound: number) => number;
  readonly nodes: ShopNode[];
  readonly lan: ModelLan;
  readonly history: string[] = [];
  #last: [what: string, node: ShopNode] | undefined;
  readonly #cloud = new Map<string, { member: Member | undefined; endpoints: Endpoint[] }>();

  constructor(seed: number) {
    this.below = seeded(seed);
    this.nodes = Array.from({ length: 2 + this.below(4) }, (_, at) => {
      const [name, address, podPrefix] = [`n${at}`, `192.0.2.${at + 1}`, `10.244.${at}.`];
      const pods = Object.fromEntries([2, 3].map((i) => [`${name}-${i}`, { ips: [podPrefix + i], ready: true }]));
      return {
        ...{ name, address, podPrefix, pods, keyId: name, side: 0, pausedUntil: 0, site: undefined, lies: {} },
        ...{ powered: true, online: true, inPool: true, rebooted: false, sentNonsense: false, said: [] },
        ...{ everAt: new Set([address]), cached: { members: [], endpoints: [] }, run: newRun() },
      };
    });
    this.lan = new ModelLan(this.nodes, this.below, (to, from) => {
      const { run } = to as ShopNode;
      run.heardAt.set(from.name, run.ticks);
    });
    for (const node of this.nodes) this.start(node);
    this.settle();
  }

  pick<T>(list: readonly T[]): T {
    return list[this.below(list.length)];
  }

  start(node: ShopNode): void {
    if (node.site) return;
    const site = new Site(this.lan.transportOf(node), { info() {}, warn() {} });
    Object.assign(node, { site, powered: true, pausedUntil: 0, run: newRun() });
  }

  /** Tells the cloud and each hub what they would learn of the last change. */
  settle(): void {
    const online = this.nodes.filter((node) => node.online && node.site);
    for (const node of online) {
      const { name, keyId, address, podPrefix } = node;
      const [addresses, podCidrs, annotations] = [[address], [`${podPrefix}0/24`], { [PUBLIC_IP]: address }];
      const member = node.inPool ? { name, keyId, addresses, podCidrs, annotations } : undefined;
      this.#cloud.set(name, { member, endpoints: endpointsOf(node) });
    }
    for (const node of online) {
      const members = node.inPool ? [...this.#cloud.values()].flatMap(({ member }) => member ?? []) : [];
      const endpoints = [...this.#cloud].flatMap(([name, known]) =>
        known.endpoints.map((one) => ({ ...one, ready: one.ready && online.some((other) => other.name === name) })),
      );
      // A node that joins, or has a new key, has just spoken to the cloud. Its silence counts from now.
      const isNew = ({ name, keyId }) => node.site?.neighbours.get(name)?.member.keyId !== keyId;
      for (const { name } of members.filter(isNew)) node.run.heardAt.set(name, node.run.ticks);
      Object.assign(node, { cached: { members, endpoints }, rebooted: false });
    }
    for (const node of this.nodes) {
      const { site, name, address, online, pods, said, lies } = node;
      site?.setMembers(name, node.cached.members);
      const annotations = { [PUBLIC_IP]: address, ...lies.annotations, serial: `${said.length}` };
      site?.say({ online, reported: online, addresses: [address], pods, ...lies, annotations });
      if (site) said.push(site.statement);
    }
  }

  tick(): void {
    this.lan.step();
    for (const node of this.nodes.filter((one) => this.lan.runs(one))) {
      node.run.ticks++;
      node.site?.tick();
    }
  }

  beliefs({ site, rebooted }: ShopNode) {
    return beliefsOf(site as Site, { rebooted, isOnLan: (ip) => ip.startsWith('192.0.2.') });
  }

  /** What kube-proxy is sent on this node. */
  shown(node: ShopNode, neighbours = this.beliefs(node)): Endpoint[] {
    const endpoints = node.cached.endpoints.map(({ uid, nodeName, ip, ready }) => ({
      ...{ addresses: [ip], conditions: { ready }, nodeName, targetRef: { kind: 'Pod', uid } },
    }));
    const chain = FILTERS.chain(target('kube-proxy', 'endpointslices'), inputs({ nodeName: node.name, neighbours }));
    const item = chain.apply('json', Buffer.from(JSON.stringify({ metadata: { name: 'web' }, endpoints })));
    return JSON.parse(`${item}`).endpoints.map(({ addresses, conditions, nodeName, targetRef }) => ({
      ...{ uid: targetRef.uid, nodeName, ip: addresses[0], ready: conditions.ready },
    }));
  }

  happen(): void {
    // Faults come in runs, as when a hub crashes at every start.
    if (!this.#last || this.below(4) > 0) this.#last = [this.pick(Object.keys(EVENTS)), this.pick(this.nodes)];
    const [what, node] = this.#last;
    this.history.push(`${this.lan.now / TICKS_A_SECOND} s, ${node.name}: ${what}`);
    EVENTS[what](this, node);
    this.settle();
  }

  /** Mends the LAN and the machines. The links stay as they are. */
  heal(): void {
    this.lan.maxDelayTicks = 0;
    for (const node of this.nodes) this.start(Object.assign(node, { side: 0, lies: {}, pausedUntil: 0 }));
    this.settle();
  }
}

export const endpointsOf = ({ name, pods }: ShopNode): Endpoint[] =>
  Object.entries(pods).map(([uid, { ips, ready }]) => ({ uid, nodeName: name, ip: ips[0], ready }));

function changePod(shop: Shop, node: ShopNode): void {
  const pod = { ips: [node.podPrefix + (2 + shop.below(250))], ready: shop.below(4) > 0 };
  node.pods = { ...node.pods, [shop.pick(Object.keys(node.pods))]: pod };
}

function restart(shop: Shop, node: ShopNode): void {
  shop.lan.stop(node);
  shop.start(node);
}

function cutPower(shop: Shop, node: ShopNode): void {
  shop.lan.stop(Object.assign(node, { powered: false, rebooted: true }));
  changePod(shop, node);
}

function move(shop: Shop, node: ShopNode): void {
  const free = [1, 2, 3, 4, 5, 6, 7, 8].map((i) => `192.0.2.${i}`);
  node.address = shop.pick(free.filter((address) => shop.nodes.every((one) => one.address !== address)));
  node.everAt.add(node.address);
}

const EVENTS: Record<string, (shop: Shop, node: ShopNode) => unknown> = {
  'a pod changes': changePod,
  'its hub restarts': restart,
  'its hub is killed': (shop, node) => shop.lan.stop(node),
  'it loses power': cutPower,
  'every hub that is off starts': (shop) => shop.nodes.map((node) => shop.start(node)),
  'its hub pauses': (shop, node) => Object.assign(node, { pausedUntil: shop.lan.now + shop.below(80) }),
  'DHCP moves it': move,
  'all lose power and the link, and it boots first'(shop, first) {
    for (const node of shop.nodes) {
      cutPower(shop, Object.assign(node, { online: false }));
      move(shop, node);
    }
    shop.start(first);
  },
  'its link changes': (_, node) => Object.assign(node, { online: !node.online }),
  'the LAN splits': (shop) => shop.nodes.map((node) => Object.assign(node, { side: shop.below(2) })),
  'the LAN is whole': (shop) => shop.nodes.map((node) => Object.assign(node, { side: 0 })),
  'the delay changes': (shop) => Object.assign(shop.lan, { maxDelayTicks: shop.pick([0, 2, 8, 16]) }),
  'the clock jumps': (shop) => vi.setSystemTime(shop.below(2 ** 42)),
  'it joins or leaves the pool': (shop, node) => node.online && Object.assign(node, { inPool: shop.below(3) > 0 }),
  'it gets a new key': (shop, node) => node.online && restart(shop, Object.assign(node, { keyId: `${shop.lan.now}` })),
  'it lies, or stops'(shop, node) {
    const victim = shop.pick(shop.nodes.filter((one) => one !== node));
    const claim = (ip: string) => ({ ips: [ip], ready: true });
    const [[own], [theirs]] = [endpointsOf(node), endpointsOf(victim)];
    const pods = { [own.uid]: claim(shop.pick([theirs.ip, victim.address])), [theirs.uid]: claim(own.ip) };
    const place = { addresses: [victim.address], annotations: { [PUBLIC_IP]: victim.address } };
    node.lies = shop.below(2) ? { pods, ...place } : {};
  },
  'it may send nonsense'(shop, node) {
    if (shop.below(4) > 0) return;
    node.sentNonsense = true;
    shop.lan.inject(node, shop.pick(['{', '{"pods":7}']));
  },
};
