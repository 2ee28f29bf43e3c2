import type { IncomingMessage } from 'node:http';
import { shortId } from '../base/short-id.js';
import { TIMED_OUT, within } from '../base/timeout.js';
import { type Admission, bypassOf } from '../cache/admission.js';
import { actingAs, type NodeIdentity } from '../cache/owner.js';
import type { Caller } from '../identity/authenticator.js';
import type { KnownTokens } from '../identity/known-tokens.js';
import type { Encoding } from '../kube/codec.js';
import { codecs } from '../kube/codecs.js';
import { isDryRun } from '../kube/deletion.js';
import { encodingOf } from '../kube/media.js';
import { isTokenRequest, type KubeRequest } from '../kube/request.js';
import { CAN_I, isSelfReview, resourceUnderReview, type SelfReview } from '../kube/reviews.js';
import { sameResource } from '../kube/scope.js';
import { Refusal } from '../kube/status.js';
import { readTokenRequest } from '../kube/token-request.js';
import { readsPodList } from '../node/pod-list.js';
import { LEASES } from '../outbox/leases/lease.js';
import type { Exchange } from './exchange.js';
import { type Gathered, gather } from './gather.js';
import { headersForUpstream, impersonationIn } from './headers.js';
import type { PendingWrites } from './pending-writes.js';
import type { Filtering } from './request-filters.js';
import type { Quota } from './shares/quota.js';

// A body up to this size can be sent again to another server. A larger one is streamed.
const MAX_BUFFERED_BODY_BYTES = 256 * 1024;
const BODY_TIMEOUT_MS = 30_000;
const REVIEW_TIMEOUT_MS = 5000;
const MAX_RESOURCE_NAME_LENGTH = 253;

export interface ClassifierOptions {
  readonly node: NodeIdentity;
  readonly tokens: KnownTokens;
  readonly filtering: Filtering;
  readonly pendingWrites: PendingWrites;
  online(): boolean;
}

/** Works out, once, all that the later phases need to know about a request. */
export class Classifier {
  constructor(private readonly options: ClassifierOptions) {}

  readsPodList(request: KubeRequest, caller: Caller): boolean {
    return caller.kind === 'node' && readsPodList(request, this.options.node);
  }

  async classify(message: IncomingMessage, request: KubeRequest, caller: Caller, quota: Quota): Promise<Exchange> {
    const startedMs = performance.now();
    const { filtering, pendingWrites } = this.options;
    const headers = headersForUpstream(message.rawHeaders, message.headers, caller);
    const body = await bodyOf(message);
    const dryRun = request.verb === 'delete' && readBody(message, body, isDryRun);
    const podList = this.readsPodList(request, caller);
    const impersonation = request.impersonated ? impersonationIn(headers) : undefined;
    const target = impersonation && shortId(impersonation);
    // Only the node's own view of its pods is kept from falling behind kubelet.
    const bypass = dryRun ? 'never-stored' : podList && target ? 'impersonated' : bypassOf(request);
    const admitted: Admission = bypass ? { bypass } : await this.#admit(caller);
    const admission: Admission = admitted.bypass ? admitted : { identity: actingAs(admitted.identity, target) };
    const { identity } = admission;
    const own = await filtering.forRequest(request, `${identity} ${message.socket.remoteAddress}`, podList && !target);
    const filters = caller.kind === 'token' && identity ? pendingWrites.addTo(own, request, identity) : own;
    const token = isTokenRequest(request) ? readBody(message, body, readTokenRequest) : undefined;
    const named =
      request.verb === 'create' &&
      request.name === '' &&
      (identity !== undefined || sameResource(request.scope, LEASES));
    const creates = named ? readBody(message, body, (encoding, item) => codecs[encoding].meta(item).name) : undefined;
    return {
      request,
      caller: impersonation ? { ...caller, impersonation } : caller,
      target,
      admission,
      podList,
      headers,
      body,
      token,
      review: selfReviewIn(message, request, body),
      creates,
      filters,
      quota,
      startedMs,
      declines: [],
      source: 'hub',
    };
  }

  async #admit(caller: Caller): Promise<Admission> {
    const { node, tokens, online } = this.options;
    if (caller.kind === 'anonymous') return { identity: 'anonymous' };
    if (caller.kind === 'node' && node.identity) return { identity: node.identity };
    if (caller.kind !== 'token') return { bypass: 'unknown-caller' };
    if (!tokens.hasUser(caller.token) && online()) await within(REVIEW_TIMEOUT_MS, tokens.confirm(caller.token));
    return { identity: tokens.identityOf(caller.token) };
  }
}

export const hasBody = ({ method }: IncomingMessage): boolean => method !== 'GET' && method !== 'HEAD';

async function bodyOf(message: IncomingMessage): Promise<Gathered | undefined> {
  if (!hasBody(message)) return undefined;
  const chunks = message.iterator({ destroyOnReturn: false });
  const body = await within(BODY_TIMEOUT_MS, gather(chunks, MAX_BUFFERED_BODY_BYTES));
  if (body === TIMED_OUT) throw new Refusal(408, 'the request body did not arrive in time');
  // Over HTTP/2 a body that was cut off ends like any other.
  if (message.aborted) throw new Refusal(400, 'the request body was cut off');
  return body;
}

function selfReviewIn(
  message: IncomingMessage,
  request: KubeRequest,
  body: Gathered | undefined,
): SelfReview | undefined {
  if (!isSelfReview(request) || !('scope' in request) || !Buffer.isBuffer(body)) return undefined;
  const about = sameResource(request.scope, CAN_I) ? readBody(message, body, resourceUnderReview) : '';
  if (about === undefined || about.length > MAX_RESOURCE_NAME_LENGTH) return undefined;
  return { about, question: shortId(body.toString('base64')) };
}

/** Undefined if the body cannot be read, which is the API server's to refuse. */
function readBody<T>(
  { headers }: IncomingMessage,
  body: Gathered | undefined,
  read: (encoding: Encoding, item: Buffer) => T,
): T | undefined {
  const encoding = encodingOf(headers['content-type'] ?? 'application/json');
  if (!encoding || !Buffer.isBuffer(body)) return undefined;
  try {
    return read(encoding, codecs[encoding].unwrap(body).item);
  } catch {
    return undefined;
  }
}
