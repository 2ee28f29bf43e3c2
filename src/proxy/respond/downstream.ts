import { type OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { THE_NODE } from '../../base/budget.js';
import { KIB } from '../../base/sizes.js';
import type { Refusal } from '../../kube/status.js';
import type { Quota } from '../shares/quota.js';

// A client that reads nothing for the first period counts against its quota, and after the second it is cut off.
const STALLED_AFTER_MS = 1000;
const STALL_LIMIT_MS = 30_000;
// So much may queue for the node, since waiting for each block of a list to leave costs more than sending it.
const NODE_AHEAD_BYTES = 512 * KIB;
const OVER = new Error('the response is over');

/** The response to one client. It ends whole, or is visibly aborted. */
export class Downstream {
  status = 0;
  bytes = 0;
  /** A person may pause a log in a pager for as long as they like. */
  patient = false;
  #quota: Quota | undefined;
  #over = false;
  #closed = false;
  readonly #controller = new AbortController();

  /** @param response HTTP/2's compatibility object has the same shape. */
  constructor(private readonly response: ServerResponse) {
    response.on('close', () => {
      this.#closed = true;
      if (!this.#over) this.release();
    });
  }

  /** Fires when the client has left, and on `release`. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get started(): boolean {
    return this.status !== 0;
  }

  get over(): boolean {
    return this.#over;
  }

  /** Call it as soon as the caller is known. */
  charge(quota: Quota): void {
    this.#quota = quota;
    if (this.#over) quota.end();
  }

  /** For a body that is streamed. */
  head(status: number, headers: OutgoingHttpHeaders): void {
    if (this.#over) return;
    this.status = status;
    this.response.writeHead(status, headers);
    // Over HTTP/1.1, `flushHeaders` would encode each byte above 127 a second time. An empty write sends them as they are.
    if (this.response instanceof ServerResponse) this.response.write('', 'latin1');
    else (this.response as ServerResponse).flushHeaders();
  }

  whole(status: number, headers: OutgoingHttpHeaders, body: Buffer): void {
    if (this.#over) return;
    this.status = status;
    this.bytes = body.length;
    this.#over = true;
    const bodiless = status === 204 || status === 304;
    this.response.writeHead(status, bodiless ? headers : { ...headers, 'content-length': body.length }).end(body);
  }

  /** No Retry-After on a 503: client-go would sleep on it, and hold up kubelet. */
  refuse(refusal: Refusal, headers: OutgoingHttpHeaders = {}): void {
    const retry = refusal.code === 429 && { 'retry-after': '1' };
    this.whole(refusal.code, { ...headers, ...retry, 'content-type': 'application/json' }, refusal.body());
  }

  /** Resolves when the client can take more. Throws once the response is over. */
  async write(parts: readonly Buffer[]): Promise<void> {
    if (this.#over) throw OVER;
    const chunk = parts.length === 1 && parts[0] ? parts[0] : Buffer.concat(parts);
    this.bytes += chunk.length;
    if (chunk.length === 0) return;
    // The bytes go before the wait, so that nothing which is written meanwhile can get ahead of them.
    const drained = this.response.write(chunk) || this.#mayRunAhead ? undefined : this.#drained();
    await this.#quota?.pass(chunk.length);
    await drained;
  }

  end(): void {
    if (!this.#over) this.response.end();
    this.#over = true;
  }

  /** HTTP/2 resets the stream with an error code; HTTP/1.1 closes the connection with no last chunk. */
  abort(): void {
    if (!this.#over) this.response.destroy(OVER);
    this.release();
  }

  /** Stops whatever is still being done for this response. */
  release(): void {
    this.#over = true;
    this.#quota?.end();
    this.#controller.abort(OVER);
  }

  /** For a response that is over. What the client has not yet taken is still in the hub's memory. */
  releaseQuotaWhenTaken(): void {
    if (this.#closed) {
      this.#quota?.release();
      return;
    }
    const taken = (): void => {
      clearTimeout(timer);
      this.response.off('close', taken);
      this.#quota?.release();
    };
    const timer = setTimeout(() => {
      taken();
      if (!this.patient) this.response.destroy(OVER);
    }, STALL_LIMIT_MS).unref();
    this.response.on('close', taken);
  }

  get #mayRunAhead(): boolean {
    return this.#quota?.holder === THE_NODE && this.response.writableLength < NODE_AHEAD_BYTES;
  }

  #drained(): Promise<void> {
    return new Promise((resolve) => {
      let giveBack: (() => void) | undefined;
      let timer = setTimeout(() => {
        giveBack = this.#quota?.park();
        if (!giveBack) this.abort();
        // A log may be paused for hours, and must not keep its caller's other requests waiting.
        else if (this.patient) this.#quota?.rest();
        else timer = setTimeout(() => this.abort(), STALL_LIMIT_MS);
      }, STALLED_AFTER_MS);
      const done = (): void => {
        clearTimeout(timer);
        giveBack?.();
        this.response.off('drain', done).off('close', done);
        this.signal.removeEventListener('abort', done);
        resolve();
      };
      this.response.on('drain', done).on('close', done);
      this.signal.addEventListener('abort', done);
    });
  }
}
