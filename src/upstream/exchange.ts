import type { IncomingHttpHeaders } from 'node:http';
import type { Readable } from 'node:stream';
import type { ReplyBody } from './reply-body.js';

/** Go's limit, which has none on the number of headers. */
export const MAX_REPLY_HEADER_BYTES = 10 * 1024 * 1024;

/** Whose connection carries a request. A `caller` connection never shows a client certificate. */
export type Lane = 'node' | 'caller';

/**
 * Replies on one connection arrive in turn, so on a slow link a small one waits for all that was sent before it. Each
 * lane therefore has connections of their own for Leases, and for what the hub fetches for itself.
 */
export type Track = 'heartbeat' | 'ordinary' | 'background';

export interface UpstreamRequest {
  readonly lane: Lane;
  /** The hub's own work, which no client's request should wait behind. */
  readonly background?: boolean | undefined;
  readonly method: string;
  readonly url: string;
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  readonly body?: Buffer | Readable | undefined;
  /** The body may be quiet for any length of time: a watch, or a followed log. */
  readonly longRunning?: boolean | undefined;
  /** A write that changes nothing, such as a review, and so may be sent again. */
  readonly repeatable?: boolean | undefined;
  readonly signal?: AbortSignal | undefined;
}

export interface UpstreamReply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  /** Fails with `LinkError` if it is cut. Destroy it to cancel the request. */
  readonly body: ReplyBody;
  /** How long ago the latest of its bytes came. */
  quietMs(): number;
}

/** What is in the way of a connection, where the hub can tell, and what an operator should do. */
export interface Diagnosis {
  readonly cause: 'dns' | 'proxy' | 'captive-portal' | 'intercepting-ca' | 'clock' | 'certificate';
  readonly advice: string;
}

export class LinkError extends Error {
  constructor(
    message: string,
    /** Whether the API server may have received the request. */
    readonly sent: boolean,
    readonly diagnosis?: Diagnosis,
  ) {
    super(message);
  }
}

/** The server has said that it did not take the request, so even a write may be sent again (RFC 9113, section 8.7). */
export class TurnedAway extends LinkError {
  constructor() {
    super('the server is going away', false);
  }
}

/** What the hub needs of the kubeconfig to connect. */
export interface TlsIdentity {
  readonly ca: string;
  readonly tlsServerName?: string | undefined;
  /** The cluster's proxy-url: http, https or socks5. It may hold a password. */
  readonly proxyUrl?: string | undefined;
  readonly certificate?: { readonly cert: string; readonly key: string } | undefined;
  readonly token?: string | undefined;
  /** An Authorization header, in place of a token. */
  readonly basicAuth?: string | undefined;
  readonly impersonation?: UpstreamRequest['headers'] | undefined;
  /** Why there is no credential. */
  readonly whyNone?: string | undefined;
}
