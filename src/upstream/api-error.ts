import { codecs, readStatus } from '../kube/codecs.js';
import { collect, MAX_ENVELOPE_BYTES } from '../kube/limits.js';
import { encodingOf } from '../kube/media.js';
import type { StatusSummary } from '../kube/wire-terms.js';
import { inflated } from './body.js';
import type { UpstreamReply } from './exchange.js';

/** The API server answered a request of the hub's own, and not with what was asked for. */
export class ApiError extends Error {
  /** @param detail The server's own words. They can name objects, so they are not part of `message`. */
  constructor(
    readonly code: number,
    readonly detail: string,
  ) {
    super(`the API server answered ${code}`);
  }

  /** Asking again soon will not help. Most often a right is missing. */
  get lasting(): boolean {
    return this.code >= 400 && this.code < 500 && this.code !== 410 && this.code !== 429;
  }
}

/** Undefined if the body is not a Status, as from a load balancer. */
export function statusIn(contentType: string | undefined, body: Buffer): StatusSummary | undefined {
  const encoding = encodingOf(contentType);
  try {
    return encoding && readStatus(encoding, codecs[encoding].unwrap(body).item);
  } catch {
    return undefined;
  }
}

/** Reads the reply to its end, since a flood of cancelled streams makes the server drop the connection. */
export async function failureOf(reply: UpstreamReply): Promise<ApiError> {
  const body = await collect(inflated(reply), MAX_ENVELOPE_BYTES);
  return new ApiError(reply.status, statusIn(reply.headers['content-type'], body)?.message ?? 'from the API server');
}
