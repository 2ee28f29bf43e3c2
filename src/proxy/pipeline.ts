import { EventEmitter } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { type Holder, STRANGERS, THE_NODE } from '../base/budget.js';
import type { Authenticator, Caller, Peer } from '../identity/authenticator.js';
import type { KnownTokens } from '../identity/known-tokens.js';
import { WireError } from '../kube/codec.js';
import { isWebSocketWatch, type KubeRequest, parseRequest } from '../kube/request.js';
import { Refusal } from '../kube/status.js';
import type { PodGuard } from '../node/pod-guard.js';
import { StoreError } from '../storage/store-error.js';
import { LinkError } from '../upstream/exchange.js';
import type { Upstream } from '../upstream/upstream.js';
import { type Classifier, hasBody } from './classifier.js';
import type { AnswerSource, Decline, Exchange } from './exchange.js';
import { HIT_HEADERS } from './headers.js';
import type { NodeStatus } from './node-status.js';
import type { RequestRecorder } from './requests/request-recorder.js';
import { Downstream } from './respond/downstream.js';
import type { Router } from './router.js';
import { COSTS } from './shares/memory-shares.js';
import { Quota, type Quotas } from './shares/quota.js';

export interface PipelineOptions {
  readonly authenticator: Authenticator;
  readonly tokens: KnownTokens;
  readonly quotas: Quotas;
  readonly classifier: Classifier;
  readonly router: Router;
  /** For upgrades, which do not pass through the router. */
  readonly upstream: Upstream;
  readonly guard: PodGuard;
  readonly nodeStatus: NodeStatus;
  readonly requests: RequestRecorder;
  readonly log: Logger;
  notePodStatus(exchange: Exchange): void;
}

/** How one request ended. */
export interface Outcome {
  readonly request: KubeRequest;
  readonly caller: Caller['kind'] | 'refused';
  readonly podList: boolean;
  readonly source: AnswerSource;
  readonly declines: readonly Decline[];
  /** 0 if the client left before any answer. */
  readonly status: number;
  /** The body was cut off after the headers. */
  readonly aborted: boolean;
  readonly bytes: number;
  readonly elapsedMs: number;
}

/** Whether it got 503 because every backend had declined it. */
export const wasUnanswered = ({ status, source, declines }: Outcome): boolean =>
  status === 503 && source === 'hub' && declines.length > 0;

/** A request's life: authenticate, classify, route to a backend, and respond. */
export class Pipeline extends EventEmitter<{ answered: [Outcome] }> {
  /** Requests that have not ended. */
  open = 0;

  constructor(private readonly options: PipelineOptions) {
    super();
  }

