import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import type { Logger } from 'pino';
import { collect } from '../kube/limits.js';
import { inflated } from './body.js';
import type { Clock } from './clock.js';
import type { Detour } from './dial/dial.js';
import { ignoresProxyVariable } from './dial/proxy-choice.js';
import { checkForDraining } from './draining.js';
import { type Lane, LinkError, type TlsIdentity, type UpstreamReply, type UpstreamRequest } from './exchange.js';
import { Server, type ServerOptions } from './server.js';
import type { LinkTimings } from './silence.js';

const CALL_TIMEOUT_MS = 30_000;
const MAX_CALL_REPLY_BYTES = 4 * 1024 * 1024;

export interface UpstreamOptions extends Pick<ServerOptions, 'lockOut'> {
  readonly servers: readonly URL[];
  readonly lbMode: 'rr' | 'priority';
  readonly timings: LinkTimings;
  /** The system's clock, unless a test supplies another. */
  readonly clock?: Clock;
  /** The User-Agent of the hub's own requests. */
  readonly userAgent: string;
  readonly log: Logger;
  identity(): TlsIdentity;
  /** Keeps `identity()` current, where an exec plugin gives the credential. */
  readonly login?: { ready(): Promise<void>; renew(refused: TlsIdentity): Promise<boolean> };
}

/** Whose credential the hub uses for a request of its own. */
export interface Principal {
  readonly lane: Lane;
  readonly authorization?: string | undefined;
  /** The `Impersonate-` headers of a caller that acts as someone else. */
  readonly impersonation?: UpstreamRequest['headers'] | undefined;
}

export interface CallReply<T> {
  readonly status: number;
  readonly date: string | undefined;
  /** Undefined unless the call succeeded. */
  readonly body: T | undefined;
}

export const AS_NODE: Principal = { lane: 'node' };

export const isGatewayFailure = (status: number): boolean => status >= 502 && status <= 504;

/** All API servers as one. `reconnect` fires when any server returns, `online` only when the first does. */
export class Upstream extends EventEmitter<{ online: []; offline: []; reconnect: [] }> {
  readonly servers: readonly Server[];
  /** The neighbours that offer their links. Each is the same object from one call to the next. */
  detours = (): readonly Detour[] => [];
  #turn = 0;
  #online = true;

  constructor(private readonly options: UpstreamOptions) {
    super();
    // Every offline watch listens for `online`, and the proxy's quotas already limit how many there are.
    this.setMaxListeners(0);
    if (ignoresProxyVariable()) options.log.warn('HTTPS_PROXY is ignored, as it is not a URL; write a % in it as %25');
    // While one server answers on this node's own link, it is not the link that keeps the others away.
    const detours = (): readonly Detour[] => (this.onOwnLink ? [] : this.detours());
    const onHealth = (server: Server): void => this.#changed(server);
    this.servers = options.servers.map((url) => new Server(url, { ...options, detours, onHealth }));
  }

  /** Also true at start, when no server has answered or failed yet. */
  get online(): boolean {
    return this.#online;
  }

  /** Whether any server has answered since start. */
  get confirmed(): boolean {
    return this.servers.some((server) => server.health.state === 'up');
  }

  get onOwnLink(): boolean {
    return this.servers.some((server) => server.onOwnLink);
  }

  start(): void {
    for (const server of this.servers) server.check();
  }

