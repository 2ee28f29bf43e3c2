import { shortId } from '../../base/short-id.js';
import type { Availability } from '../../cache/availability.js';
import { BearerToken } from '../../identity/bearer-token.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { TypeMeta } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import {
  ACCESS_REVIEWS,
  accessQuestionIn,
  type ReviewStatus,
  reviewStatusIn,
  reviewWith,
  TOKEN_REVIEWS,
  tokenUnderReview,
  tokenVerdictIn,
} from '../../kube/reviews.js';
import { sameResource } from '../../kube/scope.js';
import type { Store } from '../../storage/store.js';
import { Table } from '../../storage/table.js';
import { type Answer, type Backend, type Declined, NOT_MINE } from '../answer.js';
import type { Exchange } from '../exchange.js';
import { readSmall, type SmallObject, smallObjectIn, unlessMalformed } from './small-reply.js';

// Past this, the question that was asked longest ago is forgotten.
const MAX_ACCESS_REVIEWS = 512;

/** One review, and where its answer is kept. */
interface Question {
  readonly type: TypeMeta;
  keep(answer: SmallObject, date: string | undefined): void;
  recall(): ReviewStatus | undefined;
}

/**
 * Repeats offline what the API server last told kubelet about a caller, such as Prometheus. Pods' reviews are not
 * repeated: a pod has not agreed to let its callers in on an old answer, and the node's owner has, by running the hub.
 */
export class KubeletReviewBackend implements Backend {
  readonly name = 'cache';
  readonly #access: Table<ReviewStatus>;

  constructor(
    store: Store,
    private readonly tokens: KnownTokens,
    private readonly availability: Availability,
  ) {
    const limits = { maxRows: MAX_ACCESS_REVIEWS, whenFull: 'evict', outlivesStore: false } as const;
    this.#access = new Table(store, { prefix: 'kubelet-access/', ...limits });
  }

  /** The backend that forwards, with its answers to kubelet's reviews kept. */
  recording(forwarder: Backend): Backend {
    return {
      name: forwarder.name,
      answer: (exchange, attempt) => {
        const question = this.#questionIn(exchange);
        const answering = forwarder.answer(exchange, attempt);
        return question ? answering.then(readSmall).then((result) => this.#kept(question, result)) : answering;
      },
    };
  }

  async answer(exchange: Exchange): Promise<Answer | Declined> {
    const question = this.#questionIn(exchange);
    if (!question) return NOT_MINE;
    if (!this.availability.serving) return { declined: 'store-unavailable', detail: this.availability.problem };
    const status = question.recall();
    if (!status) return { declined: 'never-seen' };
    const codec = codecs[status.encoding];
    if (!exchange.request.accept.representations.some(({ encoding }) => encoding === codec.encoding))
      return { declined: 'other-encoding' };
    const headers = { 'content-type': codec.contentType, 'cache-status': 'holdfast; hit; detail=offline' };
    const body = codec.wrap({ type: question.type, item: reviewWith(status) });
    return { kind: 'object', source: 'cache', status: 201, headers, body };
  }

  #kept(question: Question, result: Answer | Declined): Answer | Declined {
    if ('declined' in result || result.status !== 201 || this.availability.withheld) return result;
    const answer = smallObjectIn(result);
    if (answer) unlessMalformed(() => question.keep(answer, result.headers.date));
    return result;
  }

  #questionIn(exchange: Exchange): Question | undefined {
    const { request, caller } = exchange;
    if (caller.kind !== 'node' || request.verb !== 'create' || request.impersonated || !request.cacheable)
      return undefined;
    const ofToken = sameResource(request.scope, TOKEN_REVIEWS);
    const asked = (ofToken || sameResource(request.scope, ACCESS_REVIEWS)) && smallObjectIn(exchange);
    if (!asked) return undefined;
    const apiVersion = `${request.scope.group}/${request.scope.version}`;
    return unlessMalformed(() =>
      ofToken ? this.#aboutToken(apiVersion, asked) : this.#aboutAccess(apiVersion, asked),
    );
  }

  /** The answer is kept with the token, so it lasts exactly as long as the hub itself would accept that. */
  #aboutToken(apiVersion: string, asked: SmallObject): Question | undefined {
    const text = tokenUnderReview(asked.encoding, asked.item);
    if (!text) return undefined;
    const token = new BearerToken(text);
    return {
      type: { apiVersion, kind: 'TokenReview' },
      keep: ({ encoding, item }, date) => this.tokens.reviewedForKubelet(token, tokenVerdictIn(encoding, item, date)),
      recall: () => this.tokens.statusForKubelet(token),
    };
  }

  #aboutAccess(apiVersion: string, asked: SmallObject): Question {
    const key = shortId(apiVersion, accessQuestionIn(asked.encoding, asked.item).toString('base64'));
    return {
      type: { apiVersion, kind: 'SubjectAccessReview' },
      keep: ({ encoding, item }) => {
        const status = reviewStatusIn(encoding, item);
        if (this.#access.get(key)?.base64 !== status.base64) this.#access.set(key, status);
      },
      recall: () => this.#access.get(key),
    };
  }
}
