import type { TLSSocket } from 'node:tls';
import { shortId } from '../base/short-id.js';
import { within } from '../base/timeout.js';
import { Refusal } from '../kube/status.js';
import { type CredentialSource, nodeNameOf, sortedSubject } from '../pki/credential.js';
import { keyIdOf } from '../pki/pem.js';
import { BearerToken } from './bearer-token.js';

// A credential file on a stalled disk must not hold up the answer.
const REFRESH_TIMEOUT_MS = 1000;
const NO_CREDENTIAL = "holdfast has no credential yet: the node's certificate is not there";

/** Who is calling. `lane` picks the upstream connections: only the node's requests use the node's certificate. */
export type Caller =
  | { readonly kind: 'node'; readonly lane: 'node'; readonly authorization?: undefined; readonly byToken?: true }
  | { readonly kind: 'token'; readonly lane: 'caller'; readonly authorization: string; readonly token: BearerToken }
  | { readonly kind: 'anonymous'; readonly lane: 'caller'; readonly authorization?: undefined }
  /** An Authorization header that the hub cannot read, so nothing is cached for it. */
  | { readonly kind: 'opaque'; readonly lane: 'caller'; readonly authorization: string };

const NODE: Caller = { kind: 'node', lane: 'node' };
const NODE_BY_TOKEN: Caller = { ...NODE, byToken: true };
const ANONYMOUS: Caller = { kind: 'anonymous', lane: 'caller' };

/** The certificate that a client proved it holds. */
export interface Peer {
  readonly keyId: string;
  readonly subject: string;
  /** In the past if the certificate could not be verified against the cluster's CA at the handshake. */
  readonly validUntilMs: number;
  /** Set once the peer has shown the hub's own key, so that its open connection survives a certificate rotation. */
  heldNodeKey?: boolean;
}

function tokenIn(authorization = ''): BearerToken | undefined {
  const text = /^bearer ([!-~]+)$/i.exec(authorization)?.[1];
  return text === undefined ? undefined : new BearerToken(text);
}

export function peerOf(socket: TLSSocket): Peer | undefined {
  const certificate = socket.getPeerX509Certificate();
  if (!certificate) return undefined;
  const validUntilMs = socket.authorized ? Date.parse(certificate.validTo) : Number.NEGATIVE_INFINITY;
  return { keyId: keyIdOf(certificate), subject: certificate.subject, validUntilMs };
}

/** Tells the node from everyone else. Tokens are not verified here: the API server does that. */
export class Authenticator {
  /** The name that the API server knows the node by, for a credential that does not say. */
  learntName: string | undefined;

  constructor(
    private readonly credentials: CredentialSource,
    private readonly givenName: string | undefined,
  ) {}

  /**
   * The identity that the node's replies are cached under. It does not change when the certificate is rotated, and
   * owes nothing to an exec plugin, which may fail at a boot.
   */
  get identity(): string | undefined {
    const { certificate, token, exec, basicAuth, impersonation } = this.credentials.current;
    const as = impersonation ? `:as:${shortId(impersonation)}` : '';
    if (certificate) return `node:${sortedSubject(certificate.subject)}${as}`;
    if (exec) return `node:exec${as}`;
    return (token ?? basicAuth) === undefined ? undefined : `node:token${as}`;
  }

  /** The name that is known without asking the API server. */
  get statedName(): string | undefined {
    const { certificate, impersonation } = this.credentials.current;
    return (
      this.givenName ?? (impersonation ? nodeNameOf(String(impersonation['impersonate-user'])) : certificate?.nodeName)
    );
  }

  get name(): string | undefined {
    return this.statedName ?? this.learntName;
  }

  isNode(peer: Peer): boolean {
    const { certificate: own, statedKeyId } = this.credentials.current;
    if (!own || !peer.subject || sortedSubject(peer.subject) !== sortedSubject(own.subject)) return false;
    // A kubelet that does not rotate goes on showing a certificate that its kubeconfig embeds.
    if (peer.keyId === own.keyId || peer.keyId === statedKeyId) peer.heldNodeKey = true;
    return peer.heldNodeKey || peer.validUntilMs > Date.now();
  }

  /** What an exec plugin gives is not the node's here: a kubelet that ran the plugin would not survive its failure. */
  isNodeToken(authorization: string | undefined): boolean {
    return this.#isOwn(tokenIn(authorization));
  }

  /**
   * A certificate outranks a token, as it does at the API server. The node's own token is the exception, since the
   * certificate that kubelet shows beside it may be one that has expired.
   */
  async authenticate(peer: Peer | undefined, authorization: string | undefined): Promise<Caller> {
    const token = tokenIn(authorization);
    if (this.#isOwn(token)) {
      if (!this.identity) throw new Refusal(503, NO_CREDENTIAL);
      return NODE_BY_TOKEN;
    }
    if (peer) return this.isNode(peer) ? NODE : this.#afterRefresh(peer);
    if (authorization === undefined) return ANONYMOUS;
    if (token === undefined) return { kind: 'opaque', lane: 'caller', authorization };
    return { kind: 'token', lane: 'caller', authorization, token };
  }

  #isOwn(token: BearerToken | undefined): boolean {
    const { certificate, token: configured, kubeletToken } = this.credentials.current;
    const own = [kubeletToken, certificate ? undefined : configured];
    // Compared by hash, so that timing says nothing about the node's token.
    return token !== undefined && own.some((text) => text !== undefined && new BearerToken(text).hash === token.hash);
  }

  /** Reads the credential files again before refusing, because kubelet may have just rotated its certificate. */
  async #afterRefresh(peer: Peer): Promise<Caller> {
    await within(REFRESH_TIMEOUT_MS, this.credentials.refresh());
    if (this.isNode(peer)) return NODE;
    if (!this.identity) throw new Refusal(503, NO_CREDENTIAL);
    if (this.credentials.current.exec) {
      throw new Refusal(
        401,
        'holdfast runs the exec plugin itself; use the kubeconfig that `holdfast kubeconfig` prints',
      );
    }
    throw new Refusal(
      401,
      "holdfast accepts no client certificate but this node's own, since it cannot pass one on; use a bearer token",
    );
  }
}
