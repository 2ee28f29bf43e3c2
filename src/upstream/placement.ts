import type { Lane, Track, UpstreamRequest } from './exchange.js';

// Headers too large for HTTP/2 would close a connection that other requests share, so they are sent over HTTP/1.1.
const MAX_SHARED_HEADER_BYTES = 16 * 1024;
// Each header counts as this much extra, so that the limit on bytes also keeps their number under Node's 128.
const BYTES_PER_HEADER = 160;
const ONE_LEASE = /^\/apis\/coordination\.k8s\.io\/\w+\/namespaces\/[^/]+\/leases\/[^/?]/;

/** The kind of connection that a request needs. */
export interface Placement {
  readonly lane: Lane;
  readonly track: Track;
  readonly http2: boolean;
}

export const placementOf = (request: UpstreamRequest): Placement => ({
  lane: request.lane,
  track: trackOf(request),
  http2: suitsHttp2(request),
});

/** Pods' Leases count too. Without a hub, a leader's renewal would never wait behind another pod's list. */
function trackOf({ url, background, longRunning }: UpstreamRequest): Track {
  if (background) return 'background';
  return !longRunning && ONE_LEASE.test(url) ? 'heartbeat' : 'ordinary';
}

/**
 * Some requests need HTTP/1.1. Over HTTP/2, Node refuses to repeat some headers, and ends a streamed body that was cut
 * off as if it were whole.
 */
function suitsHttp2({ url, headers, body }: UpstreamRequest): boolean {
  let bytes = url.length;
  for (const [name, value = ''] of Object.entries(headers)) {
    if (Array.isArray(value)) return false;
    bytes += name.length + value.length + BYTES_PER_HEADER;
  }
  return bytes <= MAX_SHARED_HEADER_BYTES && (body === undefined || Buffer.isBuffer(body));
}
