import type { TLSSocket } from 'node:tls';
import { Refusal } from '../kube/status.js';
import type { CredentialSource } from '../pki/credential.js';
import { keyIdOf } from '../pki/pem.js';
import { BearerToken } from './bearer-token.js';

// A credential file on a stalled disk must not hold up the answer.
const REFRESH_TIMEOUT_MS = 1000;

/** Who is calling, and how its requests go upstream. Only the node's use the node's connections. */
export type Caller =
  | { readonly kind: 'node'; readonly lane: 'node'; readonly authorization?: undefined }
  | { readonly kind: 'token'; readonly lane: 'caller'; readonly authorization: string; readonly token: BearerToken }
  | { readonly kind: 'anonymous'; readonly lane: 'caller'; readonly authorization?: undefined }
  /** An Authorization header that the hub cannot read, so nothing is cached for it. */
  | { readonly kind: 'opaque'; readonly lane: 'caller'; readonly authorization: string };

const NODE: Caller = { kind: 'node', lane: 'node' };
const ANONYMOUS: Caller = { kind: 'anonymous', lane: 'caller' };

/** The certificate that a client proved it holds. */
export interface Peer {
  readonly keyId: string;
  readonly subject: string;
  /** Past if the cluster's CA did not vouch for it at the handshake. */
  readonly validUntilMs: number;
  /** It has held the same key as the hub, which stays true of a connection that outlives a rotation. */
  heldNodeKey?: boolean;
}

export function peerOf(socket: TLSSocket): Peer | undefined {
  const certificate = socket.getPeerX509Certificate();
  if (!certificate) return undefined;
  const validUntilMs = socket.authorized ? Date.parse(certificate.validTo) : Number.NEGATIVE_INFINITY;
  return { keyId: keyIdOf(certificate), subject: certificate.subject, validUntilMs };
}

/** Tells the node from everyone else. Tokens are not judged here: that is the API server's work. */
export class Authenticator {
  constructor(
    private readonly credentials: CredentialSource,
    private readonly givenName: string | undefined,
  ) {}

  /** What the node's part of the cache is stored under. It stays the same through a rotation. */
  get identity(): string | undefined {
    const { certificate, token } = this.credentials.current;
    if (certificate) return `node:${certificate.subject.split('\n').sort().join(',')}`;
    return token === undefined ? undefined : 'node:token';
  }

  get name(): string | undefined {
    return this.givenName ?? this.credentials.current.certificate?.nodeName;
  }

  isNode(peer: Peer): boolean {
    const own = this.credentials.current.certificate;
    if (!own) return false;
    if (peer.keyId === own.keyId) peer.heldNodeKey = true;
    return peer.subject === own.subject && (peer.heldNodeKey || peer.validUntilMs > Date.now());
  }

  /** A certificate outranks a token, as it does at the API server. */
  async authenticate(peer: Peer | undefined, authorization: string | undefined): Promise<Caller> {
    if (peer) return this.isNode(peer) ? NODE : this.#afterRefresh(peer);
    if (authorization === undefined) return ANONYMOUS;
    const text = /^bearer ([!-~]+)$/i.exec(authorization)?.[1];
    if (text === undefined) return { kind: 'opaque', lane: 'caller', authorization };
    const token = new BearerToken(text);
    const { certificate, token: own } = this.credentials.current;
    // Compared by hash, so that timing says nothing about the node's token.
    if (!certificate && own !== undefined && token.hash === new BearerToken(own).hash) return NODE;
    return { kind: 'token', lane: 'caller', authorization, token };
  }

  /** kubelet may have rotated its certificate a moment ago. */
  async #afterRefresh(peer: Peer): Promise<Caller> {
    const patience = new Promise((resolve) => setTimeout(resolve, REFRESH_TIMEOUT_MS).unref());
    await Promise.race([this.credentials.refresh(), patience]);
    if (this.isNode(peer)) return NODE;
    if (!this.identity) throw new Refusal(503, "holdfast has no credential yet: the node's certificate is not there");
    throw new Refusal(
      401,
      "holdfast accepts no client certificate but this node's own, since it cannot pass one on; use a bearer token",
    );
  }
}
