import { KIB } from '../../base/sizes.js';
import type { Encoding, TypedItem } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { encodingOf } from '../../kube/media.js';
import { isGatewayFailure } from '../../upstream/upstream.js';
import type { Answer, Declined } from '../answer.js';
import { gather } from '../gather.js';

const MAX_BYTES = 32 * KIB;

export type SmallObject = TypedItem & { readonly encoding: Encoding };

/** The object in a request's or a reply's body. Undefined if it is large, or cannot be read. */
export function smallObjectIn({ headers, body }: { headers: object; body?: unknown }): SmallObject | undefined {
  const encoding = encodingOf('content-type' in headers ? `${headers['content-type']}` : 'application/json');
  if (!encoding || !Buffer.isBuffer(body) || body.length > MAX_BYTES) return undefined;
  return unlessMalformed(() => ({ encoding, ...codecs[encoding].unwrap(body) }));
}

/** What is malformed is the API server's to refuse. */
export function unlessMalformed<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Reads a small reply that the cache has let pass. A gateway's failure is declined, so that a fallback is asked. */
export async function readSmall(result: Answer | Declined): Promise<Answer | Declined> {
  if ('declined' in result || result.kind !== 'opaque') return result;
  const { source, status, headers } = result;
  const body = await gather(result.bytes, MAX_BYTES);
  const answer: Answer = Buffer.isBuffer(body)
    ? { kind: 'object', source, status, headers, body }
    : { ...result, bytes: body };
  if (!isGatewayFailure(status)) return answer;
  return { declined: 'gateway-error', detail: `the API server answered ${status}`, otherwise: answer };
}