  choose(except?: Server): Server | undefined {
    const up = this.servers.filter((server) => server.health.state !== 'down' && server !== except);
    const usable = up.every((server) => server.draining) ? up : up.filter((server) => !server.draining);
    return usable[this.options.lbMode === 'rr' ? this.#turn++ % usable.length : 0];
  }

  /** Fails with `LinkError`. After a 401, the node's request is sent again if that has brought a new credential. */
  async send(request: UpstreamRequest): Promise<UpstreamReply> {
    const { login, identity } = this.options;
    if (request.lane !== 'node' || !login) return this.#send(request);
    await this.credentialReady(request.lane);
    const used = identity();
    const reply = await this.#send(request);
    const canResend = request.body === undefined || Buffer.isBuffer(request.body);
    if (reply.status !== 401 || !(await login.renew(used)) || !canResend) return reply;
    reply.body.destroy();
    return this.#send(request);
  }

  /** An exec plugin is neither run nor waited for while the link is down. */
  async credentialReady(lane: Lane): Promise<void> {
    if (lane === 'node' && this.#online) await this.options.login?.ready();
  }

  /** A read is tried once more; a write only if it cannot have been received. */
  async #send(request: UpstreamRequest): Promise<UpstreamReply> {
    const repeatable = request.repeatable || request.method === 'GET' || request.method === 'HEAD';
    const first = this.choose();
    if (!first) throw new LinkError(this.offlineReason, false);
    const authorized = this.authorize(request);
    let next: Server | undefined;
    try {
      const reply = await this.#sendTo(first, authorized);
      next = repeatable && isGatewayFailure(reply.status) ? this.choose(first) : undefined;
      if (!next) return reply;
      reply.body.destroy();
    } catch (error) {
      if (!(error instanceof LinkError) || request.signal?.aborted || (error.sent && !repeatable)) throw error;
      next = this.choose(first) ?? this.choose();
      if (!next) throw error;
    }
    return this.#sendTo(next, authorized);
  }

  /** Adds the kubeconfig's headers to the node's requests. As in client-go, a token goes beside a certificate too. */
  authorize<T extends Pick<UpstreamRequest, 'lane' | 'headers'>>(request: T): T {
    if (request.lane !== 'node') return request;
    const { certificate, token, basicAuth, impersonation, whyNone } = this.options.identity();
    const authorization = token ? `Bearer ${token}` : basicAuth;
    if (!certificate && !authorization) {
      throw new LinkError(whyNone ?? "the node's credential has not been written yet", false);
    }
    const as = request.headers['impersonate-user'] ? undefined : impersonation;
    return { ...request, headers: { ...request.headers, ...as, ...(authorization && { authorization }) } };
  }

  /** A request of the hub's own. */
  open(as: Principal, request: Omit<UpstreamRequest, 'lane'>): Promise<UpstreamReply> {
    const headers = { 'user-agent': this.options.userAgent, authorization: as.authorization, ...request.headers };
    return this.send({ ...request, lane: as.lane, headers: { ...headers, ...as.impersonation } });
  }

  /** A small JSON request of the hub's own. With `review`, it is a POST that changes nothing. */
  async call<T>(as: Principal, url: string, review?: object): Promise<CallReply<T>> {
    const reply = await this.open(as, {
      method: review ? 'POST' : 'GET',
      url,
      headers: { accept: 'application/json', 'content-type': review && 'application/json' },
      body: review && Buffer.from(JSON.stringify(review)),
      repeatable: true,
      signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
    });
    const text = (await collect(inflated(reply), MAX_CALL_REPLY_BYTES)).toString();
    const { status, headers } = reply;
    return { status, date: headers.date, body: status < 300 ? (JSON.parse(text) as T) : undefined };
  }

  get offlineReason(): string {
    const reasons = this.servers.flatMap(({ health }) => (health.state === 'down' ? health.reason : []));
    return [...new Set(reasons)].join('; ');
  }

  credentialChanged(): void {
    for (const server of this.servers) server.retireConnections();
  }

  stop(): void {
    for (const server of this.servers) server.stop();
  }

  /** A request that a server refuses because it is shutting down goes on to one that is not, even if it is a write. */
  async #sendTo(server: Server, request: UpstreamRequest, triesLeft = this.servers.length): Promise<UpstreamReply> {
    const { reply, draining } = await checkForDraining(await server.send(request));
    if (isGatewayFailure(reply.status)) server.check();
    if (!draining) return reply;
    if (!server.draining) this.options.log.info({ server: server.url.host }, 'API server is shutting down');
    server.noteDraining();
    // A streamed body has been used up. The client's own retry will find another server.
    const next = triesLeft > 1 && !(request.body instanceof Readable) ? this.choose(server) : undefined;
    return next && !next.draining ? this.#sendTo(next, request, triesLeft - 1) : reply;
  }

  #changed({ url, health }: Server): void {
    const { log } = this.options;
    if (health.state === 'down') {
      const { reason, cause, advice } = health;
      log.warn({ server: url.host, reason, cause, advice }, 'API server is down');
    } else
      log.info({ server: url.host, through: 'through' in health ? health.through : undefined }, 'API server is up');
    const was = this.#online;
    this.#online = this.servers.some((server) => server.health.state !== 'down');
    if (health.state === 'up') this.emit('reconnect');
    if (this.#online !== was) this.emit(this.#online ? 'online' : 'offline');
  }
}
