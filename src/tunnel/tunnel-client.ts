import { type Http2Session, performServerHandshake, type ServerHttp2Stream } from 'node:http2';
import type { TLSSocket } from 'node:tls';
import { type Address, addressText } from '../base/address.js';
import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import { Dial } from '../upstream/dial/dial.js';
import { proxyNameFor } from '../upstream/dial/proxy-choice.js';
import type { Diagnosis, LinkError, TlsIdentity } from '../upstream/exchange.js';
import { causeOf, dial } from './dial.js';
import { ALPN, HEARTBEAT_MS, maintain, ping, printable, REASON_HEADER, SESSION_OPTIONS } from './session.js';
import { splice } from './splice.js';

// This allows for TCP and TLS over a 3 s round trip.
const ATTEMPT_TIMEOUT_MS = 20_000;
const NO_ANSWER = 'no answer; is holdfast cloud listening there?';
const KUBELET_TIMEOUT_MS = 3000;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 10_000;
// A tunnel that was up for less than this is flapping, and its backoff goes on growing.
const STABLE_AFTER_MS = 3000;

export interface TunnelClientOptions {
  readonly server: Address;
  /** Every stream is connected to this address, and to no other. */
  readonly kubelet: Address;
  readonly log: Log;
  readonly heartbeatMs?: number;
  identity(): TlsIdentity;
}

type State =
  | { readonly state: 'up'; readonly sinceMs: number }
  | ({ readonly state: 'down'; readonly sinceMs: number; readonly reason: string } & Partial<Diagnosis>);

export type TunnelStatus = State & {
  readonly server: string;
  /** The proxy through which it is reached, if any. */
  readonly proxy: string | undefined;
  /** Open connections to kubelet. */
  readonly streams: number;
  /** How many times the tunnel has come up. */
  readonly connects: number;
};

/** The hub's end: keeps one connection to one `holdfast cloud`, and joins each stream on it to kubelet. */
export class TunnelClient {
  #state: State = { state: 'down', sinceMs: Date.now(), reason: 'connecting' };
  #streams = 0;
  #connects = 0;
  #dial: Dial | undefined;
  #session: Http2Session | undefined;
  #timer: NodeJS.Timeout | undefined;
  readonly #backoff = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS);

  constructor(private readonly options: TunnelClientOptions) {
    this.#connect();
  }

  get status(): TunnelStatus {
    const server = addressText(this.options.server);
    const proxy = proxyNameFor(this.options.server, this.options.identity().proxyUrl);
    return { server, proxy, ...this.#state, streams: this.#streams, connects: this.#connects };
  }

  /** The link or the credential has changed: dial now, or find out whether the connection has survived. */
  retry(): void {
    if (this.#session) ping(this.#session);
    else this.#connect();
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#session?.destroy();
    this.#dial?.giveUp('the tunnel is closing');
    this.#session = this.#dial = undefined;
  }

  #connect(): void {
    this.stop();
    const identity = this.options.identity();
    if (!identity.certificate) {
      this.#down("the tunnel needs the node's client certificate, and the kubeconfig has none");
      return;
    }
    const dial = new Dial({ target: this.options.server, identity, lane: 'node', alpn: ALPN });
    this.#dial = dial;
    this.#timer = setTimeout(() => dial.giveUp(NO_ANSWER), ATTEMPT_TIMEOUT_MS);
    dial.ready.then(
      (socket) => this.#dial === dial && this.#greet(dial, socket),
      (error: LinkError) => this.#dial === dial && this.#down(printable(error.message), error.diagnosis),
    );
  }

  #greet(dial: Dial, socket: TLSSocket): void {
    const { server, log, heartbeatMs = HEARTBEAT_MS } = this.options;
    let upAtMs = Number.POSITIVE_INFINITY;
    const lost = (reason: string): void => {
      if (this.#dial !== dial) return;
      if (performance.now() - upAtMs > STABLE_AFTER_MS) this.#backoff.reset();
      this.#down(printable(reason));
    };
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => lost(NO_ANSWER), ATTEMPT_TIMEOUT_MS);
    socket.on('error', (error) => lost(causeOf(error)));
    socket.on('close', () => lost('the server closed the connection'));
    if (socket.alpnProtocol !== 'h2') {
      lost('the server is not holdfast cloud; check the port');
      return;
    }
    const session = performServerHandshake(socket, SESSION_OPTIONS);
    this.#session = session;
    session.on('error', (error) => lost(causeOf(error)));
    session.on('goaway', (_code, _lastStream, reason?: Buffer) =>
      lost(reason?.toString() ?? 'the server closed the connection'),
    );
    session.on('stream', (stream) => void this.#serve(stream));
    // A TLS 1.3 handshake ends before the server has checked our certificate. It pings once it has accepted it.
    session.once('ping', () => {
      if (this.#session !== session) return;
      clearTimeout(this.#timer);
      upAtMs = performance.now();
      this.#connects++;
      this.#state = { state: 'up', sinceMs: Date.now() };
      log.info({ server: addressText(server) }, 'tunnel is up');
    });
    maintain(session, socket, heartbeatMs);
  }

  #down(reason: string, diagnosis?: Diagnosis): void {
    this.stop();
    const was = this.#state;
    if (was.state === 'up' || was.reason !== reason) {
      this.options.log.warn({ server: addressText(this.options.server), reason, ...diagnosis }, 'tunnel is down');
    }
    this.#state = { state: 'down', sinceMs: was.state === 'up' ? Date.now() : was.sinceMs, reason, ...diagnosis };
    this.#timer = setTimeout(() => this.#connect(), this.#backoff.nextMs());
  }

  /** Ignores the target that the request names, so that the cloud can reach nothing on the node but kubelet. */
  async #serve(stream: ServerHttp2Stream): Promise<void> {
    this.#streams++;
    stream.on('error', () => {}).once('close', () => this.#streams--);
    const kubelet = await dial(this.options.kubelet, KUBELET_TIMEOUT_MS).catch((error: Error) => error);
    const wanted = !stream.closed && !stream.destroyed;
    if (kubelet instanceof Error) {
      if (wanted) stream.respond({ ':status': 502, [REASON_HEADER]: printable(kubelet.message) }, { endStream: true });
    } else if (wanted) {
      stream.respond({ ':status': 200 });
      splice(kubelet, stream);
    } else kubelet.destroy();
  }
}
