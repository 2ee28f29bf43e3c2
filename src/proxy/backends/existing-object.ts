import type { Reader } from '../../cache/lookup/lookup.js';
import type { ReplyLookups } from '../../cache/lookup/reply-lookups.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { KubeRequest } from '../../kube/request.js';
import { alreadyExists } from '../../kube/status.js';
import { type Answer, type Backend, type Declined, NOT_MINE, refusalAnswer } from '../answer.js';
import { type Exchange, mayHaveBeenSent } from '../exchange.js';
import { HIT_HEADERS } from '../headers.js';

/**
 * Refuses with 409 to create an object that the caller has been told exists. Calico creates its Tiers at every start,
 * and exits on any other refusal. kubelet is left out, because it takes a 409 for its Node as a cue to write more.
 */
export class ExistingObjectBackend implements Backend {
  readonly name = 'cache';

  constructor(
    private readonly replies: ReplyLookups,
    private readonly tokens: KnownTokens,
  ) {}

  async answer(exchange: Exchange): Promise<Answer | Declined> {
    const { request, caller, admission, creates } = exchange;
    if (request.verb !== 'create' || !creates || !admission.identity || mayHaveBeenSent(exchange)) return NOT_MINE;
    if (caller.kind !== 'token' || !this.tokens.honours(caller.token)) return NOT_MINE;
    if (!this.knows({ identity: admission.identity }, request, creates)) return NOT_MINE;
    return refusalAnswer('cache', alreadyExists(request.scope, creates), HIT_HEADERS);
  }

  /** Whether this create would get the 409. The verdict asks too. */
  knows(who: Omit<Reader, 'mayReadFeeds'>, request: KubeRequest, name: string): boolean {
    return request.verb === 'create' && this.replies.exists({ ...who, mayReadFeeds: false }, { ...request, name });
  }
}
