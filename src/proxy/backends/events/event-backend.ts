import type { NodeIdentity } from '../../../cache/owner.js';
import type { Caller } from '../../../identity/authenticator.js';
import type { KnownTokens } from '../../../identity/known-tokens.js';
import { codecs } from '../../../kube/codecs.js';
import { encodingOf } from '../../../kube/media.js';
import type { KubeRequest } from '../../../kube/request.js';
import { Refusal } from '../../../kube/status.js';
import type { EventLog, EventName } from '../../../outbox/events/event-log.js';
import { MAX_EVENT_BYTES } from '../../../outbox/events/room.js';
import { eventIn, NODE_WRITER, type Writer } from '../../../outbox/events/rows.js';
import { EVENT_APIS, type EventGroup } from '../../../outbox/events/schema.js';
import { WrittenEvent } from '../../../outbox/events/written-event.js';
import { MERGE_PATCH, readOrRefuse, STRATEGIC_PATCH } from '../../../outbox/write.js';
import { type Answer, type Backend, type Declined, NOT_MINE } from '../../answer.js';
import type { Exchange } from '../../exchange.js';
import { contentTypeOf, onceOnDisk, queuedAnswer } from '../outbox.js';
import type { EventRights } from './event-rights.js';

const GROUPS = Object.keys(EVENT_APIS) as EventGroup[];

export interface EventBackendOptions {
  readonly events: EventLog;
  readonly node: NodeIdentity;
  readonly tokens: KnownTokens;
  readonly rights: EventRights;
  /** The outage to which an Event that is written now belongs. */
  outage(): number;
}

/** The Event that a request creates or patches. A create has no name here. */
function eventNamedBy(request: KubeRequest): EventName | undefined {
  if (!(request.verb === 'create' && !request.name) && !(request.verb === 'patch' && request.name)) return undefined;
  const { resource, version, namespace } = request.scope;
  const group = GROUPS.find((one) => one === request.scope.group);
  // An impersonated write would be delivered under its caller's own name, and a dry run would be made.
  const plain = request.cacheable && !request.impersonated && !request.subresource;
  const isEvent = group !== undefined && resource === 'events' && version === 'v1' && namespace !== '';
  return plain && isEvent ? { group, namespace, name: request.name } : undefined;
}

/** Answers a write of an Event with 202, once the log has it on disk. */
export class EventBackend implements Backend {
  readonly name = 'outbox';

  constructor(private readonly options: EventBackendOptions) {}

  /** A write that may have reached the API server is taken too, because an Event that is sent twice is stored once. */
  async answer(exchange: Exchange): Promise<Answer | Declined> {
    const { request, caller, body } = exchange;
    const named = eventNamedBy(request);
    if (!named) return NOT_MINE;
    const writer = this.#writerOf(caller);
    if (!writer || !this.#mayWrite(caller, writer, named)) return { declined: 'no-right' };
    // The log would refuse a larger one only after it has been parsed several times.
    if (!Buffer.isBuffer(body) || body.length > MAX_EVENT_BYTES) return { declined: 'outbox-refused' };
    const keeping = named.name
      ? this.#patch(exchange, writer, named, body)
      : this.#create(exchange, writer, named, body);
    const kept = await onceOnDisk(keeping);
    return kept ? queuedAnswer(codecs[kept.encoding].contentType, kept.body) : { declined: 'outbox-refused' };
  }

  /** Learns from the API server's reply to any request. */
  answered({ request, caller }: Exchange, status: number): void {
    const { events, tokens, rights } = this.options;
    const named = eventNamedBy(request);
    if (caller.kind === 'token' && !request.impersonated && (status < 300 || status === 403)) {
      const [namespace] = caller.token.account.split('/');
      // Most programs write their first Event only when something goes wrong, which may be the outage itself.
      if (namespace) for (const group of GROUPS) void rights.learn(caller, group, namespace, false);
      if (named) {
        const learn = () => rights.learn(caller, named.group, named.namespace, status === 403);
        // A write of an Event bypasses the cache, so it has not caused a review of its token.
        void (tokens.hasUser(caller.token) ? learn() : tokens.confirm(caller.token).then(learn));
      }
    }
    const writer = events.size > 0 && status < 300 && !request.impersonated && this.#writerOf(caller);
    if (!writer) return;
    if (caller.authorization) events.offer(writer, caller.authorization);
    // A recorder's patch has the whole count, which the kept copy would take back.
    const overtaken = named?.name && events.find(writer, named);
    if (overtaken && overtaken.name === named.name) events.remove(overtaken, 'delivered');
  }

  #writerOf(caller: Caller): Writer | undefined {
    if (caller.kind !== 'token') return caller.kind === 'node' ? NODE_WRITER : undefined;
    const identity = this.options.tokens.known(caller.token);
    return identity === undefined ? undefined : { identity, podUid: caller.token.podUid };
  }

  /** Every node may write Events. */
  #mayWrite(caller: Caller, { identity }: Writer, { group, namespace }: EventName): boolean {
    const { node, tokens, rights } = this.options;
    if (caller.kind !== 'token') return node.name !== undefined;
    return tokens.honours(caller.token) && rights.remembers(identity, group, namespace);
  }

  async #create(exchange: Exchange, writer: Writer, { group, namespace }: EventName, body: Buffer) {
    const { events, outage } = this.options;
    const encoding = encodingOf(contentTypeOf(exchange));
    const event = encoding && readOrRefuse(() => WrittenEvent.read(group, encoding, body, namespace));
    return event && events.create(writer, exchange.caller.authorization, event, outage());
  }

  async #patch(exchange: Exchange, writer: Writer, named: EventName, body: Buffer) {
    const { events } = this.options;
    if (![STRATEGIC_PATCH, MERGE_PATCH].includes(contentTypeOf(exchange))) return undefined;
    const row = events.find(writer, named);
    // A patch does not say what its Event is about, and the server's copy may expire before the link returns.
    // After a 404, client-go's recorders send the whole Event.
    if (!row) throw new Refusal(404, 'holdfast cannot reach the API server, and does not hold this Event; create it');
    const later = readOrRefuse(() => eventIn(row).patched(body));
    return later && events.repeat(row, named.name, later);
  }
}
