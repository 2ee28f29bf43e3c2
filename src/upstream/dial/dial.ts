import { isIP, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { connect as connectTls, type TLSSocket } from 'node:tls';
import type { Address } from '../../base/address.js';
import { type Clock, systemClock } from '../clock.js';
import { type Lane, LinkError, type TlsIdentity } from '../exchange.js';
import { brokenProxy, dnsFault, proxyFault, proxyStalled, proxyTlsFault, type Shown, tlsFault } from './faults.js';
import { proxyFor } from './proxy-choice.js';
import { connectToAny, resolve } from './tcp.js';
import { throughProxy } from './through-proxy.js';
import { type Trust, trustOptions, tryingEachCa } from './trust.js';

// TCP keepalive finds a dead HTTP/1.1 connection, and keeps a NAT from forgetting a quiet one.
const KEEPALIVE_MS = 60_000;
// HTTP/2 connections are pinged sooner than this, so they use it only after a GOAWAY.
const HTTP2_KEEPALIVE_MS = 6 * 60_000;

export interface Route {
  readonly target: Address;
  /** The name that the target's certificate must have, if that is not its host. */
  readonly name?: string | undefined;
  readonly identity: TlsIdentity;
  readonly lane: Lane;
  readonly alpn: readonly string[];
  /** In place of this node's own link and proxy. */
  readonly detour?: Detour | undefined;
}

/** A neighbour that lends its link. TLS runs from end to end over it, so it is trusted no more than a router is. */
export interface Detour {
  readonly name: string;
  /** Resolves when the neighbour has joined the stream to an API server. The signal destroys the stream. */
  open(target: Address, signal: AbortSignal): Promise<Duplex>;
  /** It has kept requests waiting. */
  stalled(): void;
}

type Target = Pick<Route, 'target' | 'identity'>;

const plainFault = (error: Error): LinkError => new LinkError(error.message, false);

/** The steps of a connection from this node to the cloud, direct or through a proxy. Every one is made here. */
abstract class Steps {
  /** TCP first, then each layer of TLS. */
  readonly #sockets: Socket[] = [];
  readonly #stop = new AbortController();
  /** What a failure means in the step that is under way. */
  #explain = plainFault;

  /** Bytes of TCP payload, or on a detour the bytes inside TLS. */
  get traffic(): { received: number; sent: number } {
    const [wire] = this.#sockets;
    return { received: wire?.bytesRead ?? 0, sent: wire?.bytesWritten ?? 0 };
  }

  /** For a caller that has lost patience. `ready` then fails with an error that blames the step under way. */
  giveUp(why: string): void {
    this.close(this.#explain(new Error(why)));
  }

  close(why: LinkError): void {
    this.#stop.abort(why);
    for (const socket of this.#sockets.toReversed()) socket.destroy();
  }

  /** Fails with `LinkError`, at once if the connection is closed meanwhile. */
  protected outcomeOf<S>(steps: Promise<S>): Promise<S> {
    const outcome = new Promise<S>((resolve, reject) => {
      this.#stop.signal.addEventListener('abort', () => reject(this.#stop.signal.reason));
      steps.then(resolve, (error: Error) => this.close(error instanceof LinkError ? error : this.#explain(error)));
    });
    outcome.catch(() => {});
    return outcome;
  }

  /** Starts afresh. `socket` leads to the target, and is `wire` unless the proxy speaks TLS. */
  protected async reach({ target, identity }: Target): Promise<{ wire: Socket; socket: Socket }> {
    this.#startAfresh();
    const proxy = proxyFor(target, identity.proxyUrl);
    if (proxy?.kind === 'broken') throw brokenProxy(proxy);
    const { host, port } = proxy?.address ?? target;
    this.#explain = (error) => dnsFault(host, error);
    const ips = isIP(host) ? [host] : await resolve(host);
    this.#explain = proxy ? (error) => proxyFault(proxy, error) : plainFault;
    const wire = this.#keep(await connectToAny(ips, port, this.#stop.signal));
    let socket = wire;
    if (proxy?.kind === 'https') {
      // client-go has one TLS configuration, for the proxy as for the server.
      const trust = { ...identity, name: identity.tlsServerName ?? host };
      socket = await this.secure(socket, trust, ['http/1.1']).catch((error: LinkError) => {
        throw proxyTlsFault(proxy, error);
      });
    }
    if (proxy) {
      this.#explain = (error) => ('code' in error ? proxyFault(proxy, error) : proxyStalled(proxy, target, error));
      await throughProxy(socket, proxy, target);
    }
    this.#explain = plainFault;
    return { wire, socket };
  }

  protected async reachThrough(detour: Detour, target: Address): Promise<{ wire?: Socket; socket: Duplex }> {
    this.#startAfresh();
    return { socket: await detour.open(target, this.#stop.signal) };
  }

  protected secure(under: Duplex, trust: Trust, alpn: readonly string[]): Promise<TLSSocket> {
    return new Promise((resolve, reject) => {
      const options = trustOptions(trust);
      const socket = this.#keep(connectTls({ ...options, socket: under, ALPNProtocols: [...alpn] }));
      let shown: Shown | undefined;
      // By the time that Node reports a refusal, it has dropped the certificate.
      socket.prependOnceListener('secure', () => {
        const certificate = socket.getPeerCertificate();
        if (certificate.raw)
          shown = { certificate, hasRightName: !options.checkServerIdentity?.(trust.name, certificate) };
      });
      socket.once('secureConnect', () => resolve(socket));
      socket.once('error', (error) => reject(Object.assign(tlsFault(error, shown), { cause: error })));
      socket.once('close', () => reject(new LinkError('the server closed the connection', false)));
    });
  }

  #startAfresh(): void {
    for (const refused of this.#sockets.splice(0)) refused.destroy();
  }

  #keep<S extends Socket>(socket: S): S {
    // Each step, and then the caller, hears of an error from the outermost socket.
    this.#sockets.push(socket.on('error', () => {}));
    if (this.#stop.signal.aborted) socket.destroy();
    this.#stop.signal.throwIfAborted();
    return socket;
  }
}

/** One TLS connection of this node's. */
export class Dial extends Steps {
  readonly ready: Promise<TLSSocket>;
  /** How long DNS, TCP and the proxy took, and then the target's TLS handshake. */
  readonly took = { setupMs: 0, handshakeMs: 0 };

  constructor(route: Route, clock: Clock = systemClock) {
    super();
    const connect = (ca: string): Promise<TLSSocket> =>
      this.#connect({ ...route, identity: { ...route.identity, ca } }, clock);
    this.ready = this.outcomeOf(tryingEachCa(route.identity.ca, route.name ?? route.target.host, connect));
  }

  async #connect(route: Route, clock: Clock): Promise<TLSSocket> {
    const { target, name = target.host, identity, lane, alpn, detour } = route;
    const startedMs = clock.now();
    const { wire, socket } = await (detour ? this.reachThrough(detour, target) : this.reach(route));
    const connectedMs = clock.now();
    const certificate = lane === 'node' ? identity.certificate : undefined;
    const secured = await this.secure(socket, { ...identity, name, certificate }, alpn);
    Object.assign(this.took, { setupMs: connectedMs - startedMs, handshakeMs: clock.now() - connectedMs });
    wire?.setKeepAlive(true, secured.alpnProtocol === 'h2' ? HTTP2_KEEPALIVE_MS : KEEPALIVE_MS);
    return secured;
  }
}

/** The far half of a neighbour's detour, over which that neighbour speaks TLS. It can take no detour itself. */
export class BareDial extends Steps {
  readonly ready: Promise<Socket>;

  constructor(target: Target) {
    super();
    this.ready = this.outcomeOf(this.reach(target)).then(({ socket }) => socket);
  }
}
