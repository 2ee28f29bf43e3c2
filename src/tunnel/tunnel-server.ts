import { once } from 'node:events';
import type { AddressInfo, Socket } from 'node:net';
import { createServer, type Server, type TLSSocket } from 'node:tls';
import { LRUCache } from 'lru-cache';
import type { Address } from '../base/address.js';
import type { Log } from '../base/log.js';
import { clientCasIn } from '../pki/pem.js';
import { NodeTunnel } from './node-tunnel.js';
import { ALPN, HEARTBEAT_MS } from './session.js';

// This is twice the number of nodes that Kubernetes supports. Further connections are closed at once.
const MAX_CONNECTIONS = 10_000;
const HANDSHAKE_TIMEOUT_MS = 20_000;
// A lost tunnel is reported as down for this long. After that the node may have no hub, so it is dialled directly.
const REMEMBER_MS = 3_600_000;

export interface ServerTls {
  readonly cert: string;
  readonly key: string;
  /** The CA that signs the nodes' client certificates. */
  readonly ca: string;
}

const contextOf = (tls: ServerTls) => ({ ...tls, ca: clientCasIn(tls.ca) });

/** Accepts hubs, and keeps the newest connection of each node. */
export class TunnelServer {
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();
  readonly #tunnels = new Map<string, { tunnel: NodeTunnel; expiresAtMs: number }>();
  readonly #lostAtMs = new LRUCache<string, number>({ max: MAX_CONNECTIONS, ttl: REMEMBER_MS });
  readonly #expiry: NodeJS.Timeout;

  constructor(
    tls: ServerTls,
    private readonly log: Log,
    private readonly heartbeatMs = HEARTBEAT_MS,
  ) {
    // `#admit` judges the certificate, so that a hub can be told what is wrong with it.
    const clients = { requestCert: true, rejectUnauthorized: false, handshakeTimeout: HANDSHAKE_TIMEOUT_MS };
    this.#server = createServer({ ...contextOf(tls), ...clients, ALPNProtocols: ALPN }, (socket) =>
      this.#admit(socket),
    );
    this.#server.maxConnections = MAX_CONNECTIONS;
    this.#server.on('tlsClientError', (_, socket) => socket.destroy());
    this.#server.on('connection', (socket: Socket) => {
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
    });
    this.#expiry = setInterval(() => this.#dismissExpired(), heartbeatMs).unref();
  }

  /** Returns the port. */
  async listen(address: Address): Promise<number> {
    await once(this.#server.listen(address), 'listening');
    this.#server.on('error', (error) => this.log.warn({ reason: error.message }, 'could not accept a tunnel'));
    return (this.#server.address() as AddressInfo).port;
  }

  /** Changes the certificates for new connections. Open tunnels are not affected. */
  useTls(tls: ServerTls): void {
    this.#server.setSecureContext(contextOf(tls));
  }

  tunnelOf(node: string): NodeTunnel | undefined {
    return this.#tunnels.get(node)?.tunnel;
  }

  /** When the node's tunnel was lost, if that was within the last hour. */
  lostAtMs(node: string): number | undefined {
    return this.#lostAtMs.get(node);
  }

  get status(): { node: string; sinceMs: number; streams: number }[] {
    return [...this.#tunnels].map(([node, { tunnel }]) => ({ node, sinceMs: tunnel.sinceMs, streams: tunnel.streams }));
  }

  close(): void {
    clearInterval(this.#expiry);
    this.#server.close();
    this.#tunnels.clear();
    for (const socket of this.#sockets) socket.destroy();
  }

  #admit(socket: TLSSocket): void {
    if (socket.alpnProtocol !== 'h2') {
      socket.destroy();
      return;
    }
    const from = socket.remoteAddress;
    const peer = identify(socket);
    const tunnel = new NodeTunnel(socket);
    if ('refusal' in peer) {
      this.log.warn({ from, reason: peer.refusal }, 'refused a tunnel');
      tunnel.dismiss(peer.refusal);
      return;
    }
    const { node, expiresAtMs } = peer;
    this.tunnelOf(node)?.dismiss(`replaced by a connection from ${from}; do two machines share this node's name?`);
    this.#tunnels.set(node, { tunnel, expiresAtMs });
    this.#lostAtMs.delete(node);
    tunnel.accept(this.heartbeatMs);
    this.log.info({ node, from }, 'tunnel is up');
    void tunnel.closed.then((reason) => {
      // If a newer connection has replaced this one, the node's entry now belongs to that.
      if (this.tunnelOf(node) !== tunnel) return;
      this.#tunnels.delete(node);
      this.#lostAtMs.set(node, Date.now());
      this.log.info({ node, reason }, 'tunnel is down');
    });
  }

  #dismissExpired(): void {
    for (const { tunnel, expiresAtMs } of this.#tunnels.values()) {
      if (expiresAtMs < Date.now()) tunnel.dismiss('the certificate that opened this tunnel has expired');
    }
  }
}

/** Recognises a node as the API server does: by the name system:node:NAME and the group system:nodes. */
function identify(socket: TLSSocket): { node: string; expiresAtMs: number } | { refusal: string } {
  const { subject, valid_to } = socket.getPeerCertificate();
  const cure = "give the hub kubelet's kubeconfig for this cluster";
  if (!socket.authorized || !subject) {
    return { refusal: `the client certificate is not accepted (${socket.authorizationError}); ${cure}` };
  }
  const node = /^system:node:([a-z0-9.-]+)$/.exec(String(subject.CN))?.[1];
  if (node && [subject.O].flat().includes('system:nodes')) return { node, expiresAtMs: Date.parse(valid_to) };
  return { refusal: `the client certificate is not that of system:node:NAME in system:nodes; ${cure}` };
}
