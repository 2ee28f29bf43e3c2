import { codecs } from '../../kube/codecs.js';
import { encodingOf, formOf } from '../../kube/media.js';
import { isLongRunning } from '../../kube/request.js';
import { Refusal } from '../../kube/status.js';
import type { PodGuard } from '../../node/pod-guard.js';
import type { Answer, ObjectAnswer, OpaqueAnswer } from '../answer.js';
import { type Exchange, hasVerb } from '../exchange.js';
import { chainFor } from '../request-filters.js';
import type { Downstream } from './downstream.js';
import { writeList } from './list-writer.js';
import { PodGate } from './pod-gate.js';
import { WatchWriter } from './watch-writer.js';

/** The one place where an answer is filtered, framed and written. */
export class Responder {
  /** The watches that are being sent to clients. Quotas bound their number. */
  readonly watches = new Set<WatchWriter>();

  constructor(private readonly guard: PodGuard) {}

  /** @param signal Once it has fired, nothing is written, because another answer may have taken this one's place. */
  async send(exchange: Exchange, out: Downstream, answer: Answer, signal: AbortSignal): Promise<void> {
    if (answer.workingBytes && exchange.caller.kind !== 'node') await exchange.quota.hold(answer.workingBytes());
    signal.throwIfAborted();
    exchange.source = answer.source;
    const gate = PodGate.for(this.guard, exchange, answer);
    try {
      if (answer.kind === 'list' && hasVerb(exchange, 'list')) await writeList(exchange, out, answer, gate, signal);
      else if (answer.kind === 'watch' && hasVerb(exchange, 'watch')) {
        await new WatchWriter(exchange, out, answer, gate).run(this.watches);
      } else if (answer.kind === 'opaque') await writeOpaque(exchange, out, answer, gate);
      else if (answer.kind === 'object') {
        if (gate) await gate.beforeUnrecorded().then(() => signal.throwIfAborted());
        writeObject(exchange, out, answer);
      } else throw new TypeError(`a ${answer.kind} cannot answer a ${exchange.request.verb}`);
    } finally {
      if (gate) await gate.close();
    }
  }
}

async function writeOpaque(exchange: Exchange, out: Downstream, answer: OpaqueAnswer, gate?: PodGate): Promise<void> {
  out.patient = isLongRunning(exchange.request) && exchange.request.verb !== 'watch';
  out.head(answer.status, answer.headers);
  // A long body that is never quiet, such as a large Table, keeps its room.
  const rest = (): unknown => isLongRunning(exchange.request) && exchange.quota.rest();
  rest();
  for await (const chunk of answer.bytes) {
    if (gate) await gate.beforeUnrecorded();
    await out.write([chunk]);
    rest();
  }
  out.end();
}

function writeObject(exchange: Exchange, out: Downstream, answer: ObjectAnswer): void {
  const { status, headers, gzipped } = answer;
  const body = status === 200 && exchange.filters.concerned ? filtered(exchange, answer) : answer.body;
  if (gzipped && body === answer.body) out.whole(status, { ...headers, 'content-encoding': 'gzip' }, gzipped);
  else out.whole(status, headers, body);
}

function filtered({ filters, request }: Exchange, { headers, body }: ObjectAnswer): Buffer {
  const encoding = encodingOf(`${headers['content-type']}`);
  const chain = chainFor(filters, encoding && request.verb === 'get' ? 'full' : undefined);
  if (!chain || !encoding || request.verb !== 'get') return body;
  const { type, item } = codecs[encoding].unwrap(body);
  if (formOf(type.kind) !== 'full') {
    chain.skip('representation');
    return body;
  }
  const shown = chain.apply(encoding, item);
  if (shown) return shown === item ? body : codecs[encoding].wrap({ type, item: shown });
  const { resource } = request.scope;
  const message = `${resource} ${JSON.stringify(request.name)} is hidden from this client by a holdfast filter`;
  throw new Refusal(404, message, { name: request.name, kind: resource });
}
