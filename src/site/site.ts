import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { Log } from '../base/log.js';
import { MIB } from '../base/sizes.js';
import type { Member } from './member.js';
import type { Line, LineListener, Neighbour, NeighbourState, Transport } from './neighbour.js';
import { NOTHING_SAID, readMessage, type Statement } from './statement.js';

/** `Site.tick` is called this often. A tick sends what has changed, so no hub sends more messages than it has ticks. */
export const TICK_MS = 250;
const TICKS_A_SECOND = 1000 / TICK_MS;
const HEARTBEAT_TICKS = 3 * TICKS_A_SECOND;
const SEARCH_TICKS = 2 * TICKS_A_SECOND;
export const SILENT_SECONDS = 10;
export const CUT_OFF_SECONDS = 60;
/** What one neighbour may send in each window. */
const WINDOW_TICKS = 10 * TICKS_A_SECOND;
export const ALLOWANCE = {
  messages: 200,
  bytes: 8 * MIB,
  connections: 20,
  streams: 500,
  sightings: 20,
  // Twice what a hub sends to all of its neighbours together.
  'bytes of feeds': 160 * MIB,
};

type Mutable<T> = { -readonly [K in keyof T]: T[K] };

interface Peer extends Mutable<Neighbour> {
  line: Line | undefined;
  /** The `serial` of the last line that was taken. */
  serial: number;
  cutOffTicks: number;
  used: Partial<typeof ALLOWANCE>;
}

interface Events {
  /** Its state, statement or Node has changed, or it has joined or left the site. */
  change: [Neighbour];
  /** Whatever else is open to this neighbour must be closed: it is silent, is cut off or has left. */
  lost: [Neighbour];
  /** What a listener says is sent in the same tick. */
  tick: [];
}

/**
 * This hub's neighbours, and what each says about itself. It does no I/O and reads no clock: time is the count of
 * ticks, so neither a clock that jumps nor a pause of this process makes a neighbour silent.
 */
export class Site extends EventEmitter<Events> {
  /** This node's. Empty until it is a member. */
  name = '';
  readonly #peers = new Map<string, Peer>();
  #statement = NOTHING_SAID;
  #unsent: Partial<Statement> = {};
  #ticks = 0;
  #ticksToSearch = 0;

  constructor(
    private readonly transport: Transport,
    private readonly log: Log,
  ) {
    super();
  }

  get neighbours(): ReadonlyMap<string, Neighbour> {
    return this.#peers;
  }

  /** This hub's own. */
  get statement(): Statement {
    return this.#statement;
  }

  /** A node with a new key is a new neighbour. */
  setMembers(name: string, members: readonly Member[]): void {
    this.name = name;
    const others = new Map(members.filter((one) => one.keyId && one.name !== name).map((one) => [one.name, one]));
    for (const peer of this.#peers.values()) {
      if (others.get(peer.name)?.keyId === peer.member.keyId) continue;
      this.#peers.delete(peer.name);
      this.#lose(peer);
      this.#changed(peer);
    }
    for (const member of others.values()) {
      const known = this.#peers.get(member.name);
      if (isDeepStrictEqual(known?.member, member)) continue;
      const peer = Object.assign(known ?? newPeer(member), { member });
      this.#peers.set(member.name, peer);
      this.#ticksToSearch = 0;
      this.#changed(peer);
    }
  }

