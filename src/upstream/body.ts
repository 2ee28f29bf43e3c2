import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import type { UpstreamReply } from './exchange.js';

const INFLATED_CHUNK_BYTES = 128 * 1024;

export const isGzipped = (reply: UpstreamReply): boolean => reply.headers['content-encoding'] === 'gzip';

/** The reply's content, inflated if need be. `wire` stands in for its body when something taps that. */
export function inflated(reply: UpstreamReply, wire: AsyncIterable<Buffer> = reply.body): AsyncIterable<Buffer> {
  if (!isGzipped(reply)) return wire;
  const gunzip = createGunzip({ chunkSize: INFLATED_CHUNK_BYTES });
  return pipeline(Readable.from(wire, { objectMode: false }), gunzip, () => {});
}
