import { Document } from '../kube/document/document.js';
import { metadata } from '../kube/document/fields.js';
import { applyPatch } from '../kube/json/merge-patch.js';
import { collect, MAX_ITEM_BYTES } from '../kube/limits.js';
import { collectionUrl, wholeResource } from '../kube/scope.js';
import { inflated } from '../upstream/body.js';
import type { Principal, Upstream } from '../upstream/upstream.js';
import { kindOf } from './kinds.js';
import type { Pending } from './log.js';

const TIMEOUT_MS = 30_000;
// An update gets 409 if it loses a race with another writer, and is then tried again. The tries are limited
// because a write to an object that was deleted and created again gets 409 every time.
const MAX_CONFLICTS = 5;

export interface Delivery {
  readonly url: string;
  readonly status: number;
  /** The API server's clock. */
  readonly date: string | undefined;
  readonly body: Buffer;
}

interface Sent {
  readonly method: string;
  readonly url: string;
  readonly contentType: string | undefined;
  readonly body: Buffer | undefined;
  /** JSON by default. */
  readonly accept?: string;
}

/** One request on a writer's behalf. */
export async function sendWrite(upstream: Upstream, as: Principal, request: Sent): Promise<Delivery> {
  const { contentType, accept = 'application/json', ...sent } = request;
  const headers = { accept, 'content-type': contentType };
  const reply = await upstream.open(as, { ...sent, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await collect(inflated(reply), MAX_ITEM_BYTES);
  return { url: sent.url, status: reply.status, date: reply.headers.date, body };
}

export async function deliver(upstream: Upstream, pending: Pending): Promise<Delivery> {
  let delivery = await attempt(upstream, pending);
  for (let conflicts = 1; delivery.status === 409 && conflicts < MAX_CONFLICTS; conflicts++) {
    delivery = await attempt(upstream, pending);
  }
  return delivery;
}

/** Uses the caller's own token and verb, because Cilium may update its CiliumNode but may not patch it. */
async function attempt(upstream: Upstream, pending: Pending): Promise<Delivery> {
  const { namespace, name, subresource, authorization, uid } = pending;
  const url = `${collectionUrl({ ...wholeResource(pending), namespace })}/${name}`;
  const send = async (method: string, contentType?: string, body?: Buffer): Promise<Delivery> => {
    const request = { method, url: body && subresource ? `${url}/${subresource}` : url, contentType, body };
    return { ...(await sendWrite(upstream, { lane: 'caller', authorization }, request)), url };
  };
  // With the uid in the patch, the API server refuses to apply it to another object of the same name.
  const patch = new Document({ metadata }, 'json', Buffer.from(pending.patch)).update('metadata', (meta) =>
    uid ? meta.with({ uid }) : meta,
  ).bytes;
  if (pending.verb === 'patch') return send('PATCH', kindOf(pending).patchType, patch);
  const current = await send('GET');
  return current.status === 200 ? send('PUT', 'application/json', applyPatch(current.body, patch)) : current;
}