  /** Neighbours are told at the next tick. */
  say(fields: Partial<Statement>): void {
    const changed = Object.entries(fields).filter(
      ([field, value]) => !isDeepStrictEqual(value, this.#statement[field as keyof Statement]),
    );
    if (changed.length === 0) return;
    this.#unsent = { ...this.#unsent, ...Object.fromEntries(changed) };
    this.#statement = { ...this.#statement, ...this.#unsent };
  }

  tick(): void {
    const ticks = this.#ticks++;
    for (const peer of this.#peers.values()) {
      if (ticks % WINDOW_TICKS === 0) peer.used = {};
      this.#age(peer);
    }
    this.emit('tick');
    if (ticks % HEARTBEAT_TICKS === 0 || Object.keys(this.#unsent).length > 0) {
      const message = JSON.stringify(this.#unsent);
      this.#unsent = {};
      for (const { line } of this.#peers.values()) line?.send(message);
    }
    if (--this.#ticksToSearch <= 0) this.#search();
  }

  /** Anyone on the LAN can claim this, so it is only a place to try. */
  sighted(name: string, address: string): void {
    const peer = this.#peers.get(name);
    if (peer && isMissing(peer) && this.#dials(peer) && use(peer, 'sightings', 1)) this.transport.dial(name, address);
  }

  /** Undefined if the line is not wanted, and has been closed. */
  attach(name: string, line: Line): LineListener | undefined {
    const peer = this.#peers.get(name);
    // A first message can arrive after that of a later line, and would bring back what the neighbour said before.
    const overtaken = peer && line.serial !== undefined && line.serial < peer.serial;
    // The end that dials keeps its first line. The other takes the newest, since it may not know that the last is dead.
    if (!peer || overtaken || (peer.line && this.#dials(peer)) || !this.charge(name, 'connections'))
      return void line.close();
    this.#hangUp(peer);
    peer.line = line;
    peer.serial = line.serial ?? 0;
    line.send(JSON.stringify(this.#statement));
    return {
      message: (text) => void (peer.line === line && this.#heard(peer, line, text)),
      closed: () => void (peer.line === line && this.#hangUp(peer)),
    };
  }

  /** False if the neighbour is cut off, as it is when this takes it past its allowance. */
  charge(name: string, what: keyof typeof ALLOWANCE, amount = 1): boolean {
    const peer = this.#peers.get(name);
    if (!peer || peer.state === 'cut-off') return false;
    if (use(peer, what, amount)) return true;
    this.cutOff(name, `more than ${ALLOWANCE[what]} ${what} in ${WINDOW_TICKS / TICKS_A_SECOND} s`);
    return false;
  }

  /** @param reason Is shown to the operator, so it quotes nothing that the neighbour sent. */
  cutOff(name: string, reason: string): void {
    const peer = this.#peers.get(name);
    if (!peer || peer.state === 'cut-off') return;
    peer.cutOffs++;
    peer.statement = undefined;
    peer.cutOffTicks = CUT_OFF_SECONDS * TICKS_A_SECOND;
    this.#become(peer, 'cut-off', reason);
  }

  #heard(peer: Peer, { address }: Line, text: string): void {
    if (!this.charge(peer.name, 'messages') || !this.charge(peer.name, 'bytes', text.length)) return;
    let fields: Partial<Statement>;
    try {
      fields = readMessage(text);
    } catch (error) {
      this.cutOff(peer.name, `a bad message: ${error instanceof TypeError ? error.message : 'it is not JSON'}`);
      return;
    }
    peer.quietSeconds = 0;
    const isNews = Object.keys(fields).length > 0;
    if (isNews || !peer.statement) peer.statement = { ...(peer.statement ?? NOTHING_SAID), ...fields };
    peer.address = address;
    if (peer.state !== 'up') this.#become(peer, 'up');
    else if (isNews) this.#changed(peer);
  }

  /** A closed line alone changes nothing: the neighbour's hub may be restarting while its pods run on. */
  #age(peer: Peer): void {
    peer.quietSeconds += 1 / TICKS_A_SECOND;
    if (peer.state === 'cut-off') {
      if (--peer.cutOffTicks === 0) this.#become(peer, 'silent');
    } else if (peer.quietSeconds % SILENT_SECONDS === 0) {
      if (peer.state === 'silent') this.#hangUp(peer);
      else this.#become(peer, 'silent');
    }
  }

  #search(): void {
    this.#ticksToSearch = SEARCH_TICKS;
    const missing = [...this.#peers.values()].filter(isMissing);
    const placesOf = ({ address, member }: Peer): string[] => [...new Set([address ?? [], member.addresses].flat())];
    const awaited = missing.filter((peer) => !this.#dials(peer));
    if (awaited.length > 0) this.transport.announce(awaited.flatMap(placesOf));
    for (const peer of missing.filter((one) => this.#dials(one))) {
      for (const address of placesOf(peer)) this.transport.dial(peer.name, address);
    }
  }

  /** Two hubs share one line, which the first by name dials. */
  #dials({ name }: Peer): boolean {
    return this.name < name;
  }

  #become(peer: Peer, state: NeighbourState, reason?: string): void {
    Object.assign(peer, { state, reason });
    const about = { neighbour: peer.name, address: peer.address, reason };
    if (state === 'up') this.log.info(about, 'a neighbour is up');
    else {
      this.log.warn(about, state === 'silent' ? 'a neighbour is silent' : 'cut a neighbour off');
      this.#lose(peer);
    }
    this.#changed(peer);
  }

  #changed(peer: Peer): void {
    this.say({ hears: [...this.#peers.values()].flatMap(({ name, state }) => (state === 'up' ? name : [])).sort() });
    this.emit('change', peer);
  }

  #lose(peer: Peer): void {
    this.#hangUp(peer);
    this.emit('lost', peer);
  }

  #hangUp(peer: Peer): void {
    const { line } = peer;
    peer.line = undefined;
    line?.close();
  }
}

const isMissing = ({ line, state }: Peer): boolean => !line && state !== 'cut-off';

function use({ used }: Peer, what: keyof typeof ALLOWANCE, amount: number): boolean {
  used[what] = (used[what] ?? 0) + amount;
  return used[what] <= ALLOWANCE[what];
}

const newPeer = (member: Member): Peer => ({
  ...{ name: member.name, member, state: 'awaited', quietSeconds: 0, cutOffs: 0, cutOffTicks: 0, used: {} },
  ...{ address: undefined, statement: undefined, reason: undefined, line: undefined, serial: 0 },
});
