import { Document } from '../kube/document/document.js';
import { metadata } from '../kube/document/fields.js';
import { applyPatch } from '../kube/json/merge-patch.js';
import { MAX_ITEM_BYTES } from '../kube/limits.js';
import { collectionUrl, wholeResource } from '../kube/scope.js';
import { collect, inflated } from '../upstream/body.js';
import type { Upstream } from '../upstream/upstream.js';
import type { Target, Write } from './write.js';

const TIMEOUT_MS = 30_000;

/** What waits for the link: one patch that stands for all of an identity's writes to the target. */
export interface Pending extends Target, Pick<Write, 'verb'> {
  readonly patch: string;
  /** Of the object that was written to. Another of the same name must not be given the write. */
  readonly uid: string;
  readonly authorization: string;
  readonly sinceMs: number;
  /** Orders the writes across restarts. */
  readonly sequence: number;
}

export interface Delivery {
  readonly url: string;
  readonly status: number;
  readonly body: Buffer;
}

/** With the caller's own token, and with the verb that it used: Cilium may update its CiliumNode but not patch it. */
export async function deliver(upstream: Upstream, pending: Pending, patchType: string): Promise<Delivery> {
  const { namespace, name, subresource, authorization, uid } = pending;
  const url = `${collectionUrl({ ...wholeResource(pending), namespace })}/${name}`;
  const send = async (method: string, contentType?: string, body?: Buffer): Promise<Delivery> => {
    const path = body && subresource ? `${url}/${subresource}` : url;
    const headers = { accept: 'application/json', 'content-type': contentType };
    const request = { method, url: path, headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const reply = await upstream.open({ lane: 'caller', authorization }, request);
    return { url, status: reply.status, body: await collect(inflated(reply), MAX_ITEM_BYTES) };
  };
  // The API server refuses a write that would change the uid.
  const patch = new Document({ metadata }, 'json', Buffer.from(pending.patch)).update('metadata', (meta) =>
    uid ? meta.with({ uid }) : meta,
  ).bytes;
  if (pending.verb === 'patch') return send('PATCH', patchType, patch);
  const current = await send('GET');
  return current.status === 200 ? send('PUT', 'application/json', applyPatch(current.body, patch)) : current;
}
