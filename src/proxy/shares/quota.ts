import { Budget, type Claim, type Holder, THE_NODE } from '../../base/budget.js';
import { KIB, MIB } from '../../base/sizes.js';
import { Refusal } from '../../kube/status.js';
import { COSTS, type MemoryShares } from './memory-shares.js';
import { Turns } from './turns.js';

// A body that is no longer than this never fills a buffer.
const SHORT_BYTES = 64 * KIB;
// Taking a request apart and sending it on is about as much work as this many bytes of a body.
const REQUEST_WORK_BYTES = 32 * KIB;
const NODE_SPOOL_BYTES = 256 * MIB;
const LONGEST_WAIT_MS = 30_000;
const OVER = new Error('the request is over');

/** The budgets that every request draws on. */
export class Quotas {
  readonly connections: Budget;
  readonly open: Budget;
  readonly replies: Budget;
  readonly turns = new Turns();

  constructor({ connections, open, replies }: MemoryShares) {
    this.connections = new Budget(connections);
    this.open = new Budget(open);
    this.replies = new Budget(replies);
  }
}

const tooMuch = (what: string): Refusal =>
  new Refusal(429, `this caller has more ${what} than its share of holdfast's --pod-memory allows`);

/**
 * What one request holds of the hub's memory, and its turns at the processor. A caller's request waits for both, which
 * holds back the API server or the disk in turn. The node's never waits. A method gives undefined if it need not wait.
 */
export class Quota {
  readonly #open: Claim;
  readonly #reply: Claim;
  /** `resting` is a watch or a log that has nothing to send, and holds no more than an open request. */
  #phase: 'working' | 'streaming' | 'resting' | 'over' = 'working';
  #passedBytes = 0;
  #waiting: Promise<void> | undefined;
  #endUrgency: (() => void) | undefined;

  /** Throws a 429 if the caller has too much open. It must be released. */
  constructor(
    private readonly quotas: Quotas,
    readonly holder: Holder,
    openBytes: number,
  ) {
    this.#open = quotas.open.claim(holder);
    this.#reply = quotas.replies.claim(holder);
    if (!this.#open.grow(openBytes)) throw tooMuch('requests and watches open');
  }

  /** It is the hub that holds the request up, and not the API server. */
  get waiting(): boolean {
    return this.#waiting !== undefined;
  }

  /** The most that one reply may hold, if it has to be whole before it is sent. */
  get spoolBytes(): number {
    return this.holder === THE_NODE ? NODE_SPOOL_BYTES : this.quotas.replies.shares.allCallers;
  }

  /**
   * Call it before any work is done. It is here that a caller with too many replies under way is held back.
   * @param small Its reply will be short, so it needs no room until that proves wrong.
   */
  admit(small = false): Promise<void> | undefined {
    if (this.holder === THE_NODE) this.#endUrgency = this.quotas.turns.urgent();
    const waiting = this.#take(small ? 0 : COSTS.reply, REQUEST_WORK_BYTES, 'admission');
    if (!waiting) return undefined;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => reject(tooMuch('replies under way')), LONGEST_WAIT_MS);
      waiting.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }

  /** For bytes that stay in memory until the request is over, or rests. */
  hold(bytes: number): Promise<void> | undefined {
    if (this.#afterPassing(bytes) > SHORT_BYTES) return this.#take(bytes, bytes);
    // A request that is working has room for this much already. Hundreds of watches that wake together do not.
    if (this.#phase === 'resting' && !this.#reply.grow(bytes)) return this.#take(bytes, bytes);
    return this.#brief(bytes);
  }

  /** For bytes that only pass through. */
  pass(bytes: number): Promise<void> | undefined {
    if (this.#afterPassing(bytes) <= SHORT_BYTES) return this.#brief(bytes);
    return this.#take(this.#phase === 'streaming' ? 0 : COSTS.stream, bytes, 'stream');
  }

  /** A stream has sent all that it had. */
  rest(): void {
    this.#endUrgency?.();
    if (this.#waiting || this.#phase === 'over') return;
    this.#phase = 'resting';
    this.#passedBytes = 0;
    this.#reply.release();
  }

  /** For a stream that is held up. Returns what ends that, or undefined if the caller has too many such streams. */
  park(): (() => void) | undefined {
    const claim = this.quotas.open.claim(this.holder);
    return claim.grow(COSTS.parked) ? claim.release : undefined;
  }

  /** Nothing more will be sent. What the client has yet to take is held until `release`. */
  end(): void {
    this.#endUrgency?.();
    this.#phase = 'over';
    if (this.#waiting) this.#reply.release();
  }

  release(): void {
    this.end();
    this.#reply.release();
    this.#open.release();
  }

  #afterPassing(bytes: number): number {
    this.#passedBytes += bytes;
    return this.#passedBytes;
  }

  /** A watch's ordinary events are not made to wait: those behind them would fill buffers that nothing has counted. */
  #brief(bytes: number): undefined {
    this.quotas.turns.debit(this.holder, bytes);
  }

  #take(memory: number, work: number, purpose?: 'admission' | 'stream'): Promise<void> | undefined {
    if (this.holder === THE_NODE) return undefined;
    if (this.#waiting) return this.#waiting.then(() => this.#take(memory, work, purpose));
    if (this.#phase === 'over') return Promise.reject(OVER);
    const woken = this.#phase === 'resting';
    if (purpose === 'stream') this.#phase = 'streaming';
    else if (woken) this.#phase = 'working';
    // However many requests are let in, one of them can always become a stream.
    const spare = purpose === 'admission' ? Math.min(COSTS.stream, this.quotas.replies.limitOf(this.holder) / 2) : 0;
    const turn = (): Promise<void> | undefined => this.quotas.turns.take(this.holder, work);
    const room = memory > 0 || woken ? this.#reply.wait(memory + (woken ? COSTS.reply : 0), spare) : undefined;
    const waiting = (room && woken ? this.#whileParked(room) : room)?.then(turn) ?? turn();
    this.#waiting = waiting?.finally(() => {
      this.#waiting = undefined;
    });
    return this.#waiting;
  }

  /** The API server goes on filling a watch's buffers while it waits, so only so many may. */
  #whileParked(room: Promise<void>): Promise<void> {
    const unpark = this.park();
    if (unpark) return room.finally(unpark);
    room.catch(() => {});
    this.#reply.release();
    return Promise.reject(tooMuch('large events on their way'));
  }
}
