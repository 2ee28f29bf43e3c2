import { TIMED_OUT, within } from '../base/timeout.js';
import { Refusal } from '../kube/status.js';
import { StoreError } from '../storage/store-error.js';
import { LinkError, type UpstreamReply } from '../upstream/exchange.js';
import { ask, forward, GatewayFailure } from './backends/api-server.js';
import { type Answer, findAnswer, isReplayable } from './backends/cache.js';
import { acceptWrite, deliverEarlierWrites } from './backends/outbox.js';
import { canServe, findShare, isShareable, serveShare } from './backends/shared-feed.js';
import type { Exchange, Parts } from './exchange.js';

// After a boot with no link, the first reads wait no longer than this from the hub's start.
const FIRST_CONTACT_MS = 2000;
const SHORTEST_WAIT_MS = 250;
const DISK_TIMEOUT_MS = 5000;

/** The server is slow, and the cache has an answer. */
class Overtaken extends Error {
  constructor(readonly answer: Answer) {
    super('the API server is too slow');
  }
}

/** Answers from a shared feed, the API server or the cache, in that order of preference. */
export async function route(parts: Parts, exchange: Exchange): Promise<void> {
  if (parts.upstream.online) notePodStatus(parts, exchange);
  try {
    await answerLive(parts, exchange);
  } catch (error) {
    if (exchange.out.started || exchange.out.over) throw error;
    if (error instanceof Overtaken) await overtake(parts, exchange, error.answer);
    else if (error instanceof LinkError) await answerOffline(parts, exchange, error);
    else throw error;
  }
}

async function answerLive(parts: Parts, exchange: Exchange): Promise<void> {
  const shareable = isShareable(parts, exchange);
  const share = shareable ? await unlessOvertaken(parts, exchange, findShare(parts, exchange)) : undefined;
  if (shareable && share && (await canServe(parts, exchange, share))) {
    try {
      return await serveShare(parts, exchange, share);
    } catch (error) {
      if (!(error instanceof StoreError) || exchange.out.started) throw error;
    }
  }
  await deliverEarlierWrites(parts, exchange);
  const reply = await unlessOvertaken(parts, exchange, ask(parts, exchange));
  const undo = isReplayable(exchange) ? overtakeIfStalled(parts, exchange, reply) : undefined;
  try {
    // A feed holds the objects already, and recording this watch would cost a list of its own.
    await forward(parts, exchange, reply, share === undefined);
  } finally {
    undo?.();
  }
}

/** Fails a body that has stopped with the cache's answer, while the client has had nothing. Returns what undoes that. */
function overtakeIfStalled(parts: Parts, exchange: Exchange, reply: UpstreamReply): () => void {
  const { out } = exchange;
  const check = async (): Promise<void> => {
    if (out.started) return;
    const leftMs = parts.readTimeoutMs - reply.quietMs();
    if (leftMs > 0) timer = setTimeout(check, leftMs);
    else {
      const answer = await findAnswer(parts, exchange, true).catch(() => undefined);
      if (answer && !out.started) reply.body.destroy(new Overtaken(answer));
    }
  };
  let timer = setTimeout(check, parts.readTimeoutMs);
  return () => clearTimeout(timer);
}

/** Waits for `work`. If that takes too long and the cache has an answer, throws that answer. */
async function unlessOvertaken<T>(parts: Parts, exchange: Exchange, work: Promise<T>): Promise<T> {
  if (!isReplayable(exchange)) return work;
  const deadlineMs = parts.upstream.confirmed ? exchange.startedMs + parts.readTimeoutMs : FIRST_CONTACT_MS;
  const result = await within(Math.max(deadlineMs - performance.now(), SHORTEST_WAIT_MS), work);
  if (result !== TIMED_OUT) return result;
  const overtaking = findAnswer(parts, exchange, true).then(
    (answer) => (answer ? Promise.reject(new Overtaken(answer)) : work),
    () => work,
  );
  return Promise.race([work, overtaking]);
}

async function overtake({ cache, refills, upstream }: Parts, exchange: Exchange, answer: Answer): Promise<void> {
  const { request, identity, caller } = exchange;
  exchange.source = 'cache';
  await answer();
  // Or a list that always takes this long would never be brought up to date.
  if (request.verb !== 'list' || identity === undefined || !upstream.confirmed) return;
  for (const view of cache.views.of(identity, request.scope)) void refills.start(view, caller);
}

async function answerOffline(parts: Parts, exchange: Exchange, failure: LinkError): Promise<void> {
  exchange.source = 'cache';
  const answer = await within(DISK_TIMEOUT_MS, findAnswer(parts, exchange));
  if (answer && answer !== TIMED_OUT) return answer();
  exchange.source = 'hub';
  // One that the API server may have received must not be sent to it again.
  if (!failure.sent && (await acceptWrite(parts, exchange))) return;
  notePodStatus(parts, exchange);
  if (failure instanceof GatewayFailure) return failure.passOn(exchange);
  const outcome = isReplayable(exchange)
    ? (parts.cache.store.problem ?? 'its cache holds no complete answer for this caller')
    : exchange.request.method === 'GET' || !failure.sent
      ? 'this request needs it'
      : 'the write may or may not have been made';
  throw new Refusal(503, `holdfast cannot reach the API server (${failure.message}), and ${outcome}`);
}

/** Only the cloud writes endpoints, so the status that kubelet fails to report is how the hub learns new pod IPs. */
function notePodStatus({ filterInputs, log }: Parts, { request, caller, body }: Exchange): void {
  if (request.verb !== 'patch' || request.subresource !== 'status' || request.scope.resource !== 'pods') return;
  if (caller.kind !== 'node' || request.scope.group !== '' || !Buffer.isBuffer(body)) return;
  try {
    filterInputs.statusReported(request.scope.namespace, request.name, body);
  } catch (error) {
    log.warn({ cause: (error as Error).message }, "could not read a pod's address from its status patch");
  }
}
