import { EventEmitter } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { TIMED_OUT, within } from '../base/timeout.js';
import { admits } from '../cache/admission.js';
import type { Caller, Peer } from '../identity/authenticator.js';
import { WireError } from '../kube/codec.js';
import { codecs } from '../kube/codecs.js';
import { encodingOf } from '../kube/media.js';
import { isTokenRequest, type KubeRequest, parseRequest } from '../kube/request.js';
import { Refusal } from '../kube/status.js';
import { readTokenRequest, type TokenRequest } from '../kube/token-request.js';
import { StoreError } from '../storage/store-error.js';
import { LinkError } from '../upstream/exchange.js';
import { isLongRunning } from './backends/api-server.js';
import { withPendingWrites } from './backends/outbox.js';
import type { AnswerSource, Exchange, Parts } from './exchange.js';
import { type Gathered, gather } from './gather.js';
import { headersForUpstream } from './headers.js';
import { type Quota, Quotas, take } from './quotas.js';
import { Downstream } from './respond/downstream.js';
import { route } from './router.js';

// A body up to this size can be sent again to another server. A larger one is streamed.
const MAX_BUFFERED_BODY_BYTES = 256 * 1024;
const BODY_TIMEOUT_MS = 30_000;
const REVIEW_TIMEOUT_MS = 5000;

/** How one request ended. */
export interface Outcome {
  readonly request: KubeRequest;
  readonly caller: Caller['kind'] | 'refused';
  readonly source: AnswerSource;
  /** 0 if the client left before any answer. */
  readonly status: number;
  /** The body was cut off after the headers. */
  readonly aborted: boolean;
  readonly bytes: number;
  readonly elapsedMs: number;
}

/** A request's life: authenticate, classify, route, then forward and record or replay, filter, respond. */
export class Pipeline extends EventEmitter<{ answered: [Outcome] }> {
  /** Requests that have not ended. */
  open = 0;
  readonly #quotas = new Quotas();

  constructor(private readonly parts: Parts) {
    super();
  }

  /** Never rejects. */
  async handle(message: IncomingMessage, response: ServerResponse, peer: Peer | undefined): Promise<void> {
    const startedMs = performance.now();
    const out = new Downstream(response);
    const request = parseRequest(message.method ?? '', message.url ?? '', message.headers);
    let exchange: Exchange | undefined;
    let giveBack: (() => void) | undefined;
    let aborted = false;
    this.open++;
    try {
      const caller = await this.#authenticate(message, peer);
      out.quota = this.#quotaOf(caller);
      giveBack = take(out.quota, isLongRunning(request) ? 'streams' : 'requests');
      exchange = await this.#classify(message, { request, caller, out, startedMs });
      await route(this.parts, exchange);
    } catch (error) {
      aborted = out.started && !out.over;
      const refusal = out.over ? undefined : this.#refusalFor(error);
      if (refusal && !aborted)
        out.refuse(refusal, exchange?.source === 'cache' ? { 'cache-status': 'holdfast; hit' } : {});
      else out.abort();
    }
    out.release();
    if (hasBody(message)) void discardRest(message);
    out.whenTaken(() => giveBack?.());
    this.open--;
    const { status, bytes } = out;
    const [caller, source] = [exchange?.caller.kind ?? 'refused', exchange?.source ?? 'hub'] as const;
    this.emit('answered', {
      request,
      caller,
      source,
      status,
      aborted,
      bytes,
      elapsedMs: performance.now() - startedMs,
    });
  }

  /** exec, attach and port-forward. Never rejects. */
  async upgrade(message: IncomingMessage, socket: Duplex, head: Buffer, peer: Peer | undefined): Promise<void> {
    socket.on('error', () => socket.destroy());
    // Rarely used, so it is loaded only now.
    const loaded = await import('./upgrade.js').catch((error: Error) =>
      this.parts.log.error({ cause: error.message }, 'could not load the code for upgrades; restart the hub'),
    );
    if (!loaded) return void socket.destroy();
    const { proxyUpgrade, refuseUpgrade } = loaded;
    try {
      const caller = await this.#authenticate(message, peer);
      if (socket.destroyed) return;
      socket.once('close', take(this.#quotaOf(caller), 'streams'));
      await proxyUpgrade(this.parts, caller, message, socket, head);
    } catch (error) {
      const refusal = this.#refusalFor(error);
      refuseUpgrade(socket, refusal.code, 'application/json', refusal.body());
    }
  }

  #authenticate({ url, headers }: IncomingMessage, peer: Peer | undefined): Promise<Caller> {
    if (!url?.startsWith('/')) throw new Refusal(400, 'holdfast is not a forward proxy; the path must start with "/"');
    return this.parts.authenticator.authenticate(peer, headers.authorization);
  }

  /** Callers that the API server has never accepted share one quota, since anyone can make up tokens. */
  #quotaOf(caller: Caller): Quota {
    if (caller.kind === 'node') return this.#quotas.node;
    return this.#quotas.of((caller.kind === 'token' && this.parts.tokens.known(caller.token)) || 'unknown');
  }

