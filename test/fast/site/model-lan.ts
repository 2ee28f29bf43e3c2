import type { Line, LineListener, Transport } from '../../../src/site/neighbour.js';
import { type Site, TICK_MS } from '../../../src/site/site.js';

export const TICKS_A_SECOND = 1000 / TICK_MS;
// As in src/site/lan/: the time for a handshake, and then for a first message.
const HANDSHAKE_TICKS = 5 * TICKS_A_SECOND;
const CLOSE = Symbol('close');

export interface Machine {
  readonly name: string;
  keyId: string;
  address: string;
  /** Machines reach each other while this is the same. */
  side: number;
  powered: boolean;
  /** Its running hub. */
  site: Site | undefined;
  /** Until then its hub gets no CPU. */
  pausedUntil: number;
}

interface End {
  readonly machine: Machine;
  readonly site: Site;
  readonly address: string;
  readonly line: Line;
  readonly inbox: { due: number; item: string | typeof CLOSE }[];
  listener?: LineListener | undefined;
  closed: boolean;
}

/** TCP, as far as a hub can tell: each connection is in order, waits out a split, and may be overtaken by another. */
export class ModelLan {
  now = 0;
  maxDelayTicks = 0;
  /** Dials, announcements and messages, by the name of the sender. */
  readonly sent = new Map<string, number>();
  #connections: { ends: [dialler: End, acceptor: End]; openedAt: number }[] = [];
  #later: { due: number; act(): void }[] = [];
  #lines = 0;

  constructor(
    private readonly machines: readonly Machine[],
    private readonly below: (bound: number) => number,
    private readonly delivered: (to: Machine, from: Machine) => void,
  ) {}

  transportOf(machine: Machine): Transport {
    return {
      dial: (name, address) => {
        const other = this.machines.find((one) => one.name === name && one.address === address);
        this.#send(machine, other ? [other] : [], (to) => this.#connect(machine, to));
      },
      announce: () => {
        const { name, address } = machine;
        this.#send(machine, this.machines, (to) => to.site?.sighted(name, address));
      },
    };
  }

  /** The kernel of a killed hub sends what is queued and then closes. After a power cut, nothing is closed. */
  stop(machine: Machine): void {
    for (const end of this.#connections.flatMap(({ ends }) => ends)) {
      if (end.machine !== machine) continue;
      if (machine.powered) end.line.close();
      else end.closed = true;
    }
    machine.site = undefined;
  }

  /** Sends this on each of the machine's lines, behind its hub's back. */
  inject(machine: Machine, text: string): void {
    for (const end of this.#connections.flatMap(({ ends }) => ends))
      if (end.machine === machine && end.listener) end.line.send(text);
  }

  step(): void {
    this.now++;
    const due = this.#later.filter((one) => one.due <= this.now);
    this.#later = this.#later.filter((one) => one.due > this.now);
    for (const { act } of due) act();
    for (const { ends, openedAt } of this.#connections) {
      const [dialler, acceptor] = ends;
      if (!acceptor.listener && this.now > openedAt + HANDSHAKE_TICKS) acceptor.line.close();
      if (ends.some((end) => end.address !== end.machine.address) || !meet(dialler.machine, acceptor.machine)) continue;
      this.#deliver(acceptor, dialler);
      this.#deliver(dialler, acceptor);
    }
    this.#connections = this.#connections.filter(({ ends }) => ends.some(({ closed }) => !closed));
  }

  runs({ site, pausedUntil }: Machine): boolean {
    return site !== undefined && pausedUntil <= this.now;
  }

  #due(from: Machine): number {
    this.sent.set(from.name, (this.sent.get(from.name) ?? 0) + 1);
    return this.now + 1 + this.below(this.below(2) ? 2 : this.maxDelayTicks + 1);
  }

  #send(from: Machine, others: readonly Machine[], arrive: (to: Machine) => void): void {
    const { site } = from;
    const act = () => {
      if (from.site !== site || !this.runs(from)) return;
      for (const to of others) if (to !== from && meet(from, to) && this.runs(to)) arrive(to);
    };
    this.#later.push({ due: this.#due(from), act });
  }

  #connect(from: Machine, to: Machine): void {
    if (!trusts(from, to) || !trusts(to, from)) return;
    const endAt = (machine: Machine, other: Machine, otherEnd: () => End): End => {
      const put = (item) => void (end.closed || otherEnd().inbox.push({ due: this.#due(machine), item }));
      const close = () => {
        put(CLOSE);
        end.closed = true;
      };
      const line = { address: other.address, serial: this.#lines++, send: put, close };
      const end: End = {
        machine,
        site: machine.site as Site,
        address: machine.address,
        line,
        inbox: [],
        closed: false,
      };
      return end;
    };
    const dialler: End = endAt(from, to, () => acceptor);
    const acceptor: End = endAt(to, from, () => dialler);
    this.#connections.push({ ends: [dialler, acceptor], openedAt: this.now });
    dialler.listener = dialler.site.attach(to.name, dialler.line);
  }

  #deliver(end: End, from: End): void {
    while (end.inbox.length > 0 && end.inbox[0].due <= this.now && (end.closed || this.runs(end.machine))) {
      const [{ item }] = end.inbox.splice(0, 1);
      // The kernel answers with a reset.
      if (end.closed) from.inbox.push(...(from.closed ? [] : [{ due: this.now + 1, item: CLOSE } as const]));
      else if (item === CLOSE) {
        end.closed = true;
        end.listener?.closed();
      } else {
        end.listener ??= end.site.attach(from.machine.name, end.line);
        end.listener?.message(item);
        this.delivered(end.machine, from.machine);
      }
    }
  }
}

const meet = (one: Machine, other: Machine): boolean => one.powered && other.powered && one.side === other.side;

const trusts = ({ site }: Machine, { name, keyId }: Machine): boolean =>
  site?.neighbours.get(name)?.member.keyId === keyId;
