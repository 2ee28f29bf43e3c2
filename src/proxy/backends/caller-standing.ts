import type { Invalidation } from '../../cache/invalidation.js';
import type { KnownTokens } from '../../identity/known-tokens.js';
import type { Rights } from '../../identity/rights.js';
import type { UpstreamReply } from '../../upstream/exchange.js';
import type { Exchange } from '../exchange.js';

export type ReplyObserver = (exchange: Exchange, reply: UpstreamReply) => void;

/** Notes what the status of each reply says about its caller's token and rights. */
export function callerStanding(tokens: KnownTokens, rights: Rights, invalidation: Invalidation): ReplyObserver {
  return ({ caller, admission: { identity }, request }, { status, headers }) => {
    if (caller.kind === 'token' && status === 401) tokens.refused(caller.token, headers.date);
    if (identity === undefined) return;
    if (caller.kind === 'token' && status < 300) tokens.accepted(caller.token);
    // A cluster that turns anonymous access off says so with 401.
    if (status !== 403 && !(status === 401 && caller.kind === 'anonymous')) return;
    invalidation.forbid(identity, request);
    if ('scope' in request && request.method === 'GET') rights.forget(identity, request.scope);
  };
}
