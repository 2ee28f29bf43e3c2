import { WireError } from './codec.js';

/** One list item or watch event. etcd stores 1.5 MiB by default, and JSON with its escapes is several times that. */
export const MAX_ITEM_BYTES = 16 * 1024 * 1024;

/** Everything in a list but its items. */
export const MAX_ENVELOPE_BYTES = 1024 * 1024;

/** The depth at which Go's JSON decoder gives up, so no API server holds anything deeper. */
export const MAX_JSON_DEPTH = 10_000;

/** A protobuf list states its length first, and protobuf allows no message above 2 GiB. Lists are never buffered. */
export const MAX_PROTOBUF_LIST_BYTES = 2 ** 31 - 1;

export function checkSize(what: string, bytes: number, limit: number): void {
  if (bytes > limit) throw new WireError('TOO_LARGE', `${what} of ${bytes} bytes is above the limit of ${limit}`);
}

export function checkDepth(depth: number): void {
  if (depth > MAX_JSON_DEPTH) throw new WireError('TOO_LARGE', `JSON is nested deeper than ${MAX_JSON_DEPTH} levels`);
}

/** A whole body, unless it is larger than its limit. */
export async function collect(chunks: AsyncIterable<Buffer>, limitBytes: number): Promise<Buffer> {
  const parts: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > limitBytes) throw new WireError('TOO_LARGE', `the body is larger than ${limitBytes} bytes`);
    parts.push(chunk);
  }
  return parts.length === 1 && parts[0] ? parts[0] : Buffer.concat(parts, bytes);
}
