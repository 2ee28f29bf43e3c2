import { collect, MAX_ENVELOPE_BYTES } from '../kube/limits.js';
import type { UpstreamReply } from './exchange.js';
import { ReplyBody } from './reply-body.js';

/**
 * An API server that is shutting down refuses requests before it has looked at them: with 429 under
 * --shutdown-send-retry-after, and otherwise with 503. Only the words tell that from overload, and from a failed
 * aggregated API that may have made a write. So the body is read, and the reply that is returned has it again.
 */
export async function checkForDraining(reply: UpstreamReply): Promise<{ reply: UpstreamReply; draining: boolean }> {
  const { status, headers } = reply;
  if ((status !== 429 && status !== 503) || !headers['retry-after']) return { reply, draining: false };
  const body = await collect(reply.body, MAX_ENVELOPE_BYTES);
  return {
    reply: { ...reply, body: ReplyBody.of(body) },
    draining: /^The apiserver is shutting down|"message":"apiserver is shutting down"/.test(body.toString()),
  };
}
