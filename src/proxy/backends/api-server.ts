import { Readable } from 'node:stream';
import type { ReplyRecorder } from '../../cache/record/reply-recorder.js';
import { collect, MAX_ENVELOPE_BYTES } from '../../kube/limits.js';
import { encodingOf, type Representation } from '../../kube/media.js';
import { isLongRunning } from '../../kube/request.js';
import { statusIn } from '../../upstream/api-error.js';
import { inflated } from '../../upstream/body.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import { isGatewayFailure, type Upstream } from '../../upstream/upstream.js';
import type { Answer, Attempt, Backend, Declined } from '../answer.js';
import { type Exchange, hasVerb } from '../exchange.js';
import { headersForClient } from '../headers.js';
import type { PendingWrites } from '../pending-writes.js';
import type { ReplyObserver } from './caller-standing.js';
import type { ListForwarder } from './forward-list.js';
import { type ObjectForwarder, passThrough } from './forward-object.js';
import type { WatchForwarder } from './forward-watch.js';
import type { WatchRelay } from './relay-watch.js';
import type { StreamingLists } from './streaming-list.js';

export interface ApiServerOptions {
  readonly upstream: Upstream;
  readonly pendingWrites: PendingWrites;
  readonly noteStanding: ReplyObserver;
  readonly forwardList: ListForwarder;
  readonly forwardWatch: WatchForwarder;
  readonly relayWatch: WatchRelay;
  readonly streamingLists: StreamingLists;
  readonly replies: Pick<ReplyRecorder, 'lacks'>;
  readonly forwardObject: ObjectForwarder;
  /** The server says that a client is ahead of it, so etcd may have been restored. */
  serverIsBehind(): void;
}

/** Forwards a request, and records the reply on its way to the client. A failure of the link is thrown as `LinkError`. */
export class ApiServerBackend implements Backend {
  readonly name = 'api-server';

  constructor(private readonly options: ApiServerOptions) {}

  async answer(exchange: Exchange, attempt: Attempt): Promise<Answer | Declined> {
    const { pendingWrites, noteStanding, forwardList, forwardWatch, relayWatch, forwardObject } = this.options;
    const { request, admission, filters } = exchange;
    await pendingWrites.deliverEarlier(exchange);
    const cheaper = hasVerb(exchange, 'watch') ? await this.options.streamingLists.open(exchange, attempt) : undefined;
    const reply = cheaper ?? (await this.#send(exchange, attempt.signal));
    attempt.quietMs = () => reply.quietMs();
    noteStanding(exchange, reply);
    pendingWrites.learnRights(exchange, reply.status);
    const watching = hasVerb(exchange, 'watch') && reply.status === 200;
    if (admission.bypass && !filters.concerned)
      return watching ? relayWatch(exchange, reply, attempt.signal) : passThrough(request, reply);
    if (isGatewayFailure(reply.status)) return this.#gatewayFailed(reply);

    const representation = reply.status === 200 ? representationOf(exchange, reply) : undefined;
    if (representation && hasVerb(exchange, 'list')) return forwardList(exchange, reply, representation);
    if (representation && hasVerb(exchange, 'watch'))
      return forwardWatch(exchange, reply, representation, attempt.signal);
    if (!watching) return forwardObject(exchange, reply);
    filters.chain().skip('representation');
    return relayWatch(exchange, reply, attempt.signal);
  }

  #send(exchange: Exchange, signal: AbortSignal): Promise<UpstreamReply> {
    const { request, caller, body, filters, admission } = exchange;
    const { method, url, accept } = request;
    const headers = { ...exchange.headers };
    if (!admission.bypass || filters.concerned || request.verb === 'watch')
      headers.accept = filters.chain().idle ? accept.withoutCbor : accept.decodable;
    const streamsList = request.verb === 'watch' && request.start === 'streaming-list' && !admission.bypass;
    if (request.verb === 'list' || streamsList) headers['accept-encoding'] = 'gzip';
    // A 304 would leave nothing to store.
    if (request.verb === 'discovery' && !admission.bypass) {
      if (this.options.replies.lacks(admission.identity, request, headers['if-none-match']))
        headers['if-none-match'] = undefined;
    }
    const content = body === undefined || Buffer.isBuffer(body) ? body : Readable.from(body, { objectMode: false });
    const longRunning = isLongRunning(request);
    const repeatable = exchange.review !== undefined;
    const sent = { method, url, headers, body: content, longRunning, repeatable, signal };
    return this.options.upstream.send({ lane: caller.lane, ...sent });
  }

  async #gatewayFailed(reply: UpstreamReply): Promise<Answer | Declined> {
    const { status } = reply;
    const body = await collect(inflated(reply), MAX_ENVELOPE_BYTES);
    const headers = headersForClient(reply.headers, 'plain');
    const answer: Answer = { kind: 'object', source: 'upstream', status, headers, body };
    const said = status === 504 ? statusIn(reply.headers['content-type'], body) : undefined;
    // Before Kubernetes 1.18.6 only the message says so.
    if (!said?.causes.includes('ResourceVersionTooLarge') && !said?.message.includes('Too large resource version')) {
      return { declined: 'gateway-error', detail: `the API server answered ${status}`, otherwise: answer };
    }
    this.options.serverIsBehind();
    return answer;
  }
}

/** Undefined for a Table, and for anything else that the hub does not take apart. */
function representationOf({ request, filters }: Exchange, reply: UpstreamReply): Representation | undefined {
  if (request.accept.prefersTable && filters.chain().idle) return undefined;
  const encoding = encodingOf(reply.headers['content-type']);
  return request.accept.representations.find((offered) => offered.encoding === encoding);
}
