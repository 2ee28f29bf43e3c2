import type { Source } from '../../cache/lookup/local-watch.js';
import type { Replayed } from '../../cache/lookup/reply-lookups.js';
import type { ListRequest, ObjectRequest, WatchRequest } from '../../kube/request.js';
import { selectedName } from '../../kube/scope.js';
import { Refusal } from '../../kube/status.js';
import { feedIdentity } from '../../node/pod-list.js';
import type { Upstream } from '../../upstream/upstream.js';
import { type Exchange, hasVerb, type Parts } from '../exchange.js';
import { replayHeaders } from '../headers.js';
import { sendWhole } from './forward-object.js';
import { listFromView, watchFromView } from './from-view.js';

// A whole site regains its uplink at once. client-go lists again after a watch that was empty and shorter than 1 s.
const RESUME_JITTER_MS = 1000;
const SHORTEST_WATCH_MS = 1100;
// When the server is up but failed this one request, the client tries it again after this long.
const RETRY_UPSTREAM_MS = 5000;

/** Sends the answer that the cache has. */
export type Answer = () => Promise<void>;

/** Whether the cache could ever answer this request. */
export function isReplayable({ identity, request, token }: Exchange): boolean {
  return identity !== undefined && (request.method === 'GET' || token !== undefined);
}

/**
 * Undefined if the cache does not know. Throws the refusals that it does know: 401, 404 and 410.
 * @param reluctant The server may yet answer, so a watch that would only be told to list again is no answer.
 */
export async function findAnswer(parts: Parts, exchange: Exchange, reluctant = false): Promise<Answer | undefined> {
  const { cache, tokens } = parts;
  const { identity, caller, request, token, lens } = exchange;
  if (identity === undefined || !isReplayable(exchange) || !cache.serving) return undefined;
  if (caller.kind === 'token' && !tokens.honours(caller.token)) {
    throw new Refusal(401, 'the token has expired or its pod has gone, and the API server is out of reach');
  }
  const { replay } = cache;
  const whole = (reply: Replayed | undefined): Answer | undefined =>
    reply && (async () => sendWhole(exchange, reply, replayHeaders(reply.contentType, reply.confirmedAtMs, request)));
  const headers = ({ view }: Source, contentType: string) =>
    replayHeaders(contentType, view.state?.confirmedAtMs ?? 0, request);

  if (request.verb === 'discovery') return whole(await replay.discovery(identity, request));
  if (token && request.verb === 'create') return whole(await replay.token(identity, request, token));
  if (hasVerb(exchange, 'watch')) {
    const { start, resourceVersion, accept } = exchange.request;
    const source = replay.watch(readable(parts, exchange, identity), exchange.request);
    // The rows of a Table cannot be made here, and kubectl takes plain objects in their place.
    if (!source || (accept.prefersTable && reluctant)) return undefined;
    if (reluctant && start === 'version' && !source.view.changesAfter(resourceVersion)) return undefined;
    const until = (end: () => void): (() => void) => whenLinkReturns(parts.upstream, end);
    return () => watchFromView(parts, exchange, source, headers(source, source.view.codec.watchContentType), until);
  }
  if (!hasVerb(exchange, 'list') && !hasVerb(exchange, 'get')) return undefined;
  const identities = readable(parts, exchange, identity);
  const table = request.accept.prefersTable ? await replay.table(identities, exchange.request) : undefined;
  if (table && lens.chain().idle) return whole(table);
  if (hasVerb(exchange, 'get')) return whole((await replay.get(identities, exchange.request)) ?? table);
  const source = replay.list(identities, exchange.request);
  return source ? () => listFromView(exchange, source, headers(source, source.view.codec.contentType)) : whole(table);
}

/** The caller's own part of the cache, and the feeds' if the API server has said that it may read the same. */
function readable(
  { cache, rights }: Parts,
  { caller, request }: Exchange<ListRequest | WatchRequest | ObjectRequest>,
  identity: string,
): string[] {
  const { group, resource, namespace } = request.scope;
  const name = 'name' in request ? request.name : selectedName(request.scope);
  const may = (verb: string): boolean => rights.remembers(identity, { verb, group, resource, namespace, name });
  return caller.kind === 'node' || may('list') || may('watch') ? [identity, feedIdentity(cache.node)] : [identity];
}

/** A clean end makes the client resume at the API server, with no list. */
function whenLinkReturns(upstream: Upstream, end: () => void): () => void {
  const startedMs = performance.now();
  const endIfOnline = (): unknown => upstream.online && end();
  let timer = setTimeout(endIfOnline, RETRY_UPSTREAM_MS + Math.random() * RESUME_JITTER_MS);
  const online = (): void => {
    clearTimeout(timer);
    const earliestMs = Math.max(0, SHORTEST_WATCH_MS - (performance.now() - startedMs));
    timer = setTimeout(endIfOnline, earliestMs + Math.random() * RESUME_JITTER_MS);
  };
  upstream.on('online', online);
  return () => {
    clearTimeout(timer);
    upstream.off('online', online);
  };
}
