import { Refusal, restartHint } from '../kube/status.js';
import { SlowWrite, StoreError } from '../storage/store-error.js';
import { LinkError } from '../upstream/exchange.js';
import type { Answer, Attempt, Backend, Declined } from './answer.js';
import { type Exchange, isRead } from './exchange.js';
import { REASONS } from './reasons.js';
import type { Downstream } from './respond/downstream.js';
import type { Responder } from './respond/responder.js';

// After a boot with no link, the first reads wait no longer than this from the hub's start.
const FIRST_CONTACT_MS = 2000;
const SHORTEST_WAIT_MS = 250;
const OVER = new Error('this attempt is over');

export interface RouterOptions {
  /** Asked in order. Their answers are current. */
  readonly live: readonly Backend[];
  /** Asked in order when every live backend has declined, or is too slow. */
  readonly fallback: readonly Backend[];
  readonly responder: Responder;
  /** How long a read waits for a server that is up but does not answer, if the cache could. */
  readonly readTimeoutMs: number;
  /** Whether any API server has answered since the hub started. */
  serverConfirmed(): boolean;
}

interface Overtaking {
  readonly backend: Backend;
  readonly answer: Answer;
}

/** Finds the backend that answers a request, and hands its answer to the responder. */
export class Router {
  constructor(private readonly options: RouterOptions) {}

  /** Throws a 503 that names the reason if every backend declines. */
  async route(exchange: Exchange, out: Downstream): Promise<void> {
    const { live, fallback, responder } = this.options;
    const attempt = { signal: out.signal };
    const racing = isRead(exchange) && exchange.admission.identity !== undefined;
    const first = await (racing ? this.#race(exchange, out) : this.#firstOf(live, exchange, out, attempt));
    if (!first) return;
    if ('answer' in first) {
      await responder.send(exchange, out, first.answer, out.signal);
      return first.backend.overtook?.(exchange);
    }
    if (!(await this.#firstOf(fallback, exchange, out, attempt))) return;
    if (first.otherwise) return responder.send(exchange, out, first.otherwise, out.signal);
    exchange.source = 'hub';
    const { reason = 'needs-server', detail } = exchange.declines.find((one) => isIn(fallback, one.backend)) ?? {};
    const why = `${REASONS[reason]}${detail ? `: ${detail}` : ''} (${reason})`;
    throw new Refusal(
      503,
      `holdfast cannot reach the API server (${first.detail}), and ${why}${restartHint(exchange.request)}`,
    );
  }

  /** Sends the first answer. Returns the last backend's word if they all decline. */
  async #firstOf(
    backends: readonly Backend[],
    exchange: Exchange,
    out: Downstream,
    attempt: Attempt,
  ): Promise<Declined | undefined> {
    let last: Declined | undefined;
    for (const backend of backends) {
      try {
        const result = await backend.answer(exchange, attempt);
        if (!('declined' in result))
          return void (await this.options.responder.send(exchange, out, result, attempt.signal));
        last = result;
      } catch (error) {
        // Until the client has been sent something, another backend can still answer.
        last = out.started ? undefined : declineFor(error);
        if (!last) throw error;
      }
      attempt.signal.throwIfAborted();
      const { declined: reason, detail } = last;
      if (reason !== 'not-mine') exchange.declines.push({ backend: backend.name, reason, detail });
    }
    return last;
  }

  /** Asks the live backends. If they go quiet while the client has had nothing, a fallback's answer may win. */
  #race(exchange: Exchange, out: Downstream): Promise<Declined | Overtaking | undefined> {
    const { live, fallback, readTimeoutMs, serverConfirmed } = this.options;
    const cancel = new AbortController();
    const attempt: Attempt = { signal: cancel.signal };
    if (out.over) cancel.abort(OVER);
    out.signal.addEventListener('abort', () => cancel.abort(OVER));
    const deadlineMs = serverConfirmed() ? exchange.startedMs + readTimeoutMs : FIRST_CONTACT_MS;
    let timer: NodeJS.Timeout | undefined;
    let settled = false;
    return new Promise<Declined | Overtaking | undefined>((resolve, reject) => {
      const check = async (): Promise<void> => {
        const quietMs = exchange.quota.waiting ? 0 : attempt.quietMs?.();
        const leftMs = readTimeoutMs - (quietMs ?? readTimeoutMs);
        const overtaking = leftMs > 0 || out.started ? undefined : await overtakerIn(fallback, exchange, out.signal);
        if (settled || out.started) return;
        if (overtaking) {
          resolve(overtaking);
          cancel.abort(OVER);
        } else timer = setTimeout(check, leftMs > 0 ? leftMs : readTimeoutMs);
      };
      timer = setTimeout(check, Math.max(deadlineMs - performance.now(), SHORTEST_WAIT_MS));
      this.#firstOf(live, exchange, out, attempt).then(resolve, reject);
    }).finally(() => {
      settled = true;
      clearTimeout(timer);
    });
  }
}

const isIn = (backends: readonly Backend[], name: string): boolean => backends.some((one) => one.name === name);

/** Never rejects, since the live backend may yet answer. */
async function overtakerIn(
  backends: readonly Backend[],
  exchange: Exchange,
  signal: AbortSignal,
): Promise<Overtaking | undefined> {
  for (const backend of backends.filter((one) => one.overtook)) {
    const answer = await backend.answer(exchange, { signal }).catch(() => undefined);
    if (answer && !('declined' in answer) && !answer.lastResort) return { backend, answer };
  }
  return undefined;
}

/** The failures of one backend that another may make up for. */
function declineFor(error: unknown): Declined | undefined {
  const { message: detail } = error as Error;
  if (error instanceof LinkError) return { declined: error.sent ? 'link-lost' : 'link-down', detail };
  if (error instanceof SlowWrite) return { declined: 'disk-timeout', detail };
  if (!(error instanceof StoreError)) return undefined;
  if (error.code === 'STALLED') return { declined: 'disk-timeout' };
  return error.code === 'DAMAGED' ? { declined: 'damaged' } : { declined: 'store-unavailable', detail };
}
