import type { IncomingHttpHeaders } from 'node:http';
import type { Readable } from 'node:stream';

/** Whose connection carries a request. A `caller` connection never shows a client certificate. */
export type Lane = 'node' | 'caller';

export interface UpstreamRequest {
  readonly lane: Lane;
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
  readonly body: Readable;
  /** How long ago the latest of its bytes came. */
  quietMs(): number;
}

export class LinkError extends Error {
  constructor(
    message: string,
    /** Whether the API server may have received the request. */
    readonly sent: boolean,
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
}