  /** Never rejects. */
  async handle(message: IncomingMessage, response: ServerResponse, peer: Peer | undefined): Promise<void> {
    const { quotas, tokens, classifier, router, requests, nodeStatus, notePodStatus } = this.options;
    const startedMs = performance.now();
    const out = new Downstream(response);
    const request = parseRequest(message.method ?? '', message.url ?? '', message.headers);
    let exchange: Exchange | undefined;
    let finishNote: (() => void) | undefined;
    let aborted = false;
    this.open++;
    try {
      const caller = await this.#authenticate(message, peer);
      const quota = new Quota(quotas, this.#holderOf(caller), openBytes(message, request));
      out.charge(quota);
      await quota.admit(isHeartbeat(request));
      exchange = await nodeStatus.prepare(await classifier.classify(message, request, caller, quota));
      if (caller.kind === 'token') tokens.presented(caller.token);
      notePodStatus(exchange);
      finishNote = requests.note(exchange);
      await router.route(exchange, out);
    } catch (error) {
      // The link may have gone down only with this request.
      if (exchange?.declines.length) notePodStatus(exchange);
      aborted = out.started && !out.over;
      const refusal = out.over ? undefined : this.#refusalFor(error);
      if (refusal && !aborted) out.refuse(refusal, exchange?.source === 'cache' ? HIT_HEADERS : {});
      else out.abort();
    }
    out.release();
    finishNote?.();
    if (hasBody(message)) void discardRest(message);
    out.releaseQuotaWhenTaken();
    this.open--;
    const { status, bytes } = out;
    const [caller, source] = [exchange?.caller.kind ?? 'refused', exchange?.source ?? 'hub'] as const;
    this.emit('answered', {
      request,
      caller,
      podList: exchange?.podList ?? false,
      source,
      declines: exchange?.declines ?? [],
      status,
      aborted,
      bytes,
      elapsedMs: performance.now() - startedMs,
    });
  }

  /** exec, attach, port-forward, and watches over a WebSocket. Never rejects. */
  async upgrade(message: IncomingMessage, socket: Duplex, head: Buffer, peer: Peer | undefined): Promise<void> {
    socket.on('error', () => socket.destroy());
    const request = parseRequest(message.method ?? '', message.url ?? '', message.headers);
    // Rarely used, so they are loaded only now.
    const failed = (error: Error): void =>
      this.options.log.error({ cause: error.message }, 'could not load the code for upgrades; restart the hub');
    if (isWebSocketWatch(request, message.headers.upgrade)) {
      const webSocket = await import('./respond/websocket-watch.js').catch(failed);
      if (!webSocket || socket.destroyed) return void socket.destroy();
      return this.handle(message, webSocket.asPlainWatch(message, socket, head), peer);
    }
    const loaded = await import('./upgrade.js').catch(failed);
    if (!loaded) return void socket.destroy();
    const { proxyUpgrade, refuseUpgrade } = loaded;
    try {
      const caller = await this.#authenticate(message, peer);
      if (socket.destroyed) return;
      const quota = new Quota(this.options.quotas, this.#holderOf(caller), COSTS.upgrade);
      socket.once('close', () => quota.release());
      const { classifier, guard, upstream, tokens } = this.options;
      this.options.requests.noteUpgrade(caller, request);
      // The hub cannot record what follows an upgrade.
      if ('scope' in request && classifier.readsPodList(request, caller) && upstream.online) {
        const closed = new Promise((resolve) => socket.once('close', resolve));
        void closed.then(await guard.beforeSendingUnrecorded(request.scope));
      }
      await proxyUpgrade(upstream, tokens, caller, message, socket, head);
    } catch (error) {
      const refusal = this.#refusalFor(error);
      refuseUpgrade(socket, refusal.code, 'application/json', refusal.body());
    }
  }

  #authenticate({ url, headers }: IncomingMessage, peer: Peer | undefined): Promise<Caller> {
    if (!url?.startsWith('/')) throw new Refusal(400, 'holdfast is not a forward proxy; the path must start with "/"');
    return this.options.authenticator.authenticate(peer, headers.authorization);
  }

  /** Callers that the API server has never accepted share one quota, since anyone can make up tokens. */
  #holderOf(caller: Caller): Holder {
    if (caller.kind === 'node') return THE_NODE;
    return (caller.kind === 'token' && this.options.tokens.known(caller.token)) || STRANGERS;
  }

  /** The one place where an error becomes a Status. */
  #refusalFor(error: unknown): Refusal {
    if (error instanceof Refusal) return error;
    const { message } = error as Error;
    if (error instanceof LinkError) return new Refusal(503, `holdfast cannot reach the API server (${message})`);
    if (error instanceof StoreError) return new Refusal(503, `holdfast cannot read its cache: ${message}`);
    if (error instanceof WireError || (error as NodeJS.ErrnoException).code?.startsWith('Z_')) {
      this.options.log.warn({ cause: message }, 'a reply of the API server could not be decoded');
      return new Refusal(502, `holdfast cannot decode the API server's reply: ${message}`);
    }
    // The error's message is left out, because for a parse error it quotes the body.
    const at = (error as Error).stack?.split('\n').filter((line) => line.startsWith('    at '));
    this.options.log.error({ error: (error as Error).name, at }, 'a request failed unexpectedly');
    return new Refusal(500, 'holdfast failed unexpectedly; see its log');
  }
}

/** A leader that renews its Lease too late must step down, so that waits behind none of its other requests. */
const isHeartbeat = (request: KubeRequest): boolean => 'name' in request && request.scope.resource === 'leases';

function openBytes({ url = '', rawHeaders }: IncomingMessage, request: KubeRequest): number {
  // Beside a watch of a Table, the hub keeps one of the objects.
  const requests = request.verb === 'watch' && request.accept.prefersTable ? 2 : 1;
  // The URL and the headers are held as they came, parsed, and as they are sent on.
  return requests * COSTS.request + 3 * rawHeaders.reduce((sum, text) => sum + text.length, url.length);
}

/** A body that is left half read keeps its sender waiting, and over HTTP/1.1 blocks the connection. */
async function discardRest(message: IncomingMessage): Promise<void> {
  try {
    if (!message.readableEnded) for await (const _ of message);
  } catch {
    // The client has left.
  }
}