  async #classify(
    message: IncomingMessage,
    known: Pick<Exchange, 'request' | 'caller' | 'out' | 'startedMs'>,
  ): Promise<Exchange> {
    const { request, caller, out, startedMs } = known;
    const headers = headersForUpstream(message.rawHeaders, message.headers, caller);
    const body = await bodyOf(message);
    const identity = admits(request) ? await this.#identityOf(caller) : undefined;
    const token = isTokenRequest(request) ? askedToken(message, body) : undefined;
    const filters = await this.parts.filtering.lens(request, `${identity} ${message.socket.remoteAddress}`);
    const writes = caller.kind === 'token' && identity !== undefined;
    const lens = writes ? withPendingWrites(filters, this.parts.outbox, request, identity) : filters;
    return { request, caller, out, startedMs, headers, body, identity, token, lens, source: 'hub' };
  }

  async #identityOf(caller: Caller): Promise<string | undefined> {
    const { authenticator, tokens, upstream } = this.parts;
    if (caller.kind === 'node') return authenticator.identity;
    if (caller.kind !== 'token') return caller.kind === 'anonymous' ? 'anonymous' : undefined;
    if (!tokens.hasUser(caller.token) && upstream.online) await within(REVIEW_TIMEOUT_MS, tokens.confirm(caller.token));
    return tokens.identityOf(caller.token);
  }

  /** The one place where an error becomes a Status. */
  #refusalFor(error: unknown): Refusal {
    if (error instanceof Refusal) return error;
    const { message } = error as Error;
    if (error instanceof LinkError) return new Refusal(503, `holdfast cannot reach the API server (${message})`);
    if (error instanceof StoreError) return new Refusal(503, `holdfast cannot read its cache: ${message}`);
    if (error instanceof WireError || (error as NodeJS.ErrnoException).code?.startsWith('Z_')) {
      this.parts.log.warn({ cause: message }, 'a reply of the API server could not be decoded');
      return new Refusal(502, `holdfast cannot decode the API server's reply: ${message}`);
    }
    // Not the message, which for a parse error quotes the body.
    const at = (error as Error).stack?.split('\n').filter((line) => line.startsWith('    at '));
    this.parts.log.error({ error: (error as Error).name, at }, 'a request failed unexpectedly');
    return new Refusal(500, 'holdfast failed unexpectedly; see its log');
  }
}

const hasBody = ({ method }: IncomingMessage): boolean => method !== 'GET' && method !== 'HEAD';

/** A body that is left half read keeps its sender waiting, and over HTTP/1.1 blocks the connection. */
async function discardRest(message: IncomingMessage): Promise<void> {
  try {
    if (!message.readableEnded) for await (const _ of message);
  } catch {
    // The client has left.
  }
}

async function bodyOf(message: IncomingMessage): Promise<Gathered | undefined> {
  if (!hasBody(message)) return undefined;
  const chunks = message.iterator({ destroyOnReturn: false });
  const body = await within(BODY_TIMEOUT_MS, gather(chunks, MAX_BUFFERED_BODY_BYTES));
  if (body === TIMED_OUT) throw new Refusal(408, 'the request body did not arrive in time');
  // Over HTTP/2 a body that was cut off ends like any other.
  if (message.aborted) throw new Refusal(400, 'the request body was cut off');
  return body;
}

/** Undefined if it cannot be read, which is the API server's to refuse. */
function askedToken({ headers }: IncomingMessage, body: Gathered | undefined): TokenRequest | undefined {
  const encoding = encodingOf(headers['content-type'] ?? 'application/json');
  if (!encoding || !Buffer.isBuffer(body)) return undefined;
  try {
    return readTokenRequest(encoding, codecs[encoding].unwrap(body).item);
  } catch {
    return undefined;
  }
}
